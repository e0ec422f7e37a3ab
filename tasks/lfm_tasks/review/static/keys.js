// Keyboard shortcuts. Each part of the page lists its own, and the help is drawn from the same lists.
import { element } from "./answer.js";
import { byId } from "./widgets.js";

const IS_MAC = /Mac|iP/.test(navigator.platform);
const NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc", " ": "Space", Control: IS_MAC ? "⌘" : "Ctrl" };
const groups = [];

export const isField = (node) => node.matches("input, textarea, select");

// A shortcut has its `keys`, what it `does` and a function `run`. With no `run`, it is only listed in the help.
// A group with no title is not listed. A shortcut works while a field has the focus only if its key is in `inField`.
// `repeats` lets its key be held down.
export function addShortcuts(title, isActive, shortcuts) {
  groups.push({ title, isActive, shortcuts });
}

function keyOf(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  // On many keyboards a bracket needs Alt, or AltGr, which Windows reports as Control and Alt.
  if (event.altKey) return "[]".includes(key) ? key : null;
  return event.ctrlKey || event.metaKey ? `Control+${key}` : key;
}

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.isComposing || !event.key || document.querySelector("dialog[open]")) return;
  const key = keyOf(event), { target } = event;
  const isTargetsOwn = (["Enter", " "].includes(key) && target.matches("button, summary")) || (key?.startsWith("Arrow") && target.id === "paper");
  if (isTargetsOwn) return;
  const shortcut = groups.filter((group) => group.isActive()).flatMap((group) => group.shortcuts)
    .find(({ keys, inField = [], run }) => run && (isField(target) ? inField : keys).includes(key));
  if (!shortcut) return;
  event.preventDefault();
  if (shortcut.repeats || !event.repeat) shortcut.run(event);
});

export function showHelp() {
  const name = (key) => key.split(/\+(?=.)/).map((part) => NAMES[part] ?? (part.length === 1 ? part.toUpperCase() : part)).join(" ");
  byId("shortcuts").replaceChildren(...groups.filter(({ title }) => title).map(({ title, shortcuts }) => element("section", {}, element("h3", {}, title),
    element("dl", {}, ...shortcuts.flatMap(({ keys, does }) => [
      element("dt", {}, ...keys.map((key) => element("kbd", {}, name(key)))), element("dd", {}, does)])))));
  byId("help").showModal();
}
