
// Switches the charts between rules, and searches the hits. Data reaches the page only as text nodes.
//
// The address is the only state: `#hits&search=ferry&document=kept` names a section, then the view.
// A control changes the address, and `show` makes the page agree with it.
const PAGE = 50;
const FILTERS = ["source", "eval", "rule", "document"];
const DEFAULTS = { search: "", source: "", eval: "", rule: "", document: "", order: "coverage", page: "1", chart: "any rule" };
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const data = JSON.parse(byId("data").textContent);
const grouped = (number) => number.toLocaleString("en");

function element(tag, children, properties) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(DEFAULTS).map(([key, usual]) => [key, given.get(key) || usual]));
}

function addressOf(section, change) {
  const unusual = Object.entries({ ...currentView(), ...change }).filter(([key, value]) => value !== DEFAULTS[key]);
  return `#${section}${unusual.length ? "&" : ""}${new URLSearchParams(unusual)}`;
}

// One search is one step of the history, however many keys it took.
let typing = false;
function go(address, typed = false) {
  const same = (typing && typed) || address === location.hash;
  history[same ? "replaceState" : "pushState"]("seen", "", address);
  typing = typed;
  show();
}

const scrollToSection = () => byId(location.hash.slice(1).split("&")[0])?.scrollIntoView();

// On a reload or on Back the browser restores the place itself.
function arrive() {
  typing = false;
  show();
  if (history.state) return;
  history.replaceState("seen", "");
  scrollToSection();
}

