// The fields of the open row. Typing makes a draft, and leaving the field saves it.
import { element, isObject, remarks, viewOf } from "./answer.js";
import { draftOf, drafts, draftsChanged } from "./drafts.js";
import { fieldsOf, labelOf, valueAt } from "./fields.js";
import { choiceText, controlFor, inputsIn, textOf } from "./inputs.js";
import { isSending, save } from "./saving.js";
import { progress } from "./state.js";
import { setText } from "./widgets.js";

// `rowNow` gives the row's latest version. Returns the form's `node`, and `update()`, which draws that version in it.
export function createForm(form, rowNow) {
  const fields = fieldsOf(form).map((field, index) => createField(field, index, rowNow));
  const node = element("div", {}, ...fields.map((field) => field.node));
  node.onkeydown = (event) => moveByKey(event, inputsIn(node));
  const update = () => {
    const view = viewOf(rowNow(), progress.unsureBelow);
    for (const field of fields) field.update(view);
  };
  update();
  return { node, update };
}

function createField(field, index, rowNow) {
  const label = labelOf(field, rowNow()), pending = () => drafts.get(rowNow().id)?.fields.get(field.name);
  const control = controlFor(field, edited);
  const name = element("label", { class: "name", title: field.description }, label), remark = element("span", { class: "confidence" });
  const note = element("small", { class: "note", id: `note-${index}` }), problem = element("p", { class: "invalid", id: `problem-${index}`, role: "alert" });
  const isWide = field.kind === "list" || !field.name;
  const node = element("div", { class: isWide ? "entry wide" : "entry" }, name, element("div", { class: "control" }, control.node, note, problem), remark);

  function edited(isDone) {
    const value = control.read(), saved = valueAt(rowNow().value, field.name), { fields } = draftOf(rowNow());
    // While a save is under way, the row that this page has is about to change, so it is nothing to compare with.
    if (isSame(value, saved) && !isSending) fields.delete(field.name);
    else fields.set(field.name, { value, state: isDone ? "ready" : "typing" });
    draftsChanged();
    if (isDone) save();
  }

  function finish() {
    if (pending()?.state === "typing") edited(true);
  }

  name.onclick = () => inputsIn(node)[0]?.focus();
  node.addEventListener("focusout", finish);
  node.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) finish();
    if (event.key !== "Escape" || !pending() || pending().state === "ready" || event.isComposing) return;
    event.preventDefault();
    draftOf(rowNow()).fields.delete(field.name);
    draftsChanged();
  });

  function update(view) {
    const row = rowNow(), draft = pending(), reading = view.readings.get(field.name) ?? {};
    if (!draft) control.show(valueAt(row.value, field.name));
    else if (!isSame(control.read(), draft.value)) control.show(draft.value);  // It was typed before a reload.
    const hasMoved = Array.isArray(draft?.value) && draft.value.length < valueAt(row.value, field.name)?.length;
    control.mark(field.name, label, hasMoved ? { ...view, readings: new Map() } : view);
    remark.replaceChildren(...draft ? [element("small", { class: "fair" }, "not saved")] : reading.warning ? [] : remarks(reading, view));
    setText(note, reading.warning ?? noteOn(field, row, reading));
    note.classList.toggle("bad", Boolean(reading.warning));
    const inputs = inputsIn(node), { path, why } = draft?.state === "invalid" ? draft.problem : {};
    const atFault = inputs.find((input) => input.dataset.path === path);
    const sentence = !why ? "" : atFault && path !== field.name ? `${atFault.dataset.label}: ${why}` : why;
    setText(problem, sentence.replace(/^./, (first) => first.toUpperCase()));
    for (const input of inputs) {
      input.setAttribute("aria-invalid", Boolean(why) && (!atFault || input === atFault));
      input.setAttribute("aria-describedby", `${problem.id} ${note.id}`);
    }
  }
  return { node, update };
}

function isSame(typed, saved) {
  if (Array.isArray(typed)) return typed.length === (saved ?? []).length && typed.every((item, index) => isSame(item, saved[index]));
  if (isObject(typed)) return isObject(saved) && Object.entries(typed).every(([key, item]) => isSame(item, saved[key]));
  return textOf(typed) === textOf(saved);
}

function noteOn(field, row, reading) {
  if (field.kind === "list") return "";
  if (reading.corrected && row.model_value != null) return `The model said: ${choiceText(valueAt(row.model_value, field.name) ?? "") || "nothing"}`;
  // An amount that differs only by its currency or its decimal comma needs no note.
  const printed = field.kind === "number" ? reading.text?.replace(/^[^\d(-]+|[^\d)-]+$/g, "").replace(/,(\d\d)$/, ".$1") : reading.text;
  return printed && printed !== textOf(valueAt(row.value, field.name)) ? `Printed: ${reading.text}` : "";
}

// Enter goes on to the next input, and from the last one to the Accept button. Up and down go between inputs too.
function moveByKey(event, inputs) {
  const { target, key } = event, index = inputs.indexOf(target);
  if (index < 0 || event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const isOneLine = target.matches("textarea") && target.scrollHeight < 2.2 * parseFloat(getComputedStyle(target).lineHeight);
  const step = key === "Enter" ? 1 : isOneLine ? { ArrowDown: 1, ArrowUp: -1 }[key] : 0;
  if (!step) return;
  event.preventDefault();
  const columns = key === "Enter" || !target.closest("tr") ? 1 : inputsIn(target.closest("tr")).length;
  const inColumn = inputs[index + step * columns];
  const next = inColumn?.closest("tbody") === target.closest("tbody") ? inColumn : inputs[index + step];
  if (next) edit(next);
  else if (key === "Enter") document.getElementById("accept").focus();
}

export function edit(input) {
  input?.focus();
  input?.select?.();
}
