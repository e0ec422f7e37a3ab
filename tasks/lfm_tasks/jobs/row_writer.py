"""Turn answers into rows, and keep the counts of a run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self, cast

from ..outputs import rows
from ..outputs.corrections import has_unused_correction
from ..outputs.index import ResultIndex
from ..outputs.results import SHOWN_PROBLEMS
from ..outputs.rows import FORMAT, Answer, Escalation, Row, defaults, has_problem, place_of, without_corrected_evidence
from .doubts import Doubts
from .drives import drive_of
from .inputs import InputFile
from .unsure_rows import UnsureRows

SHOWN_ERRORS = 5
UNREADABLE_NOW = "The file has changed since this answer, and could not be answered again."
OTHER_PER = "The file was answered again with another --per, and its new rows do not have what you typed here."


@dataclass(slots=True)
class Summary:
    """The counts of a run."""

    answered: int = 0
    copied: int = 0  # Rows that took another file's answer, and so needed no model. It includes `moved`.
    failed: int = 0
    replaced: int = 0
    up_to_date_files: int = 0
    skipped_files: int = 0
    total_files: int = 0
    done_files: int = 0
    # The output's error rows whose file was an input or still exists, plus files that have rows but could not be read.
    errors: int = 0
    first_errors: list[tuple[str, str]] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False
    moved: int = 0
    ignored_paths: int = 0  # Bins, thumbnail caches and snapshots.
    # These count all the output's rows. `unused_corrections` are the rows with a correction that breaks the schema.
    checked: int = 0
    needs_review: int = 0
    unused_corrections: int = 0
    first_problems: list[tuple[str, str]] = field(default_factory=list)  # They leave out rows that only have a doubt.
    thresholds: dict[str, float] = field(default_factory=dict)  # By task, the saved thresholds that applied.
    accepted: int = 0  # The unchecked rows of these tasks that reach their threshold, those of earlier runs included.
    # The rows that this run meant for the second model, those that it answered, and those that it did not.
    unsure: int = 0
    escalated: int = 0
    escalation_failures: int = 0
    confirmed: int = 0  # The escalated rows that need no review, because both models agree.

    def count_error(self, where: str, error: str) -> None:
        self.errors += 1
        if self.errors <= SHOWN_ERRORS:
            self.first_errors.append((where, error))

    def count_problem(self, row: Row) -> None:
        self.needs_review += 1
        self.unused_corrections += has_unused_correction(row)
        if has_problem(row) and len(self.first_problems) < SHOWN_PROBLEMS:
            self.first_problems.append((place_of(row), f"{' '.join(row['problems'])} ({row['task']})"))


@dataclass(frozen=True, slots=True)
class InputPage:
    """What a row records about its picture. A file that cannot be opened leaves most of this unknown.

    A document has no `number`, and the `size` of its first page.
    """

    file: InputFile
    sha256: str | None = None
    number: int | None = None
    page_count: int | None = None
    size: tuple[int | None, int | None] = (None, None)

    @classmethod
    def of(cls, row: Row) -> Self:
        file = InputFile("picture", row["file"], row["uri"], row["size"], row["mtime_ns"])
        return cls(file, row["sha256"], row["page"], row["pages"], (row["width"], row["height"]))

    @property
    def is_unopened(self) -> bool:
        return self.size == (None, None)


@dataclass
class RowWriter:
    index: ResultIndex
    summary: Summary
    on_row: Callable[[Row], object] | None
    on_progress: Callable[[Summary], object] | None
    doubts: Doubts
    unsure: UnsureRows | None = None  # A job with a second model sets it.
    _pending: Counter[str] = field(default_factory=Counter)  # By file URI, the `add_pending` calls not yet ended.

    def write(
        self,
        page: InputPage,
        task: str,
        job: str,
        copy_of: str | None,
        answer: Answer,
        original: Row | None = None,
    ) -> None:
        """Store and report a row. One that waits for the second model is held: `rewrite` or `release` reports it.

        `original` is the stored row that the answer is copied from, if any.
        """
        row = self._row(page, task, job, copy_of, answer, original and original["escalation"], original)
        summary = self.summary
        if copy_of:
            row["seconds"], row["usage"] = 0.0, {}
        if answer["error"] and self._hold(row):
            return  # It is an error only if the second model has no answer either.
        row, has_replaced = self._store(row)
        summary.replaced += has_replaced
        summary.copied += not answer["error"] and bool(copy_of)
        summary.answered += not answer["error"] and not copy_of
        if not self._hold(row):
            self._report_row(row)

    def rewrite(self, old: Row, answer: Answer, escalation: Escalation) -> Row:
        """Store and report what came of sending a row to the second model."""
        row = self._row(InputPage.of(old), old["task"], old["job"], old["copy_of"], answer, escalation, old)
        row, _ = self._store(row)
        self._report_row(row)
        return row

    def release(self, row: Row) -> None:
        """Report a held row as it is."""
        self._report_row(self._store(row)[0] if row["model_error"] else row)

    def _hold(self, row: Row) -> bool:
        if self.unsure is None or not self.unsure.wants(row):
            return False
        self.unsure.add(row, is_held=True)
        return True

    def _row(
        self,
        page: InputPage,
        task: str,
        job: str,
        copy_of: str | None,
        answer: Answer,
        escalation: Escalation | None,
        original: Row | None,
    ) -> Row:
        file = page.file
        keys = dict(
            format=FORMAT,
            file=file.name,
            page=page.number,
            task=task,
            **answer,
            copy_of=copy_of,
            width=page.size[0],
            height=page.size[1],
            pages=page.page_count,
            uri=file.uri,
            size=file.size,
            mtime_ns=file.mtime_ns,
            sha256=page.sha256,
            job=job,
        )
        usual = defaults(answer["value"], answer["error"]) | {"drive": drive_of(file.uri)}
        row = cast(Row, keys | usual | answer | {"escalation": escalation})
        # An old answer must not pass for a new one because it was copied, or sent to the second model.
        if original is None or rows.is_as_answered(original):
            row["checksum"] = rows.checksum(answer["value"])
        if doubt := self.doubts.doubt(row):
            row["doubt"], row["needs_review"], row["problems"] = doubt, True, [doubt]
        return row

    def _store(self, row: Row) -> tuple[Row, bool]:
        """Returns the row with what people typed for it, and whether it replaced one."""
        page, task, error = InputPage.of(row), row["task"], row["model_error"]
        self.summary.failed += bool(error)
        if error and self._keep_answers(page, task, error):
            return row, False
        row, has_replaced = self.index.add(row)
        return row, self.delete_other_per(page, task) or has_replaced

    def delete_other_per(self, page: InputPage, task: str) -> bool:
        """A document's row replaces the rows of its pages, and the other way round. Returns whether there were any."""
        where = f"uri = ? and task = ? and page {'=' if page.number else '>'} 0"
        others = [] if page.is_unopened else list(self.index.rows(where, page.file.uri, task))
        for row in others:
            self.index.delete(row["uri"], task, row["page"], OTHER_PER)
        return bool(others)

    def _keep_answers(self, page: InputPage, task: str, error: str) -> bool:
        """An error never replaces an answer. Returns whether the page, or the file as a whole, has one."""
        file, where = page.file, "uri = ? and task = ? and not failed and (page in (0, ?) or ?)"
        kept = list(self.index.rows(where, file.uri, task, page.number or 0, not page.number))
        for row in kept:
            if page.sha256 not in (None, row["sha256"]) and not row["stale"]:
                self.index.update(row, {"stale": UNREADABLE_NOW})
        if kept:
            self.summary.count_error(file.name, f"{error} Its earlier answer is kept. ({task})")
        return bool(kept)

    def count_moved(self, row: Row) -> None:
        self.summary.moved += 1
        self.summary.copied += not row["model_error"]
        if not self._hold(row):
            self._report_row(row)

    def _report_row(self, row: Row) -> None:
        if self.on_row:
            self.on_row(without_corrected_evidence(row))

    def write_later(self, page: InputPage, task: str, job: str, copy_of: str | None) -> Callable[[Answer], None]:
        """Return a function that writes the row when its answer arrives. Until then, the file is not done."""

        def receive(answer: Answer) -> None:
            self.write(page, task, job, copy_of, answer)
            self.finish_pending(page.file)

        self.add_pending(page.file)
        return receive

    def add_pending(self, file: InputFile) -> None:
        self._pending[file.uri] += 1

    def finish_pending(self, file: InputFile) -> None:
        """Call this when a file has been planned, and when each of its answers arrives. The last call marks it done."""
        self._pending[file.uri] -= 1
        if not self._pending[file.uri]:
            del self._pending[file.uri]
            self.summary.done_files += 1
            self.report_progress()

    def report_progress(self) -> None:
        if self.on_progress:
            self.on_progress(self.summary)
