// The tables of what the service read from a source.

const MOST_ROWS = 1000;

function fill(id, items, cellsOf) {
  const section = document.getElementById(id);
  const rows = items.slice(0, MOST_ROWS).map((item) => {
    const row = document.createElement("tr");
    for (const content of cellsOf(item)) row.insertCell().append(content);
    return row;
  });
  const total = items.length.toLocaleString("en");
  section.hidden = !rows.length;
  section.querySelector("tbody").replaceChildren(...rows);
  section.querySelector("header span").textContent =
    rows.length < items.length ? `the first ${rows.length} of ${total}` : total;
}

// The service words its advice for the command line.
export const inFormTerms = (message) =>
  message
    .replace(/give ((?: ?--dim .+?=SIZE)+)/, (_, all) => `enter ${all.replaceAll("--dim ", "")} under Symbolic sizes`)
    .replace(/--dim(?=[ :])/, "Symbolic sizes");

function problemCells({ problem: p, count }) {
  const [left, right] = [p.pad_left.join("×"), p.pad_right.join("×")];
  return [
    p.name ?? "",
    count,
    p.direction,
    p.dtype,
    [p.input_layout, p.filter_layout, p.output_layout].join(" "),
    p.batch,
    `${p.in_channels} → ${p.out_channels}`,
    p.blocks ? `${p.blocks.length} blocks` : p.groups,
    ...[p.input_size, p.kernel_size, p.stride, p.dilation].map((sizes) => sizes.join("×")),
    left === right ? left : `${left}, ${right}`,
    p.output_size.join("×"),
    (p.epilogue ?? []).map((step) => step.op ?? step).join(", "),
  ];
}

function lineCells({ origin, line, cause, text }, several) {
  const place = several ? origin : origin.match(/\[(.+)\]$/)?.[1]; // A file, or a sheet.
  const [both, quote] = [new DocumentFragment(), document.createElement("code")];
  quote.textContent = text;
  both.append(inFormTerms(place ? `${place}: ${cause}` : cause), quote);
  return [line ?? "–", both];
}

export function preview({ problems, errors, warnings }, several) {
  fill("problems", problems, problemCells);
  fill("errors", errors, (line) => lineCells(line, several));
  fill("warnings", warnings, (line) => lineCells(line, several));
}
