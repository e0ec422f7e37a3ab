"""Answer each field with a printed value. A field that is not printed is asked for as the strategy "fields" does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..documents.candidates import Candidate, Chosen, choose
from ..documents.document import Printed
from ..documents.search import WORDS, Search, sort_of
from ..documents.subject import Subject
from ..documents.tables import Table, read_table
from ..documents.texts import snap
from ..documents.values import values_in_answer
from ..engine import Engine
from ..errors import warn
from ..request import Request
from ..result import WHOLE_ANSWER, Evidence
from ..schema.shapes import Array
from .extraction_questions import Quotes
from .fields import members_of, optional_parent
from .opinions import Opinions
from .picture_labels import without_picture_labels
from .questions import ABSENT, UNASKED, Field, FieldAnswer, FieldQuestioner
from .subjects import may_be_unprinted, subject_of
from .wording import add_to_prompt

Path = tuple[str, ...]
NOT_FOUND = 0.25  # The probability of a required value is multiplied by this if it should be printed and is not.
UNKNOWN = 0.5  # The probability of an answer for which the engine gives none.
MIN_LABELLED_SCORE = 3.0  # A field like a category is taken from the page only if a candidate scores this much.


class GroundedQuestioner(FieldQuestioner):
    """`candidates` has, for each field that a document could print, its likeliest values.

    An extraction model gives `quotes` in place of answers to short questions, and writes the unprinted fields last.
    """

    max_fields = 512

    def __init__(
        self,
        engine: Engine,
        request: Request,
        search: Search,
        candidates: Mapping[Path, list[Candidate]],
        opinions: Opinions,
        quotes: Quotes | None,
        *,
        strict: bool,
    ) -> None:
        super().__init__(engine, request, strict=strict, is_alone=False)
        self._search, self._candidates, self._opinions, self._quotes = search, candidates, opinions, quotes
        self._prompt = without_picture_labels(request).messages[-1].text
        self.evidence: dict[str, Evidence] = {}
        self.cell_probabilities: dict[str, float] = {}  # Of the values inside lists.

    def can_ask(self, field: Field) -> bool:
        return True

    def ask(self, field: Field) -> FieldAnswer:
        if field.path in self._candidates and (subject := subject_of(field, self._prompt)):
            return self._ask_value(field, subject)
        if len(field.shapes) == 1 and isinstance(shape := field.shapes[0], Array) and not shape.prefix:
            return self._ask_rows(field, shape)
        return self._ask_model(field)

    def answer_if_absent(self, field: Field) -> FieldAnswer | None:
        """An object is absent if none of its fields is printed."""
        inside = [found for path, found in self._candidates.items() if path[: len(field.path)] == field.path != path]
        if not inside:
            return None if self._quotes else super().answer_if_absent(field)
        is_printed = any(found and found[0].score > 0 for found in inside)
        return None if is_printed or not (field.is_nullable or field.optional) else FieldAnswer(_absent(field), 0.7)

    def _ask_model(self, field: Field) -> FieldAnswer:
        return FieldAnswer(UNASKED) if self._quotes else super().ask(field)

    def _ask_value(self, field: Field, subject: Subject) -> FieldAnswer:
        candidates = self._candidates[field.path]
        if may_be_unprinted(field) and not any(map(_is_labelled, candidates)):
            return self._ask_model(field)
        chosen = self._choose(field, subject, candidates)
        if chosen.printed:
            self.evidence[".".join(field.path) or WHOLE_ANSWER] = chosen.printed.evidence
            return FieldAnswer(chosen.printed.value, chosen.probability)
        if subject.may_be_absent:
            return FieldAnswer(_absent(field), chosen.probability)
        answer = self._ask_model(field)
        return replace(answer, probability=NOT_FOUND * (answer.probability or UNKNOWN))

    def _choose(self, field: Field, subject: Subject, candidates: list[Candidate]) -> Chosen:
        question, opinions, document = self._value_question(field), self._opinions, self._search.document
        is_words = sort_of(subject) in WORDS
        if opinions.can_score and not is_words and not self._quotes:
            candidates = opinions.scored(question, candidates)
        else:
            answer = self._quotes.of(field) if self._quotes else opinions.quote(question)
            quoted = snap(self._search.lines, answer) if subject.kind == "text" else None
            if quoted and is_words:
                candidates = self._search.candidates(subject, quoted)
            stated = [quoted.value] if quoted else values_in_answer(answer, subject.kind, document.conventions)
            candidates = opinions.with_quote(candidates, stated[-1]) if stated else candidates
        # Any other value is among the candidates if it is printed at all. Text may be unprinted, such as a purpose.
        return choose(candidates, may_be_absent=subject.may_be_absent or sort_of(subject) == "text")

    def _ask_rows(self, field: Field, shape: Array) -> FieldAnswer:
        item = Field((), shape.items, optional=False)
        members = members_of(item)
        single = replace(item, path=field.path[-1:])  # The one column of a list of plain values.
        # Many schemas list no required fields, so only a nullable one is taken to be often absent.
        columns = {
            ".".join(member.path): replace(subject, may_be_absent=member.is_nullable)
            for member in members or [single]
            if (subject := subject_of(member))
        }
        is_opinion = not members and may_be_unprinted(field)
        table = read_table(self._search.document, columns, field.subject) if columns and not is_opinion else None
        if table:
            answer = self._from_table(field, table, members, shape)
            if field.node.accepts(answer.value):
                return answer
            self._forget(field)
            warn(
                f"The document's table does not fit the schema of {field.name}, so the model wrote that list by itself."
            )
        elif members and columns and (field.is_nullable or not shape.min_items):
            return FieldAnswer(None if shape.min_items else [], 0.4)
        answer = self._ask_model(field)
        return answer if is_opinion or not columns else self._snapped(field, answer)

    def _from_table(self, field: Field, table: Table, members: list[Field], shape: Array) -> FieldAnswer:
        values: list[Any] = []
        probability = table.probability
        for row in table.rows:
            if len(values) == shape.max_items:
                probability *= NOT_FOUND  # The rest of the table is left out.
                break
            path = (*field.path, str(len(values)))
            value = (
                self._record(row, Field((), shape.items, optional=False), path)
                if members
                else self._cell(next(iter(row.values())), path)
            )
            if shape.unique and value in values:
                self._forget(replace(field, path=path))
            else:
                values.append(value)
        return FieldAnswer(values, probability)

    def _record(self, row: Mapping[str, Printed], item: Field, path: Path) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for member in members_of(item):
            key, subject, parent = ".".join(member.path), subject_of(member), optional_parent(item, member)
            if key in row:
                value = self._cell(row[key], (*path, *member.path))
            elif parent and not any(found.startswith(".".join((*parent.path, ""))) for found in row):
                member, value = parent, _absent(parent)
            elif subject and subject.may_be_absent and not may_be_unprinted(member):
                value = _absent(member)
            else:
                answer = self._ask_about_row(row, member, subject)
                value = answer.value
                self.cell_probabilities[".".join((*path, key))] = answer.probability or UNKNOWN
            if value is not ABSENT and value is not UNASKED:
                inner = record
                for step in member.path[:-1]:
                    inner = inner.setdefault(step, {})
                inner[member.path[-1]] = value
        return record

    def _ask_about_row(self, row: Mapping[str, Printed], member: Field, subject: Subject | None) -> FieldAnswer:
        """Answer a required field that the row does not print. A line with no quantity is for one thing."""
        if subject and "quantity" in subject.concepts and subject.accepts(1):
            return FieldAnswer(1, 0.7)
        line = next(iter(row.values())).spans[0].line
        request = add_to_prompt(self._request, f"Answer about this line only: {line.text}")
        questioner = FieldQuestioner(self._engine, request, strict=self._strict, is_alone=False)
        answer = questioner.ask(member)
        self.usages += questioner.usages
        if answer.value is UNASKED:  # No short question suits the field.
            empties: list[Any] = [None, [], {}]
            return next((FieldAnswer(empty, NOT_FOUND) for empty in empties if member.node.accepts(empty)), answer)
        is_missing = subject and not may_be_unprinted(member)
        return replace(answer, probability=NOT_FOUND * (answer.probability or UNKNOWN)) if is_missing else answer

    def _cell(self, printed: Printed, path: Path) -> Any:
        self.evidence[".".join(path)] = printed.evidence
        self.cell_probabilities[".".join(path)] = printed.certainty * printed.legibility
        return printed.value

    def _snapped(self, field: Field, answer: FieldAnswer) -> FieldAnswer:
        """Put the printed words in place of each text that the model listed."""
        if not isinstance(answer.value, list) or not all(isinstance(text, str) for text in answer.value):
            return answer
        found = [snap(self._search.lines, text) for text in answer.value]
        values = [one.value if one else text for one, text in zip(found, answer.value, strict=True)]
        if not field.node.accepts(values):
            return answer
        for index, one in enumerate(found):
            if one:
                self._cell(replace(one, certainty=answer.probability or UNKNOWN), (*field.path, str(index)))
        return replace(answer, value=values)

    def _forget(self, field: Field) -> None:
        prefix = ".".join((*field.path, ""))
        for known in (self.evidence, self.cell_probabilities):
            for path in [path for path in list(known) if f"{path}.".startswith(prefix)]:
                del known[path]


def _is_labelled(candidate: Candidate) -> bool:
    """Text needs a label with a colon, because a heading such as "Summary" is not followed by one."""
    return candidate.score >= MIN_LABELLED_SCORE and bool(candidate.clues.get("after a colon", True))


def _absent(field: Field) -> Any:
    return None if field.is_nullable else ABSENT
