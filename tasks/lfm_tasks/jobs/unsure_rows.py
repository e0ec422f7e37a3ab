"""The queue of rows that wait for the second model."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import warn
from ..limits import MAX_IMAGES
from ..outputs import rows
from ..outputs.rows import SIMILAR_SUFFIX, Row
from .dispatcher import WORKER_DIED
from .doubts import Doubts
from .resume import ResumePolicy

_SCHEMA = """
create table unsure (uri, task, page, source_uri, sha256, has_failed, is_held, json, unique (uri, task, page));
create index unsure_by_content on unsure (sha256);
"""
# Rows that failed before come last and in a new order each time, so that a few hopeless ones cannot block the others.
_CONTENTS = """select sha256 from unsure group by sha256
order by min(has_failed), case when min(has_failed) then random() else min(rowid) end"""


@dataclass(frozen=True, slots=True)
class UnsureRow:
    row: Row
    source_uri: str  # The file to send. For a row that `skip_similar` copied, it is the frame that the first model saw.
    is_held: bool  # This run made the row and has not reported it yet. If it holds an error, it is not stored yet.


class UnsureRows:
    """It lives in the index's temporary database, and reads the scanner's table `seen`."""

    def __init__(self, resume: ResumePolicy, doubts: Doubts, second_name: str | None) -> None:
        self._resume, self._index, self._doubts, self._second_name = resume, resume.index, doubts, second_name
        self._scratch = resume.index.scratch
        self._scratch.executescript(_SCHEMA)
        self._warned_tasks: set[str] = set()

    def wants(self, row: Row) -> bool:
        is_current = row["task"] in self._resume.info.job_hashes and self._resume.wants_page(row["page"])
        if not is_current or row["job"] not in self._resume.current_hashes(row["task"]):
            return False
        if row["checked"] or self.has_second_answer(row) or _is_unreadable(row):
            return False
        if self._doubts.why_unsure(row):
            return True
        if not rows.first_answer_of(row)["probabilities"] and row["task"] not in self._warned_tasks:
            self._warned_tasks.add(row["task"])
            warn(
                f"{self._resume.info.model} gives answers for {row['task']} that have no probability, as hosted models "
                "and free text do. Of those, only the ones that fail or are cut short go to the second model."
            )
        return False

    def has_second_answer(self, row: Row) -> bool:
        """If the second model has no name until it is loaded, the answer of any second model counts."""
        escalation = row["escalation"]
        return bool(escalation and not escalation["error"] and self._second_name in (None, escalation["model"]))

    def add(self, row: Row, *, is_held: bool) -> None:
        source = self._similar_frame(row) or row
        has_failed = bool(row["escalation"] and row["escalation"]["error"])
        values = (*key_of(row), source["uri"], source["sha256"], has_failed, is_held, json.dumps(row))
        action = "replace" if is_held else "ignore"
        self._scratch.execute(f"insert or {action} into unsure values (?, ?, ?, ?, ?, ?, ?, ?)", values)

    def add_stored(self) -> None:
        """Add the unsure rows that the run's files already had."""
        # A TIFF's row of format 1 has no page number until the planner has opened the file.
        where = "uri in (select uri from seen) and (version or page or not (uri like '%.tif' or uri like '%.tiff'))"
        for row in filter(self.wants, self._index.rows(where)):
            self.add(row, is_held=False)

    def remove(self, row: Row) -> None:
        self._scratch.execute("delete from unsure where uri = ? and task = ? and page = ?", key_of(row))

    def __len__(self) -> int:
        return int(self._scratch.execute("select count(*) from unsure").fetchone()[0])

    def by_content(self) -> Iterator[tuple[str, list[UnsureRow]]]:
        """Yield the SHA-256 of each file to send, with all the rows that wait for it."""
        query = "select json, source_uri, is_held from unsure where sha256 = ? order by rowid"
        for (sha256,) in self._scratch.execute(_CONTENTS).fetchall():
            found = self._scratch.execute(query, [sha256])
            yield sha256, [UnsureRow(json.loads(text), uri, bool(is_held)) for text, uri, is_held in found]

    def _similar_frame(self, row: Row) -> Row | None:
        if not row["job"].endswith(SIMILAR_SUFFIX):
            return None
        self._scratch.execute("create index if not exists by_file on rows (file, page)")
        job = row["job"].removesuffix(SIMILAR_SUFFIX)
        frame = next(self._index.rows("file = ? and page = 0 and +job = ?", row["copy_of"], job), None)
        if not frame or frame["checked"]:
            return None
        # The file of that name may have become another frame since.
        theirs, ours = rows.first_answer_of(frame), rows.first_answer_of(row)
        return frame if (theirs["value"], theirs["probabilities"]) == (ours["value"], ours["probabilities"]) else None


def key_of(row: Row) -> tuple[str, str, int]:
    return row["uri"], row["task"], row["page"] or 0


def _is_unreadable(row: Row) -> bool:
    """Whether the row's error is the file's fault, so that no other model would do better."""
    if not (error := row["model_error"]):
        return False
    is_too_long = not row["page"] and (row["pages"] or 0) > MAX_IMAGES and error.startswith("RequestError")
    return error.startswith(("ImageError", WORKER_DIED)) or is_too_long
