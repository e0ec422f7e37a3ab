// Small pieces that several parts of the page draw.
import { element } from "./answer.js";

const TOAST_MILLISECONDS = 3000;
let hiding;

export const byId = (id) => document.getElementById(id);
export const numeral = (count) => count.toLocaleString("en");

export function button(text, action, attributes = {}) {
  return Object.assign(element("button", { type: "button", ...attributes }, text), { onclick: action });
}

// A screen reader repeats a live region whenever it is written to, so the same text is not written again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function toast(text) {
  setText(byId("toast"), text);
  clearTimeout(hiding);
  hiding = setTimeout(() => byId("toast").replaceChildren(), TOAST_MILLISECONDS);
}

export function whenSeen(node, root, action) {
  const observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && action(), { root, rootMargin: "1000px" });
  observer.observe(node);
  // Watching afresh reports a node that never left the view.
  return () => { observer.unobserve(node); observer.observe(node); };
}
