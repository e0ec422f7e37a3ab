// The top of the page: progress, search, filters and the switch between the views.
import { element } from "./answer.js";
import { addShortcuts, showHelp } from "./keys.js";
import { undo } from "./saving.js";
import { go, on, place, progress } from "./state.js";
import { byId, numeral, setText } from "./widgets.js";

const TYPING_MILLISECONDS = 250;
const STATUSES = [
  ["to check", "To check", "to_check"], ["needs review", "Needs review", "needs_review"], ["failed", "Failed", "failed"],
  ["checked", "Checked", "checked"], ["audit", "Audit sample"], ["all", "All", "rows"],
];
let typing;

// `choices` has the value, the name and perhaps the count of each option. They are changed in place, as the menu may be open.
function drawMenu(id, choices) {
  const menu = byId(id);
  if (!choices.some(([value]) => value === place[id])) choices.push([place[id], place[id], 0]);
  choices.forEach(([value, name, count], index) => {
    const option = menu.options[index] ?? menu.appendChild(element("option", {}));
    option.value = value;
    setText(option, count === undefined ? name : `${name} (${numeral(count)})`);
  });
  menu.length = choices.length;
  if (menu.value !== place[id]) menu.value = place[id];
}

function draw() {
  if (!progress.title) return;
  document.title = `${progress.title} · Review`;
  setText(byId("title"), progress.title);
  const done = progress.rows - progress.to_check;
  Object.assign(byId("checked-bar"), { max: Math.max(1, progress.rows), value: done });
  setText(byId("checked-text"), progress.is_loading ? `Reading… ${numeral(progress.rows)} rows` : `${numeral(done)} of ${numeral(progress.rows)} checked`);
  const toGo = progress.audit_drawn - progress.audit_checked;
  setText(byId("sample-text"), progress.audit_drawn ? `Audit sample: ${numeral(progress.audit_checked)} checked${toGo ? `, ${numeral(toGo)} to go` : ""}` : "");

  const tasks = Object.entries(progress.tasks), labels = new Map();
  for (const [task, counts] of Object.entries(progress.labels)) {
    if (!place.task || task === place.task) for (const [label, count] of Object.entries(counts)) labels.set(label, (labels.get(label) ?? 0) + count);
  }
  drawMenu("status", STATUSES.map(([value, name, count]) => [value, name, progress[count]]));
  drawMenu("task", [["", "All tasks"], ...tasks.map(([task, count]) => [task, task, count])]);
  drawMenu("label", [["", "All labels"], ...[...labels].sort((a, b) => a[0].localeCompare(b[0])).map(([label, count]) => [label, label, count])]);
  byId("task").hidden = tasks.length < 2 && !place.task;
  byId("label").hidden = !labels.size && !place.label;
  for (const view of ["single", "grid"]) byId(`show-${view}`).setAttribute("aria-pressed", place.view === view);
}

function search() {
  clearTimeout(typing);
  if (byId("words").value !== place.words) go({ words: byId("words").value, row: "" });
}

function focusFilter(id) {
  byId("show-filters").setAttribute("aria-expanded", true);
  byId(id).focus();
  byId(id).select?.();
}

byId("words").value = place.words;
byId("words").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MILLISECONDS);
};
byId("filters").onkeydown = (event) => {
  if (!["Enter", "Escape"].includes(event.key) || event.isComposing) return;
  event.preventDefault();
  search();
  event.target.blur();  // The keys now go to the rows.
};
for (const id of ["status", "task", "label"]) {
  let isByPointer = false;
  byId(id).onpointerdown = () => { isByPointer = true; };
  byId(id).onblur = () => { isByPointer = false; };
  byId(id).onchange = () => {
    go({ [id]: byId(id).value, row: "", ...id === "task" && { label: "" } });
    if (isByPointer) byId(id).blur();  // Otherwise the next shortcut would pick another option.
  };
}
for (const view of ["single", "grid"]) byId(`show-${view}`).onclick = () => go({ view });
byId("show-filters").onclick = ({ target }) => target.setAttribute("aria-expanded", target.ariaExpanded !== "true");
byId("undo").onclick = undo;
byId("show-help").onclick = showHelp;
for (const closer of document.querySelectorAll("[data-closes]")) closer.onclick = () => closer.closest("dialog").close();
on("progress", draw);
on("place", (changes) => {
  if ("words" in changes && byId("words").value !== place.words) byId("words").value = place.words;
  draw();
});

addShortcuts("Everywhere", () => true, [
  { keys: ["u", "Control+z"], does: "Undo the last save", run: undo },
  { keys: ["/"], does: "Search", run: () => focusFilter("words") },
  { keys: ["f"], does: "Filter", run: () => focusFilter("status") },
  { keys: ["g"], does: "Switch between one row and the grid", run: () => go({ view: place.view === "grid" ? "single" : "grid" }) },
  { keys: ["?"], does: "Show this help", run: showHelp },
]);
