"""Decide which of an output's rows are still current, and delete those that no longer apply."""

from collections.abc import Collection
from dataclasses import dataclass

from ..outputs.index import ResultIndex
from ..outputs.row_table import RowState
from ..outputs.rows import NO_OCR_SUFFIX, SIMILAR_SUFFIX
from .inputs import InputFile
from .worker import JobInfo

GONE = "The file no longer has the picture that this row describes."


@dataclass(frozen=True)
class ResumePolicy:
    index: ResultIndex
    info: JobInfo
    retry_failed: bool
    skip_similar: bool
    pages: Collection[int] | None

    def current_hashes(self, task: str) -> tuple[str, ...]:
        """A row is current if its `job` is one of these. A new answer gets the first."""
        own = self.info.job_hashes[task]
        if own.endswith(NO_OCR_SUFFIX):  # An answer that was made with OCR is at least as good.
            return own, own.removesuffix(NO_OCR_SUFFIX)
        return (own, own + SIMILAR_SUFFIX) if self.skip_similar and not self.needs_own_answer(task) else (own,)

    def needs_own_answer(self, task: str) -> bool:
        """Two invoices of one supplier look alike, so a task that reads them never takes a similar frame's answer."""
        return task in self.info.per_document or task in self.info.read_words

    def wants_page(self, number: int | None) -> bool:
        return not number or not self.pages or number in self.pages

    def is_up_to_date(self, file: InputFile) -> bool:
        """Whether every task has its rows. This goes by the file's size and time, and never opens it."""
        rows = self.index.states(file.uri)
        return all(self._is_complete(file, [row for row in rows if row.task == task]) for task in self.info.job_hashes)

    def delete_errors(self, file: InputFile, *, keeping: str = "") -> None:
        """Delete the error rows of a path that is now a folder or another file than the one with the hash `keeping`."""
        for row in self.index.states(file.uri):
            is_replaced_next = keeping and not row.page and row.task in self.info.job_hashes
            if row.failed and row.sha256 != keeping and not is_replaced_next:
                self.index.delete(file.uri, row.task, row.page, GONE)

    def delete_outdated(self, file: InputFile, pages: Collection[int], sha256: str) -> None:
        """Delete the rows of pages that are gone, and errors about old content that this run will not replace."""
        rows = self.index.states(file.uri)
        for row in rows:
            is_running, has_changed = row.task in self.info.job_hashes, row.sha256 != sha256
            is_document = bool(row.pages and not row.page)
            wants_document = row.task in self.info.per_document
            is_asked = any(map(self.wants_page, pages if wants_document or is_document else [row.page]))
            if has_changed and (not is_asked if is_running else row.failed):
                self.index.delete(file.uri, row.task, row.page, GONE)
            elif is_running and (wants_document or is_document):
                # After a change of `per`, the old rows stay until a new one is written. But a file's only page is the
                # whole document, so its row is renumbered, and then passes its corrections on to the new answer.
                if set(pages) == {1} and bool(row.page) == wants_document and _is_only_row(row, rows):
                    self._renumber(file, row, None if wants_document else 1, 1)
            elif is_running and row.page not in pages:
                if row.page or row.failed or has_changed:
                    self.index.delete(file.uri, row.task, row.page, GONE)
                else:  # Format 1 has only the first page of a TIFF, without a number.
                    self._renumber(file, row, 1, len(pages))

    def _renumber(self, file: InputFile, row: RowState, page: int | None, page_count: int) -> None:
        [stored] = self.index.rows("uri = ? and task = ? and page = ?", file.uri, row.task, row.page)
        self.index.update(stored, {"page": page, "pages": page_count})

    def _is_complete(self, file: InputFile, rows: list[RowState]) -> bool:
        if not all(self._is_current(file, row) for row in rows if self.wants_page(row.page)):
            return False
        if not rows or any(not row.page for row in rows):  # It is a picture or a document, or it could not be opened.
            return len(rows) == 1 or any(row.failed and row.is_new for row in rows)
        return {row.page for row in rows} >= set(filter(self.wants_page, range(1, (rows[0].pages or 0) + 1)))

    def _is_current(self, file: InputFile, row: RowState) -> bool:
        needs_retry = row.failed and not row.is_new and (self.retry_failed or not row.sha256 or row.needs_extra)
        is_unchanged = (row.size, row.mtime_ns) == (file.size, file.mtime_ns)
        may_lack_pages = not row.version and not row.page and file.uri.lower().endswith((".tif", ".tiff"))
        return is_unchanged and not (needs_retry or may_lack_pages) and row.job in self.current_hashes(row.task)


def _is_only_row(row: RowState, rows: list[RowState]) -> bool:
    return sum(other.task == row.task for other in rows) == 1
