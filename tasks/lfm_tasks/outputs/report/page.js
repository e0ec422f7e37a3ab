// The report's list of rows, with its search and filters. builder.py puts answer.js in the place of the import.
import { counted, element, highlight, isBox, isObject, nameOf, renderAnswer, renderCard, renderFacts, renderPicture, renderSheet, statusOf, viewOf } from "./answer.js";

const PAGE_CARDS = 60, FILTER_VALUES = 12, FILTER_FIELDS = 8, LONGEST_VALUE = 40;
const byId = (id) => document.getElementById(id);
const { title, unsureBelow, rows } = JSON.parse(byId("data").textContent);
const selected = new Map();  // The value that the user has picked in each filter.
let matches = [], drawn = 0;

// Yield the dotted path and the text of every value inside `value`. A box counts as its label.
function* leaves(value, path) {
  if (Array.isArray(value)) for (const item of value) yield* leaves(item, path);
  else if (isBox(value)) yield [path, String(value.label)];
  else if (isObject(value)) for (const [key, item] of Object.entries(value)) yield* leaves(item, path ? `${path}.${key}` : key);
  else if (value !== null && value !== "") yield [path, String(value)];
}

const status = (row) => statusOf(row, unsureBelow);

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

// Return the address of a picture that the page holds, or undefined if its file could not be read.
function pictureSource(number) {
  const data = byId(`picture-${number}`)?.textContent;
  return data && `data:image/webp;base64,${data}`;
}

function card(row) {
  const node = renderCard(row, unsureBelow, pictureSource(row.picture), row.task);
  node.onclick = () => open(row);
  node.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();  // Otherwise the same key would press the dialog's Close button.
    open(row);
  };
  return node;
}

function renderPage({ number, large, picture }, view) {
  const source = pictureSource(picture);
  const note = !source ? ". The file has moved or changed." : large ? "" : ". Only the least sure pages of a long report are large.";
  const caption = element("figcaption", {}, `Page ${number}${note}`);
  return source ? element("figure", { "data-page": number }, caption, renderSheet(number, view, source)) : element("figure", {}, caption);
}

function zoomButton(pages) {
  const button = element("button", { class: "zoom", "aria-pressed": false }, "Zoom");
  button.onclick = () => {
    button.setAttribute("aria-pressed", pages.classList.toggle("zoomed"));
    pages.querySelector(".active")?.scrollIntoView({ block: "center", inline: "center" });
  };
  return button;
}

// Pointing at a value or a box, or moving the focus to it, highlights both and brings the other into view.
function linkHighlights(root) {
  const follow = ({ target }) => {
    const source = target.closest("[data-place]");
    if (!source || source.matches(".active.source")) return;
    const linked = highlight(root, source.dataset.place);
    source.classList.add("source");
    linked.find((node) => node.matches(".box") !== source.matches(".box"))?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  // Unlike "pointerover", "pointermove" does not fire when the keyboard scrolls another value under a resting pointer.
  for (const type of ["pointermove", "click", "focusin"]) root.addEventListener(type, follow);
}

function open(row) {
  const dialog = byId("detail"), view = viewOf(row, unsureBelow);
  const close = element("button", { class: "close", autofocus: "" }, "Close");
  close.onclick = () => dialog.close();
  const values = element("div", { class: "values" }, ...renderAnswer(row, view), renderFacts(row, unsureBelow));
  const pages = row.shown_pages && element("div", { class: "pages" }, ...row.shown_pages.map((page) => renderPage(page, view)));
  const body = pages ? element("div", { class: "document" }, values, pages) : element("div", { class: "single" }, renderPicture(row, pictureSource(row.picture)), values);
  linkHighlights(body);
  dialog.classList.toggle("wide", Boolean(pages));
  dialog.replaceChildren(element("div", { class: "bar" }, element("h2", { class: "file", id: "detail-name" }, nameOf(row)), pages ? zoomButton(pages) : "", close), body);
  dialog.showModal();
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
  return { failed: -3, "needs review": -2, "cut short": -1, "does not add up": -1, checked: 3, corrected: 3 }[status(row)] ?? row.confidence ?? 2;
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
