// Adds search and a theme button. The page can be read without them.
"use strict";

const PAGE_ROWS = 10;
const data = JSON.parse(document.getElementById("data").textContent);
const count = (n) => n.toLocaleString("en-US");

// Strings are appended as text, never parsed.
function tag(name, className, ...children) {
  const element = document.createElement(name);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function table(heads, rows, firstFigure) {
  const line = (name, cells) =>
    tag("tr", "", ...cells.map((text, i) => tag(name, i < firstFigure ? "" : "figure", text)));
  const body = tag("tbody", "", ...rows.map((row) => line("td", row)));
  const box = tag("div", "scroll", tag("table", "", tag("thead", "", line("th", heads)), body));
  box.tabIndex = 0;
  return box;
}

function onInput(id, show) {
  const input = document.getElementById(id);
  if (!input) return;
  input.parentElement.hidden = false;
  input.addEventListener("input", () => show(input.value.trim().toLowerCase()));
  show("");
}

// `list()` gives items with `text` to search and `cells()` to show.
function searchable(id, heads, firstFigure, list) {
  const result = document.getElementById(`${id}-result`);
  if (!result) return;
  const items = list();
  const view = tag("div", "");
  const status = tag("span", "");
  status.role = "status";
  const [previous, next] = ["Previous", "Next"].map((text) => tag("button", "", text));
  result.append(view, tag("div", "pager", status, previous, next));
  let found = [];
  let first = 0;
  const showPage = (to) => {
    if (to < 0 || (to > 0 && to >= found.length)) return;
    first = to;
    const shown = found.slice(first, first + PAGE_ROWS);
    view.replaceChildren(table(heads, shown.map((item) => item.cells()), firstFigure));
    status.textContent = shown.length
      ? `${count(first + 1)} to ${count(first + shown.length)} of ${count(found.length)}`
      : "Nothing matches";
    // A button that is `disabled` would drop the keyboard's focus.
    previous.ariaDisabled = first === 0;
    next.ariaDisabled = first + PAGE_ROWS >= found.length;
  };
  previous.addEventListener("click", () => showPage(first - PAGE_ROWS));
  next.addEventListener("click", () => showPage(first + PAGE_ROWS));
  onInput(id, (query) => {
    const words = query.split(/\s+/);
    found = items.filter((item) => words.every((word) => item.text.includes(word)));
    showPage(0);
  });
}

searchable("bucket", ["Bucket", "Color", "Optimizer", "First tensor", "Tensors", "Size"], 4, () =>
  data.buckets.map(({ cells: [name, color, rule, size], slots }) => ({
    text: [name, color, rule, ...slots.map(([tensor]) => tensor)].join(" ").toLowerCase(),
    cells: () => [name, color, rule, slots[0]?.[0] ?? "", count(slots.length), size],
  })),
);

const placeHeads = data?.sharded ? ["Whole", "Shards", "Largest shard"] : ["Offset", "Elements"];
const placeOf = (offset, elements, shards) => {
  if (!data.sharded) return [count(offset), count(elements)];
  return shards.length ? shards : [count(elements), "1", "-"];
};

searchable("tensor", ["Tensor", "Optimizer", "Bucket", ...placeHeads, "Owners"], 3, () =>
  data.buckets.flatMap(({ cells: [bucket, , rule], slots }) =>
    slots.map(([name, offset, elements, owners, ...shards]) => ({
      text: `${name} ${bucket}`.toLowerCase(),
      cells: () => [name, rule, bucket, ...placeOf(offset, elements, shards), owners || "-"],
    })),
  ),
);

onInput("rank", (text) => {
  const result = document.getElementById("rank-result");
  const rank = Number(text);
  if (!text) return result.replaceChildren();
  if (!Number.isInteger(rank) || rank < 0 || rank >= data.ranks)
    return result.replaceChildren(tag("p", "note", `Ranks go from 0 to ${count(data.ranks - 1)}.`));
  const holds = ([first, length, stride]) => {
    const place = (rank - first) / Math.max(stride, 1);
    return Number.isInteger(place) && place >= 0 && place < length;
  };
  const rows = Object.entries(data.partitions).map(([title, loads]) => [
    title,
    ...loads.find(([runs]) => runs.some(holds))[1],
  ]);
  result.replaceChildren(table([`Rank ${rank}`, ...data.measures], rows, 1));
});

// A wide timeline opens where the ranks stop.
for (const picture of document.querySelectorAll("[data-halt]")) {
  const box = picture.parentElement;
  box.scrollLeft = picture.dataset.halt - box.clientWidth / 3;
}

const theme = document.getElementById("theme");
theme.hidden = false;
theme.addEventListener("click", () => document.documentElement.classList.toggle("flipped"));
