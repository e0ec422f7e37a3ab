// The open row's file: one page at a time, with its boxes, zoom and page turning.
import { boxes, element, highlight, placed, placeOf, renderBoxes, renderSheet, viewOf } from "./answer.js";
import { get, pagePath, rowPath } from "./api.js";
import { addShortcuts } from "./keys.js";
import { emit, place, progress } from "./state.js";
import { button, byId, setText } from "./widgets.js";

const ZOOMS = [0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4], MARGIN_PIXELS = 32, WIDEST_DOCUMENT_PIXELS = 900;
const paper = byId("paper");
let row, sizes = [], number = 1, zoom = 1, marked = null, opening = 0;

export const shownPage = () => ({ row, number, sheet: paper.querySelector(".sheet") });

// The page that holds most of the row's evidence is the one to start on.
export function firstPage({ readings, page }) {
  const counts = new Map();
  for (const reading of Object.values(readings)) if (reading.box) counts.set(reading.page, (counts.get(reading.page) ?? 0) + 1);
  return page ?? [...counts].sort((a, b) => b[1] - a[1] || a[0] - b[0])[0]?.[0] ?? 1;
}

export async function openFile(opened) {
  const mine = ++opening;
  [row, sizes, number, marked] = [opened, [], firstPage(opened), null];
  showNote("Loading the picture…", "waiting");
  try {
    const found = await get(`${rowPath(row.id)}/pages`);
    if (mine !== opening) return;
    sizes = found.sizes;
    drawPage(Math.min(number, sizes.length));
  } catch (error) {
    if (mine === opening) showFailure(error.message);
  }
}

function showNote(text, kind, ...more) {
  paper.replaceChildren(element("div", { class: `no-picture ${kind}` }, element("p", {}, text), ...more));
  drawPaging();
  emit("page");
}

const showFailure = (text) => showNote(text, "", button("Try again", () => openFile(row)));

function drawPage(wanted) {
  number = wanted;
  const sheet = renderSheet(number, viewOf(row, progress.unsureBelow), pagePath(row, number));
  sheet.style.aspectRatio = sizes[number - 1].join(" / ");
  sheet.firstChild.draggable = false;
  sheet.firstChild.onerror = () => sheet.isConnected && showFailure(`Page ${number} cannot be shown.`);
  paper.replaceChildren(sheet);
  resize();
  paper.scrollTo(0, 0);
  drawPaging();
  updateBoxes(row);
  revealMarked();
  emit("page");
}

function drawPaging() {
  byId("paging").hidden = sizes.length < 2;
  setText(byId("page-number"), `Page ${number} of ${sizes.length}`);
  byId("page-back").disabled = number <= 1;
  byId("page-on").disabled = number >= sizes.length;
}

// Draw the boxes of the row's latest version: its evidence, and those that `detect` gives as its value.
export function updateBoxes(latest) {
  row = latest;
  const { sheet } = shownPage();
  if (!sheet) return;
  for (const node of sheet.querySelectorAll(".box, .found")) node.remove();
  const evidence = renderBoxes(number, viewOf(row, progress.unsureBelow));
  for (const node of evidence) node.tabIndex = -1;  // The keyboard reaches a box through its field.
  const found = boxes(row.value).map(({ box, label }) =>
    placed(element("span", { class: "found" }, String(label ?? "")), box.map((edge, side) => edge / (side % 2 ? row.height : row.width))));
  sheet.append(...evidence, ...found);
  highlight(paper, marked && placeOf(marked));
}

// Highlight where a value is printed, and bring it into view. `reading` may be missing, or have no box.
export function showEvidence(reading) {
  marked = reading?.box ? reading : null;
  if (marked && marked.page !== number) sizes.length ? turnTo(marked.page) : number = marked.page;
  revealMarked();
}

function revealMarked() {
  const [box] = highlight(paper, marked && placeOf(marked));
  box?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function turnTo(wanted) {
  if (wanted >= 1 && wanted <= sizes.length) drawPage(wanted);
}

// At 100%, a photo is shown whole. A document is as wide as is comfortable to read, and scrolls.
function resize() {
  const { sheet } = shownPage();
  if (!sheet) return;
  const [width, height] = sizes[number - 1], whole = (paper.offsetHeight - MARGIN_PIXELS) * width / height;
  const comfortable = row.isDocument ? Math.min(WIDEST_DOCUMENT_PIXELS, Math.max(1.5 * whole, 380)) : whole;
  sheet.style.width = `${zoom * Math.min(paper.offsetWidth - MARGIN_PIXELS, comfortable)}px`;
}

function zoomTo(wanted = zoom) {
  const [x, y] = [(paper.scrollLeft + paper.clientWidth / 2) / paper.scrollWidth, (paper.scrollTop + paper.clientHeight / 2) / paper.scrollHeight];
  zoom = wanted;
  byId("zoom-fit").textContent = `${100 * zoom}%`;
  resize();
  paper.scrollTo(x * paper.scrollWidth - paper.clientWidth / 2, y * paper.scrollHeight - paper.clientHeight / 2);
  paper.querySelector(".box.active")?.scrollIntoView({ block: "center", inline: "center" });
}

const zoomBy = (step) => zoomTo(ZOOMS[ZOOMS.indexOf(zoom) + step]);
const controls = {
  "page-back": () => turnTo(number - 1), "page-on": () => turnTo(number + 1),
  "zoom-out": () => zoomBy(-1), "zoom-in": () => zoomBy(1), "zoom-fit": () => zoomTo(1),
};
for (const [id, action] of Object.entries(controls)) {
  byId(id).onclick = action;
  byId(id).onmousedown = (event) => event.preventDefault();  // The field keeps the focus, so that a word can still fill it.
}
new ResizeObserver(resize).observe(paper);

addShortcuts("The page", () => place.view === "single", [
  { keys: ["+", "="], does: "Zoom in", run: controls["zoom-in"] },
  { keys: ["-"], does: "Zoom out", run: controls["zoom-out"] },
  { keys: ["0"], does: "Fit the page", run: controls["zoom-fit"] },
  { keys: ["]", "PageDown"], inField: ["PageDown"], does: "Next page", run: controls["page-on"] },
  { keys: ["[", "PageUp"], inField: ["PageUp"], does: "Previous page", run: controls["page-back"] },
  { keys: ["ArrowUp", "ArrowDown"], does: "Scroll", repeats: true, run: (event) => paper.scrollBy(0, event.key === "ArrowUp" ? -120 : 120) },
]);
