// The view of many rows as cards, which are selected and then accepted or relabelled together.
import { counted, element, renderCard } from "./answer.js";
import { pagePath } from "./api.js";
import { drafts } from "./drafts.js";
import { addShortcuts } from "./keys.js";
import { list, loadMore, rows } from "./queue.js";
import { openRelabel } from "./relabel.js";
import { accept } from "./saving.js";
import { go, on, place, progress } from "./state.js";
import { firstPage } from "./viewer.js";
import { byId, setText, toast, whenSeen } from "./widgets.js";

const body = byId("grid-body"), cards = new Map(), selected = new Set();
let anchor = null;  // Where a range that is selected with Shift starts.

const isShown = () => place.view === "grid" && !byId("grid").hidden;
const watchEnd = whenSeen(byId("more"), body, () => list.isReady && list.hasMore && !list.error && loadMore());
// With nothing selected, an action applies to the card that has the focus.
const chosenRows = () => (selected.size ? list.ids.filter((id) => selected.has(id)) : [place.row]).map((id) => rows.get(id)).filter(Boolean);

// A card's picture is fetched only when the card comes near the screen.
const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    target.querySelector("image")?.setAttribute("href", `${pagePath(rows.get(target.dataset.id), firstPage(rows.get(target.dataset.id)))}/thumbnail`);
    nearScreen.unobserve(target);
  }
}, { root: body, rootMargin: "400px" });

function renderGridCard(row) {
  const note = row.isAudit ? element("span", { title: byId("sample-text").title }, "sample") : "";
  const card = renderCard(row, progress.unsureBelow, "static/blank.svg", note);
  card.classList.toggle("done", row.isDone);
  card.append(element("span", { class: "tick", "aria-hidden": true }), element("span", { class: "enlarge", title: "Open", "aria-hidden": true }));
  for (const [name, value] of Object.entries({ role: "option", tabindex: -1, "aria-selected": false, "data-id": row.id })) card.setAttribute(name, value);
  return card;
}

export function showGrid() {
  for (const id of list.ids.filter((listed) => !cards.has(listed))) {
    cards.set(id, byId("cards").appendChild(renderGridCard(rows.get(id))));
    nearScreen.observe(cards.get(id));
  }
  byId("more").hidden = !list.hasMore;
  watchEnd();
  const old = byId("cards").querySelector('[tabindex="0"]'), card = cards.get(place.row), active = document.activeElement;
  if (old) old.tabIndex = -1;
  if (card) card.tabIndex = 0;
  const isFocusFree = active === document.body || !active.offsetParent || (active.matches(".card") && active !== card);
  if (isFocusFree && !document.querySelector("dialog[open]")) card?.focus({ preventScroll: old === card && active === document.body });
  drawSelection();
}

on("list", ({ from }) => {
  if (from) return;
  cards.clear();
  nearScreen.disconnect();
  byId("cards").replaceChildren();
  for (const id of selected) if (!list.listed.has(id)) selected.delete(id);
});

// The card and its picture stay, so that neither the focus nor the picture is lost.
on("row", (row) => {
  const card = cards.get(row.id);
  if (!card) return;
  const fresh = renderGridCard(row);
  for (const part of card.querySelectorAll(":scope > :not(.picture)")) part.remove();
  card.append(...fresh.querySelectorAll(":scope > :not(.picture)"));
  card.className = fresh.className;
});
on("drafts", drawSelection);

function drawSelection() {
  for (const [id, card] of cards) {
    if (card.ariaSelected !== String(selected.has(id))) card.setAttribute("aria-selected", selected.has(id));
    card.classList.toggle("unsaved", drafts.has(id));
  }
  setText(byId("selection"), selected.size ? `${counted(selected.size, "row")} selected` : "Click to select. Shift-click selects a range.");
  byId("select-visible").textContent = selected.size ? "Clear" : "Select visible";
}

function select(ids) {
  for (const id of ids) selected.add(id);
  drawSelection();
}

