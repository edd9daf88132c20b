// Loads a view again, or another view of the same page.

import { UNREACHABLE, notify } from "./api.js";
import { morph } from "./morph.js";

const PAUSE_MS = 1500;
const main = document.querySelector("main");
let timer, latest, unreachable;

async function load(signal) {
  // A live page names what it shows by default, so that an update does not choose anew.
  const url = new URL(location.href);
  for (const [name, value] of new URLSearchParams(main.dataset.live)) {
    if (!url.searchParams.has(name)) url.searchParams.set(name, value);
  }
  const response = await fetch(url, { signal, headers: { Accept: "text/html" } });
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
