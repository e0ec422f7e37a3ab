// Work out a row's fields from the schema of its value, in which an object's properties are dotted paths.
import { isObject, titleOf } from "./answer.js";

// A form has a `kind`: "text", "number", "date", "json", "choice" with `options`, "list" with an `item`, or "object" with `fields`.
export function formOf(schema, name = "") {
  const types = [schema.type ?? []].flat(), kinds = types.filter((type) => type !== "null"), form = { name, description: schema.description ?? "" };
  const orNone = types.includes("null") ? [null] : [], listed = schema.enum ?? ("const" in schema ? [schema.const] : null);
  if (schema.properties) return { ...form, kind: "object", fields: Object.entries(schema.properties).map(([key, inner]) => formOf(inner, key)) };
  if (listed) return { ...form, kind: "choice", options: [...new Set([...listed, ...orNone])] };
  if (kinds.join() === "boolean") return { ...form, kind: "choice", options: [true, false, ...orNone] };
  if (kinds.join() === "array" && schema.items) return listForm(form, formOf(schema.items));
  if (kinds.includes("array") || kinds.includes("object")) return { ...form, kind: "json" };
  if (schema.format === "date") return { ...form, kind: "date" };
  // An exact amount is a number or a text with a pattern.
  const isNumber = kinds.some((type) => type === "number" || type === "integer") && (!kinds.includes("string") || schema.pattern);
  return { ...form, kind: isNumber ? "number" : "text" };
}

// A list inside a list has no room for inputs of its own, and is typed as JSON.
function listForm(form, item) {
  const flat = (inner) => inner.kind === "list" ? { ...inner, kind: "json" } : inner;
  return { ...form, kind: "list", item: item.fields ? { ...item, fields: item.fields.map(flat) } : flat(item) };
}

// What can be corrected on its own: each field of an object, or else the whole value, whose name is "".
export const fieldsOf = (form) => form.fields ?? [form];

export function labelOf(field, row) {
  return field.name ? titleOf(field.name).replaceAll(".", " › ") : field.kind === "choice" ? "label" : row?.task;
}

// Split a dotted path into its first key and the rest. A key may have dots of its own, so those that exist are tried first.
function split(value, path) {
  const key = Object.keys(value).findLast((own) => `${path}.`.startsWith(`${own}.`)) ?? path.split(".")[0];
  return [key, path.slice(key.length + 1)];
}

export function valueAt(value, path) {
  if (!path || !isObject(value)) return path ? null : value ?? null;
  const [key, rest] = Object.hasOwn(value, path) ? [path, ""] : split(value, path);
  return Object.hasOwn(value, key) ? valueAt(value[key], rest) : null;
}

export function withValueAt(value, path, inner) {
  if (!path) return inner;
  const members = isObject(value) ? value : {}, [key, rest] = split(members, path);
  return { ...members, [key]: withValueAt(members[key], rest, inner) };
}
