// What the parts of the page share. The user's place is kept in the address, so that a reload returns to it.
const USUAL_PLACE = { view: "", row: "", status: "to check", words: "", task: "", label: "" };
const events = new EventTarget();

export const place = { ...USUAL_PLACE, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
export const progress = {};  // The server's latest counts and settings.

// The events are "place", "progress", "list" (rows were listed), "row" (one has a new version) and "drafts".
export const on = (name, listener) => events.addEventListener(name, (event) => listener(event.detail));
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

let writing;

export function go(changes) {
  Object.assign(place, changes);
  // Safari allows only a few changes of address a second, and an arrow key that is held down makes more.
  clearTimeout(writing);
  try {
    writeAddress();
  } catch {
    writing = setTimeout(go, 1000, {});
  }
  emit("place", changes);
}

function writeAddress() {
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(place).filter(([key, value]) => value !== USUAL_PLACE[key]))}`);
}
