// An input for each kind of value. fields.js describes the kinds.
//
// A control has a `node`, `read()`, `show(value)`, and `mark(path, label, view)`, which gives its inputs their paths,
// names and confidence. `edited(isDone)` is called when the user changes it.
import { element, isObject, isUnsure, placeOf, titleOf, within } from "./answer.js";
import { labelOf, valueAt, withValueAt } from "./fields.js";
import { button } from "./widgets.js";

const HINTS = { date: "YYYY-MM-DD", json: "JSON" };

export const textOf = (value) => value === null || value === undefined ? "" : typeof value === "object" ? JSON.stringify(value) : String(value);
export const choiceText = (value) => value === true ? "yes" : value === false ? "no" : value === null ? "–" : textOf(value);

export function controlFor(form, edited) {
  return (form.kind === "list" ? listControl : form.kind === "choice" ? choiceControl : textControl)(form, edited);
}

function markInput(input, path, label, view) {
  const reading = view.readings.get(path) ?? {};
  Object.assign(input.dataset, { path, label });
  input.dataset.place = reading.box ? placeOf(reading) : "";
  input.setAttribute("aria-label", isUnsure(reading, view) ? `${label}, unsure` : label);
  input.classList.toggle("unsure", isUnsure(reading, view));
}

// Text is sent as it was typed, and the server reads it as a number or a date. A value that nobody touched is sent as it is.
function textControl(form, edited) {
  const input = element("textarea", { rows: 1, "data-kind": form.kind, spellcheck: false, placeholder: HINTS[form.kind] ?? "" });
  const node = element("span", { class: `growing kind-${form.kind}` }, input);
  let shown = { text: "", value: null };
  const grow = () => { node.dataset.text = input.value || input.placeholder; };
  const show = (value) => {
    if (input.value !== textOf(value)) input.value = textOf(value);
    shown = { text: input.value, value: value ?? null };
    grow();
  };
  input.oninput = () => { grow(); edited(false); };
  input.fillWith = (value) => { show(value); edited(true); };  // words.js calls this.
  return {
    node, show,
    read: () => input.value === shown.text && shown.text ? shown.value : input.value,
    mark: (path, label, view) => markInput(input, path, label, view),
  };
}

function choiceControl(form, edited) {
  const node = element("select", { "data-kind": "choice" }, ...form.options.map((option) => element("option", {}, choiceText(option))));
  const other = element("option", { disabled: "" });  // For a value that cannot be chosen, such as "unsure".
  let shown = null;
  node.onchange = () => edited(true);
  return {
    node,
    read: () => node.selectedIndex < form.options.length ? form.options[node.selectedIndex] : shown,
    show(value) {
      const index = form.options.findIndex((option) => JSON.stringify(option) === JSON.stringify(value ?? null));
      shown = value ?? null;
      other.textContent = textOf(value) || "Choose…";
      if (index < 0) node.append(other); else other.remove();
      node.selectedIndex = index < 0 ? form.options.length : index;
    },
    mark: (path, label, view) => markInput(node, path, label, view),
  };
}

// One line of a table. It keeps any key that has no column.
function lineControl(form, edited) {
  const cells = form.fields.map((field) => [field.name, controlFor(field, edited)]);
  const isEmpty = (value) => value === null || value === "";
  let shown = {}, isNew = true;
  return {
    node: element("tr", {}, ...cells.map(([, cell]) => element("td", {}, cell.node))),
    // A cell that stays empty adds nothing, so a key that is optional stays out.
    read: () => cells.reduce((line, [key, cell]) => !isNew && isEmpty(cell.read()) && isEmpty(valueAt(shown, key)) ? line : withValueAt(line, key, cell.read()), shown),
    show(value) {
      [shown, isNew] = isObject(value) ? [value, false] : [{}, true];
      for (const [key, cell] of cells) cell.show(valueAt(shown, key));
    },
    mark: (path, label, view) => cells.forEach(([key, cell]) => cell.mark(within(path, key), `${label}, ${titleOf(key)}`, view)),
  };
}

