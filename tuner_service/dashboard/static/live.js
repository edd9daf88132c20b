// Loads a view again and changes only what differs, so focus, selection and scrolling stay.

import { UNREACHABLE, notify } from "./api.js";

const PAUSE_MS = 1500;
const main = document.querySelector("main");
let timer, latest, unreachable;

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// Children pair up by id or else by place, so a section that comes or goes disturbs no other.
function morphChildren(old, fresh) {
  const left = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const at = child.id ? left.findIndex((each) => each.id === child.id) : 0;
    if (left[at] && (left[at].id || "") === (child.id || "")) {
      left.splice(0, at).forEach((gone) => gone.remove());
      morph(left.shift(), child);
    } else {
      old.insertBefore(child, left[0] ?? null);
    }
  }
  left.forEach((gone) => gone.remove());
}

async function load(signal) {
  const response = await fetch(location.href, { signal, headers: { Accept: "text/html" } });
  if (response.status >= 500) throw new Error(UNREACHABLE);
  if (response.redirected) return location.assign(response.url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (signal.aborted) return;
  document.title = page.title;
  morph(main, page.querySelector("main"));
}

export async function refresh() {
  clearTimeout(timer);
  latest?.abort();
  const { signal } = (latest = new AbortController());
  const failed = await load(signal).then(
    () => false,
    () => true,
  );
  if (signal.aborted) return;
  if (failed || unreachable) notify(failed ? `${UNREACHABLE} Trying again.` : "");
  unreachable = failed;
  plan();
}

function plan() {
  clearTimeout(timer);
  const wanted = unreachable || main.hasAttribute("data-live");
  if (wanted && !document.hidden) timer = setTimeout(refresh, PAUSE_MS);
}

// Shows another view of this page.
export async function show(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  await refresh();
}

addEventListener("popstate", async () => {
  if (!main.querySelector("#submit, #sign-in")) await refresh().then(resetFilters);
});

export function resetFilters() {
  main.querySelector("[data-filter]")?.reset();
}

document.addEventListener("visibilitychange", plan);
plan();
