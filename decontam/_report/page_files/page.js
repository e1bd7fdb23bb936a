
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

// The focus goes along, or the next Tab would jump back to the link.
function enterSection() {
  const section = byId(location.hash.slice(1).split("&")[0]);
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}

// On a reload or on Back the browser restores the place itself.
function arrive() {
  typing = false;
  show();
  if (history.state) return;
  history.replaceState("seen", "");
  enterSection();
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
const byRun = rising("source", "file", "row", "eval", "item", "start", "end");
const byItem = rising("eval", "item");
const ORDERS = {
  coverage: (a, b) => data.coverage[b] - data.coverage[a] || ORDERS.length(a, b),
  length: (a, b) => data.length[b] - data.length[a] || byPlace(a, b),
  place: byPlace,
  item: (a, b) => byItem(a, b) || byPlace(a, b),
};
const isAudit = (hit) => data.auditOnly.eval[data.eval[hit]];
const sorted = {};

const NUMBER = "\\d{1,3}(?:,\\d{3})+|\\d+";
const TERM = new RegExp(
  `(?<column>row|item|piece)(?<colon>\\s*:\\s*|\\s+)(?<number>${NUMBER})(?![\\p{L}\\p{N}])|["“”„«»][^"“”„«»]*["“”„«»]?|[^\\s"“”„«»]+`, "giu");
const numberOf = (text) => (new RegExp(`^(${NUMBER})$`).test(text) ? Number(text.replaceAll(",", "")) : -1);

// What became of a hit's document, and why if the hit alone would not tell.
const FATES = [
  ["dropped"], ["dropped", "for another hit"], ["kept", "set is audit_only"],
  ["kept", "source is audit_only"], ["kept", "under min_coverage"], ["kept", "rule only reports"],
];
function fateOf(hit) {
  if (data.document[hit]) return data.drops[hit] ? 0 : 1;
  if (isAudit(hit)) return 2;
  if (!data.rules.drop.includes(data.names.rule[data.rule[hit]])) return 5;
  return data.auditOnly.source[data.source[hit]] ? 3 : 4;
}

// The texts that a row can show, and for each kind how to find a hit's own among them.
const TEXTS = [
  ...["source", "file", "rule"].map((key) => [data.names[key], (hit) => data[key][hit]]),
  [data.names.eval.map((name, at) => (data.auditOnly.eval[at] ? `${name} audit_only` : name)), (hit) => data.eval[hit]],
  [FATES.map((fate) => fate.join(" ")), fateOf],
  [(data.items ?? []).map((lines) => lines.join(" ")), (hit) => data.quotes?.[hit]?.[0]],
  [(data.excerpts ?? []).map((parts) => parts.join("")), (hit) => data.quotes?.[hit]?.[1]],
];
const searchable = new Map();

// A term is tried once on each distinct text, which leaves only look-ups for each hit.
function matcher({ 0: typed, groups: { column, colon, number } }) {
  const columns = column ? [column.toLowerCase()] : ["row", "item", "start", "end", "length"];
  const wanted = numberOf(number ?? typed);
  const numbered = (hit) => columns.some((key) => data[key]?.[hit] === wanted);
  if (colon?.includes(":")) return numbered;
  const term = typed.replace(/["“”„«»]/g, "").trim();
  const [start, end] = term.match(/^(\d+)[–-](\d+)$/)?.slice(1).map(Number) ?? [];
  const coverage = data.names.coverage.map((shown) => shown === term);
  // Folding drops signs, so a term that has one is looked for as it is spelled.
  const form = /[\p{S}%]/u.test(term) || !folded(term) ? spelled : folded;
  if (!searchable.has(form)) searchable.set(form, TEXTS.map(([texts]) => texts.map(form)));
  const part = form(term), has = searchable.get(form).map((texts) => texts.map((text) => text.includes(part)));
  return (hit) => numbered(hit) || coverage[data.coverage[hit]] || (data.start[hit] === start && data.end[hit] === end) ||
    TEXTS.some(([, own], kind) => has[kind][own(hit)]);
}

// What a search cannot have found. `filtered` are the hits that it was tried on.
function limits(terms, filtered) {
  const said = [];
  if (data.row.length < data.total) said.push(`This page lists only ${grouped(data.row.length)} of ${grouped(data.total)} hits.`);
  if (terms.every((term) => term.groups.colon?.includes(":"))) return said;
  if (!data.quotes) return [...said, "This page holds no text, so only what the rows show was searched."];
  const quoted = filtered.filter((hit) => data.quotes[hit]).length;
  if (quoted < filtered.length) said.push(`Text was searched in only ${grouped(quoted)} of ${grouped(filtered.length)} hits.`);
  return said;
}

function showHits(view) {
  const order = Object.hasOwn(ORDERS, view.order) ? view.order : DEFAULTS.order;
  byId("order").value = order;
  if (byId("search").value !== view.search) byId("search").value = view.search;
  let filtered = (sorted[order] ??= Array.from(data.row.keys()).sort((a, b) => isAudit(a) - isAudit(b) || ORDERS[order](a, b)));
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
  byId("rows").replaceChildren(byId("rows").tHead, ...blocksOf(shown));
  byId("count-below").textContent = byId("count").textContent = found.length
    ? `${grouped(first + 1)}–${grouped(first + shown.length)} of ${grouped(found.length)}`
    : "No hit matches";
  byId("limit").textContent = limits(terms, filtered).join(" ");
  for (const button of all(".pager button")) {
    button.value = page + (button.matches(".next") ? 1 : -1);
    // Not `disabled`, which would take the keyboard's focus away on the last page.
    button.ariaDisabled = button.value < 1 || button.value > pages;
  }
}

const nameOf = (key, hit) => data.names[key][data[key][hit]];
const small = (text) => (text ? [element("small", [text])] : []);

// Neighbours that differ only in their rule make one block, which ends with their quote.
function blocksOf(shown) {
  const blocks = [];
  for (const hit of shown) {
    const last = blocks.at(-1);
    if (last && !byRun(last[0], hit)) last.push(hit);
    else blocks.push([hit]);
  }
  return blocks.map((hits) => element("tbody", [...hits.map(rowOf), ...(data.quotes ? [quoteOf(hits)] : [])]));
}

function rowOf(hit) {
  const name = (key, note) => element("td", [nameOf(key, hit), ...small(note)], { className: "name" });
  const figure = (text, note) => element("td", [text, ...small(note)], { className: "r" });
  const [fate, reason] = FATES[fateOf(hit)];
  const row = element("tr", [
    name("source"), name("file"), figure(data.row[hit], data.piece?.[hit] && `piece ${data.piece[hit]}`),
    figure(`${data.start[hit]}–${data.end[hit]}`), name("eval", isAudit(hit) && "audit_only"), figure(data.item[hit]),
    element("td", [nameOf("rule", hit)]), figure(data.length[hit]), figure(nameOf("coverage", hit)),
    element("td", [fate, ...small(reason)], { className: "name" }),
  ]);
  all("#hits th").forEach((title, column) => (row.cells[column].dataset.label = title.textContent));
  return row;
}

function quoteOf(hits) {
  const hit = hits.find((each) => data.quotes[each]);
  const content = hit === undefined ? howToSee(hits[0]) : sidesOf(hit);
  return element("tr", [element("td", [content], { colSpan: 10 })], { className: "quote" });
}

function sidesOf(hit) {
  const [item, excerpt] = data.quotes[hit], [before, match, after] = data.excerpts[excerpt];
  const side = (title, ...text) => element("p", [...small(title), ...text], { dir: "auto" });
  const marked = markedItem(data.items[item], match, nameOf("rule", hit).endsWith("-masked"));
  return element("div", [
    side(`Item ${data.item[hit]} of ${nameOf("eval", hit)}`, ...marked),
    side(`Row ${data.row[hit]} of ${nameOf("source", hit)}`, before, element("mark", [match]), after),
  ]);
}

function howToSee(hit) {
  const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const names = ["source", "file", "eval"].flatMap((key) => [`--${key}`, nameOf(key, hit)]);
  const words = ["decontam", "show", data.mix ?? [], names, "--row", `${data.row[hit]}`, "--item", `${data.item[hit]}`];
  const command = element("code", [words.flat().map(quoted).join(" ")]);
  return element("small", ["Not quoted here. To see it, run ", command], { className: "unquoted" });
}

function markedItem(lines, match, masked) {
  return sharedSpans(lines, match, data.rules.words, masked).flatMap((spans, number) => {
    const line = lines[number];
    const pieces = spans.flatMap(({ from, to }, at) =>
      [line.slice(spans[at - 1]?.to ?? 0, from), element("mark", [line.slice(from, to)])]);
    return [number ? "\n" : "", ...pieces, line.slice(spans.at(-1)?.to ?? 0)];
  });
}

for (const section of all("section")) section.tabIndex = -1;
for (const radio of all(".picker input")) {
  radio.addEventListener("change", () => go(addressOf(radio.closest("section").id, { chart: radio.value })));
}
for (const link of all("nav a, .heat a")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.hash);
    enterSection();
  });
}
if (data.row.length) {
  for (const key of FILTERS) {
    data.names[key].forEach((name, at) => byId(key).add(new Option(data.auditOnly[key]?.[at] ? `${name} (audit_only)` : name, name)));
  }
  for (const id of ["search", "order", ...FILTERS]) {
    byId(id).addEventListener("input", () => go(addressOf("hits", { [id]: byId(id).value, page: "1" }), id === "search"));
  }
  byId("search").addEventListener("change", () => (typing = false));
  for (const button of all(".pager button")) {
    button.addEventListener("click", () => {
      if (button.ariaDisabled === "true") return;
      go(addressOf("hits", { page: button.value }));
      if (!button.matches("#list + * *")) return;
      // From the buttons below the list, reading goes on at its top.
      byId("count").scrollIntoView();
      byId("list").focus({ preventScroll: true });
    });
  }
}
addEventListener("popstate", arrive);
arrive();
