"""The strategy "grounded": read the pages' words, and choose each value among what is printed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..documents.candidates import Candidate
from ..documents.document import Document
from ..documents.search import Search
from ..engine import Engine, capabilities
from ..errors import ImageError, RequestError, warn
from ..grammar import JsonSchema
from ..image import Image
from ..messages import Message
from ..request import Request
from ..result import Result
from ..schema.reduce import shapes_of
from ..schema.shapes import Object, reachable
from .extraction_questions import Quotes
from .fields import ask_by_fields, leaf_fields
from .grounded_fields import GroundedQuestioner
from .opinions import Opinions, excerpt
from .picture_labels import with_picture_labels, without_picture_labels
from .single_pass import Check, ask_whole
from .subjects import subject_of
from .transcription import document_pages, read_words

MAX_SHOWN_PAGES = 2  # A field that is not printed is asked about the pictures of this many pages.
MAX_TILES = 4  # For each of those pages. A PDF's page would otherwise get a dozen, which are slow.


def ask_grounded(engine: Engine, request: Request, check: Check | None, strict: bool) -> Result:
    request = without_picture_labels(request)  # Only some of the pages will be shown.
    grammar, pages = request.grammar, document_pages(request)
    assert isinstance(grammar, JsonSchema)
    if not pages:
        raise RequestError("strategy grounded chooses among a document's words. Attach a document, or drop strategy.")
    said = [turn.text for turn in request.messages if turn.role in ("system", "user")]
    said += [node.description for node in reachable(shapes_of(grammar))]
    document = Document(read_words(engine, pages), locale=request.locale, instructions="\n".join(said))
    if not document.lines:
        name = next(iter(pages.values())).name.removesuffix(", page 1")
        raise ImageError(f"{name} has no text that can be read. If it is not blank, scan it again more sharply.")

    fields = leaf_fields(grammar, GroundedQuestioner.max_fields)
    subjects = {field.path: subject for field in fields if (subject := subject_of(field, request.messages[-1].text))}
    if not fields[0].path and any(isinstance(shape, Object) for shape in fields[0].shapes):
        warn("strategy grounded needs one object with named fields, so the model answered by itself, with no evidence.")
        return ask_whole(engine, request, check, strict)
    search = Search(document, subjects.values())
    candidates = {path: search.candidates(subject) for path, subject in subjects.items()}
    text = excerpt(document, list(candidates.values()))
    shown = [pages[number] for number in _pages_to_show(document, list(candidates.values()))]
    can = capabilities(engine)
    opinions = Opinions(engine, request, text, shown[0] if can.sees_pictures else None)
    request = _in_place_of_pages(request, shown if can.sees_pictures else [text + "\n"])
    if can.takes_any_option and request.detail == "auto" and not request.max_tiles:
        request = replace(request, max_tiles=MAX_TILES)
    quotes = None
    if can.forms.extraction and can.sees_pictures:
        best_pages = {path: pages[found[0].printed.spans[0].line.page] for path, found in candidates.items() if found}
        printed = {field: best_pages.get(field.path, shown[0]) for field in fields if field.path in candidates}
        quotes = Quotes(engine, request, printed)
    request = with_picture_labels(request, can.forms.picture_label)
    questioner = GroundedQuestioner(engine, request, search, candidates, opinions, quotes, strict=strict)

    if (result := ask_by_fields(engine, request, check, strict, questioner)) is None:
        warn("The printed values do not fit the schema together, so the model answered by itself, with no evidence.")
        return ask_whole(engine, request, check, strict)
    usage = sum([*opinions.usages, *(quotes.usages if quotes else ())], result.usage)
    probabilities = {**result.probabilities, **questioner.cell_probabilities}
    return replace(result, usage=usage, probabilities=probabilities, evidence=dict(sorted(questioner.evidence.items())))


def _pages_to_show(document: Document, candidates: Sequence[Sequence[Candidate]]) -> list[int]:
    """The first page with words, and those that hold the most fields' likeliest values. If none does, the last."""
    counts = Counter(found[0].printed.spans[0].line.page for found in candidates if found and found[0].score > 0)
    likeliest = [number for number, _ in counts.most_common()] or [document.lines[-1].page]
    ranked = dict.fromkeys([document.lines[0].page, *likeliest])
    return sorted(list(ranked)[:MAX_SHOWN_PAGES])


def _in_place_of_pages(request: Request, parts: Sequence[Image | str]) -> Request:
    turns = list(request.messages)
    index = max(index for index, turn in enumerate(turns) if turn.images)
    texts = (part for part in turns[index].parts if isinstance(part, str))
    turns[index] = Message(turns[index].role, [*parts, *texts], tool_name=turns[index].tool_name)
    return replace(request, messages=turns)
