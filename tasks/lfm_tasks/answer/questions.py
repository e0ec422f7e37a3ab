"""Ask for one field with the kind of short question that a small model was trained to answer."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field as dataclass_field, replace
from functools import partial
from statistics import geometric_mean
from typing import Any

from ..engine import Engine, capabilities
from ..errors import Truncated
from ..grammar import Choice, Regex
from ..messages import Message
from ..notation.conventions import Conventions
from ..notation.dates import find_dates
from ..request import Request
from ..result import WHOLE_ANSWER, Result, Usage
from ..schema.shapes import Array, Node, Scalar, Shape, Values, listed_values, shapes_besides_null
from . import choices, readings
from .label_scoring import answer_logprobs, label_probabilities, log_softmax, probability_of_yes
from .single_pass import ask_plain
from .wording import BRIEF, add_to_prompt, description_of, join_labels, label, name_in_words

ABSENT: Any = object()  # The value of an optional field that is left out.
UNASKED: Any = object()  # The value of a field that no short question could answer. A JSON pass writes it later.

MAX_YES_NO_LABELS = 1000
ABSENCE_THRESHOLD = 0.1  # A field is null or left out only if its presence is less probable than this.
KEYWORDS = re.compile(r"\b(tags|keywords|labels)\b")  # The items of such a list hold no commas.
# These words in a field's name or description ask for sentences. Those in LONG_PROSE ask for more than one.
_PROSE_STEMS = r"descri|caption|summar|explan|explain|reason|why|transcri|sentence|paragraph|story|alt\b"
PROSE = re.compile(rf"\b({_PROSE_STEMS})|^text$")
LONG_PROSE = re.compile(r"\b(transcri|paragraph|story|detail|long|full|sentences)|^text\b")
AUXILIARY = re.compile(r"(is|are|was|were|can|does|do|should|will) ")  # These words open a yes-or-no question.


@dataclass(frozen=True, slots=True)
class Field:
    path: tuple[str, ...]
    node: Node
    optional: bool

    @property
    def name(self) -> str:
        return " ".join(map(name_in_words, self.path)) or "answer"

    @property
    def subject(self) -> str:
        """The name with its description."""
        return f"{self.name} ({description_of(self.node)})" if self.node.description else self.name

    @property
    def own_question(self) -> str | None:
        """The description, if the user wrote it as a question."""
        return description_of(self.node) if description_of(self.node).endswith("?") else None

    @property
    def is_nullable(self) -> bool:
        return any(isinstance(shape, Values) and None in shape.values for shape in self.node.shapes)

    @property
    def shapes(self) -> list[Shape]:
        shapes = shapes_besides_null(self.node)
        numbers: list[Shape] = [shape for shape in shapes if isinstance(shape, Scalar) and shape.kind != "string"]
        # Pydantic describes a Decimal as a number or a string. It is asked for as a number.
        return numbers[-1:] if numbers and all(isinstance(shape, Scalar) for shape in shapes) else shapes


@dataclass(frozen=True, slots=True)
class FieldAnswer:
    value: Any
    probability: float | None = None
    distribution: Mapping[str, float] = dataclass_field(default_factory=dict)


class FieldQuestioner:
    """Asks about the fields of one request, from any number of threads. `is_alone` means that it has only one field."""

    max_fields = 64  # With more fields, asking for the whole answer in one pass is far quicker.

    def __init__(self, engine: Engine, request: Request, *, strict: bool, is_alone: bool) -> None:
        self._engine = engine
        self._request = replace(request, on_length="error", locale=None)
        self._conventions = partial(readings.conventions_of, request)
        self._strict = strict
        self._score = None if request.sampling.temperature else capabilities(engine).score
        self._is_alone = is_alone
        self._prompt_is_question = is_alone and request.messages[-1].text.rstrip().endswith("?")
        self.usages: list[Usage] = []

    def can_ask(self, field: Field) -> bool:
        return self._method(field) is not None

    def ask(self, field: Field) -> FieldAnswer:
        if absent := self.answer_if_absent(field):
            return absent
        method = self._method(field)
        answer = method(field) if method else None
        if not answer:
            return FieldAnswer(UNASKED)
        if answer.value is UNASKED or answer.value is ABSENT:
            return answer
        if not field.node.accepts(answer.value):  # For a number, the JSON pass will write a nearby one.
            return FieldAnswer(UNASKED, 0.0 if method == self._ask_number else None)
        is_unscored = answer.distribution and not self._score  # A generated label has no real probabilities.
        return FieldAnswer(answer.value) if is_unscored else answer

    def answer_if_absent(self, field: Field) -> FieldAnswer | None:
        """Ask whether the field is there at all, because a small model always names a value if asked for one."""
        is_choice_or_list = all(isinstance(shape, Values | Array) for shape in field.shapes)
        may_be_absent = field.is_nullable or (field.optional and not is_choice_or_list)
        if not may_be_absent or not field.path or not field.shapes or PROSE.search(field.subject.lower()):
            return None
        source = "the image show" if self._request.images else "the text give"
        present = self._probability_of_yes(f"Does {source} the {field.subject}?", subtract_prior=False)
        return FieldAnswer(None if field.is_nullable else ABSENT, 1 - present) if present < ABSENCE_THRESHOLD else None

    def _method(self, field: Field) -> Callable[[Field], FieldAnswer | None] | None:
        """Return the method that asks for this type of field, or None if no short question suits it."""
        if listed_values(field.node) is not None:
            return self._ask_choice
        if len(field.shapes) != 1:
            return None
        if isinstance(shape := field.shapes[0], Scalar):
            if shape.kind != "string":
                return self._ask_number
            if readings.date_format(field.node):
                return self._ask_date
            return None if "format" in shape.keywords or shape.patterns else self._ask_text
        if not isinstance(shape, Array) or shape.prefix or not shape.items.shapes:
            return None
        if (values := listed_values(shape.items)) is not None:
            return self._ask_each_label if len(values) <= MAX_YES_NO_LABELS and shape.min_items <= 1 else None
        is_text = all(isinstance(s, Scalar) and s.kind == "string" and not s.patterns for s in shape.items.shapes)
        return self._ask_list if is_text else None

    def _ask_choice(self, field: Field) -> FieldAnswer | None:
        values = listed_values(field.node) or []
        values = [value for value in values if value is not None] or values
        if len(values) == 1:
            return FieldAnswer(values[0], 1.0)
        if all(isinstance(value, bool) for value in values):
            yes = self._probability_of_yes(self._yes_no_question(field))
            return FieldAnswer(yes > 0.5, max(yes, 1 - yes), {"true": yes, "false": 1 - yes})
        names = list(map(label, values))
        labels = choices.spell(names)
        if len(set(labels)) < len(labels) or not all(labels):
            return None
        ordered = sorted(labels)  # The model favours some places in a list, so the user's order must not reach it.
        chances = dict(zip(ordered, self._label_probabilities(field, ordered), strict=True))
        best = max(ordered, key=chances.__getitem__)
        distribution = {name: chances[text] for name, text in zip(names, labels, strict=True)}
        return FieldAnswer(values[labels.index(best)], chances[best], distribution)

    def _label_probabilities(self, field: Field, labels: list[str]) -> list[float]:
        question = self._value_question(field)
        if self._score is None:
            listed = join_labels(labels)
            ending = f"Answer with one of: {listed}." if listed else BRIEF
            picked = self._run(f"{question} {ending}", Choice(labels)).text
            return [float(text == picked) for text in labels]
        # A field with a question of its own needs no more for the prior. The prompt may then hold evidence, such as a
        # line of a document, which must not be subtracted.
        baseline = Request([Message("user", [""])])
        is_general = self._is_alone and not field.node.description and choices.GENERAL_NAME.fullmatch(field.name)
        if is_general and self._request.images:
            question, baseline = "", self._request
        wordings = choices.wordings_for(self._request, question, labels)
        probabilities, usage = label_probabilities(self._score, self._request, wordings, baseline)
        self.usages.append(usage)
        return probabilities

    def _ask_each_label(self, field: Field) -> FieldAnswer:
        [shape] = field.shapes
        assert isinstance(shape, Array)
        values = listed_values(shape.items) or []
        opening = "Does the image show" if self._request.images else "Does this apply:"
        probabilities = [self._probability_of_yes(f"{opening} {name_in_words(label(value))}?") for value in values]
        ranked = sorted(range(len(values)), key=lambda index: -probabilities[index])
        kept = ranked[: max(shape.min_items, sum(yes > 0.5 for yes in probabilities))][: shape.max_items]
        # Of the labels left out, only the likeliest counts. The many clear ones would hide every doubt.
        chances = [probabilities[index] for index in kept] + [1 - probabilities[i] for i in ranked[len(kept) :][:1]]
        mean = geometric_mean([max(chance, 1e-30) for chance in chances] or [1.0])
        distribution = dict(zip(map(label, values), probabilities, strict=True))
        return FieldAnswer([values[index] for index in kept], mean, distribution)

    def _ask_number(self, field: Field) -> FieldAnswer:
        is_integer = any(isinstance(shape, Scalar) and shape.kind == "integer" for shape in field.shapes)
        pattern = readings.INTEGER_ANSWER if is_integer else readings.NUMBER_ANSWER
        return self._ask_printed(field, pattern, partial(readings.read_number, is_integer=is_integer))

    def _ask_date(self, field: Field) -> FieldAnswer:
        return self._ask_printed(field, readings.DATE_ANSWER, partial(readings.read_date, node=field.node))

    def _ask_printed(
        self, field: Field, pattern: str, read: Callable[[str, Conventions], readings.Reading | None]
    ) -> FieldAnswer:
        """Let the model copy the value as it is printed, and convert that."""

        def reading_of(text: str) -> readings.Reading | None:
            return read(text, self._conventions(field.node, text))

        text, probability = self._short_answer(field, pattern, reading_of)
        if reading := reading_of(text):
            return FieldAnswer(reading.value, probability and probability * reading.certainty)
        if field.is_nullable or field.optional:
            return FieldAnswer(None if field.is_nullable else ABSENT, 0.0)
        readings.refuse_unless_guessed(text, ".".join(field.path), probability)
        return FieldAnswer(UNASKED, 0.0)

    def _ask_text(self, field: Field) -> FieldAnswer:
        [shape] = field.shapes
        longest = shape.keywords.get("maxLength") if isinstance(shape, Scalar) else None
        if PROSE.search(field.subject.lower()) or PROSE.search(field.name):
            question = field.own_question or ("" if self._prompt_is_question else f"Write the {field.subject}.")
            is_short = longest <= 200 if longest else not LONG_PROSE.search(field.subject.lower())
            length = " Use one short sentence." if is_short else ""
            text, probability = self._generate(question + length, rf"\S(?s:.){{0,{longest - 1 if longest else ''}}}")
            return FieldAnswer(text if len(text) == longest else text.strip(), probability)
        text, probability = self._short_answer(field, rf"\S[^\n]{{0,{longest or ''}}}")
        text = re.sub(rf"(?i)^{re.escape(field.name)}: +(?=\S)", "", text)
        if field.name.split()[-1:] == ["date"]:  # A model that is asked for a date also copies the time beside it.
            text = next((text[found.start : found.end] for found in find_dates(text, Conventions())), text)
        return FieldAnswer(text[:longest], probability)

    def _ask_list(self, field: Field) -> FieldAnswer | None:
        [shape] = field.shapes
        assert isinstance(shape, Array)
        question = field.own_question or f"List the {field.subject}."
        more = "" if shape.max_items is None else max(shape.max_items - 1, 0)
        item = r"[^,\n\[\" ]([^,\n]|,[^, \n]){0,200}"
        pattern = rf"{item}((, |\n){item}){{0,{more}}}"
        items, probability = self._list(field, f"{question} Separate them with commas.", pattern, " ")
        if len(items) > 2 and self._score and not KEYWORDS.search(field.subject.lower()):
            # Lines show which commas are inside an item. They give worse items, so they only regroup the same text.
            pattern = rf"(?s:.){{0,{sum(len(item) + 6 for item in items)}}}"
            lines, _ = self._list(field, f"{question} One per line.", pattern, "\n")
            starts = (lines[:count] for count in range(2, len(lines) + 1))  # The model may talk on after its list.
            items = next((start for start in starts if ", ".join(start) == ", ".join(items)), items)
        # A small model repeats words that it has already said, but a price may really be printed twice.
        may_repeat = probability is not None and not shape.unique
        distinct: dict[str | int, str] = {}
        for index, text in enumerate(items):
            distinct.setdefault(index if may_repeat and re.search(r"\d", text) else text.casefold(), text)
        return FieldAnswer(list(distinct.values()), probability)

    def _list(self, field: Field, question: str, pattern: str, gap: str) -> tuple[list[str], float | None]:
        prefix = f"{field.name.capitalize()}:{gap}" if self._score else ""
        try:
            text, probability = self._generate(question, pattern, prefix)
        except Truncated as error:
            if error.finish != "repetition":
                raise
            # The model repeats itself when it has no more items. Keep all but the last, which may be unfinished.
            return readings.list_items(error.partial[len(prefix) :])[:-1], None
        return readings.list_items(text), probability

    def _value_question(self, field: Field) -> str:
        if count := re.fullmatch(r"(?:num|n|number of|count of|how many) (.+)|(.+) count", field.name):
            return field.own_question or f"How many {count[1] or count[2]} are there?"
        if readings.date_format(field.node) == "date-time":  # Asked for a date, a model leaves out the time.
            return field.own_question or f"What is the {field.subject}, with date and time?"
        return field.own_question or f"What is the {field.subject}?"

    def _yes_no_question(self, field: Field) -> str:
        if field.own_question or self._prompt_is_question:
            return field.own_question or ""
        if field.node.description or not self._request.images:
            return f"Is this true: {description_of(field.node) or field.name}?"
        if opening := re.match(r"(has|have|contains?|shows?|includes?) ", field.name):
            return f"Does the image show {field.name[opening.end() :]}?"
        if opening := AUXILIARY.match(field.name):
            return f"{opening[1].capitalize()} it {field.name[opening.end() :]}?"
        return f"Does the image show {field.name}?"

    def _short_answer(
        self, field: Field, pattern: str, read: Callable[[str], object] = str
    ) -> tuple[str, float | None]:
        """Ask for the value alone, and inside a sentence. If the answers `read` differently, keep the likelier."""
        asked = "" if self._prompt_is_question else self._value_question(field)
        wordings = [(f"{asked} {BRIEF}".strip(), "")]  # Each has a question, and a prefix for its answer.
        if self._score and asked.startswith("What is the") and not field.own_question:
            wordings.append((asked, f"The {field.name} is "))
        answers = [self._generate(question, pattern, prefix) for question, prefix in wordings]
        texts = [text.strip().removesuffix(".") for text, _ in answers]
        if not self._score or read(texts[0]) == read(texts[-1]):
            return texts[0], answers[0][1]
        means = [0.0] * len(texts)
        for question, prefix in wordings:
            candidates = [prefix + text for text in texts]
            logprobs, usage = answer_logprobs(self._score, add_to_prompt(self._request, question), candidates)
            means = [mean + logprob / len(wordings) for mean, logprob in zip(means, logprobs, strict=True)]
            self.usages.append(usage)
        best, share = means.index(max(means)), math.exp(max(log_softmax(means)))
        if readings.lacks_only_sign(read(texts[best]), read(texts[1 - best])):
            best, share = 1 - best, 0.5
        return texts[best], share * (answers[best][1] or 1.0)

    def _probability_of_yes(self, question: str, *, subtract_prior: bool = True) -> float:
        question = f"{question}\nAnswer yes or no.".strip()
        if self._score is None:
            return float(self._run(question, Choice(["yes", "no"])).text == "yes")
        request = add_to_prompt(self._request, question)
        yes, usage = probability_of_yes(self._score, request, subtract_prior=subtract_prior)
        self.usages.append(usage)
        return yes

    def _generate(self, question: str, pattern: str, prefix: str = "") -> tuple[str, float | None]:
        """Return the text after `prefix`, and its probability. Forcing a prefix keeps the model from adding its own."""
        escaped = re.sub(r"[][\\.+*?(){}|^$#&~-]", r"\\\g<0>", prefix)
        result = self._run(question, Regex(f"{escaped}({pattern})"))
        return result.text[len(prefix) :], result.probabilities.get(WHOLE_ANSWER)

    def _run(self, question: str, grammar: Choice | Regex) -> Result:
        request = add_to_prompt(self._request, question, grammar=grammar)
        if capabilities(self._engine).takes_any_option:  # Reasoning about every field would take minutes.
            request = replace(request, sampling=replace(request.sampling, max_reasoning_tokens=0))
        result = ask_plain(self._engine, request, None, self._strict)
        # The answer's tokens are counted once, in the final JSON.
        self.usages.append(replace(result.usage, completion_tokens=0, forced_tokens=0, reasoning_tokens=0))
        return result
