// The view of one row: its file beside its fields.
import { badge, element, nameOf, renderFacts } from "./answer.js";
import { pagePath } from "./api.js";
import { drafts } from "./drafts.js";
import { createForm, edit } from "./form.js";
import { inputsIn } from "./inputs.js";
import { addShortcuts, isField } from "./keys.js";
import { list, neighbour, refreshRow, rows } from "./queue.js";
import { openRelabel } from "./relabel.js";
import { renderNotes } from "./row_notes.js";
import { accept } from "./saving.js";
import "./sidebar.js";
import { emit, go, on, place, progress } from "./state.js";
import { firstPage, openFile, showEvidence, updateBoxes } from "./viewer.js";
import { byId, setText, toast } from "./widgets.js";
import { pickByKeyboard, setTarget } from "./words.js";

const panel = byId("panel");
const forms = new Map();  // The latest form of each task, so that rows can still be edited if the server stops.
let open = null;  // The row's `id`, the description of its `form`, the `fields` that were made from it, and its `notes`.
let wanted = null, lastInput = null, isAccepting = false, hasSeenGrid = false;

const currentRow = () => rows.get(open.id);
const isShown = () => place.view === "single" && !byId("single").hidden && open?.id === place.row;

export async function showSingle() {
  const id = place.row;
  if (wanted === id) return;
  wanted = id;
  let form;
  try {
    ({ form } = await refreshRow(id));
    forms.set(rows.get(id).task, form);
  } catch (error) {
    form = forms.get(rows.get(id)?.task);
    if (error.status || !form) emit("refused", error.message);
  }
  if (wanted !== id) return;
  if (!form) return void (wanted = null);
  openRow(id, form);
}

export function closeSingle() {
  open = wanted = null;
}

function openRow(id, form) {
  // The focus leaves the Accept button too, so that one Enter too many does not accept the next row.
  const active = document.activeElement;
  if (active.matches("body, #form *, #accept, #queue *, #paper *") || !active.offsetParent) panel.focus();
  open = { id, form, fields: createForm(form, () => rows.get(id)) };
  byId("single").classList.toggle("photo", !currentRow().isDocument && !open.fields.node.querySelector("table"));
  byId("form").replaceChildren(open.fields.node);
  byId("row-body").scrollTo(0, 0);
  setCurrentInput(null);
  openFile(currentRow());
  drawRow();
}

function drawRow() {
  const row = currentRow();
  setText(byId("row-name"), nameOf(row));
  byId("row-name").title = row.file;
  const sample = element("span", { class: "tag", title: byId("sample-text").title }, "audit sample");
  byId("row-badges").replaceChildren(row.isAudit ? sample : "", badge(row, progress.unsureBelow));
  byId("row-facts").replaceChildren(renderFacts(row, progress.unsureBelow));
  byId("back").disabled = list.ids[0] === row.id;
  updateBoxes(row);
  drawDraft();
}

function drawDraft() {
  open.fields.update();
  // The notes hold buttons, which would lose the focus if they were drawn again for no reason.
  const row = currentRow(), draft = drafts.get(row.id), notes = JSON.stringify([row.revision, row.problems, draft?.isInConflict && [...draft.fields]]);
  if (notes !== open.notes) byId("row-notes").replaceChildren(...renderNotes(row, open.form));
  open.notes = notes;
}

function setCurrentInput(input) {
  lastInput?.classList.remove("current");
  input?.classList.add("current");
  lastInput = input;
  setTarget(input);
  showEvidence(input && currentRow().readings[input.dataset.path]);
}

async function move(step) {
  const from = place.row, id = await neighbour(from, step);
  if (place.row !== from) return;
  if (id) go({ row: id });
  else if (step > 0 && !list.error) emit("end");
}

async function acceptRow() {
  if (isAccepting || !isShown()) return;
  const row = currentRow();
  isAccepting = true;
  const saving = accept([row]);
  panel.focus();  // Keys that are meant for the next row must not be typed into this one.
  const isSaved = await saving.finally(() => { isAccepting = false; });
  if (open?.id !== row.id) return;
  if (isSaved) return move(1);
  (panel.querySelector(".conflict button") ?? panel.querySelector('[aria-invalid="true"]'))?.focus();
}

// Editing starts where it left off, or else at the value that the model was least sure of.
function inputToEdit() {
  const sureness = (input) => currentRow().readings[input.dataset.path]?.probability ?? 1;
  const leastSure = inputsIn(panel).reduce((least, input) => !least || sureness(input) < sureness(least) ? input : least, null);
  return lastInput?.isConnected ? lastInput : leastSure ?? panel.querySelector(".add");
}

function pickWords() {
  edit(inputToEdit());
  if (lastInput?.matches("textarea")) pickByKeyboard(); else toast("This field does not take printed words");
}

// A new label settles the row. A new value of one field among several does not.
async function relabel() {
  const { id, form } = open;
  if (await openRelabel([currentRow()]) && !form.fields && place.row === id) move(1);
}

function leave() {
  if (isField(document.activeElement)) panel.focus();
  else if (lastInput) setCurrentInput(null);
  else if (hasSeenGrid || !currentRow().isDocument) go({ view: "grid" });
}

panel.addEventListener("focusin", ({ target }) => target.matches("[data-kind]") && target !== lastInput && setCurrentInput(target));
byId("paper").addEventListener("click", ({ target }) => {
  if (target.matches(".box")) edit(inputsIn(panel).find((input) => input.dataset.place === target.dataset.place));
});
byId("back").onclick = () => move(-1);
byId("skip").onclick = () => move(1);
byId("accept").onclick = acceptRow;
byId("accept").onkeydown = (event) => event.repeat && event.key === "Enter" && event.preventDefault();
on("row", (row) => row.id === open?.id && drawRow());
on("place", () => { hasSeenGrid ||= place.view === "grid"; });
// Once this row's picture has come, the server gets the next one ready.
byId("paper").addEventListener("load", () => {
  const next = rows.get(list.ids[list.ids.indexOf(place.row) + 1]);
  if (next) new Image().src = pagePath(next, firstPage(next));
}, { capture: true });
on("drafts", () => open && drawDraft());

// A row that the user is working on is left as it is. If it has changed elsewhere, saving it shows the conflict.
export function refreshOpenRow() {
  if (open && !drafts.has(open.id) && !isField(document.activeElement)) refreshRow(open.id).catch(() => {});
}

addShortcuts("One row", isShown, [
  { keys: ["a", "Control+Enter"], inField: ["Control+Enter"], does: "Accept the row, and go on", run: acceptRow },
  { keys: ["s", "j", "ArrowRight"], does: "Skip to the next row", repeats: true, run: () => move(1) },
  { keys: ["k", "ArrowLeft"], does: "Go back a row", repeats: true, run: () => move(-1) },
  { keys: ["e", "Enter"], does: "Edit the least sure field", run: () => isAccepting || edit(inputToEdit()) },
  { keys: ["w", "F2"], inField: ["F2"], does: "Fill the field from printed words", run: () => isAccepting || pickWords() },
  { keys: ["l"], does: "Relabel", run: () => isAccepting || relabel() },
  { keys: ["Escape"], inField: ["Escape"], does: "Leave the field, or the larger view", run: leave },
]);
addShortcuts("In a field", isShown, [
  { keys: ["Enter", "Tab"], does: "Save, and go to the next field" },
  { keys: ["ArrowUp", "ArrowDown"], does: "Save, and go up or down" },
  { keys: ["Shift+Enter"], does: "Start a new line of text" },
  { keys: ["Escape"], does: "Drop what you typed" },
]);
