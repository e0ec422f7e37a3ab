// Edits that are not saved yet. The browser keeps them, so that a reload or a stopped server loses nothing.
//
// A draft belongs to one row. It has the `revision` that the user was looking at, its `fields` by name, `accept`, and
// `isInConflict`. Each field has a `value` and a `state`: "typing", "ready" to be saved, or "invalid" with a `problem`.
import { nameOf } from "./answer.js";
import { emit, progress } from "./state.js";

export const drafts = new Map();
let storageKey, isStored = true;

// Take up this tab's drafts, and those that any tab left behind when an earlier server stopped.
export function restoreDrafts() {
  const prefix = `drafts ${progress.results} `, thisServer = `${prefix}${progress.server} `;
  try {
    storageKey = thisServer + (sessionStorage.tab ??= crypto.randomUUID());
    const keys = Object.keys(localStorage).filter((key) => key === storageKey || (key.startsWith(prefix) && !key.startsWith(thisServer)));
    for (const draft of keys.flatMap((key) => JSON.parse(localStorage[key]))) {
      const other = drafts.get(draft.id);
      drafts.set(draft.id, { ...draft, fields: new Map([...other?.fields ?? [], ...draft.fields]), isInConflict: draft.isInConflict || Boolean(other) });
    }
    draftsChanged();
    for (const key of keys) if (key !== storageKey && isStored) localStorage.removeItem(key);
  } catch {
    isStored = false;  // The browser forbids storage.
  }
}

export function draftsChanged() {
  for (const [id, draft] of drafts) if (!draft.fields.size && !draft.accept) drafts.delete(id);
  try {
    if (drafts.size) localStorage[storageKey] = JSON.stringify([...drafts.values()].map((draft) => ({ ...draft, fields: [...draft.fields] })));
    else localStorage.removeItem(storageKey);
    isStored = true;
  } catch {
    isStored = false;
  }
  emit("drafts");
}

export function draftOf(row) {
  if (!drafts.has(row.id)) drafts.set(row.id, { id: row.id, name: nameOf(row), revision: row.revision, fields: new Map(), accept: false });
  return drafts.get(row.id);
}

export const fieldsIn = (draft, state) => [...draft.fields].filter(([, field]) => field.state === state);

// Whether the draft waits for the user, rather than for the server.
export const isStuck = (draft) => Boolean(draft.isInConflict) || [...draft.fields.values()].some((field) => field.state !== "ready");

export function discard(ids) {
  for (const id of ids) drafts.delete(id);
  draftsChanged();
}

addEventListener("beforeunload", (event) => drafts.size && !isStored && event.preventDefault());
