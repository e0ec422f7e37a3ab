// The dialog that gives several rows the same label or text, or adds or removes one of their tags.
import { counted, element, nameOf } from "./answer.js";
import { get, rowPath } from "./api.js";
import { draftOf, drafts, draftsChanged } from "./drafts.js";
import { fieldsOf, formOf, labelOf, valueAt } from "./fields.js";
import { choiceText } from "./inputs.js";
import { save } from "./saving.js";
import { emit } from "./state.js";
import { byId, setText, toast } from "./widgets.js";

const SHOWN_OPTIONS = 200;
const dialog = byId("relabel-dialog"), text = byId("relabel-text"), how = byId("relabel-how"), fieldChoice = byId("relabel-field");
let chosen = [], fields = [], options = [], active = 0, isOpening = false;

const field = () => fields[fieldChoice.selectedIndex];
const isList = () => field().kind === "list";
const itemForm = () => field().item ?? field();
const itemsOf = (row) => valueAt(row.value, field().name) ?? [];
const mustPick = () => itemForm().kind === "choice" || (isList() && how.value === "remove");

// Resolves to whether the rows were changed and saved.
export async function openRelabel(rows) {
  if (isOpening) return false;
  if (rows.some((row) => row.task !== rows[0].task)) return void toast("Select the rows of one task to relabel them together");
  isOpening = true;
  try {
    const { schema } = await get(rowPath(rows[0].id));
    fields = fieldsOf(formOf(schema)).filter((found) => !["json", "object"].includes((found.item ?? found).kind));
  } catch (error) {
    return void emit("refused", error.message);
  } finally {
    isOpening = false;
  }
  if (!fields.length) return void toast("This task has no label or text to set. Open a row to edit it.");
  chosen = rows;
  byId("relabel-title").textContent = `Relabel ${rows.length > 1 ? counted(rows.length, "row") : nameOf(rows[0])}`;
  fieldChoice.replaceChildren(...fields.map((found) => element("option", {}, labelOf(found, rows[0]))));
  fieldChoice.selectedIndex = Math.max(0, fields.findIndex((found) => ["choice", "list"].includes(found.kind)));
  fieldChoice.hidden = fields.length < 2;
  [text.value, how.value, dialog.returnValue] = ["", "add", ""];
  drawOptions();
  dialog.showModal();
  await new Promise((resolve) => { dialog.onclose = resolve; });
  if (!dialog.returnValue) return false;
  await save();
  return rows.every((row) => !drafts.has(row.id));
}

// The labels that the model found likeliest come first, and the one that all the rows already have comes last.
function candidates() {
  if (isList() && how.value === "remove") return [...new Set(chosen.flatMap(itemsOf))];
  const isKept = (option) => chosen.every((row) => [valueAt(row.value, field().name)].flat().includes(option));
  const likelihood = (option) => isKept(option) ? -1 : chosen.reduce((sum, row) => sum + (Number(row.likely[option]) || 0), 0);
  return (itemForm().options ?? []).map((option) => [option, likelihood(option)]).sort((a, b) => b[1] - a[1]).map(([option]) => option);
}

function drawOptions() {
  const typed = text.value.trim().toLowerCase(), name = (option) => choiceText(option).toLowerCase();
  const closeness = (option) => (name(option) === typed) + name(option).startsWith(typed);
  options = candidates().filter((option) => name(option).includes(typed)).sort((a, b) => closeness(b) - closeness(a)).slice(0, SHOWN_OPTIONS);
  how.hidden = !isList();
  text.role = mustPick() ? "combobox" : null;
  text.ariaExpanded = mustPick() ? "true" : null;
  text.placeholder = mustPick() ? "Type to find a label" : isList() ? "Separate several with commas" : "The new value";
  byId("relabel-options").replaceChildren(...options.map((option, index) =>
    Object.assign(element("div", { role: "option", id: `option-${index}` }, choiceText(option)), { onclick: () => apply([option]) })));
  setText(byId("relabel-note"), mustPick() && !options.length ? "No label matches." : "");
  activate(0);
}

function activate(index) {
  active = Math.max(0, Math.min(index, options.length - 1));
  [...byId("relabel-options").children].forEach((node, place) => node.setAttribute("aria-selected", place === active));
  text.setAttribute("aria-activedescendant", options.length ? `option-${active}` : "");
  byId(`option-${active}`)?.scrollIntoView({ block: "nearest" });
}

function apply(values) {
  for (const row of chosen) {
    const kept = isList() && how.value !== "replace" ? itemsOf(row).filter((item) => how.value === "add" || !values.includes(item)) : [];
    const value = !isList() ? values[0] : how.value === "remove" ? kept : [...new Set([...kept, ...values])];
    draftOf(row).fields.set(field().name, { value, state: "ready" });
  }
  draftsChanged();
  dialog.close("save");
}

text.oninput = how.onchange = fieldChoice.onchange = drawOptions;
text.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  activate(active + step);
};
byId("relabel-form").onsubmit = (event) => {
  event.preventDefault();
  const values = mustPick() ? options.slice(active, active + 1) : (isList() ? text.value.split(",") : [text.value]).map((part) => part.trim()).filter(Boolean);
  if (values.length) apply(values);
  else if (!mustPick()) setText(byId("relabel-note"), "Type a value first.");
};
