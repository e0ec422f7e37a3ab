"use strict";
// Draw one row: its values, its pages and the boxes that link the two. Nothing here reads the rest of the page.
// Answers and file names are added only as text, so they can never run as HTML.
// A `view` has the row's `readings` by path, the threshold `unsureBelow`, and `isBrief` if it is for a small card.
const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const isBox = (item) => isObject(item) && Array.isArray(item.box) && item.box.length === 4 && item.box.every(Number.isFinite);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isLine = (item) => isObject(item) && !isBox(item);
const within = (path, key) => path ? `${path}.${key}` : String(key);
const titleOf = (key) => key.replaceAll("_", " ");
const isUnsure = (reading, view) => reading.probability < view.unsureBelow;
// Values that were read from the same words have the same place, and so share a box.
const placeOf = (reading) => [reading.page, ...reading.box].join(" ");

function element(name, attributes, ...children) {
  const isSvg = ["svg", "image", "rect", "text"].includes(name);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// It rounds down, so that an unsure value never seems to reach the threshold.
function percentage(probability, unsureBelow) {
  const level = probability >= unsureBelow ? "good" : probability >= 0.5 ? "fair" : "bad";
  return element("span", { class: level }, `${Math.floor(100 * probability + 1e-6)}%`);
}

function renderAnswer(row, view) {
  return [...row.problems.map((problem) => element("p", { class: "problem" }, problem)),
    element("div", { class: "answer" }, row.error ?? renderValue(row.value, "", view))];
}

function renderValue(value, path, view) {
  if (Array.isArray(value) && value.length) return renderList(value, path, view);
  if (!isObject(value)) return renderField(value === null || Array.isArray(value) ? "–" : String(value), path, view);
  const isEmpty = (item) => item === "" || (Array.isArray(item) && !item.length) || (view.isBrief && item === null);
  const shown = Object.entries(value).filter(([key, item]) => !isEmpty(item) || (!view.isBrief && view.readings.has(within(path, key))));
  return renderPairs(shown.map(([key, item]) => [key, renderValue(item, within(path, key), view)]));
}

function renderPairs(pairs) {
  return element("dl", {}, ...pairs.flatMap(([key, node]) => [element("dt", {}, titleOf(key)), element("dd", {}, node)]));
}

function renderList(items, path, view) {
  if (items.every(isLine)) {
    const count = renderField(counted(items.length, "line"), path, view);
    if (!view.isBrief || !path) return element("div", {}, count, renderTable(items, path, view));
    // A card has no room for the table, so the count is marked for the cells.
    if ([...view.readings].some(([inner, reading]) => inner.startsWith(`${path}.`) && isUnsure(reading, view))) count.classList.add("unsure");
    return count;
  }
  const tags = items.map((item, place) => element("span", { class: "tag" }, isBox(item) ? String(item.label) : renderValue(item, within(path, place), view)));
  return element("div", {}, ...tags, ...view.isBrief ? [] : remarks(view.readings.get(path) ?? {}, view));
}

function renderTable(lines, path, view) {
  const columns = [...new Set(lines.flatMap(Object.keys))];
  const numeric = new Set(columns.filter((key) => lines.every((line) => /^(-?\d+(\.\d+)?)?$/.test(line[key] ?? ""))));
  const cell = (name, key, content) => element(name, numeric.has(key) ? { class: "number" } : {}, content);
  const body = lines.map((line, place) => element("tr", {}, ...columns.map((key) =>
    cell("td", key, renderValue(line[key] ?? null, within(within(path, place), key), { ...view, isCell: true })))));
  return element("div", { class: "lines" }, element("table", {},
    element("thead", {}, element("tr", {}, ...columns.map((key) => cell("th", key, titleOf(key))))), element("tbody", {}, ...body)));
}

function renderField(text, path, view) {
  const reading = view.readings.get(path) ?? {};
  const mark = reading.warning ? "wrong" : isUnsure(reading, view) ? "unsure" : "";
  const node = element("span", { class: `field ${mark}`, "data-path": path }, text);
  if (view.isBrief) return node;
  const printed = reading.box && `Printed on page ${reading.page}: ${reading.text}`;
  if (printed) Object.assign(node, { tabIndex: 0, title: printed }).dataset.place = placeOf(reading);
  const quote = printed && !view.isCell && reading.text !== text ? element("small", { class: "printed" }, printed) : "";
  return element("span", {}, node, ...remarks(reading, view), quote);
}

// A table is easier to read if only its unsure cells show their confidence.
function remarks(reading, view) {
  const remark = (content) => [element("small", { class: "remark" }, content)];
  if (reading.warning) return remark(element("span", { class: "bad" }, reading.warning));
  if (reading.corrected) return remark(element("span", { class: "good" }, "corrected"));
  const isShown = "probability" in reading && (!view.isCell || isUnsure(reading, view));
  return isShown ? remark(percentage(reading.probability, view.unsureBelow)) : [];
}

// Draw a thumbnail with the boxes that are part of the value, as `detect` gives them, in pixels.
function renderPicture(row, source) {
  if (!source) return element("div", { class: "picture" }, row.error ? "No picture" : "The file has moved or changed");
  const width = row.width ?? 1, height = row.height ?? 1, size = Math.max(width, height) / 22;
  const svg = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": row.file },
    element("image", { width, height, href: source }));
  for (const { box: [left, top, right, bottom], label } of boxes(row.value)) {
    svg.append(element("rect", { x: left, y: top, width: Math.max(0, right - left), height: Math.max(0, bottom - top) }),
      element("text", { x: left + size / 3, y: top + size * 1.1, "font-size": size }, String(label ?? "")));
  }
  return element("div", { class: "picture" }, svg);
}

