"""Turn answers into rows, and keep the counts of a run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ..outputs.index import ResultIndex
from ..outputs.rows import FORMAT, Answer, Row, path_of
from .inputs import InputFile

SHOWN_ERRORS = 5


@dataclass(slots=True)
class Summary:
    """The counts of a run."""

    answered: int = 0
    copied: int = 0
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

    def count_error(self, where: str, error: str) -> None:
        self.errors += 1
        if self.errors <= SHOWN_ERRORS:
            self.first_errors.append((where, error))


@dataclass(frozen=True, slots=True)
class InputPage:
    """What a row records about its picture. A file that cannot be opened leaves most of this unknown."""

    file: InputFile
    sha256: str | None = None
    number: int | None = None
    page_count: int | None = None
    size: tuple[int | None, int | None] = (None, None)


@dataclass
class RowWriter:
    index: ResultIndex
    summary: Summary
    on_row: Callable[[Row], object] | None
    on_progress: Callable[[Summary], object] | None
    _pending: Counter[str] = field(default_factory=Counter)  # By file URI, the `add_pending` calls not yet ended.

    def write(self, page: InputPage, task: str, job: str, copy_of: str | None, answer: Answer) -> None:
        file, summary = page.file, self.summary
        row = Row(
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
        if copy_of:
            row["seconds"], row["usage"] = 0.0, {}
        summary.replaced += self.index.add(row)
        summary.failed += bool(row["error"])
        summary.copied += not row["error"] and bool(copy_of)
        summary.answered += not row["error"] and not copy_of
        for uri in self.index.same_file_elsewhere(row):  # If the whole folder has moved, delete the old location's row.
            if not path_of(uri).exists():
                self.index.delete(uri, task, page.number or 0)
        if self.on_row:
            self.on_row(row)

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
