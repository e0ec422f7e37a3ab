// Send the drafts to the server, one request at a time, and undo what was saved.
import { counted, nameOf } from "./answer.js";
import { post } from "./api.js";
import { draftOf, drafts, draftsChanged, fieldsIn } from "./drafts.js";
import { refreshRow, rows as knownRows, updateRow } from "./queue.js";
import { emit, go, progress } from "./state.js";
import { byId, toast } from "./widgets.js";

const ROWS_AT_ONCE = 1000, UNDO_STEPS = 200, SLOW_MILLISECONDS = 700;
let turn = Promise.resolve(), undoSteps = [];
export let isSending = false;
export let saveFailure = null;  // Why the last save did not reach the results file.

const inTurn = (work) => (turn = turn.then(work, work));

export const save = () => inTurn(sendDrafts);

// Save the rows with all that was typed in them, and vouch for them. Resolves to whether every one was saved.
export async function accept(rows) {
  const accepted = rows.map(draftOf);
  for (const draft of accepted) {
    Object.assign(draft, { accept: true, isAccepted: false });
    for (const field of draft.fields.values()) field.state = "ready";
  }
  draftsChanged();
  await save();
  return accepted.every((draft) => draft.isAccepted);
}

function changeOf(draft) {
  const ready = fieldsIn(draft, "ready"), accepts = draft.accept && ready.length === draft.fields.size;
  return !draft.isInConflict && (ready.length || accepts) && { draft, ready, accepts };
}

async function sendDrafts() {
  saveFailure = null;
  for (let changes; !saveFailure && (changes = [...drafts.values()].map(changeOf).filter(Boolean).slice(0, ROWS_AT_ONCE)).length;) {
    isSending = true;
    const waiting = setInterval(() => toast(progress.is_loading ? "Saving as soon as all the results are read…" : "Saving…"), SLOW_MILLISECONDS);
    try {
      tookEffect(changes, await post("save", {
        changes: changes.map(({ draft: { id, revision }, ready, accepts }) =>
          ({ id, revision, accept: accepts, fields: Object.fromEntries(ready.map(([name, field]) => [name, field.value])) })),
      }));
    } catch (error) {
      await wasRefused(changes, error);
    }
    clearInterval(waiting);
    isSending = false;
    draftsChanged();
  }
  emit("drafts");
}

function tookEffect(changes, { rows, undo }) {
  rows.forEach(updateRow);
  changes.forEach(({ draft, ready, accepts }, index) => {
    // The user may have typed on while the request was under way.
    for (const [name, field] of ready) if (draft.fields.get(name) === field) draft.fields.delete(name);
    Object.assign(draft, { revision: rows[index].revision, accept: draft.accept && !accepts, isAccepted: accepts });
  });
  setUndoSteps([...undoSteps, undo].slice(-UNDO_STEPS));
  const name = rows.length > 1 ? counted(rows.length, "row") : nameOf(rows[0]);
  toast(changes.every(({ ready }) => !ready.length) ? `Accepted ${name}` : `Saved ${name}`);
  emit("saved");
}

// The server saves all of a request or none. So the row at fault is set aside, and the others are sent again.
async function wasRefused(changes, error) {
  const { draft, ready, accepts } = changes.find((change) => change.draft.id === error.detail?.id) ?? {};
  if (!draft) {
    saveFailure = error;
  } else if (error.status === 422) {
    const path = error.detail.field, named = ready.filter(([name]) => !name || `${path}.`.startsWith(`${name}.`));
    for (const [, field] of named.length ? named : ready) Object.assign(field, { state: "invalid", problem: { path, why: error.message } });
    if (!ready.length) emit("refused", `${draft.name} was not accepted: ${error.message}`);
    // While the request was under way, the user may have mended the field and accepted the row.
    if (accepts || fieldsIn(draft, "invalid").length) draft.accept = false;
  } else {
    draft.isInConflict = true;
    await refreshRow(draft.id).catch((failure) => emit("refused", `${draft.name}: ${failure.message}`));
  }
}

addEventListener("beforeunload", (event) => isSending && event.preventDefault());

export function keepMine(row) {
  Object.assign(draftOf(row), { revision: row.revision, isInConflict: false });
  for (const field of draftOf(row).fields.values()) field.state = "ready";
  draftsChanged();
  return save();
}

export const undo = () => inTurn(async () => {
  if (!undoSteps.length) return toast("There is nothing to undo");
  try {
    const { rows } = await post("undo", { undo: undoSteps.at(-1) });
    setUndoSteps(undoSteps.slice(0, -1));
    for (const row of rows) {
      const draft = drafts.get(row.id);  // The user's own undo is no conflict with what they are typing.
      if (draft && draft.revision === knownRows.get(row.id)?.revision) draft.revision = row.revision;
      updateRow(row);
    }
    draftsChanged();
    go({ row: rows[0].id });
    toast(`Undid the last change to ${rows.length > 1 ? counted(rows.length, "row") : nameOf(rows[0])}`);
    emit("saved");
  } catch (error) {
    if ([404, 409].includes(error.status)) setUndoSteps(undoSteps.slice(0, -1));  // It will never work.
    emit("refused", `Nothing was undone. ${error.message}`);
  }
});

function setUndoSteps(steps) {
  undoSteps = steps;
  byId("undo").disabled = !steps.length;
  try { sessionStorage[`undo ${progress.server}`] = JSON.stringify(steps); } catch { /* Undo then ends with a reload. */ }
}

export function restoreUndoSteps() {
  try { setUndoSteps(JSON.parse(sessionStorage[`undo ${progress.server}`])); } catch { /* There are none. */ }
}
