"""Send unsure rows to the second model, once the first model has answered the files that a scan found."""

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..errors import ImageError, ModelError, UnsupportedGrammar, warn
from ..limits import MAX_JOB_PAGES
from ..media.files import read_source
from ..media.page import Page
from ..media.readers import read_pages
from ..outputs import rows
from ..outputs.rows import SIMILAR_SUFFIX, Answer, Escalation, Row, failure
from .doubts import is_worse
from .planner import image_of
from .resume import ResumePolicy
from .row_writer import RowWriter
from .second_model import SecondModel
from .unsure_rows import UnsureRow, UnsureRows, key_of
from .worker import WorkItem, answer_key

MAX_FAILURES = 5  # After this many in a row, nothing more is sent until the next try.
# A job that watches tries again after a pause, which doubles while the failures go on.
FIRST_PAUSE_SECONDS = 60
MAX_PAUSE_SECONDS = 3600
Question = tuple[int | None, str, str]  # A page, a task and its job hash. Copies of a file share one answer to it.


@dataclass
class Escalator:
    second: SecondModel
    resume: ResumePolicy
    writer: RowWriter

    def __post_init__(self) -> None:
        self._index, self._summary = self.resume.index, self.writer.summary
        # The writer puts each new row that is unsure in this queue.
        self._unsure = self.writer.unsure = UnsureRows(self.resume, self.writer.doubts, self.second.name)
        self._failures, self._has_warned = 0, False
        self._stop_reason: str | None = None
        self._try_at, self._pause_seconds = 0.0, FIRST_PAUSE_SECONDS

    def run(self) -> None:
        """Empty the queue. Whatever goes wrong with the second model, the rows keep their answers and say so."""
        if is_new_try := time.monotonic() >= self._try_at:
            self._try_at, self._failures, self._stop_reason = math.inf, 0, None
            self._unsure.add_stored()
        self._summary.unsure += (count := len(self._unsure))
        failures_before = self._summary.escalation_failures
        try:
            for done, (sha256, waiting) in enumerate(self._unsure.by_content()):
                if self._stop_reason:
                    break
                self._ask(sha256, waiting, count - done)
            self.second.finish()
        except (ModelError, UnsupportedGrammar) as error:
            self._stop(str(error))
            self.second.close()
        for _, waiting in self._unsure.by_content():
            self._write(waiting, self._failure(f"The row was not sent. {self._stop_reason}"))
        if self._summary.escalation_failures > failures_before and self._try_at == math.inf:
            self._try_at = time.monotonic() + self._pause_seconds
            self._pause_seconds = min(2 * self._pause_seconds, MAX_PAUSE_SECONDS)
        elif is_new_try:
            self._pause_seconds = FIRST_PAUSE_SECONDS

    def close(self) -> None:
        """A run that ends early still reports the rows that were waiting, with their first answers."""
        self.second.close()
        for _, waiting in self._unsure.by_content():
            for one in waiting:
                self._release(one)

    @property
    def _name(self) -> str:
        return self.second.name or "the second model"

    def _ask(self, sha256: str, waiting: list[UnsureRow], remaining: int) -> None:
        questions: dict[Question, list[UnsureRow]] = defaultdict(list)
        for one in self._unchecked(waiting):
            questions[one.row["page"], one.row["task"], one.row["job"].removesuffix(SIMILAR_SUFFIX)].append(one)
        for question in list(questions):
            if stored := self._stored_answer(sha256, question):
                self._write(questions.pop(question), _as_copy(rows.answer_of(stored)))
        if not questions:
            return
        source = next(iter(questions.values()))[0]
        try:
            pages, size_bytes = self._read(source.source_uri, sha256)
        except ImageError as error:
            for group in questions.values():
                self._write(group, self._failure(f"The row was not sent. {error}"))
            return
        dispatcher = self.second.dispatcher()
        for work, asked in self._work_items(sha256, pages, list(questions)):
            receivers = {
                key: partial(self._receive, questions[question])
                for key, question in zip(work.tasks, asked, strict=True)
            }
            dispatcher.add(work, source.row["file"], receivers, size_bytes, remaining)
            dispatcher.collect(0)
            size_bytes = 0
            if self._stop_reason:
                break

    def _unchecked(self, waiting: Sequence[UnsureRow]) -> Iterator[UnsureRow]:
        """Release the rows that a person has checked while they waited."""
        self._index.refresh()
        for one in waiting:
            uri, task, page = key_of(one.row)
            found = list(self._index.rows("uri = ? and task = ? and page = ?", uri, task, page))
            if not found:  # A failure is not stored yet. It will take over what was typed for a copy of its file.
                where = "reviewed and sha256 = ? and task = ? and page = ?"
                found = list(self._index.rows(where, one.row["sha256"], task, page))
            if any(row["checked"] for row in found):
                self._summary.unsure -= 1
                self._release(one)
            else:
                yield one

    def _stored_answer(self, sha256: str, question: Question) -> Row | None:
        """Find a copy of the file that the second model has answered already."""
        page, _, job = question
        self._index.index_by_content()
        copies = self._index.rows("sha256 = ? and page = ? and job = ?", sha256, page or 0, job)
        return next(filter(self._unsure.has_second_answer, copies), None)

    def _read(self, uri: str, sha256: str) -> tuple[list[Page], int]:
        data, _ = read_source(rows.path_of(uri))
        if hashlib.sha256(data).hexdigest() != sha256:
            raise ImageError("The file has changed since its first answer.")
        pages = read_pages(data, "The file", MAX_JOB_PAGES)
        return [page for page in pages if self.resume.wants_page(page.number)], len(data)

    def _work_items(
        self, sha256: str, pages: Sequence[Page], questions: Sequence[Question]
    ) -> Iterator[tuple[WorkItem, list[Question]]]:
        """As for the first model, each page is an item, unless a task needs the whole document."""
        per_document, by_number = self.resume.info.per_document, {page.number: page for page in pages}
        is_one_item = any(task in per_document for _, task, _ in questions)
        items: dict[int | None, list[Question]] = defaultdict(list)
        for question in questions:
            items[None if is_one_item else question[0]].append(question)
        for number, asked in items.items():
            images = {page.number: image_of(page) for page in (pages if is_one_item else [by_number[number]])}
            work = WorkItem({})
            for page, task, job in asked:
                shown = list(images.values()) if task in per_document else [images[page]]
                work.tasks[answer_key(sha256, page, job)] = task, shown
            yield work, asked

    def _receive(self, waiting: list[UnsureRow], answer: Answer) -> None:
        if is_worse(answer, rows.first_answer_of(waiting[0].row)):
            answer = self._failure("Its answer was cut short.")
        self._write(list(self._unchecked(waiting)), answer)
        self._failures = self._failures + 1 if answer["error"] else 0
        if answer["error"] and not self._has_warned:
            self._has_warned = True
            warn(f"{self._name} gave no answer for {rows.place_of(waiting[0].row)!r}. {answer['error']}")
        if self._failures >= MAX_FAILURES:
            self._stop(f"It failed {MAX_FAILURES} times in a row.")

    def _write(self, waiting: Sequence[UnsureRow], answer: Answer) -> None:
        for one in waiting:
            row, error = one.row, answer["error"]
            first = rows.first_answer_of(row)
            # After a failure the row keeps what it has, which may be the answer of an earlier second model.
            kept = row["escalation"] and row["escalation"]["first"]
            escalation = Escalation(
                model=self._name, error=error, first=kept if error else first, first_confidence=rows.confidence(first)
            )
            if one.is_held or escalation != row["escalation"]:
                written = self.writer.rewrite(row, rows.answer_of(row) if error else answer, escalation)
                self._summary.confirmed += not (error or written["doubt"])
            self._unsure.remove(row)
            self._summary.escalated += not error
            self._summary.escalation_failures += bool(error)
            answer = _as_copy(answer)
        self.writer.report_progress()

    def _release(self, one: UnsureRow) -> None:
        self._unsure.remove(one.row)
        if one.is_held:
            self.writer.release(one.row)

    def _failure(self, error: str) -> Answer:
        return failure(error, self._name, "")

    def _stop(self, reason: str) -> None:
        if not self._stop_reason:
            self._stop_reason = reason
            warn(f"No more rows go to {self._name} for now. {reason}")


def _as_copy(answer: Answer) -> Answer:
    """One request must count only once in a sum of the rows' tokens."""
    return answer | {"seconds": 0.0, "usage": {}}
