"""Decide which of an output's rows are still current, and delete those that no longer apply."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..outputs.index import ResultIndex
from ..outputs.row_table import RowState
from ..outputs.rows import SIMILAR_SUFFIX
from .inputs import InputFile

GONE = "The file no longer has the picture that this row describes."


@dataclass(frozen=True)
class ResumePolicy:
    index: ResultIndex
    job_hashes: Mapping[str, str]  # By task name.
    retry_failed: bool
    skip_similar: bool
    pages: Collection[int] | None

    def current_hashes(self, task: str) -> tuple[str, ...]:
        """A row is current if its `job` is one of these."""
        own = self.job_hashes[task]
        return (own, own + SIMILAR_SUFFIX) if self.skip_similar else (own,)

    def wants_page(self, number: int | None) -> bool:
        return not number or not self.pages or number in self.pages

    def is_up_to_date(self, file: InputFile) -> bool:
        """Whether every task has its rows. This goes by the file's size and time, and never opens it."""
        rows = self.index.states(file.uri)
        return all(self._is_complete(file, [row for row in rows if row.task == task]) for task in self.job_hashes)

    def delete_errors(self, file: InputFile, *, keeping: str = "") -> None:
        """Delete the error rows of a path that is now a folder or another file than the one with the hash `keeping`."""
        for row in self.index.states(file.uri):
            is_replaced_next = keeping and not row.page and row.task in self.job_hashes
            if row.failed and row.sha256 != keeping and not is_replaced_next:
                self.index.delete(file.uri, row.task, row.page, GONE)

    def delete_outdated(self, file: InputFile, pages: Collection[int], sha256: str) -> None:
        """Delete the rows of pages that are gone, and errors about old content that this run will not replace."""
        for row in self.index.states(file.uri):
            is_running, has_changed = row.task in self.job_hashes, row.sha256 != sha256
            is_gone = is_running and row.page not in pages
            stays_unanswered = not self.wants_page(row.page) if is_running else row.failed
            if is_gone and not (row.page or row.failed or has_changed):
                # Format 1 has only the first page of a TIFF, without a number.
                [stored] = self.index.rows("uri = ? and task = ? and page = 0", file.uri, row.task)
                self.index.update(stored, {"page": 1, "pages": len(pages)})
            elif is_gone or (has_changed and stays_unanswered):
                self.index.delete(file.uri, row.task, row.page, GONE)

    def _is_complete(self, file: InputFile, rows: list[RowState]) -> bool:
        if not all(self._is_current(file, row) for row in rows if self.wants_page(row.page)):
            return False
        if not rows or any(not row.pages for row in rows):  # It is a single picture, or it could not be opened.
            return len(rows) == 1 or any(row.failed and row.is_new for row in rows)
        return {row.page for row in rows} >= set(filter(self.wants_page, range(1, (rows[0].pages or 0) + 1)))

    def _is_current(self, file: InputFile, row: RowState) -> bool:
        needs_retry = row.failed and not row.is_new and (self.retry_failed or not row.sha256)
        is_unchanged = (row.size, row.mtime_ns) == (file.size, file.mtime_ns)
        may_lack_pages = not row.version and not row.page and file.uri.lower().endswith((".tif", ".tiff"))
        return is_unchanged and not (needs_retry or may_lack_pages) and row.job in self.current_hashes(row.task)
