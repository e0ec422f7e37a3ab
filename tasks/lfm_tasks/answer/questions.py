"""One field as the kind of question that a small model has been trained to answer."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field as with_default, replace
from typing import Any

from ..engine import Engine, capabilities
from ..errors import Truncated
from ..grammar import Choice, Regex
from ..request import Request
from ..result import WHOLE_ANSWER, Result, Usage
from ..schema.shapes import Array, Node, Scalar, Shape, Values, closed_values, shapes_besides_null
from . import label_scoring, numbers_dates
from .single_pass import ask_plain
from .wording import in_words, label, listing, note, with_words

ABSENT: Any = object()  # An optional field that is left out.
UNASKED: Any = object()  # A field that no short question suits. It is written as JSON afterwards.

BRIEF = "Give a very brief answer."
MAX_YES_NO_LABELS = 1000
ABSENCE_THRESHOLD = 0.1  # A field is dropped only when it is clearly not there.
# Words in a field's name or description that ask for sentences, and that open a question of yes or no.
PROSE = re.compile(
    r"\b(descri|caption|summar|explan|explain|reason|why|transcri|sentence|paragraph|story|alt\b)|^text$"
)
LONG_PROSE = re.compile(r"\b(transcri|paragraph|story|detail|long|full|sentences)|^text\b")
AUXILIARY = re.compile(r"(is|are|was|were|can|does|do|should|will) ")


@dataclass(frozen=True, slots=True)
class Field:
    path: tuple[str, ...]
    node: Node
    optional: bool

    @property
    def name(self) -> str:
        return " ".join(map(in_words, self.path)) or "answer"

    @property
    def subject(self) -> str:
        """The name with its description."""
        return f"{self.name} ({note(self.node)})" if self.node.description else self.name

    @property
    def own_question(self) -> str | None:
        """The description, if the user wrote it as a question."""
        return note(self.node) if note(self.node).endswith("?") else None

    @property
    def is_nullable(self) -> bool:
        return any(isinstance(shape, Values) and None in shape.values for shape in self.node.shapes)

    @property
    def shapes(self) -> list[Shape]:
        shapes = shapes_besides_null(self.node)
        numbers: list[Shape] = [shape for shape in shapes if isinstance(shape, Scalar) and shape.kind != "string"]
        # "A number, or a string" is how pydantic spells a Decimal.
        return numbers[-1:] if numbers and all(isinstance(shape, Scalar) for shape in shapes) else shapes


@dataclass(frozen=True, slots=True)
class FieldAnswer:
    value: Any
    probability: float | None = None
    distribution: Mapping[str, float] = with_default(default_factory=dict)


class FieldQuestioner:
    """Asks about the fields of one request, from any number of threads. `is_alone` means that there is just one."""

    def __init__(self, engine: Engine, request: Request, *, strict: bool, is_alone: bool) -> None:
        self._engine = engine
        self._request = replace(request, on_length="error")
        self._strict = strict
        self._score = None if request.sampling.temperature else capabilities(engine).score
        self._is_alone = is_alone
        self._is_the_question = is_alone and request.messages[-1].text.rstrip().endswith("?")
        self.usages: list[Usage] = []

    def can_ask(self, field: Field) -> bool:
        return self._method(field) is not None

    def ask(self, field: Field) -> FieldAnswer:
        if gone := self.absence(field):
            return gone
        method = self._method(field)
        answer = method(field) if method else None
        if not answer or not field.node.accepts(answer.value):
            return FieldAnswer(UNASKED)
        is_unscored = answer.distribution and not self._score  # A label that was picked says nothing of the others.
        return FieldAnswer(answer.value) if is_unscored else answer

    def absence(self, field: Field) -> FieldAnswer | None:
        """A small model always names a value if asked for one, so it is first asked whether there is any."""
        may_lack = field.optional or field.is_nullable
        is_judged = all(isinstance(shape, Values | Array) for shape in field.shapes) and not field.is_nullable
        if not may_lack or is_judged or not field.path or not field.shapes or PROSE.search(field.subject.lower()):
            return None
        source = "the image show" if self._request.images else "the text give"
        present = self._yes(f"Does {source} the {field.subject}?", calibrated=False)
        return FieldAnswer(None if field.is_nullable else ABSENT, 1 - present) if present < ABSENCE_THRESHOLD else None

    def _method(self, field: Field) -> Callable[[Field], FieldAnswer | None] | None:
        if closed_values(field.node) is not None:
            return self._choice
        if len(field.shapes) != 1:
            return None
        if isinstance(shape := field.shapes[0], Scalar):
            if shape.kind != "string":
                return self._number
            form = shape.keywords.get("format")
            return self._date if form == "date" else None if form or shape.patterns else self._text
        if not isinstance(shape, Array) or shape.prefix or not shape.items.shapes:
            return None
        if (members := closed_values(shape.items)) is not None:
            return self._several if len(members) <= MAX_YES_NO_LABELS and shape.min_items <= 1 else None
        is_plain = all(isinstance(s, Scalar) and s.kind == "string" and not s.patterns for s in shape.items.shapes)
        return self._list if is_plain else None

    def _choice(self, field: Field) -> FieldAnswer | None:
        values = closed_values(field.node) or []
        values = [value for value in values if value is not None] or values
        if len(values) == 1:
            return FieldAnswer(values[0], 1.0)
        if all(isinstance(value, bool) for value in values):
            chance = self._yes(self._yes_no_question(field))
            return FieldAnswer(chance > 0.5, max(chance, 1 - chance), {"true": chance, "false": 1 - chance})
        names = list(map(label, values))
        spoken = [re.sub(r"(?<=\w)_(?=\w)", " ", name) for name in names]
        spoken = spoken if len(set(spoken)) == len(spoken) else names
        if len(set(spoken)) < len(spoken) or not all(spoken):
            return None
        asked = self._what(field)
        questions = [f"{asked} {BRIEF}"]
        if listed := listing(spoken):
            # Any one wording favours some labels, and any one order some places. Two of each even that out.
            questions = [f"{asked} Answer with one of: {listed}."]
            opening = f"{asked} " if field.node.description or not self._is_alone else ""
            questions += [f"{opening}Which category fits best: {listing(spoken[::-1])}? {BRIEF}"]
        chances = self._weigh(questions, spoken)
        best = chances.index(max(chances))
        return FieldAnswer(values[best], chances[best], dict(zip(names, chances, strict=True)))

    def _several(self, field: Field) -> FieldAnswer:
        [shape] = field.shapes
        assert isinstance(shape, Array)
        values = closed_values(shape.items) or []
        about = "Does the image show" if self._request.images else "Does this apply:"
        chances = [self._yes(f"{about} {in_words(label(value))}?") for value in values]
        ranked = sorted(range(len(values)), key=lambda index: -chances[index])
        kept = ranked[: max(shape.min_items, sum(chance > 0.5 for chance in chances))][: shape.max_items]
        sureness = math.prod(chance if index in kept else 1 - chance for index, chance in enumerate(chances))
        return FieldAnswer(
            [values[index] for index in kept], sureness, dict(zip(map(label, values), chances, strict=True))
        )

    def _number(self, field: Field) -> FieldAnswer | None:
        [shape] = field.shapes
        is_whole = isinstance(shape, Scalar) and shape.kind == "integer"
        text, chance = self._short_answer(
            field, numbers_dates.INTEGER_ANSWER if is_whole else numbers_dates.NUMBER_ANSWER
        )
        number = numbers_dates.read_number(text)
        return None if number is None else FieldAnswer(number, chance)

    def _date(self, field: Field) -> FieldAnswer | None:
        text, chance = self._short_answer(field, numbers_dates.DATE_ANSWER)
        if not (dates := numbers_dates.read_dates(text)):
            return None
        is_month_first = re.search(r"(?i:month.first|mm/dd)|\bUS\b", field.subject + self._request.messages[-1].text)
        return FieldAnswer(dates[-1 if is_month_first else 0].isoformat(), chance and chance / len(dates))

    def _text(self, field: Field) -> FieldAnswer:
        [shape] = field.shapes
        longest = shape.keywords.get("maxLength") if isinstance(shape, Scalar) else None
        if PROSE.search(field.subject.lower()) or PROSE.search(field.name):
            question = field.own_question or ("" if self._is_the_question else f"Write the {field.subject}.")
            is_short = longest <= 200 if longest else not LONG_PROSE.search(field.subject.lower())
            length = " Use one short sentence." if is_short else ""
            result = self._generate(question + length, rf"\S(?s:.){{0,{longest - 1 if longest else ''}}}")
            return FieldAnswer(result.text.strip(), result.probabilities.get(WHOLE_ANSWER))
        text, chance = self._short_answer(field, rf"\S[^\n]{{0,{longest or ''}}}")
        text = re.sub(rf"(?i)^{re.escape(field.name)}: +(?=\S)", "", text)
        if field.name.split()[-1:] == ["date"]:  # Asked for a date, a model also copies the time beside it.
            text = numbers_dates.find_date(text) or text
        return FieldAnswer(text[:longest], chance)

    def _list(self, field: Field) -> FieldAnswer | None:
        [shape] = field.shapes
        assert isinstance(shape, Array)
        question = field.own_question or f"List the {field.subject}."
        more = "" if shape.max_items is None else max(shape.max_items - 1, 0)
        item, lead = r"[^,:\n\[\]\" ][^,:\n\[\]\"]{0,60}", f"{field.name.capitalize()}: " if self._score else ""
        try:
            result = self._generate(f"{question} Separate them with commas.", f"{item}(, {item}){{0,{more}}}", lead)
            text, chance = result.text, result.probabilities.get(WHOLE_ANSWER)
        except Truncated as error:
            if error.finish != "repetition":
                raise
            text, chance = error.partial[len(lead) :].rpartition(",")[0], None  # It had nothing more to add.
        items = [re.sub("^and ", "", item.strip()).removesuffix(".") for item in text.split(",")]
        distinct: dict[str, str] = {}
        for item in filter(None, items):
            distinct.setdefault(item.casefold(), item)
        return FieldAnswer(list(distinct.values()), chance)

    def _what(self, field: Field) -> str:
        if count := re.fullmatch(r"(?:num|n|number of|count of|how many) (.+)|(.+) count", field.name):
            return field.own_question or f"How many {count[1] or count[2]} are there?"
        return field.own_question or f"What is the {field.subject}?"

    def _yes_no_question(self, field: Field) -> str:
        if field.own_question or self._is_the_question:
            return field.own_question or ""
        if field.node.description or not self._request.images:
            return f"Is this true: {note(field.node) or field.name}?"
        if opening := re.match(r"(has|have|contains?|shows?|includes?) ", field.name):
            return f"Does the image show {field.name[opening.end() :]}?"
        if opening := AUXILIARY.match(field.name):
            return f"{opening[1].capitalize()} it {field.name[opening.end() :]}?"
        return f"Does the image show {field.name}?"

    def _short_answer(self, field: Field, pattern: str) -> tuple[str, float | None]:
        """Ask for a bare answer, and for one in a sentence. If they differ, keep the one that both find likelier."""
        asked = "" if self._is_the_question else self._what(field)
        ways = [(f"{asked} {BRIEF}".strip(), "")]
        if self._score and asked.startswith("What is the") and not field.own_question:
            ways.append((asked, f"The {field.name} is "))
        results = [self._generate(question, pattern, lead) for question, lead in ways]
        texts = list(dict.fromkeys(result.text.strip().removesuffix(".") for result in results))
        if not self._score or len(texts) == 1:
            return texts[0], results[0].probabilities.get(WHOLE_ANSWER)
        shares = [0.0] * len(texts)
        for question, lead in ways:
            scores, usage = label_scoring.log_chances(
                self._score, self._asking(question), [lead + text for text in texts]
            )
            # The lead's own chance is the same for each text, and is no part of how sure the model is.
            offset = label_scoring.log_sum(scores) if lead else 0
            shares = [share + (score - offset) / len(ways) for share, score in zip(shares, scores, strict=True)]
            self.usages.append(usage)
        return texts[shares.index(max(shares))], math.exp(max(shares))

    def _yes(self, question: str, *, calibrated: bool = True) -> float:
        return self._weigh([f"{question}\nAnswer yes or no.".strip()], ["yes", "no"], calibrated=calibrated)[0]

    def _weigh(self, questions: Sequence[str], options: Sequence[str], *, calibrated: bool = True) -> list[float]:
        if self._score is None:
            picked = self._run(replace(self._asking(questions[0]), grammar=Choice(options))).text
            return [float(option == picked) for option in options]
        chances, usage = label_scoring.weigh(
            self._score, list(map(self._asking, questions)), options, calibrated=calibrated
        )
        self.usages.append(usage)
        return chances

    def _asking(self, question: str) -> Request:
        return with_words(self._request, question)

    def _generate(self, question: str, pattern: str, lead: str = "") -> Result:
        """`lead` is put into the model's mouth, which keeps it from opening with words of its own."""
        escaped = re.sub(r"[][\\.+*?(){}|^$#&~-]", r"\\\g<0>", lead)
        result = self._run(replace(self._asking(question), grammar=Regex(escaped + pattern)))
        return replace(result, text=result.text[len(lead) :])

    def _run(self, request: Request) -> Result:
        result = ask_plain(self._engine, request, None, self._strict)
        self.usages.append(replace(result.usage, completion_tokens=0, forced_tokens=0))  # Counted in the final JSON.
        return result
