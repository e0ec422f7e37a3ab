// What takes the place of the rows when there are none to show.
import { counted, element } from "./answer.js";
import { list, reload } from "./queue.js";
import { go, place, progress } from "./state.js";
import { button, byId, numeral } from "./widgets.js";

const NONE = { "needs review": "No row needs review", failed: "No row has failed", checked: "No row is checked yet" };
const show = (status) => () => go({ status, words: "", task: "", label: "", row: "" });
let drawn = "";

// Each message has a title, a text, and perhaps the name and the action of a button.
function message(isAtEnd) {
  if (list.error) return ["The rows cannot be loaded", list.error.message, "Try again", reload];
  if (progress.is_loading) return ["Reading the results…", `${counted(progress.rows, "row")} so far.`];
  if (!progress.rows) return ["There are no rows yet", "If a job is writing to this file, its rows will appear here."];
  const allChecked = ["Every row is checked", `Your corrections are in ${progress.title}. You can close this tab, and stop the command with Ctrl-C.`, "Show all rows", show("all")];
  if (isAtEnd) {
    const left = `${numeral(progress.to_check)} of ${counted(progress.rows, "row")} ${progress.to_check === 1 ? "is" : "are"} still to check.`;
    return progress.to_check ? ["That was the last row of this list", left, "Show the rows to check", show("to check")] : allChecked;
  }
  if (place.words || place.task || place.label) {
    const widen = ["Search all rows", () => go({ status: "all", row: "" })];
    return ["No row matches", place.status === "all" ? "Try other words or filters." : `Only the rows with the status “${place.status}” were searched.`,
      ...place.status === "all" ? ["Clear the search and filters", show("all")] : widen];
  }
  return place.status === "to check" ? allChecked : [NONE[place.status] ?? "No rows are left here", "", "Show all rows", show("all")];
}

export function showMessage(isAtEnd) {
  const [title, text, name, action] = message(isAtEnd);
  if (drawn === (drawn = JSON.stringify([title, text, name]))) return;
  byId("message").replaceChildren(element("h2", {}, title), element("p", {}, text), name ? button(name, action, { class: "primary" }) : "");
}
