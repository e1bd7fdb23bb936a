
// Switches the charts between rules, and searches the hits. Data reaches the page only as text nodes.
"use strict";
const PAGE = 50;
const FILTERS = ["source", "eval", "rule", "dropped"];
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const grouped = (number) => number.toLocaleString("en");
const folded = (text) => text.toLowerCase().replace(/\s+/g, " ");

function element(tag, children, properties) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

for (const radio of document.querySelectorAll(".picker input")) {
  radio.addEventListener("change", () => {
    for (const other of document.querySelectorAll(".picker input")) other.checked = other.value === radio.value;
    for (const view of document.querySelectorAll("[data-rule]")) view.hidden = view.dataset.rule !== radio.value;
  });
}

const rising = (...keys) => (a, b) => {
  for (const key of keys) if (data[key][a] !== data[key][b]) return data[key][a] - data[key][b];
  return 0;
};
const byPlace = rising("source", "file", "row", "eval", "item", "rule");
const byItem = rising("eval", "item");
const ORDERS = {
  coverage: (a, b) => data.coverage[b] - data.coverage[a] || ORDERS.length(a, b),
  length: (a, b) => data.length[b] - data.length[a] || byPlace(a, b),
  place: byPlace,
  item: (a, b) => byItem(a, b) || byPlace(a, b),
};
const sorted = {};
let searchable, found, first;

// A term is tried once on each distinct name and text, which leaves only look-ups for each hit.
function matcher(term) {
  const numbered = /^(row|item):(\d+)$/.exec(term);
  if (numbered) return (hit) => data[numbered[1]][hit] === Number(numbered[2]);
  searchable ??= {
    ...Object.fromEntries(Object.entries(data.names).map(([key, names]) => [key, names.map(folded)])),
    items: (data.items ?? []).map((lines) => folded(lines.join(" "))),
    excerpts: (data.excerpts ?? []).map((parts) => folded(parts.join(""))),
  };
  const has = {};
  for (const key in searchable) has[key] = searchable[key].map((text) => text.includes(term));
  const number = /^\d+$/.test(term) ? Number(term) : -1;
  return (hit) => {
    const quote = data.quotes?.[hit];
    return has.source[data.source[hit]] || has.file[data.file[hit]] || has.eval[data.eval[hit]] ||
      has.rule[data.rule[hit]] || data.row[hit] === number || data.item[hit] === number ||
      (quote && (has.items[quote[0]] || has.excerpts[quote[1]]));
  };
}

function search() {
  const terms = folded(byId("search").value).match(/"[^"]+"?|[^\s"]+/g) ?? [];
  const tests = terms.map((term) => matcher(term.replaceAll('"', "")));
  for (const key of FILTERS.filter((key) => byId(key).value)) {
    const wanted = Number(byId(key).value);
    tests.unshift((hit) => data[key][hit] === wanted);
  }
  const order = byId("order").value;
  sorted[order] ??= Array.from(data.row.keys()).sort(ORDERS[order]);
  found = sorted[order].filter((hit) => tests.every((test) => test(hit)));
  draw(0);
}

function rowsOf(hit, at, shown) {
  const name = (key) => element("td", [data.names[key][data[key][hit]]]);
  const figure = (text) => element("td", [text], { className: "r" });
  const row = element("tr", [
    name("source"), name("file"), figure(data.row[hit]), figure(`${data.start[hit]}–${data.end[hit]}`),
    name("eval"), figure(data.item[hit]), name("rule"), figure(data.length[hit]),
    figure(`${data.coverage[hit] / 10}%`), element("td", [data.dropped[hit] ? "dropped" : "reported"]),
  ]);
  const quote = data.quotes?.[hit];
  // Hits that differ only in their rule share one quote, under the last of them.
  if (!quote || String(quote) === String(data.quotes[shown[at + 1]])) return [row];
  const [before, match, after] = data.excerpts[quote[1]];
  const side = (title, ...text) => element("p", [element("small", [title]), ...text], { dir: "auto" });
  const sides = element("div", [
    side("Item", data.items[quote[0]].join("\n")),
    side("Document", before, element("mark", [match]), after),
  ]);
  return [row, element("tr", [element("td", [sides], { colSpan: 10 })], { className: "quote" })];
}

function draw(from) {
  first = from;
  const last = Math.min(first + PAGE, found.length);
  byId("rows").replaceChildren(...found.slice(first, last).flatMap(rowsOf));
  byId("count").textContent = found.length
    ? `${grouped(first + 1)}–${grouped(last)} of ${grouped(found.length)}`
    : "No hit matches";
  // Not `disabled`, which would take the keyboard's focus away on the last page.
  byId("previous").setAttribute("aria-disabled", first === 0);
  byId("next").setAttribute("aria-disabled", last === found.length);
}

function showCell(link) {
  const rule = data.names.rule.indexOf(link.closest("[data-rule]").dataset.rule);
  const values = { search: "", dropped: "", rule: rule < 0 ? "" : rule, ...link.dataset };
  for (const id in values) byId(id).value = values[id];
  search();
}

if (data.row.length) {
  for (const key of ["source", "eval", "rule"]) {
    data.names[key].forEach((name, number) => byId(key).add(new Option(name, number)));
  }
  for (const id of ["search", "order", ...FILTERS]) byId(id).addEventListener("input", search);
  for (const link of document.querySelectorAll(".heat a")) link.addEventListener("click", () => showCell(link));
  byId("previous").addEventListener("click", () => first > 0 && draw(first - PAGE));
  byId("next").addEventListener("click", () => first + PAGE < found.length && draw(first + PAGE));
  search();
}
