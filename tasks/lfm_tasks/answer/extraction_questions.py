"""What "fields" and "grounded" ask of an extraction model, which was never trained on short questions."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ..background import ProcessLock
from ..engine import Engine, capabilities
from ..errors import ParseError, Truncated
from ..grammar import JsonSchema
from ..image import Image
from ..messages import Message
from ..request import Request
from ..result import Usage
from ..schema.reduce import shapes_of
from ..schema.shapes import Node, Object, listed_values
from .extraction import ANSWER_KEY, with_field_list
from .label_scoring import log_softmax
from .questions import Field, FieldAnswer, FieldQuestioner
from .single_pass import ask_plain
from .wording import label

MAX_QUOTE_CHARACTERS = 200


class ObjectScorer(FieldQuestioner):
    """Answers a single choice by scoring, for each label, the whole object that would hold it."""

    def answer_if_absent(self, field: Field) -> None:
        return None

    def ask(self, field: Field) -> FieldAnswer:
        assert self._score
        path, grammar = field.path or (ANSWER_KEY,), self._request.grammar
        if field.path and isinstance(grammar, JsonSchema):
            root = shapes_of(grammar)
        else:
            root = Node("#", lambda value: True, [Object({ANSWER_KEY: field.node}, {ANSWER_KEY}, {}, None)])
        values = listed_values(field.node) or []
        objects = [reduce(lambda inner, key: {key: inner}, reversed(path), value) for value in values]
        asked = with_field_list(replace(self._request, grammar=None), root, capabilities(self._engine).forms)
        scores = self._score(asked, [json.dumps(one, ensure_ascii=False) for one in objects])
        self.usages.append(getattr(scores, "usage", Usage()))
        chances = list(map(math.exp, log_softmax(scores)))
        distribution = dict(zip(map(label, values), chances, strict=True))
        return FieldAnswer(values[chances.index(max(chances))], max(chances), distribution)


class Quotes:
    """What the model reads for a document's printed fields. Each page is asked once, for all the fields on it."""

    def __init__(self, engine: Engine, request: Request, pages: Mapping[Field, Image]) -> None:
        self._engine, self._request, self._fields = engine, request, list(pages)
        self._pages = {field.path: page for field, page in pages.items()}
        self._texts: dict[tuple[str, ...], str] = {}
        self._lock = ProcessLock()
        self.usages: list[Usage] = []

    def of(self, field: Field) -> str:
        with self._lock:
            if field.path not in self._texts:
                page = self._pages[field.path]
                fields = [other for other in self._fields if self._pages[other.path] is page]
                self._texts |= {one.path: text for one, text in zip(fields, self._read(page, fields), strict=True)}
            return self._texts[field.path]

    def _read(self, page: Image, fields: Sequence[Field]) -> list[str]:
        """The object is flat and holds only text, so that each value is copied as it is printed."""
        keys = [".".join(field.path) or ANSWER_KEY for field in fields]
        text = {"type": "string", "maxLength": MAX_QUOTE_CHARACTERS}
        members = {key: text | {"description": field.node.description} for key, field in zip(keys, fields, strict=True)}
        grammar = JsonSchema({"type": "object", "properties": members, "required": list(members)})
        turns = self._request.messages
        system = "\n".join(turn.text for turn in turns if turn.role == "system")
        said = "\n".join(turn.text for turn in turns if turn.role == "user" and turn.text)
        messages = [*([Message("system", [system])] if system else []), Message("user", [page, said])]
        sampling = replace(self._request.sampling, max_tokens=None)  # The caller's limit is for the final answer.
        request = replace(self._request, messages=messages, grammar=grammar, sampling=sampling, locale=None)
        try:
            result = ask_plain(self._engine, replace(request, on_length="error"), None, False, describe=True)
        except (ParseError, Truncated):  # The page's other clues still choose the values.
            return [""] * len(fields)
        self.usages.append(replace(result.usage, completion_tokens=0, forced_tokens=0))
        found: dict[str, Any] = json.loads(result.text)
        return [found[key].strip() for key in keys]
