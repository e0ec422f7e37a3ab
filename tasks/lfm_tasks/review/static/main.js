// Start the page, choose what it shows, and watch the server for new rows.
import { get } from "./api.js";
import { restoreDrafts } from "./drafts.js";
import "./header.js";
import { addShortcuts } from "./keys.js";
import { showMessage } from "./message.js";
import { setServerFailure } from "./notices.js";
import { insert, list, loadMore, lookForNewRows, reload, rows } from "./queue.js";
import { restoreUndoSteps, save, saveFailure } from "./saving.js";
import { closeSingle, refreshOpenRow, showSingle } from "./single.js";
import { showGrid } from "./grid.js";
import { emit, go, on, place, progress } from "./state.js";
import { byId } from "./widgets.js";

const POLL_MILLISECONDS = 2000, LOADING_POLL_MILLISECONDS = 400;
let isAtEnd = false, hasActed = Boolean(place.row), isPolling = false, timer;

function show() {
  if (!list.isReady) return;
  if (rows.has(place.row) && !list.listed.has(place.row)) return insert(place.row);  // Undo may lead to any row.
  if (list.ids.length && !rows.has(place.row)) return go({ row: list.ids[0] });
  if (list.ids.length && !["single", "grid"].includes(place.view)) {
    return go({ view: list.ids.some((id) => rows.get(id).isDocument) ? "single" : "grid" });
  }
  const shown = isAtEnd || !list.ids.length ? "message" : place.view;
  for (const id of ["message", "single", "grid"]) byId(id).hidden = id !== shown;
  if (shown === "single") showSingle(); else closeSingle();
  if (shown === "grid") showGrid();
  if (shown === "message") showMessage(isAtEnd);
}

async function poll() {
  if (isPolling) return;
  isPolling = true;
  clearTimeout(timer);
  try {
    const before = { ...progress };
    Object.assign(progress, await get("progress"));
    setServerFailure(null);
    emit("progress");
    catchUp(before);
  } catch (error) {
    setServerFailure(error);
  }
  isPolling = false;
  timer = setTimeout(poll, progress.is_loading ? LOADING_POLL_MILLISECONDS : POLL_MILLISECONDS);
}

function catchUp(before) {
  if (!before.server) {
    restoreDrafts();
    restoreUndoSteps();
    reload();
    save();
  } else if (before.is_loading && !progress.is_loading) {
    if (!hasActed) place.row = "";  // Only now is it known which row is the least sure.
    reload();
  } else if (before.rows !== progress.rows || before.to_check < progress.to_check) {
    lookForNewRows();
  } else if (list.error?.status === 0) {
    loadMore();
  }
  if (saveFailure?.status === 0) save();
  if (!byId("message").hidden) show();
}

on("place", (changes) => {
  isAtEnd = false;
  if (["status", "words", "task", "label"].some((key) => key in changes)) reload(); else show();
});
on("list", ({ from }) => {
  if (isAtEnd && from && list.ids.length > from) go({ row: list.ids[from] }); else show();
});
on("end", () => {
  isAtEnd = true;
  show();
  byId("message").querySelector("button")?.focus();
});
on("saved", poll);
on("retry", poll);
addEventListener("focus", refreshOpenRow);
addEventListener("hashchange", () => location.reload());
for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => { hasActed = true; }, { once: true, capture: true });
addShortcuts("", () => isAtEnd, [{ keys: ["k", "ArrowLeft", "Escape"], run: () => go({}) }]);
poll();
