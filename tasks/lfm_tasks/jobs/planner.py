"""Open a file, and queue the work that its pages still need."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..errors import ImageError, warn
from ..image import Image
from ..limits import MAX_IMAGES, MAX_JOB_PAGES
from ..media.files import read_source
from ..media.page import Page
from ..media.readers import read_pages
from ..outputs.rows import failure, path_of
from .dispatcher import Dispatcher
from .duplicates import Duplicates
from .inputs import InputFile
from .resume import ResumePolicy
from .row_writer import InputPage, RowWriter
from .worker import WorkItem, answer_key


class _Request(NamedTuple):
    page: InputPage
    task: str
    images: Sequence[Image]


@dataclass(frozen=True)
class FilePlanner:
    resume: ResumePolicy
    duplicates: Duplicates
    dispatcher: Dispatcher
    writer: RowWriter

    def plan(self, file: InputFile, *, may_be_incomplete: bool) -> bool:
        """Returns False, and writes nothing, if the file cannot be opened and `may_be_incomplete` is set."""
        if self.resume.is_up_to_date(file):  # Its rows have just moved here.
            self.writer.add_pending(file)
            self.writer.finish_pending(file)
            return True
        sha256 = None
        try:
            if file.problem:
                raise ImageError(file.problem)
            data, _ = read_source(path_of(file.uri))
            sha256 = hashlib.sha256(data).hexdigest()
            # The error names no path, because copies of the file get the same error.
            pages = read_pages(data, "The file", MAX_JOB_PAGES)
        except ImageError as error:
            if not may_be_incomplete:
                self._write_error(InputPage(file, sha256), error)
            return not may_be_incomplete
        self.resume.delete_outdated(file, {page.number or 0 for page in pages}, sha256)
        page_count = len(pages) if pages[0].number else None
        if not (wanted := [page for page in pages if self.resume.wants_page(page.number)]):
            warn(f"{file.name} has {page_count} pages, and none of those that were asked for.")
        self.writer.add_pending(file)
        self._queue(InputPage(file, sha256, None, page_count), wanted, len(data))
        self.writer.finish_pending(file)
        return True

    def _queue(self, whole: InputPage, pages: Sequence[Page], size_bytes: int) -> None:
        """Each page is a work item. But if a task needs the whole document, one item has all the file's requests."""
        info = self.resume.info
        requests = self._document_requests(whole, pages)
        is_one_item = bool(requests)
        images = requests[0].images if requests else map(image_of, pages)  # A list would keep every page's words.
        page_tasks = [task for task in info.job_hashes if task not in info.per_document]
        for pages_left, page, image in zip(reversed(range(len(pages))), pages, images, strict=True):
            input_page = replace(whole, number=page.number, size=page.size)
            tasks = self.duplicates.reuse_answers(input_page, image, page_tasks)
            requests += [_Request(input_page, task, [image]) for task in tasks]
            if requests and not (is_one_item and pages_left):
                self._dispatch(requests, size_bytes, pages_left)
                requests, size_bytes = [], 0

    def _document_requests(self, whole: InputPage, pages: Sequence[Page]) -> list[_Request]:
        info = self.resume.info
        if not pages or not (tasks := [task for task in info.job_hashes if task in info.per_document]):
            return []
        document = replace(whole, page_count=whole.page_count or 1, size=pages[0].size)
        images = list(map(image_of, pages))
        tasks = self.duplicates.reuse_answers(document, images[0], tasks)
        if len(images) <= MAX_IMAGES:
            return [_Request(document, task, images) for task in tasks]
        error = (
            f"RequestError: The document has {len(images):,} pages, and the limit is {MAX_IMAGES}. "
            "Choose some with --pages, split the file, or use --per page."
        )
        for task in tasks:
            self.writer.write(document, task, info.job_hashes[task], None, failure(error, info.model, info.revision))
        return []

    def _dispatch(self, requests: list[_Request], size_bytes: int, pages_left: int) -> None:
        work, receivers, summary = WorkItem({}), {}, self.writer.summary
        for page, task, images in requests:
            key = answer_key(page.sha256, page.number, job := self.resume.info.job_hashes[task])
            work.tasks[key] = task, images
            receivers[key] = self.writer.write_later(page, task, job, None)
        remaining = summary.total_files - summary.done_files + pages_left
        self.dispatcher.add(work, requests[0].page.file.name, receivers, size_bytes, remaining)

    def _write_error(self, page: InputPage, error: ImageError) -> None:
        self.writer.add_pending(file := page.file)
        info = self.resume.info
        answer = failure(f"ImageError: {error}", info.model, info.revision)
        if page.sha256:
            self.resume.delete_errors(file, keeping=page.sha256)
        for task, job in info.job_hashes.items():
            self.writer.write(page, task, job, None, answer)
        self.writer.finish_pending(file)


def image_of(page: Page) -> Image:
    return Image(page, page.size, f"Page {page.number}" if page.number else "The file")