function toggle(id) {
  anchor = id;
  if (selected.delete(id)) drawSelection(); else select([id]);
}

function selectRange(id) {
  const [from, to] = [list.ids.indexOf(list.listed.has(anchor) ? anchor : place.row), list.ids.indexOf(id)].sort((a, b) => a - b);
  select(list.ids.slice(from, to + 1));
}

function clear() {
  selected.clear();
  anchor = null;
  drawSelection();
}

// Only cards that are wholly on the screen are selected, so that nobody vouches for a row that they have not seen.
function selectVisible() {
  const frame = body.getBoundingClientRect();
  const isVisible = ({ top, bottom }) => top >= frame.top - 1 && bottom <= frame.bottom + 1;
  const visible = list.ids.filter((id) => cards.has(id) && isVisible(cards.get(id).getBoundingClientRect()));
  const open = visible.filter((id) => !rows.get(id).isDone);
  select(open.length ? open : visible);
}

function focusCard(id, block = "nearest") {
  if (!cards.has(id)) return;
  cards.get(id).focus({ preventScroll: true });
  cards.get(id).scrollIntoView({ block });
  go({ row: id });
}

function moveFocus(event) {
  const columns = getComputedStyle(byId("cards")).gridTemplateColumns.split(" ").length, from = list.ids.indexOf(place.row);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key] ?? (event.key.toLowerCase() === "k" ? -1 : 1);
  const id = list.ids[Math.min(from + step, list.ids.length - 1)];
  if (!id) return;
  if (event.shiftKey) selectRange(id); else anchor = id;
  focusCard(id);
}

// The focus goes on to the next row that is still to check, and a new screen of rows starts at the top.
async function goOnFrom(done) {
  const first = list.ids.indexOf(done[0].id), next = () => list.ids.slice(first).find((id) => !rows.get(id).isDone && !done.some((row) => row.id === id));
  clear();
  if (!next()) await loadMore();
  if (!next()) return focusCard(done.at(-1).id);
  focusCard(next(), cards.get(next()).getBoundingClientRect().bottom > body.getBoundingClientRect().bottom ? "start" : "nearest");
}

async function acceptChosen() {
  const chosen = chosenRows(), answered = chosen.filter((row) => !row.error);
  if (answered.length && await accept(answered)) await goOnFrom(answered);
  if (answered.length < chosen.length) toast(`Left out ${counted(chosen.length - answered.length, "failed row")}, with no answer to accept`);
}

async function relabelChosen() {
  const chosen = chosenRows();
  if (chosen.length && await openRelabel(chosen)) goOnFrom(chosen);
}

const openCard = (id = place.row) => go({ view: "single", row: id });

byId("cards").onclick = (event) => {
  const id = event.target.closest(".card")?.dataset.id;
  if (!id) return;
  if (event.target.matches(".enlarge")) return openCard(id);
  if (event.shiftKey) selectRange(id); else toggle(id);
  go({ row: id });
};
byId("cards").ondblclick = (event) => event.target.closest(".card") && openCard();
byId("more").onclick = () => loadMore();
byId("select-visible").onclick = () => selected.size ? clear() : selectVisible();
byId("open").onclick = () => openCard();
byId("relabel").onclick = relabelChosen;
byId("confirm").onclick = acceptChosen;

addShortcuts("The grid", isShown, [
  { keys: ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], does: "Move. With Shift, select too", repeats: true, run: moveFocus },
  { keys: ["s", "j", "k"], does: "Skip to the next row, or go back", repeats: true, run: moveFocus },
  { keys: [" ", "x"], does: "Select or unselect", run: () => toggle(place.row) },
  { keys: ["v", "Control+a"], does: "Select the rows on the screen", run: selectVisible },
  { keys: ["Escape"], does: "Clear the selection", run: clear },
  { keys: ["a", "Control+Enter"], does: "Accept the selected rows", run: acceptChosen },
  { keys: ["l"], does: "Relabel the selected rows", run: relabelChosen },
  { keys: ["e", "Enter"], does: "Open the larger view", run: () => openCard() },
]);