// A list of objects is a table, and any other list is a row of small inputs.
function listControl(form, edited) {
  const isTable = form.item.kind === "object", noun = isTable ? "line" : "item";
  const body = element(isTable ? "tbody" : "span", { class: "items" }), sum = element("span", { class: "sum" });
  const adder = button(`+ Add ${isTable ? "a line" : "one"}`, () => { append(null); remark(); focus(items.at(-1)); }, { class: "add" });
  const node = element("div", { class: "list" }, isTable ? tableOf(form.item, body) : body, element("span", { class: "list-end" }, adder, sum));
  // Leaving a field saves it, which may move these buttons before the click on them is over.
  node.onmousedown = (event) => { if (event.target.matches("button")) event.preventDefault(); };
  const summed = isTable && form.item.fields.findLast((field) => field.kind === "number");
  let items = [], remark = () => {};

  const focus = (item) => (item ? inputsIn(item.node)[0] : adder).focus();
  const isBlank = (item) => inputsIn(item.node).every((input) => ["", "–", "Choose…"].includes(input.value));
  // A line that was just added is not part of the value until something is typed in it.
  const read = () => items.filter((item, index) => isTable ? !items.slice(index).every(isBlank) : !isBlank(item)).map((item) => item.read());

  function append(value) {
    const item = (isTable ? lineControl : controlFor)(form.item, edited);
    item.remover = button("×", () => remove(item), { class: "remove" });
    if (isTable) item.node.append(element("td", {}, item.remover));
    else item.node = element("span", { class: "item" }, item.node, item.remover);
    item.show(value);
    body.append(item.node);
    items.push(item);
  }

  function remove(item) {
    const index = items.indexOf(item);
    items.splice(index, 1);
    edited(true);
    (items[Math.min(index, items.length - 1)]?.remover ?? adder).focus();
    item.node.remove();
    remark();
  }

  return {
    node, read,
    // The inputs stay in place, so that a save never takes the focus away.
    show(value) {
      const values = Array.isArray(value) ? value : [];
      const adding = items.length > values.length && items.at(-1).node.contains(document.activeElement) && isBlank(items.at(-1)) && items.at(-1);
      for (const item of items.filter((other) => other !== adding).slice(values.length)) item.node.remove();
      items = items.filter((item) => item.node.parentNode);
      values.forEach((inner, index) => index < items.length ? items[index].show(inner) : append(inner));
    },
    mark(path, label, view) {
      remark = () => items.forEach((item, index) => {
        item.mark(within(path, index), `${label}, ${noun} ${index + 1}`, view);
        item.remover.setAttribute("aria-label", item.remover.title = `Remove ${noun} ${index + 1} of ${label}`);
      });
      remark();
      adder.setAttribute("aria-label", `Add ${isTable ? "a line" : "one"} to ${label}`);
      sum.textContent = summed ? sumText(summed.name, read()) : "";
    },
  };
}

export const inputsIn = (node) => [...node.querySelectorAll("[data-kind]")];

function tableOf(line, body) {
  const headings = line.fields.map((field) => element("th", { class: `kind-${field.kind}`, scope: "col" }, labelOf(field)));
  return element("div", { class: "lines" }, element("table", {}, element("thead", {}, element("tr", {}, ...headings, element("td", {}))), body));
}

// The sum is shown only while every cell is a plain number, so that it is never a guess.
function sumText(key, lines) {
  const cells = lines.map((line) => textOf(valueAt(line, key))).filter(Boolean);
  if (cells.length < 2 || !cells.every((cell) => /^-?\d{1,12}(\.\d{1,6})?$/.test(cell))) return "";
  const decimals = Math.max(...cells.map((cell) => cell.split(".")[1]?.length ?? 0));
  return `Sum of ${titleOf(key)}: ${cells.reduce((total, cell) => total + Number(cell), 0).toFixed(decimals)}`;
}
