// What stands above the open row's fields: its error, why it needs review, and any conflict.
import { element } from "./answer.js";
import { discard, drafts } from "./drafts.js";
import { fieldsOf, labelOf, valueAt } from "./fields.js";
import { textOf } from "./inputs.js";
import { keepMine } from "./saving.js";
import { button } from "./widgets.js";

export function renderNotes(row, form) {
  const notes = row.problems.map((problem) => element("p", { class: "notice" }, problem));
  if (row.error) notes.unshift(element("p", { class: "notice severe" }, `${row.error} You can fill the row in yourself.`));
  if (row.closed && !row.checked) notes.push(element("p", { class: "notice" }, "The answer was cut short, so its last values may be made up."));
  return drafts.get(row.id)?.isInConflict ? [renderConflict(row, form), ...notes] : notes;
}

function renderConflict(row, form) {
  const { fields } = drafts.get(row.id);
  const differences = fieldsOf(form).filter(({ name }) => fields.has(name)).flatMap((field) => [
    element("dt", {}, `${labelOf(field, row)}, as saved`), element("dd", {}, summary(valueAt(row.value, field.name))),
    element("dt", {}, `${labelOf(field, row)}, yours`), element("dd", {}, summary(fields.get(field.name).value))]);
  const leaving = (action) => () => { document.getElementById("panel").focus(); action(); };
  return element("div", { class: "notice severe conflict", role: "alert" },
    element("p", {}, `Another tab or program changed this row after you opened it, so ${fields.size ? "your edit was not saved" : "it was not accepted"}.`),
    element("dl", {}, ...differences),
    button(fields.size ? "Save mine" : "Accept it as it is now", leaving(() => keepMine(row))),
    button(fields.size ? "Keep what is saved" : "Look at it again", leaving(() => discard([row.id]))));
}

function summary(value) {
  const line = (item) => item && typeof item === "object" ? Object.values(item).map(textOf).filter(Boolean).join(" · ") : textOf(item);
  return (Array.isArray(value) ? value.map(line).join("\n") : textOf(value)) || "nothing";
}
