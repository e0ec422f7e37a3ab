"use strict";
// Answers and file names are added to the page only as text, so they can never run as HTML.
const PAGE_CARDS = 60, FILTER_VALUES = 12, FILTER_FIELDS = 8, LONGEST_VALUE = 40;
const byId = (id) => document.getElementById(id);
const { title, rows } = JSON.parse(byId("data").textContent);
const selected = new Map();  // The value that the user has picked in each filter.
const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const isBox = (item) => isObject(item) && Array.isArray(item.box) && item.box.length === 4 && item.box.every(Number.isFinite);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
let matches = [], drawn = 0;

function element(name, attributes, ...children) {
  const isSvg = ["svg", "image", "rect", "text"].includes(name);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// Yield the dotted path and the text of every value inside `value`. A box counts as its label.
function* leaves(value, path) {
  if (Array.isArray(value)) for (const item of value) yield* leaves(item, path);
  else if (isBox(value)) yield [path, String(value.label)];
  else if (isObject(value)) for (const [key, item] of Object.entries(value)) yield* leaves(item, path ? `${path}.${key}` : key);
  else if (value !== null && value !== "") yield [path, String(value)];
}

// A row has `model_value` only if a person's correction differs from it.
const isCorrected = (row) => "model_value" in row;

function status(row) {
  if (row.error) return "failed";
  if (row.needs_review) return "needs review";
  if (row.checked) return isCorrected(row) ? "corrected" : "checked";
  return row.closed ? "cut short" : "answered";
}

// Give the row its text for the search, and its values for each filter.
function prepare(row) {
  const found = [...leaves(row.value, "")];
  row.text = [row.file, row.error ?? "", ...row.problems, ...found.map(([, text]) => text)].join("\n").toLowerCase();
  row.facets = new Map([["Status", new Set([status(row)])], ["Task", new Set([row.task])]]);
  for (const [path, text] of found) {
    const name = ` ${path || row.task}`;  // The space keeps a field named "Status" or "Task" apart from those two filters.
    if (text.length <= LONGEST_VALUE) row.facets.set(name, (row.facets.get(name) ?? new Set()).add(text));
  }
}

function picture(row) {
  const data = byId(`picture-${row.picture}`)?.textContent;
  if (!data) return element("div", { class: "picture" }, row.error ? "No picture" : "The file has moved or changed");
  const { width, height } = row, size = Math.max(width, height) / 22;
  const svg = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": row.file },
    element("image", { width, height, href: `data:image/webp;base64,${data}` }));
  for (const { box: [left, top, right, bottom], label } of boxes(row.value)) {
    svg.append(element("rect", { x: left, y: top, width: Math.max(0, right - left), height: Math.max(0, bottom - top) }),
      element("text", { x: left + size / 3, y: top + size * 1.1, "font-size": size }, String(label ?? "")));
  }
  return element("div", { class: "picture" }, svg);
}

function boxes(value) {
  return isBox(value) ? [value] : value && typeof value === "object" ? Object.values(value).flatMap(boxes) : [];
}

function percentage(probability) {
  const level = probability >= 0.8 ? "good" : probability >= 0.5 ? "fair" : "bad";
  return element("span", { class: level }, `${Math.round(100 * probability)}%`);
}

function renderValue(value) {
  if (Array.isArray(value)) {
    const items = value.map((item) => isObject(item) && !isBox(item) ? renderValue(item) : element("span", { class: "tag" }, isBox(item) ? String(item.label) : renderValue(item)));
    return items.length ? element("div", {}, ...items) : "–";
  }
  if (!isObject(value)) return value === null ? "–" : String(value);
  const filled = Object.entries(value).filter(([, item]) => item !== "" && !(Array.isArray(item) && !item.length));
  return element("dl", {}, ...filled.flatMap(([key, item]) => [element("dt", {}, key), element("dd", {}, renderValue(item))]));
}

function answer(row) {
  return [...row.problems.map((problem) => element("p", { class: "problem" }, problem)),
    element("div", { class: "answer" }, row.error ?? renderValue(row.value))];
}

// The model's confidence says nothing about a value that a person has checked, so the status takes its place.
function badge(row) {
  const level = { "needs review": "fair", corrected: "good", checked: "good", "cut short": "bad" }[status(row)];
  if (level) return element("span", { class: level }, status(row));
  return row.confidence === null ? "" : percentage(row.confidence);
}