function show() {
  const view = currentView();
  const charts = all("[data-rule]");
  const rule = charts.some((chart) => chart.dataset.rule === view.chart) ? view.chart : DEFAULTS.chart;
  for (const radio of all(".picker input")) radio.checked = radio.value === rule;
  for (const chart of charts) chart.hidden = chart.dataset.rule !== rule;
  for (const link of all("nav a")) link.href = addressOf(link.hash.slice(1).split("&")[0]);
  for (const link of all(".heat a")) {
    const cell = { ...link.dataset, rule: rule === DEFAULTS.chart ? "" : rule, chart: rule };
    link.href = addressOf("hits", { ...DEFAULTS, order: view.order, ...cell });
  }
  if (data.row.length) showHits(view);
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
let searchable;

const NUMBER = "\\d{1,3}(?:,\\d{3})+|\\d+";
const TERM = new RegExp(
  `(?<column>row|item)(?<colon>\\s*:\\s*|\\s+)(?<number>${NUMBER})(?![\\p{L}\\p{N}])|["“”„«»][^"“”„«»]*["“”„«»]?|[^\\s"“”„«»]+`, "giu");
const numberOf = (text) => (new RegExp(`^(${NUMBER})$`).test(text) ? Number(text.replaceAll(",", "")) : -1);

// A term is tried once on each distinct name and text, which leaves only look-ups for each hit.
function matcher({ 0: term, groups: { column, colon, number } }) {
  const columns = column ? [column.toLowerCase()] : ["row", "item"];
  const wanted = numberOf(number ?? term);
  const numbered = (hit) => columns.some((key) => data[key][hit] === wanted);
  if (colon?.includes(":")) return numbered;
  searchable ??= {
    ...Object.fromEntries(["source", "file", "eval", "rule"].map((key) => [key, data.names[key].map(folded)])),
    items: (data.items ?? []).map((lines) => folded(lines.join(" "))),
    excerpts: (data.excerpts ?? []).map((parts) => folded(parts.join(""))),
  };
  const words = folded(term), has = {};
  for (const key in searchable) has[key] = searchable[key].map((text) => text.includes(words));
  return (hit) => {
    const quote = data.quotes?.[hit];
    return has.source[data.source[hit]] || has.file[data.file[hit]] || has.eval[data.eval[hit]] ||
      has.rule[data.rule[hit]] || numbered(hit) || (quote && (has.items[quote[0]] || has.excerpts[quote[1]]));
  };
}

// What a search cannot have found. `filtered` are the hits that it was tried on.
function limits(terms, filtered) {
  const said = [];
  if (data.row.length < data.total) said.push(`This page lists only ${grouped(data.row.length)} of ${grouped(data.total)} hits.`);
  if (terms.every((term) => term.groups.colon?.includes(":"))) return said;
  if (!data.quotes) return [...said, "This page holds no text, so only names and numbers were searched."];
  const quoted = filtered.filter((hit) => data.quotes[hit]).length;
  if (quoted < filtered.length) said.push(`Text was searched in only ${grouped(quoted)} of ${grouped(filtered.length)} hits.`);
  return said;
}

function showHits(view) {
  const order = Object.hasOwn(ORDERS, view.order) ? view.order : DEFAULTS.order;
  byId("order").value = order;
  if (byId("search").value !== view.search) byId("search").value = view.search;
  let filtered = (sorted[order] ??= Array.from(data.row.keys()).sort(ORDERS[order]));
  for (const key of FILTERS) {
    // A name from the address of another report stays in sight, and matches nothing.
    if (![...byId(key).options].some((option) => option.value === view[key])) byId(key).add(new Option(view[key], view[key]));
    byId(key).value = view[key];
    const wanted = data.names[key].indexOf(view[key]);
    if (view[key]) filtered = filtered.filter((hit) => data[key][hit] === wanted);
  }
  const terms = [...view.search.matchAll(TERM)], tests = terms.map(matcher);
  const found = filtered.filter((hit) => tests.every((test) => test(hit)));
  const pages = Math.max(1, Math.ceil(found.length / PAGE));
  const page = Math.min(Math.max(parseInt(view.page) || 1, 1), pages);
  const first = (page - 1) * PAGE, shown = found.slice(first, first + PAGE);
  byId("rows").replaceChildren(...shown.flatMap(rowsOf));
  byId("count").textContent = found.length
    ? `${grouped(first + 1)}–${grouped(first + shown.length)} of ${grouped(found.length)}`
    : "No hit matches";
  byId("limit").textContent = limits(terms, filtered).join(" ");
  for (const [id, to] of [["previous", page - 1], ["next", page + 1]]) {
    // Not `disabled`, which would take the keyboard's focus away on the last page.
    byId(id).ariaDisabled = to < 1 || to > pages;
    byId(id).value = to;
  }
}

function rowsOf(hit, at, shown) {
  const nameOf = (key) => data.names[key][data[key][hit]];
  const name = (key) => element("td", [nameOf(key)], { className: "name" });
  const figure = (...text) => element("td", text, { className: "r" });
  const piece = data.piece?.[hit] ? [element("small", [`piece ${data.piece[hit]}`])] : [];
  const reason = data.document[hit] && !data.drops[hit] ? [element("small", ["for another hit"])] : [];
  const row = element("tr", [
    name("source"), name("file"), figure(data.row[hit], ...piece), figure(`${data.start[hit]}–${data.end[hit]}`),
    name("eval"), figure(data.item[hit]), element("td", [nameOf("rule")]), figure(data.length[hit]),
    figure(`${data.coverage[hit] / 10}%`), element("td", [nameOf("document"), ...reason]),
  ]);
  all("#hits th").forEach((title, column) => (row.cells[column].dataset.label = title.textContent));
  const quote = data.quotes?.[hit];
  // Hits that differ only in their rule share one quote, under the last of them.
  if (!quote || String(quote) === String(data.quotes[shown[at + 1]])) return [row];
  const [before, match, after] = data.excerpts[quote[1]];
  const side = (title, ...text) => element("p", [element("small", [title]), ...text], { dir: "auto" });
  const sides = element("div", [
    side("Item", ...markedItem(data.items[quote[0]], match, nameOf("rule").endsWith("-masked"))),
    side("Document", before, element("mark", [match]), after),
  ]);
  return [row, element("tr", [element("td", [sides], { colSpan: 10 })], { className: "quote" })];
}

function markedItem(lines, match, masked) {
  return sharedSpans(lines, match, data.words, masked).flatMap((spans, number) => {
    const line = lines[number];
    const pieces = spans.flatMap(({ from, to }, at) =>
      [line.slice(spans[at - 1]?.to ?? 0, from), element("mark", [line.slice(from, to)])]);
    return [number ? "\n" : "", ...pieces, line.slice(spans.at(-1)?.to ?? 0)];
  });
}

for (const radio of all(".picker input")) {
  radio.addEventListener("change", () => go(addressOf(radio.closest("section").id, { chart: radio.value })));
}
for (const link of all("nav a, .heat a")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.hash);
    scrollToSection();
  });
}
if (data.row.length) {
  for (const key of FILTERS) for (const name of data.names[key]) byId(key).add(new Option(name, name));
  for (const id of ["search", "order", ...FILTERS]) {
    byId(id).addEventListener("input", () => go(addressOf("hits", { [id]: byId(id).value, page: "1" }), id === "search"));
  }
  byId("search").addEventListener("change", () => (typing = false));
  for (const button of all(".pager button")) {
    button.addEventListener("click", () => button.ariaDisabled === "true" || go(addressOf("hits", { page: button.value })));
  }
}
addEventListener("popstate", arrive);
arrive();
