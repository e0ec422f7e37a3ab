// The list of rows beside the open one.
import { badge, element, nameOf } from "./answer.js";
import { drafts } from "./drafts.js";
import { list, loadMore, rows } from "./queue.js";
import { go, on, place, progress } from "./state.js";
import { button, byId, whenSeen } from "./widgets.js";

const queue = byId("queue"), items = new Map(), end = element("div", { class: "end" });
const watchEnd = whenSeen(end, queue, () => list.isReady && list.hasMore && !list.error && loadMore());

function draw(row) {
  const item = items.get(row.id), task = Object.keys(progress.tasks).length > 1 ? ` · ${row.task}` : "";
  item?.classList.toggle("done", row.isDone);
  item?.replaceChildren(element("span", { class: "file" }, nameOf(row), task), badge(row, progress.unsureBelow));
}

function markCurrent() {
  const old = queue.querySelector("[aria-current]"), item = items.get(place.row);
  old?.removeAttribute("aria-current");
  item?.setAttribute("aria-current", true);
  if (item !== old) item?.scrollIntoView({ block: "nearest" });
}

on("list", ({ from }) => {
  if (!from) {
    items.clear();
    queue.replaceChildren(end);
  }
  for (const id of list.ids.slice(from).filter((listed) => !items.has(listed))) {
    // J and K move through the list, so Tab need not stop at each of its rows.
    items.set(id, button("", () => go({ row: id }), { tabindex: -1, title: rows.get(id).file }));
    end.before(items.get(id));
    draw(rows.get(id));
  }
  markCurrent();
  watchEnd();
});
on("row", draw);
on("place", markCurrent);
on("drafts", () => {
  for (const item of queue.querySelectorAll(".unsaved")) item.classList.remove("unsaved");
  for (const id of drafts.keys()) items.get(id)?.classList.add("unsaved");
});
