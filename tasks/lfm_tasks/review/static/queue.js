// The rows that match the filters, least sure first. They are fetched as they are needed.
// A row stays in the list when it is checked, so that nothing moves under the user's hands.
import { get, rowPath } from "./api.js";
import { formOf } from "./fields.js";
import { emit, place } from "./state.js";

const BATCHES_TO_FIND_PLACE = 40;
export const rows = new Map();  // The latest version of every row that was fetched, by id.
export const list = { ids: [], listed: new Set(), cursor: "", hasMore: false, isReady: false, error: null };
let generation = 0, fetching = null;

export function updateRow(row) {
  row.isAudit ||= Boolean(rows.get(row.id)?.isAudit);  // Until a drawn row is saved, only the list says so.
  rows.set(row.id, row);
  emit("row", row);
}

export async function refreshRow(id) {
  const known = rows.get(id), { row, schema } = await get(rowPath(id));
  // A save or an undo may have been answered meanwhile, and this reply may be from before it.
  if (!known || rows.get(id).revision === known.revision) updateRow(row);
  return { row: rows.get(id), form: formOf(schema) };
}

// Start the list again. The row that the user is on stays in it, even if it no longer matches.
export async function reload() {
  const mine = ++generation, wanted = place.row;
  Object.assign(list, { ids: [], listed: new Set(), cursor: "", hasMore: true, isReady: false, error: null });
  fetching = null;
  const [row] = await Promise.all([wanted && refreshRow(wanted).then((found) => found.row, () => null), loadMore()]);
  const mayFollow = () => mine === generation && row && !list.listed.has(wanted) && list.hasMore && !(place.status === "to check" && row.isDone);
  for (let batch = 1; batch < BATCHES_TO_FIND_PLACE && mayFollow() && !list.error; batch++) await loadMore();
  if (mine !== generation) return;
  list.isReady = true;
  if (row && !list.listed.has(wanted)) insert(wanted);
  else emit("list", { from: 0 });
}

// Put a row at the top of the list.
export function insert(id) {
  list.ids.unshift(id);
  list.listed.add(id);
  emit("list", { from: 0 });
}

// A running job may add rows at any place in the order. So the next fetch starts at the top, and skips those listed.
export function lookForNewRows() {
  const wasComplete = !list.hasMore;
  Object.assign(list, { cursor: "", hasMore: true });
  if (wasComplete) loadMore();
}

export function loadMore() {
  const mine = generation;
  return fetching ??= fetchNewRows(mine).finally(() => { if (mine === generation) fetching = null; });
}

async function fetchNewRows(mine) {
  const from = list.ids.length, { words, status, task, label } = place;
  try {
    while (list.hasMore && list.ids.length === from) {
      const after = list.cursor, found = await get("rows", { query: { words, status, task, label, after } });
      if (mine !== generation) return;
      if (list.cursor === after) Object.assign(list, { cursor: found.next ?? "", hasMore: found.next !== null });
      for (const row of found.rows.filter(({ id }) => !list.listed.has(id))) {
        rows.set(row.id, row);
        list.ids.push(row.id);
        list.listed.add(row.id);
      }
    }
    list.error = null;
  } catch (error) {
    if (mine !== generation) return;
    list.error = error;
  }
  if (list.isReady) emit("list", { from });
}

// Return the id of the row that is `step` places from this one, if there is one.
export async function neighbour(id, step) {
  const at = () => list.ids[list.ids.indexOf(id) + step];
  if (step > 0 && !at()) await loadMore();
  return at();
}
