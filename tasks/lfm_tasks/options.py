"""Every option of a request, declared once. The llm plugin and `ChatLFM` make their options from this table."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple

from .errors import RequestError, problem_in_words

MAX_STOP_STRINGS = 64


class Option(NamedTuple):
    kind: type
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()


SAMPLING_OPTIONS = {
    "max_tokens": Option(int, "Most tokens in the answer (default 1024, more if a schema needs it)", low=1),
    "max_reasoning_tokens": Option(int, "Most tokens for a thinking model's reasoning (default 4096; 0: none)", low=0),
    "temperature": Option(float, "0 is greedy. Default: the model's own for free text, 0 otherwise", low=0, high=100),
    "top_p": Option(float, "Sample from the likeliest tokens that add up to this probability", low=0, high=1),
    "top_k": Option(int, "Sample from this many likeliest tokens; 0 for all", low=0),
    "min_p": Option(float, "Drop tokens less likely than this share of the likeliest", low=0, high=1),
    "repetition_penalty": Option(float, "Above 1, discourage tokens already seen", low=0.01, high=100),
    "presence_penalty": Option(float, "Subtracted from the logit of each token that the answer has", low=-2, high=2),
    "frequency_penalty": Option(float, "Like presence_penalty, but once for each time that it has it", low=-2, high=2),
    "seed": Option(int, "Makes sampling repeatable", low=0, high=2**64 - 1),
    "stop": Option(list, "End free text before this string, or any in a JSON list of strings"),
}
REQUEST_OPTIONS = {
    "detail": Option(str, "low: one view. high: the model's reference tiling", choices=("auto", "low", "high")),
    "max_tiles": Option(int, "Most tiles for one picture; 1 is a single view", low=1),
    "max_image_tokens": Option(int, "Most image tokens for one picture, over all its views", low=1),
    "strategy": Option(
        str, "How a structured answer is asked for", choices=("auto", "whole", "fields", "grounded", "plain")
    ),
    "locale": Option(str, "How the document writes dates and amounts, such as de-DE. Default: inferred from it"),
    "on_length": Option(str, "A structured answer cut short: error, or close it validly", choices=("error", "close")),
    "raw": Option(bool, "Send the text with no chat template, reading control tokens in it"),
    "max_retries": Option(int, "Further tries after a rejected answer (default 2, or 1 if hosted)", low=0, high=20),
    "tool_choice": Option(str, "auto, none, required (or any), or the name of the tool to call"),
    "parallel_tool_calls": Option(bool, "Allow several tool calls in one answer (default true)"),
    "logprobs": Option(bool, "Report each answer token's log-probability"),
    "top_logprobs": Option(int, "Also report this many likeliest tokens at each place", low=0, high=100),
}
GRAMMAR_OPTIONS = {
    "regex": Option(str, "The whole answer matches this regular expression"),
    "grammar": Option(str, "The answer follows this Lark grammar"),
    "choices": Option(list, "The answer is one of these: a JSON list, or comma-separated"),
}
OPTIONS = SAMPLING_OPTIONS | REQUEST_OPTIONS | GRAMMAR_OPTIONS


def checked(name: str, value: Any) -> Any:
    """Return `value` in its plain form, or raise `RequestError`. None always means "not set"."""
    option = OPTIONS[name]
    if value is None:
        return None
    if option.kind is list:
        return _checked_strings(name, list_from_text(name, value) if name == "choices" else value)
    if option.kind in (int, float):
        return _checked_number(name, option, value)
    if option.choices and value not in option.choices:
        raise RequestError(f"{name} must be one of {', '.join(option.choices)}; got {value!r}.")
    if not isinstance(value, option.kind):
        raise RequestError(f"{name} must be {'true or false' if option.kind is bool else 'text'}; got {value!r}.")
    if name == "locale":
        from .notation.locales import find_locale

        return str(find_locale(str(value))).replace("_", "-")  # One spelling gives one job hash.
    return value


def refuse_unknown(names: Iterable[str], known: Iterable[str] = OPTIONS, what: str = "option") -> None:
    known = list(known)
    for name in names:
        if name not in known:
            import difflib

            similar = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {similar[0]}?" if similar else f"Use one of: {', '.join(known)}."
            raise RequestError(f"Unknown {what} {name!r}. {advice}")


def list_from_text(name: str, value: Any) -> Any:
    """Read a list option as a command line gives it: one string."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, list) and parsed:
        return [item if isinstance(item, str) else json.dumps(item) for item in parsed]
    if name == "choices" and "," not in value and value.lower().endswith((".txt", ".csv", ".tsv", ".json", ".yaml")):
        raise RequestError(
            f"choices takes values, not a file like {value}. The task classify reads labels from a file."
        )
    return [item.strip() for item in value.split(",") if item.strip()] if name == "choices" else [value]


def pydantic_fields(*, from_text: bool) -> Mapping[str, Any]:
    """Return the options as fields for `pydantic.create_model`. With `from_text`, a list may be one string."""
    from pydantic import AfterValidator, BeforeValidator, Field

    def as_stored(name: str, value: Any) -> Any:
        value = checked(name, value)
        return list(value) if isinstance(value, tuple) else value

    fields = {}
    for name, option in OPTIONS.items():
        kind: Any = list[str] if option.kind is list else option.kind
        validators: list[Any] = [AfterValidator(partial(as_stored, name))]
        if option.kind is list:
            validators.append(BeforeValidator(partial(list_from_text if from_text else as_stored, name)))
        description = f"{option.help} ({', '.join(option.choices)})" if option.choices else option.help
        fields[name] = (Annotated[kind | None, *validators], Field(default=None, description=description))
    return fields


@contextmanager
def plain_errors(known: Iterable[str]) -> Iterator[None]:
    """Reword the errors of a pydantic model whose fields, `known`, include these options."""
    from pydantic import ValidationError

    try:
        yield
    except ValidationError as error:
        from .python_types import SettingsError

        raise SettingsError.of(error, _in_words(error.errors()[0], known)) from None


def _in_words(problem: Mapping[str, Any], known: Iterable[str]) -> str:
    name = str(next(iter(problem["loc"]), ""))
    try:
        if problem["type"] == "extra_forbidden":
            refuse_unknown([name], known)
        if name in OPTIONS and problem["type"] != "value_error":
            checked(name, problem["input"])
    except RequestError as error:
        return str(error)
    return problem_in_words(problem)


def _checked_number(name: str, option: Option, value: Any) -> float:
    is_integer = option.kind is int
    is_number = isinstance(value, Integral if is_integer else Real) and not isinstance(value, bool)
    if not is_number or not option.low <= value <= option.high:
        bounds = f"of at least {option.low}" if option.high == math.inf else f"from {option.low} to {option.high}"
        raise RequestError(f"{name} must be a {'whole ' if is_integer else ''}number {bounds}; got {value!r}.")
    return int(value) if is_integer else float(value)


def _checked_strings(name: str, value: Any) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) and item for item in items):
        raise RequestError(f"{name} must be a list of strings that are not empty; got {str(value)[:200]}.")
    if name == "stop" and len(items) > MAX_STOP_STRINGS:
        raise RequestError(f"stop has {len(items)} strings, and the limit is {MAX_STOP_STRINGS}.")
    return items
