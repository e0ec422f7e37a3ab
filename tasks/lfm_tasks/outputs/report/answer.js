// Draw one row: its values, its pages and the boxes that link the two. The report and the review page both use this.
// Answers and file names are added only as text, so they can never run as HTML.
// A `view` has the row's `readings` by path, the threshold `unsureBelow`, and `isBrief` if it is for a small card.
export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
export const isBox = (item) => isObject(item) && Array.isArray(item.box) && item.box.length === 4 && item.box.every(Number.isFinite);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isLine = (item) => isObject(item) && !isBox(item);
export const within = (path, key) => path ? `${path}.${key}` : String(key);
export const titleOf = (key) => key.replaceAll("_", " ");
export const isUnsure = (reading, view) => reading.probability < view.unsureBelow;
// Values that were read from the same words have the same place, and so share a box.
export const placeOf = (reading) => [reading.page, ...reading.box].join(" ");
export const viewOf = (row, unsureBelow, isBrief = false) => ({ readings: new Map(Object.entries(row.readings)), unsureBelow, isBrief });
export const nameOf = (row) => row.file.split(/[\\/]/).pop() + (row.page ? `, page ${row.page}` : "");
// A row has `model_value` only if a person's correction differs from it.
export const isCorrected = (row) => "model_value" in row;

export function element(name, attributes, ...children) {
  const isSvg = ["svg", "image", "rect", "text"].includes(name);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// It rounds down, so that an unsure value never seems to reach the threshold.
export function percentage(probability, unsureBelow) {
  const level = probability >= unsureBelow ? "good" : probability >= 0.5 ? "fair" : "bad";
  return element("span", { class: level }, `${Math.floor(100 * probability + 1e-6)}%`);
}

export function statusOf(row, unsureBelow) {
  if (row.error) return "failed";
  if (row.needs_review) return "needs review";
  if (row.checked) return isCorrected(row) ? "corrected" : "checked";
  if (row.closed) return "cut short";
  if (row.readings.adds_up?.warning) return "does not add up";
  return row.confidence !== null && row.confidence < unsureBelow ? "unsure" : "answered";
}

// The model's confidence says nothing about a value that a person has checked, so the status takes its place.
export function badge(row, unsureBelow) {
  const status = statusOf(row, unsureBelow);
  const level = { failed: "bad", "needs review": "fair", corrected: "good", checked: "good", "cut short": "bad", "does not add up": "bad" }[status];
  if (level) return element("span", { class: level }, status);
  return row.confidence === null ? "" : percentage(row.confidence, unsureBelow);
}

// `source` is the address of the thumbnail, and `note` goes between the file's name and the badge.
export function renderCard(row, unsureBelow, source, note) {
  return element("article", { class: row.error ? "card failed" : row.needs_review ? "card review" : "card", tabindex: 0 },
    renderPicture(row, source), ...renderAnswer(row, viewOf(row, unsureBelow, true)),
    element("footer", {}, element("span", { class: "file", title: row.file }, nameOf(row)), note, row.error ? "" : badge(row, unsureBelow)));
}

export function renderFacts(row, unsureBelow) {
  const pages = row.page === null && row.pages > 1 ? row.pages : null, { file, page, task, model, seconds } = row;
  return element("div", { class: "facts" }, renderPairs([
    ...Object.entries({ status: statusOf(row, unsureBelow), file, page, pages, task, model, seconds })
      .filter(([, value]) => value !== null).map(([key, value]) => [key, String(value)]),
    ...isCorrected(row) ? [["the model said", renderValue(row.model_value, "", { readings: new Map() })]] : [],
    ...Object.entries(row.probabilities ?? {}).map(([field, probability]) => [`sure of ${field}`, percentage(probability, unsureBelow)]),
  ]));
}

export function renderAnswer(row, view) {
  return [...row.problems.map((problem) => element("p", { class: "problem" }, problem)),
    element("div", { class: "answer" }, row.error ?? renderValue(row.value, "", view))];
}

export function renderValue(value, path, view) {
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
export function remarks(reading, view) {
  const remark = (content) => [element("small", { class: "remark" }, content)];
  if (reading.warning) return remark(element("span", { class: "bad" }, reading.warning));
  if (reading.corrected) return remark(element("span", { class: "good" }, "corrected"));
  const isShown = "probability" in reading && (!view.isCell || isUnsure(reading, view));
  return isShown ? remark(percentage(reading.probability, view.unsureBelow)) : [];
}

// Draw a thumbnail with the boxes that are part of the value, as `detect` gives them, in pixels.
export function renderPicture(row, source) {
  if (!source) return element("div", { class: "picture" }, row.error ? "No picture" : "The file has moved or changed");
  const width = row.width ?? 1, height = row.height ?? 1, size = Math.max(width, height) / 22;
  const image = element("image", { width, height, href: source });
  const svg = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": row.file }, image);
  image.onerror = () => svg.replaceWith("No picture. Open it to see why.");
  for (const { box: [left, top, right, bottom], label } of boxes(row.value)) {
    svg.append(element("rect", { x: left, y: top, width: Math.max(0, right - left), height: Math.max(0, bottom - top) }),
      element("text", { x: left + size / 3, y: top + size * 1.1, "font-size": size }, String(label ?? "")));
  }
  return element("div", { class: "picture" }, svg);
}

export function boxes(value) {
  return isBox(value) ? [value] : value && typeof value === "object" ? Object.values(value).flatMap(boxes) : [];
}

// Draw a page with a box around each value that was read from it.
export function renderSheet(number, view, source) {
  return element("div", { class: "sheet" }, element("img", { src: source, alt: `Page ${number}` }), ...renderBoxes(number, view));
}

export function renderBoxes(number, view) {
  const places = new Map();
  for (const [path, reading] of view.readings) {
    if (reading.page === number) places.set(placeOf(reading), [...places.get(placeOf(reading)) ?? [], path]);
  }
  return [...places.values()].map((paths) => renderBox(paths, view));
}

function renderBox(paths, view) {
  const readings = paths.map((path) => view.readings.get(path));
  const label = `${paths.map((path) => path || "value").join(", ")}: ${readings[0].text}`;
  const node = element("button", { class: "box", title: label, "aria-label": label, "data-place": placeOf(readings[0]) });
  node.classList.toggle("unsure", readings.some((reading) => isUnsure(reading, view)));
  return placed(node, readings[0].box);
}

// Lay a node over its sheet. The box is in fractions of the page.
export function placed(node, [left, top, right, bottom]) {
  for (const [side, share] of Object.entries({ left, top, width: right - left, height: bottom - top })) node.style[side] = `${100 * share}%`;
  return node;
}

// Highlight the values and the box that have this place, and nothing else. Returns their nodes.
export function highlight(root, place) {
  for (const node of root.querySelectorAll(".active")) node.classList.remove("active", "source");
  const linked = [...root.querySelectorAll("[data-place]")].filter((node) => node.dataset.place === place);
  for (const node of linked) node.classList.add("active");
  return linked;
}
