"""Engines and tasks that show which pages a job gave them. They are here so that worker processes can import them."""

import json
import os

from lfm_tasks import JsonSchema, ModelError, Result
from lfm_tasks.errors import warn
from lfm_tasks.image import page_number
from lfm_tasks.result import Evidence

from . import record


class PageReader:
    """Its total is the number of pages. `asked` has the page numbers of each request."""

    def __init__(self, revision="a", *, is_broken=False, lines=0):
        self.revision, self.is_broken, self.lines, self.asked = revision, is_broken, lines, []

    def supports(self, grammar):
        return True

    def generate(self, request):
        if self.is_broken:
            raise ModelError("It is out of order.")
        self.asked.append(pages := list(map(page_number, request.images)))
        answer = {"company": f"Shop {self.revision}", "total": len(pages)}
        line = {"name": '=Größe 4; "blau"', "quantity": 2, "unit_price": 1.25, "price": 2.5}
        paths = [*answer, *(f"items.{number}.{name}" for number in range(self.lines) for name in line)]
        return Result(
            text=json.dumps(answer | ({"items": [line] * self.lines} if self.lines else {})),
            probabilities=dict.fromkeys(paths, 0.75),
            evidence=dict.fromkeys(paths, Evidence(pages[-1] or 1, (0.1, 0.2, 1 / 3, 0.4), f"{len(pages)},00 €")),
        )


class ScoringReader(PageReader):
    """Only an engine that can score, as a local one does, reads a page's words by default."""

    def score(self, request, candidates):
        raise AssertionError("No task here has anything to score.")


class WarningReader(PageReader):
    def generate(self, request):
        warn("Install it.")
        return super().generate(request)


class Bill:
    prompt, per = "Read.", "document"
    schema = JsonSchema(record(company={"type": "string"}, total={"type": "number"}))
    parse = staticmethod(json.loads)


class Reading(Bill):
    per, reads_documents, schema = "page", True, None


class Pictures(Bill):
    """Its value tells the objects apart that hold each picture, and its file's bytes."""

    per, kept = "page", []  # The pictures are kept, so that no other object gets their ids.

    def interpret(self, result, images):
        self.kept.extend(images)
        return [{"process": os.getpid(), "image": id(image), "file": id(image._page.document)} for image in images]