function card(row) {
  const name = row.file.split(/[\\/]/).pop() + (row.page ? `, page ${row.page}` : "");
  const node = element("article", { class: row.error ? "card failed" : row.needs_review ? "card review" : "card", tabindex: 0 },
    picture(row), ...answer(row),
    element("footer", {}, element("span", { class: "file", title: row.file }, name), row.task, badge(row)));
  node.onclick = () => open(row);
  node.onkeyup = (event) => event.key === "Enter" && event.target === node && open(row);
  return node;
}

function open(row) {
  const facts = [["status", status(row)], ["file", row.file], ["page", row.page], ["task", row.task], ["model", row.model], ["seconds", row.seconds]]
    .filter(([, value]) => value !== null).map(([key, value]) => [key, String(value)])
    .concat(isCorrected(row) ? [["the model said", renderValue(row.model_value)]] : [])
    .concat(Object.entries(row.probabilities ?? {}).map(([field, probability]) => [`sure of ${field}`, percentage(probability)]));
  const close = element("button", { class: "close" }, "Close");
  close.onclick = () => byId("detail").close();
  byId("detail").replaceChildren(picture(row), ...answer(row),
    element("dl", { class: "answer" }, ...facts.flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, value)])), close);
  byId("detail").showModal();
}

// Offer a filter for each field whose value differs among the matching rows, with its commonest values.
function drawFilters() {
  const counts = new Map();
  for (const row of matches) for (const [name, values] of row.facets) {
    if (!counts.has(name)) counts.set(name, new Map());
    for (const value of values) counts.get(name).set(value, (counts.get(name).get(value) ?? 0) + 1);
  }
  for (const [name, value] of selected) if (!counts.has(name)) counts.set(name, new Map([[value, 0]]));
  const useful = [...counts].filter(([name, values]) => selected.has(name) || values.size > 1);
  byId("filters").replaceChildren(...useful.filter(([name], place) => place < FILTER_FIELDS || selected.has(name)).flatMap(([name, values]) => [
    element("h2", {}, name.trim()),
    ...[...values].sort((a, b) => (b[0] === selected.get(name)) - (a[0] === selected.get(name)) || b[1] - a[1]).slice(0, FILTER_VALUES).map(([value, count]) => {
      const button = element("button", { "aria-pressed": selected.get(name) === value, title: value }, element("span", {}, value), element("span", {}, count.toLocaleString("en")));
      button.onclick = () => { selected.get(name) === value ? selected.delete(name) : selected.set(name, value); update(); };
      return button;
    }),
  ]));
}

function drawMore() {
  byId("cards").append(...matches.slice(drawn, drawn += PAGE_CARDS).map(card));
  byId("more").hidden = drawn >= matches.length;
}

// Rows with a lower rank come first. Rows of equal rank stay in the order of their file names.
function rank(row, order) {
  if (order === "name") return 0;
  if (order === "sure") return -(row.confidence ?? (row.error ? -2 : -1));
  return { failed: -3, "needs review": -2, "cut short": -1, checked: 3, corrected: 3 }[status(row)] ?? row.confidence ?? 2;
}

function update() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean), order = byId("order").value;
  matches = rows.filter((row) => words.every((word) => row.text.includes(word)) && [...selected].every(([name, value]) => row.facets.get(name)?.has(value)));
  matches.sort((a, b) => rank(a, order) - rank(b, order));
  byId("count").textContent = matches.length === rows.length ? counted(rows.length, "row") : `${matches.length.toLocaleString("en")} of ${counted(rows.length, "row")}`;
  drawn = 0;
  byId("cards").replaceChildren();
  drawFilters();
  drawMore();
  scrollTo(0, 0);
}

const names = new Intl.Collator("en", { numeric: true });
rows.sort((a, b) => names.compare(a.file, b.file) || a.page - b.page);
rows.forEach(prepare);
document.title = byId("title").textContent = title;
byId("summary").textContent = [counted(new Set(rows.map((row) => row.file)).size, "file"),
  counted(rows.filter((row) => row.error).length, "failure"),
  ...[["to review", (row) => row.needs_review], ["checked", (row) => row.checked]]
    .filter(([, test]) => rows.some(test)).map(([words, test]) => `${rows.filter(test).length.toLocaleString("en")} ${words}`),
  ...new Set(rows.map((row) => row.model))].join(" · ");
byId("search").oninput = byId("order").onchange = update;
byId("more").onclick = drawMore;
byId("detail").onclick = (event) => event.target === byId("detail") && byId("detail").close();
new IntersectionObserver(([entry]) => entry.isIntersecting && drawMore(), { rootMargin: "600px" }).observe(byId("more"));
update();
