"""Parse a request's JSON, and sort its options into those that we use, accept and refuse."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pydantic
from pydantic_core import from_json

from lfm_tasks.errors import RequestError, first_line, problem_in_words
from lfm_tasks.options import OPTIONS, checked

from .encoding import dumps
from .errors import HttpError, invalid, unsupported
from .exchange import Exchange
from .settings import MAX_JSON_VALUES

ANY_OBJECT = {"type": "object"}


class Record(pydantic.BaseModel):
    """A JSON object inside a request. A member that is null counts as left out, and unknown members are skipped."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class Body(Record):
    """A whole request. The members that a subclass does not declare are its `others`."""

    model_config = pydantic.ConfigDict(extra="allow")

    @classmethod
    def of(cls, exchange: Exchange) -> Self:
        try:
            return cls.model_validate(exchange.without_ignored(_parse(exchange.body)))
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"]))[:200]
            if problem["type"] == "model_type":  # pydantic's own words would name one of our classes.
                problem["msg"] = "Input should be an object"
            raise invalid(name, problem_in_words(problem, name)) from None

    @property
    def others(self) -> dict[str, Any]:
        return self.model_extra or {}


@dataclass(frozen=True, slots=True, kw_only=True)
class OptionRules:
    """How one protocol's options relate to ours. Any that is not listed, and is not one of ours, is refused."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    accepted: tuple[str, ...] = ()  # They change no answer.
    # We lack these options. Each is accepted only with the values that ask for what we do anyway.
    neutral: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    takes_ours: bool = True

    def apply(self, given: Mapping[str, Any], exchange: Exchange) -> dict[str, Any]:
        """Return the options for `build_request`."""
        options = {}
        for name, value in exchange.without_ignored(given).items():
            if value is None or name in self.accepted:
                continue
            if self.takes_ours and (ours := self.renamed.get(name, name)) in OPTIONS:
                options[ours] = _checked(name, ours, value)
            elif name not in self.neutral:
                raise unsupported(name[:100], f"Leave it out, or start the server with --ignore-option {name[:100]}.")
            elif value not in self.neutral[name]:
                raise unsupported(name, f"Leave it out, or set it to {dumps(self.neutral[name][0])}.")
        return options


def _checked(name: str, ours: str, value: Any) -> Any:
    if OPTIONS[ours].kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)  # JSON has one kind of number, and some clients write 40 as 40.0.
    try:
        return checked(ours, value)
    except RequestError as error:
        raise invalid(name, str(error).replace(ours, name, 1)[:500]) from None


def _parse(body: bytes) -> Any:
    # On a picture's base64, `replace` is many times quicker than `count`.
    if sum(len(body) - len(body.replace(mark, b"")) for mark in (b",", b"[", b"{")) > MAX_JSON_VALUES:
        raise HttpError(413, "body_too_large", f"The body has more than {MAX_JSON_VALUES:,} values. Send it in parts.")
    try:
        parsed = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise HttpError(400, "invalid_json", f"The body is not valid JSON: {first_line(error)}.") from None
    if not isinstance(parsed, dict):
        raise HttpError(400, "invalid_json", 'The body must be a JSON object, such as {"model": "smolvlm"}.')
    return parsed
