// Has the service read the source as it changes, and starts a batch of exactly what was shown.

import { call, notify } from "./api.js";
import { preview } from "./preview.js";

const EXAMPLE = `MIOpenDriver conv -n 1 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1
MIOpenDriver conv -n 1 -c 256 -H 56 -W 56 -k 64 -y 1 -x 1 -F 1
`;
const NOTHING = { problems: [], errors: [], warnings: [] };
const TYPING_MS = 300;
const field = (id) => document.getElementById(id);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
let [read, busy, version] = [NOTHING, "", 0];
let timer;

function summary() {
  const [good, bad] = [read.problems.length, read.errors.length];
  if (bad && !(good && field("skip").checked)) {
    return `${plural(bad, "bad line")}: see below${good ? ", then mend or leave out" : ""}.`;
  }
  if (!good) return "What was read appears below before anything starts.";
  const seconds = good * (field("budget").value || field("budget").placeholder);
  const time = seconds < 120 ? `${Math.ceil(seconds)} s` : `${Math.ceil(seconds / 60)} min`;
  return `${plural(good, "problem")}: up to about ${time} on one worker.`;
}

function update() {
  const [good, bad] = [read.problems.length, read.errors.length];
  const allowed = field("submit").hasAttribute("data-allowed");
  field("skipping").hidden = !(good && bad);
  field("start").disabled = !(allowed && !busy && good && (!bad || field("skip").checked));
  field("summary").textContent = busy || summary();
}

async function readSource(file, text) {
  if (!file && !text.trim()) return NOTHING;
  const body = new FormData();
  body.append("file", file ?? new File([text], "pasted text"));
  for (const dim of field("dims").value.split(/[\s,]+/)) body.append("dim", dim);
  return call("POST", "/v1/problems", { body }).catch((error) => ({
    ...NOTHING,
    errors: [{ line: null, cause: error.message }],
  }));
}

function changed(delay = 0) {
  const mine = ++version;
  busy = "Reading…";
  update();
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const [file, text] = [field("file").files[0], field("text").value];
    const answer = await readSource(file, text);
    if (mine !== version) return;
    [read, busy] = [answer, ""];
    field("text").classList.toggle("unused", Boolean(file));
    preview(read, file ? [] : text.split("\n"));
    update();
  }, delay);
}

async function start(event) {
  event.preventDefault();
  const body = JSON.stringify({
    problems: read.problems,
    target: field("target").value,
    name: field("name").value.trim() || field("file").files[0]?.name,
    budget_s: Number(field("budget").value) || null,
    priority: Number(field("priority").value),
    retune: field("retune").checked || null,
  });
  busy = "Starting…";
  update();
  try {
    const headers = { "Content-Type": "application/json" };
    const batch = await call("POST", "/v1/batches", { body, headers });
    location.assign(`/batches/${batch.id}`);
  } catch (error) {
    notify(error.message);
    busy = "";
    update();
  }
}

function typed() {
  field("file").value = "";
  changed(TYPING_MS);
}

field("text").addEventListener("input", typed);
field("dims").addEventListener("input", () => changed(TYPING_MS));
field("file").addEventListener("change", () => changed());
field("example").addEventListener("click", () => {
  field("text").value = [field("text").value.trim(), EXAMPLE].filter(Boolean).join("\n");
  typed();
});
field("source").addEventListener("dragover", (event) => event.preventDefault());
field("source").addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  field("file").files = event.dataTransfer.files;
  changed();
});
field("submit").addEventListener("input", update);
field("submit").addEventListener("submit", start);
// Going back to this page brings back the fields' values.
addEventListener("pageshow", () => changed());
