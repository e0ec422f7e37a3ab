// What has gone wrong, in bars below the header: the server, a save, or edits that wait for the user.
import { counted, element } from "./answer.js";
import { discard, drafts, isStuck } from "./drafts.js";
import { save, saveFailure } from "./saving.js";
import { emit, go, on, place, progress } from "./state.js";
import { button, byId } from "./widgets.js";

let serverFailure = null, refusal = null, drawn = "";

function notices() {
  const found = [], kept = drafts.size ? ` Your edits to ${counted(drafts.size, "row")} are not saved yet. This browser keeps them.` : "";
  const failure = serverFailure ?? (drafts.size ? saveFailure : null), retry = { "Try again": () => { emit("retry"); save(); } };
  if (failure?.status === 0) found.push([`The server does not answer.${kept} If it has stopped, run llm lfm review again.`, retry]);
  else if (failure?.status === 403) found.push([`The server was started again, with a new address. Open the address that it printed${drafts.size ? ", and your unsaved edits will follow you there" : ""}.`, {}]);
  else if ([400, 413].includes(failure?.status)) found.push([`${failure.message}${kept}`, { "Discard these edits": () => discard([...drafts.keys()]) }]);
  else if (failure) found.push([`${failure.message}${kept}`, retry]);
  else if (progress.error) found.push([progress.error, {}]);
  if (refusal) found.push([refusal, { Dismiss: () => setRefusal(null) }]);

  // The open row shows its own problems beside its fields.
  const stuck = [...drafts.values()].filter((draft) => isStuck(draft) && !(place.view === "single" && draft.id === place.row));
  if (stuck.length) {
    const [first] = stuck, problem = [...first.fields.values()].find((field) => field.state === "invalid")?.problem;
    const why = first.isInConflict ? "it was changed in another tab or program" : problem?.why ?? "you were still typing";
    const others = stuck.length > 1 ? ` The same goes for ${counted(stuck.length - 1, "other row")}.` : "";
    found.push([`${first.name} is not saved: ${why}.${others}`, {
      "Show it": () => go({ view: "single", row: first.id }),
      [stuck.length > 1 ? "Discard these edits" : "Discard the edit"]: () => discard(stuck.map(({ id }) => id)),
    }]);
  }
  return found;
}

function draw() {
  const found = notices(), summary = JSON.stringify(found.map(([text]) => text));
  if (summary === drawn) return;
  drawn = summary;
  byId("notices").replaceChildren(...found.map(([text, actions]) =>
    element("div", { class: "notice severe" }, element("p", {}, text), ...Object.entries(actions).map(([name, action]) => button(name, action)))));
}

function setRefusal(text) {
  refusal = text;
  draw();
}

export function setServerFailure(error) {
  serverFailure = error;
  draw();
}

for (const name of ["drafts", "place", "progress"]) on(name, draw);
on("refused", setRefusal);
on("saved", () => setRefusal(null));