function boxes(value) {
  return isBox(value) ? [value] : value && typeof value === "object" ? Object.values(value).flatMap(boxes) : [];
}

// `sourceOf` gives the address of a page's picture.
function renderPages(pages, view, sourceOf) {
  return element("div", { class: "pages" }, ...pages.map((page) => renderPage(page, view, sourceOf(page.picture))));
}

function renderPage({ number, large }, view, source) {
  const note = !source ? ". The file has moved or changed." : large ? "" : ". Only the least sure pages of a long report are large.";
  const caption = element("figcaption", {}, `Page ${number}${note}`);
  if (!source) return element("figure", {}, caption);
  const places = new Map();
  for (const [path, reading] of view.readings) {
    if (reading.page === number) places.set(placeOf(reading), [...places.get(placeOf(reading)) ?? [], path]);
  }
  return element("figure", { "data-page": number }, caption, element("div", { class: "sheet" },
    element("img", { src: source, alt: `Page ${number}` }), ...[...places.values()].map((paths) => renderBox(paths, view))));
}

function renderBox(paths, view) {
  const readings = paths.map((path) => view.readings.get(path)), [left, top, right, bottom] = readings[0].box;
  const label = `${paths.map((path) => path || "value").join(", ")}: ${readings[0].text}`;
  const node = element("button", { class: "box", title: label, "aria-label": label, "data-place": placeOf(readings[0]) });
  node.classList.toggle("unsure", readings.some((reading) => isUnsure(reading, view)));
  for (const [side, share] of Object.entries({ left, top, width: right - left, height: bottom - top })) node.style[side] = `${100 * share}%`;
  return node;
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
  const highlight = ({ target }) => {
    const source = target.closest("[data-place]");
    if (!source || source.matches(".active.source")) return;
    for (const node of root.querySelectorAll(".active")) node.classList.remove("active", "source");
    const linked = [...root.querySelectorAll("[data-place]")].filter((node) => node.dataset.place === source.dataset.place);
    for (const node of linked) node.classList.add("active");
    source.classList.add("source");
    linked.find((node) => node.matches(".box") !== source.matches(".box"))?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  // Unlike "pointerover", "pointermove" does not fire when the keyboard scrolls another value under a resting pointer.
  for (const type of ["pointermove", "click", "focusin"]) root.addEventListener(type, highlight);
}
