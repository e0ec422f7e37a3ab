// Fill the focused field from the page's printed words, with the pointer or the keyboard.
import { element, placed } from "./answer.js";
import { get, pagePath } from "./api.js";
import { on } from "./state.js";
import { shownPage } from "./viewer.js";
import { byId, setText } from "./widgets.js";

const DRAG_PIXELS = 4, PAUSE_MILLISECONDS = 150, KINDS = ["text", "number", "date"];
const layer = element("div", { class: "words", role: "listbox", "aria-label": "Printed words", "aria-multiselectable": true, tabindex: -1 });
const marquee = element("div", { class: "marquee" });
let target = null, loading = null, leavingPage = new AbortController(), words = [], picked = [], anchor = null, cursor = null;

const say = (text) => setText(byId("words-note"), byId("words-note").title = text);

// Set the input that words would fill, or none. A photo's words are read only if the user asks for them.
export function setTarget(input) {
  target = KINDS.includes(input?.dataset.kind) ? input : null;
  pick([]);
  anchor = null;
  refresh();
}

async function refresh(isAsked = false) {
  const { row, number, sheet } = shownPage();
  byId("paper").classList.toggle("picking", Boolean(target));
  if (!target || !sheet || !(row.isDocument || isAsked || loading)) return say("");
  if (!loading) say("Reading the words…");
  const mine = loading ??= loadWords(pagePath(row, number), sheet);
  try {
    await mine;
    if (mine === loading && target) say(words.length ? "Click or drag over words to fill the field" : "No words were found on this page");
  } catch (error) {
    if (mine !== loading) return;
    loading = null;
    say(error.message);
  }
}

// OCR is slow, so a page that the user only passes by is not read, and its request never holds up a save.
async function loadWords(path, sheet) {
  const { signal } = leavingPage;
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
  const { words: found } = await get(`${path}/words`, { signal });
  if (signal.aborted) return;
  words = found.map((word, index) => ({ ...word, node: placed(element("span", { id: `word-${index}`, role: "option", "aria-label": word.text }), word.box) }));
  layer.replaceChildren();
  for (const word of words) layer.append(word.node);
  sheet.append(layer);
}

on("page", () => {
  leavingPage.abort();
  leavingPage = new AbortController();
  [loading, words, picked, anchor] = [null, [], [], null];
  if (layer === document.activeElement) target?.focus();
  layer.remove();
  refresh();
});

function pick(chosen) {
  for (const word of picked) word.node.removeAttribute("aria-selected");
  picked = chosen;
  for (const word of picked) word.node.setAttribute("aria-selected", true);
}

// A word that is part of an amount or a date stands for all of it, as the page's own conventions read it.
function fill() {
  if (!picked.length || !target?.isConnected) return;
  const { kind } = target.dataset, values = new Set(picked.map((word) => kind !== "text" && word[kind]).filter(Boolean));
  const [value] = values, input = target;
  if (document.activeElement !== input) input.focus({ preventScroll: true });
  input.fillWith(values.size !== 1 ? picked.map((word) => word.text).join(" ") : kind === "number" && value.length < 16 ? Number(value) : value);
}

const middle = ({ box: [left, top, right, bottom] }) => [(left + right) / 2, (top + bottom) / 2];
const spanning = ([x0, y0], [x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
const touching = ([left, top, right, bottom]) => words.filter(({ box }) => box[0] <= right && box[2] >= left && box[1] <= bottom && box[3] >= top);

// The words from one to another. They may run over several lines, but other columns of the page are left out.
function between(first, last) {
  const [from, to] = [words.indexOf(first), words.indexOf(last)].sort((a, b) => a - b), range = words.slice(from, to + 1);
  const left = Math.min(first.box[0], last.box[0]), right = Math.max(first.box[2], last.box[2]);
  const cells = new Set(range.filter(({ box }) => box[0] <= right && box[2] >= left).map((word) => word.cell));
  return first.line === last.line ? range : range.filter((word) => cells.has(word.cell));
}

function pointOf(event) {
  const frame = layer.getBoundingClientRect();
  return [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
}

let pressed = null, wasDragged = false;
layer.onmousedown = (event) => event.preventDefault();  // The field keeps the focus.
layer.onpointerdown = (event) => {
  wasDragged = false;
  pressed = event.button === 0 && event.pointerType !== "touch" ? { point: pointOf(event), x: event.clientX, y: event.clientY } : null;
};
layer.onpointermove = (event) => {
  if (!pressed || !event.buttons || (!wasDragged && Math.hypot(event.clientX - pressed.x, event.clientY - pressed.y) < DRAG_PIXELS)) return;
  wasDragged = true;
  layer.setPointerCapture(event.pointerId);
  const box = spanning(pressed.point, pointOf(event));
  layer.append(placed(marquee, box));
  pick(touching(box));
};
layer.onpointerup = layer.onpointercancel = () => {
  pressed = null;
  marquee.remove();
};
layer.onclick = (event) => {
  const word = words.find(({ node }) => node === event.target);
  if (!wasDragged && !word) return;
  if (wasDragged) anchor = picked[0];
  else if (event.shiftKey && anchor) pick(between(anchor, word));
  else if (event.ctrlKey || event.metaKey) pick([...new Set([...picked, anchor = word])]);
  else pick([anchor = word]);
  fill();
};

const nearest = (candidates, [x, y]) => candidates.reduce((best, word) => {
  const distance = (other) => Math.hypot(middle(other)[0] - x, middle(other)[1] - y);
  return best && distance(best) <= distance(word) ? best : word;
}, null);

// Move the focus to the words, starting at the field's box.
export async function pickByKeyboard() {
  await refresh(true);
  if (!target || !words.length) return;
  const box = byId("paper").querySelector(".box.active"), start = box ? [box.offsetLeft / layer.offsetWidth, (box.offsetTop + box.offsetHeight / 2) / layer.offsetHeight] : [0, 0];
  layer.focus({ preventScroll: true });
  moveTo(nearest(words, start), false);
  say("Arrows move, Shift adds words, Enter fills the field");
}

function moveTo(word, extending) {
  if (!word) return;
  cursor = word;
  pick(extending && anchor ? between(anchor, word) : [anchor = word]);
  layer.setAttribute("aria-activedescendant", word.node.id);
  word.node.scrollIntoView({ block: "nearest", inline: "nearest" });
}

layer.onkeydown = (event) => {
  const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key], down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (along) moveTo(words[words.indexOf(cursor) + along], event.shiftKey);
  else if (down) moveTo(nearest(words.filter((word) => word.line === cursor.line + down), middle(cursor)), event.shiftKey);
  else if (event.key === "Enter") fill();
  else if (event.key === "Escape") target.focus();
  else return;
  event.preventDefault();
};
layer.onblur = () => refresh();
