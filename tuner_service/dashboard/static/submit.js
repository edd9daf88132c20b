// Has the service read the source as it changes, and starts a batch of exactly what was shown.

import { call } from "./api.js";
import * as draft from "./draft.js";
import { inFormTerms, preview } from "./preview.js";

const EXAMPLE = `MIOpenDriver conv -n 1 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1
MIOpenDriver conv -n 1 -c 256 -H 56 -W 56 -k 64 -y 1 -x 1 -F 1
`;
const NOTHING = { problems: [], models: [], errors: [], warnings: [] };
const [TYPING_MS, RETRY_MS] = [300, 2000];
const field = (id) => document.getElementById(id);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const dialog = document.querySelector("dialog");
let [read, busy] = [NOTHING, ""];
let timer, unread, reading;

// Why what was read cannot be started.
function obstacle() {
  const [good, bad] = [read.problems.length, read.errors.length];
  const most = Number(field("submit").dataset.most);
  if (unread) return "The source has not been read.";
  if (good > most) {
    return `${plural(good, "problem")}, and a batch takes ${plural(most, "problem")}: split them.`;
  }
  if (bad && !(good && field("skip").checked)) {
    return `${plural(bad, "bad line")} to mend${good ? " or leave out" : ""}.`;
  }
  return good ? "" : "What was read appears below before anything starts.";
}

function estimate() {
  const invalid = field("terms").querySelector("input:invalid");
  if (invalid) return `${invalid.labels[0].textContent.trim()}: ${invalid.validationMessage}`;
  const seconds = read.problems.length * (field("budget").value || field("budget").placeholder);
  const time = seconds < 120 ? `${Math.ceil(seconds)} s` : `${Math.ceil(seconds / 60)} min`;
  return `${plural(read.problems.length, "problem")}: up to about ${time} on one worker.`;
}

function update() {
  field("skipping").hidden = !(read.problems.length && read.errors.length);
  field("start").disabled = Boolean(busy || obstacle() || !("allowed" in field("submit").dataset));
  field("summary").textContent = busy || obstacle() || estimate();
}

// Shows a failed call, as opposed to a bad line.
function tell(id, error) {
  const lapsed = error?.status === 401;
  field(id).hidden = !error;
  const cause = lapsed ? "The sign-in has lapsed. What you entered is kept." : error?.message;
  field(id).querySelector("span").textContent = inFormTerms(cause ?? "");
  field(id).querySelector("button").hidden = !lapsed;
}

async function readFile(file, signal) {
  await file.slice(0, 1).text().catch(() => {
    throw new Error(`${file.name} has changed or cannot be opened: choose it again.`);
  });
  const body = new FormData();
  body.append("file", file);
  const dims = field("dims").value.replace(/--dim[\s=]/g, " ").split(/[\s,]+(?=[^\s,=]+\s*=)/);
  for (const dim of dims) body.append("dim", dim.replace(/[\s,]+$/, ""));
  return call("POST", "/v1/problems", { body, signal });
}

async function readSource(signal) {
  const [files, text] = [[...field("file").files], field("text").value];
  if (!files.length && draft.source.files.length) {
    throw new Error(`Choose ${draft.source.files.join(", ")} again, or edit the text to use that.`);
  }
  if (!files.length && text.trim()) files.push(new File([text], "pasted text"));
  const all = structuredClone(NOTHING);
  for (const file of files) {
    const answer = await readFile(file, signal);
    for (const name in all) all[name] = all[name].concat(answer[name]);
  }
  return all;
}

function changed(delay = 0) {
  reading?.abort();
  const { signal } = (reading = new AbortController());
  busy = "Reading…";
  field("skip").checked = false;
  update();
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const [{ value, reason }] = await Promise.allSettled([readSource(signal)]);
    if (signal.aborted) return;
    [read, unread, busy] = [value ?? NOTHING, reason, ""];
    field("text").classList.toggle("unused", draft.source.files.length > 0);
    tell("unread", unread);
    preview(read, draft.source.files.length > 1);
    update();
    if (unread?.transient) timer = setTimeout(changed, RETRY_MS);
  }, delay);
}

async function start(event) {
  event.preventDefault();
  const body = JSON.stringify({
    problems: read.problems,
    models: read.models,
    left_out: read.errors.length,
    target: field("target").value,
    name: field("name").value.trim() || draft.source.files.join(", ").slice(0, 500) || null,
    budget_s: Number(field("budget").value) || null,
    priority: Number(field("priority").value),
    retune: field("retune").checked || null,
    winograd: field("direct").checked ? false : null,
  });
  const focused = document.activeElement;
  busy = "Starting…";
  update();
  draft.save();
  tell("unstarted", null);
  try {
    const key = draft.idempotencyKey(body);
    const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
    const batch = await call("POST", "/v1/batches", { body, headers });
    draft.discard();
    location.assign(`/batches/${batch.id}`);
  } catch (error) {
    if (error.transient) error.message += " Start again: that makes no second batch.";
    tell("unstarted", error);
    busy = "";
    update();
    focused.focus();
  }
}

// The field holds copies, since a browser does not tell when a file that it holds is chosen again.
function chosen(files, delay = 0) {
  const copies = new DataTransfer();
  for (const file of files) copies.items.add(new File([file], file.name));
  field("file").files = copies.files;
  draft.source.files = [...copies.files].map((file) => file.name);
  draft.save();
  changed(delay);
}

function signedIn(role) {
  field("submit").toggleAttribute("data-allowed", role === "write");
  if (role === "write") for (const id of ["reader", "read-only"]) field(id)?.remove();
  tell("unstarted", role === "write" ? null : new Error("This token may only read."));
  if (unread) changed();
  update();
}

field("text").addEventListener("input", () => chosen([], TYPING_MS));
field("dims").addEventListener("input", () => changed(TYPING_MS));
field("dims").addEventListener("keydown", (event) => {
  if (event.key === "Enter") event.preventDefault(); // It would start the batch.
});
field("file").addEventListener("change", () => chosen(field("file").files));
field("example").addEventListener("click", () => {
  field("text").value = [field("text").value.trim(), EXAMPLE].filter(Boolean).join("\n");
  chosen([]);
});
for (const button of document.querySelectorAll("[data-sign-in]")) {
  button.addEventListener("click", () => {
    dialog.returnValue = "";
    dialog.showModal();
  });
}
dialog?.addEventListener("close", () => dialog.returnValue && signedIn(dialog.returnValue));
field("source").addEventListener("dragover", (event) => event.preventDefault());
field("source").addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  chosen(event.dataTransfer.files);
});
field("submit").addEventListener("input", update);
field("submit").addEventListener("input", draft.save);
field("submit").addEventListener("submit", start);
// Going back to this page brings back the fields' values.
addEventListener("pageshow", () => changed());
draft.restore();
