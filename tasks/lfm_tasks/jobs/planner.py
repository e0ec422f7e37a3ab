"""Open a file, and queue the work that its pages still need."""

import hashlib
from dataclasses import dataclass

from ..errors import ImageError, warn
from ..image import Image
from ..limits import MAX_JOB_PAGES
from ..media.files import read_source
from ..media.readers import read_pages
from ..outputs.rows import failure, path_of
from .dispatcher import Dispatcher
from .duplicates import Duplicates
from .inputs import InputFile
from .resume import ResumePolicy
from .row_writer import InputPage, RowWriter
from .worker import JobInfo, WorkItem, answer_key


@dataclass(frozen=True)
class FilePlanner:
    info: JobInfo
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
        for index, page in enumerate(wanted):
            image = Image(page, page.size, "The page" if page.number else "The file")
            input_page = InputPage(file, sha256, page.number, page_count, page.size)
            self._queue(input_page, image, size_bytes=0 if index else len(data), pages_left=len(wanted) - index - 1)
        self.writer.finish_pending(file)
        return True

    def _queue(self, page: InputPage, image: Image, *, size_bytes: int, pages_left: int) -> None:
        if tasks := self.duplicates.reuse_answers(page, image):
            jobs, summary = self.info.job_hashes, self.writer.summary
            work = WorkItem(image, {answer_key(page.sha256, page.number, jobs[task]): task for task in tasks})
            receivers = {key: self.writer.write_later(page, task, jobs[task], None) for key, task in work.tasks.items()}
            remaining = summary.total_files - summary.done_files + pages_left
            self.dispatcher.add(work, page.file.name, receivers, size_bytes, remaining)

    def _write_error(self, page: InputPage, error: ImageError) -> None:
        self.writer.add_pending(file := page.file)
        answer = failure(f"ImageError: {error}", self.info.model, self.info.revision)
        if page.sha256:
            self.resume.delete_errors(file, keeping=page.sha256)
        for task, job in self.info.job_hashes.items():
            self.writer.write(page, task, job, None, answer)
        self.writer.finish_pending(file)
