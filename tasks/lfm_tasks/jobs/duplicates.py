"""Avoid asking the model twice about the same picture, or about camera frames that look the same."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import ImageError
from ..image import Image
from ..outputs.rows import SIMILAR_SUFFIX, answer_of
from .dispatcher import Dispatcher
from .resume import ResumePolicy
from .row_writer import UNREADABLE_NOW, InputPage, RowWriter
from .worker import answer_key

GRID = 32  # Frames are compared as grids of this many cells a side.
# The largest change of a cell, out of 255, in similar frames. Sensor noise is less, and a small new object is more.
MAX_CHANGE = 10


@dataclass
class Duplicates:
    resume: ResumePolicy
    dispatcher: Dispatcher
    writer: RowWriter
    _last_frame: tuple[InputPage, bytes] | None = None  # The last frame that the model saw, and its grid of colours.

    def reuse_answers(self, page: InputPage, image: Image, tasks: Iterable[str]) -> list[str]:
        """Give the page every answer that is stored or in flight. Returns the tasks that still need the model."""
        tasks = [task for task in tasks if not self._reuse(page, page, task)]
        skippable = [task for task in tasks if self.resume.skip_similar and not self.resume.needs_own_answer(task)]
        if skippable and (similar := self._similar_frame(page, image)):
            return [task for task in tasks if not (task in skippable and self._reuse(page, similar, task))]
        return tasks

    def _reuse(self, page: InputPage, source: InputPage, task: str) -> bool:
        """Give `page` the answer for `source`, which is the page itself or a similar frame. False if there is none."""
        assert source.sha256
        file, index, hashes = page.file, self.resume.index, self.resume.current_hashes(task)
        job = hashes[0] if source is page else hashes[0] + SIMILAR_SUFFIX
        if copy_of := self.dispatcher.source_of(key := answer_key(source.sha256, source.number, hashes[0])):
            self.dispatcher.join(key, self.writer.write_later(page, task, job, copy_of))
            return True
        row = index.find(file.uri, source.sha256, source.number, hashes, old_failures=not self.resume.retry_failed)
        if row is None:
            return False
        if (row["uri"], row["page"], row["sha256"]) != (file.uri, page.number, page.sha256):
            job = row["job"] if source is page else job
            self.writer.write(page, task, job, row["file"], answer_of(row), row)
            return True
        self.writer.delete_other_per(page, task)  # A run may have been killed between the new row and that step.
        if (row["size"], row["mtime_ns"]) != (file.size, file.mtime_ns) or not row["version"]:
            # The file was touched but not changed, or it has its old content again.
            stale = None if row["stale"] == UNREADABLE_NOW else row["stale"]
            index.update(row, {"size": file.size, "mtime_ns": file.mtime_ns, "stale": stale})
        return True

    def _similar_frame(self, page: InputPage, image: Image) -> InputPage | None:
        """Compare with the last frame that the model saw, not the previous one, so that slow changes add up."""
        from PIL.Image import Resampling

        if page.number is not None:
            return None
        try:
            grid = image.to_pil((4 * GRID, 4 * GRID)).resize((GRID, GRID), Resampling.BOX).tobytes()
        except ImageError:
            return None
        last, last_grid = self._last_frame or (None, b"")
        changes = (abs(new - old) for new, old in zip(grid, last_grid, strict=True))
        if last and last.size == page.size and all(change <= MAX_CHANGE for change in changes):
            return last
        self._last_frame = (page, grid)
        return None
