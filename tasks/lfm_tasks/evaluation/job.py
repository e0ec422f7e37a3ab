"""The job that is being measured. It answers through a run's own worker, so its hash and probabilities are a run's."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..engine import Engine
from ..errors import ImageError, RequestError
from ..image import Image
from ..jobs.worker import JobSpec, Worker, WorkItem
from ..limits import MAX_IMAGES, MAX_JOB_PAGES, check_count
from ..media.files import read_source
from ..media.readers import read_pages
from ..outputs import rows
from ..outputs.field_schemas import json_schema_of
from ..outputs.rows import Answer
from ..task import Task
from .labels import Case


class Job:
    """`name` is the task's name in rows. With `rerun`, no stored answer is used."""

    def __init__(
        self,
        name: str,
        task: Task[Any],
        engine: Engine,
        options: Mapping[str, Any],
        *,
        per: str | None = None,
        pages: Collection[int] | None = None,
        rerun: bool = False,
    ) -> None:
        self.name, self._pages, self._rerun = name, pages, rerun
        self._worker = Worker(JobSpec.of({name: task}, engine, options, per, pages))
        info = self._worker.info
        self.model, self.hash, self.concurrency = info.model, info.job_hashes[name], info.concurrency
        self.schema = json_schema_of(task.schema)
        self.taught = self._worker.tasks[name].taught

    def stored_answer(self, case: Case) -> Answer | None:
        """Return the answer that this very job gave in the results, if it is still known."""
        row = case.row
        if self._rerun or not row or row["job"] != self.hash or row["checked_content"] not in (None, row["sha256"]):
            return None
        answer = rows.first_answer_of(row)
        return answer if rows.is_as_answered(row) and answer["model"] == self.model and not answer["error"] else None

    def answer(self, case: Case) -> Answer:
        """Ask the model. A picture that fails gives an answer that holds its error."""
        try:
            images = self._images(case)
            check_count(len(images), MAX_IMAGES, "pictures")
        except (ImageError, RequestError) as error:
            return rows.failure(f"{type(error).__name__}: {error}", self.model, "")
        return self._worker.answers([WorkItem({"": (self.name, images)})], 1, lambda key, answer: None)[""]

    def require_same_pages(self, cases: Sequence[Case]) -> None:
        """Raise if a label is for a document and a run would answer its pages one by one, or the other way round."""
        is_per_document = self.name in self._worker.info.per_document
        for case in cases:
            if is_per_document and case.page and case.row and (case.row["pages"] or 1) > 1:
                raise RequestError(f"The label of {case.name} is for one page of several. Add --per page.")
            with suppress(ImageError):
                if not is_per_document and case.page is None and len(self._images(case)) > 1:
                    raise RequestError(
                        f"The label of {case.name} is for several pages, which this job would answer one by one. "
                        "Add --per document, or choose a page with --pages."
                    )

    def _images(self, case: Case) -> list[Image]:
        data, name = read_source(case.path)
        wanted = [case.page] if case.page else self._pages
        pages = read_pages(data, name, MAX_JOB_PAGES)
        chosen = [page for page in pages if not wanted or not page.number or page.number in wanted]
        if not chosen:
            raise ImageError(f"{name} has {len(pages)} pages, and none of those that were asked for.")
        return [Image(page, page.size, f"{name}, page {page.number}" if page.number else name) for page in chosen]
