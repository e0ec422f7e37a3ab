"""Decide what each file still needs, and turn answers into rows."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from ..errors import ImageError, warn
from ..image import Image, read_source
from ..media import pdf
from ..outputs.index import ResultIndex, RowState
from ..outputs.rows import ALIKE, FORMAT, Answer, Row, answer_of, failure
from . import frames
from .dispatcher import Dispatcher, Receiver
from .inputs import InputFile, path_of
from .worker import JobInfo, WorkItem

MAX_PAGES = 10_000
SHOWN_ERRORS = 5


@dataclass(slots=True)
class Summary:
    """Counts of a run. `errors` counts every error row of the output whose file was an input or still exists,
    and each file that has rows but could not be read."""

    answered: int = 0
    copied: int = 0
    failed: int = 0
    replaced: int = 0
    up_to_date_files: int = 0
    skipped_files: int = 0
    total_files: int = 0
    done_files: int = 0
    errors: int = 0
    first_errors: list[tuple[str, str]] = field(default_factory=list)
    seconds: float = 0.0
    interrupted: bool = False

    def count_error(self, where: str, error: str) -> None:
        self.errors += 1
        if self.errors <= SHOWN_ERRORS:
            self.first_errors.append((where, error))


@dataclass(frozen=True, slots=True)
class Policy:
    retry_failed: bool
    skip_similar: bool
    pages: Collection[int] | None


@dataclass(frozen=True, slots=True)
class _Subject:
    """One picture of a file."""

    entry: InputFile
    sha256: str | None = None
    page: int | None = None
    pages: int | None = None
    size: tuple[int | None, int | None] = (None, None)


@dataclass(frozen=True, slots=True)
class _Frame:
    subject: _Subject
    glance: bytes


class Clerk:
    def __init__(
        self,
        index: ResultIndex,
        dispatcher: Dispatcher,
        info: JobInfo,
        policy: Policy,
        summary: Summary,
        notify: Callable[[Row | None], None],
    ) -> None:
        self._index = index
        self._dispatcher = dispatcher
        self._info = info
        self._policy = policy
        self._notify = notify
        self._jobs = {task: (job, job + ALIKE) if policy.skip_similar else (job,) for task, job in info.jobs.items()}
        self._frame: _Frame | None = None
        self.summary = summary

    def is_up_to_date(self, entry: InputFile) -> bool:
        """Judged by size and time alone, without opening the file."""
        states = self._index.states(entry.uri)
        return all(self._is_whole(entry, [state for state in states if state.task == task]) for task in self._jobs)

    def clear(self, entry: InputFile) -> None:
        """This is no picture, so an error that was noted for its path has been mended."""
        for state in self._index.states(entry.uri):
            if state.failed:
                self._index.forget(entry.uri, state.task, state.page)

    def handle(self, entry: InputFile, *, is_patient: bool = False) -> bool:
        """With `is_patient`, a file that cannot be opened is left for later, and False is returned."""
        sha256 = None
        try:
            if entry.problem:
                raise ImageError(entry.problem)
            data, _ = read_source(path_of(entry.uri))
            sha256 = hashlib.sha256(data).hexdigest()
            pictures = _opened(data)
        except ImageError as error:
            if is_patient:
                return False
            self._forget_others(entry, {0}, sha256)
            # A drive that is unplugged for a moment must not cost the answers that its files already have.
            answered = {state.task for state in self._index.states(entry.uri) if not state.failed and not sha256}
            for task, [job, *_] in self._jobs.items():
                if task not in answered:
                    self._write(_Subject(entry, sha256), task, job, None, failure(f"ImageError: {error}"))
            if answered & self._jobs.keys():
                self.summary.count_error(entry.file, f"{error} Its earlier rows are kept.")
            self._count_done()
            return True
        self._forget_others(entry, {page or 0 for page in pictures}, sha256)
        pages = None if None in pictures else len(pictures)
        wanted = [page for page in pictures if page is None or page in (self._policy.pages or [page])]
        if not wanted:
            warn(f"{entry.file} has {pages} pages, and none of those that were asked for.")
        owed = [1]  # Answers that the file still waits for, and one for this loop.
        for number, page in enumerate(wanted):
            subject = _Subject(entry, sha256, page, pages, pictures[page].size)
            self._ask(subject, pictures[page], 0 if number else len(data), len(wanted) - number - 1, owed)
        self._settle(owed)
        return True

    def _ask(self, subject: _Subject, image: Image, size_bytes: int, more_pages: int, owed: list[int]) -> None:
        receivers: dict[object, Receiver] = {}
        tasks = [task for task in self._jobs if not self._reuse(subject, subject, task, "", owed)]
        if tasks and self._policy.skip_similar and (model := self._look_alike(subject, image)):
            tasks = [task for task in tasks if not self._reuse(subject, model, task, ALIKE, owed)]
        for task in tasks:
            job = self._jobs[task][0]
            receivers[subject.sha256, subject.page, job] = self._receiver(subject, task, job, None, owed)
        if tasks:
            waiting = self.summary.total_files - self.summary.done_files + more_pages
            self._dispatcher.order(WorkItem(image, tuple(tasks)), subject.entry.file, receivers, size_bytes, waiting)

    def _reuse(self, subject: _Subject, source: _Subject, task: str, mark: str, owed: list[int]) -> bool:
        """Give the subject the answer for the source's content, if there is one or will be."""
        assert source.sha256
        job, entry = self._jobs[task][0], subject.entry
        if origin := self._dispatcher.origin(key := (source.sha256, source.page, job)):
            self._dispatcher.join(key, self._receiver(subject, task, job + mark, origin, owed))
            return True
        old_failures = not self._policy.retry_failed
        row = self._index.answered(entry.uri, source.sha256, source.page, self._jobs[task], old_failures=old_failures)
        if row is None:
            return False
        if (row["uri"], row["page"], row["sha256"]) != (entry.uri, subject.page, subject.sha256):
            self._write(subject, task, job + mark if mark else row["job"], row["file"], answer_of(row))
        elif (row["size"], row["mtime_ns"]) != (entry.size, entry.mtime_ns):  # Touched, but not changed.
            self._index.add(row | {"size": entry.size, "mtime_ns": entry.mtime_ns})
        return True

    def _look_alike(self, subject: _Subject, image: Image) -> _Subject | None:
        """The last frame that the model saw, so that a slow drift is noticed in the end."""
        if subject.page is not None:
            return None
        try:
            seen = frames.glance(image)
        except ImageError:
            return None
        if self._frame and self._frame.subject.size == subject.size and frames.look_alike(self._frame.glance, seen):
            return self._frame.subject
        self._frame = _Frame(subject, seen)
        return None

    def _receiver(self, subject: _Subject, task: str, job: str, copy_of: str | None, owed: list[int]) -> Receiver:
        owed[0] += 1
        return partial(self._receive, subject, task, job, copy_of, owed)

    def _receive(
        self, subject: _Subject, task: str, job: str, copy_of: str | None, owed: list[int], answer: Answer
    ) -> None:
        self._write(subject, task, job, copy_of, answer)
        self._settle(owed)

    def _settle(self, owed: list[int]) -> None:
        owed[0] -= 1
        if not owed[0]:
            self._count_done()

    def _count_done(self) -> None:
        self.summary.done_files += 1
        self._notify(None)

    def _write(self, subject: _Subject, task: str, job: str, copy_of: str | None, answer: Answer) -> None:
        entry, summary = subject.entry, self.summary
        row = Row(
            format=FORMAT,
            file=entry.file,
            page=subject.page,
            task=task,
            **answer,
            model=self._info.model,
            revision=self._info.revision,
            copy_of=copy_of,
            width=subject.size[0],
            height=subject.size[1],
            pages=subject.pages,
            uri=entry.uri,
            size=entry.size,
            mtime_ns=entry.mtime_ns,
            sha256=subject.sha256,
            job=job,
        )
        if copy_of:
            row["seconds"], row["usage"] = 0.0, {}
        summary.replaced += self._index.add(row)
        if row["error"]:
            summary.failed += 1
        else:
            summary.copied, summary.answered = summary.copied + bool(copy_of), summary.answered + (not copy_of)
        for uri in self._index.namesakes(row):
            if not path_of(uri).exists():
                self._index.forget(uri, task, subject.page or 0)
        self._notify(row)

    def _is_whole(self, entry: InputFile, states: list[RowState]) -> bool:
        for state in states:
            is_owed_a_retry = state.failed and not state.is_new and (self._policy.retry_failed or not state.sha256)
            is_wanted = not state.page or state.page in (self._policy.pages or [state.page])
            if (state.size, state.mtime_ns) != (entry.size, entry.mtime_ns) and is_wanted:
                return False
            if is_wanted and (is_owed_a_retry or state.job not in self._jobs[state.task]):
                return False
        if not states or any(not state.pages for state in states):
            return len(states) == 1 or any(state.failed and state.is_new for state in states)
        pages = range(1, (states[0].pages or 0) + 1)
        return {state.page for state in states} >= {page for page in pages if page in (self._policy.pages or pages)}

    def _forget_others(self, entry: InputFile, pages: set[int], sha256: str | None) -> None:
        """Drop the rows of pages that the file no longer has, or had once. An unreadable file keeps them."""
        for state in self._index.states(entry.uri) if sha256 else ():
            is_ours, is_old = state.task in self._jobs, state.sha256 != sha256
            if (state.page not in pages or (state.page and is_old)) if is_ours else state.failed and is_old:
                self._index.forget(entry.uri, state.task, state.page)


def _opened(data: bytes) -> dict[int | None, Image]:
    """By page. Errors do not name the file, since its row does, and duplicates share them."""
    if not pdf.is_pdf(data):
        return {None: Image.open(data, name="The file")}
    return {page.index + 1: Image(page, page.size, "The page") for page in pdf.pages(data, "The file", MAX_PAGES)}
