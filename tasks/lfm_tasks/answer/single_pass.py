"""Ask for a whole answer in one pass, and ask again if it is rejected."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..engine import Engine, capabilities
from ..errors import ParseError, Truncated, UnsupportedGrammar, first_line
from ..grammar import Choice, Grammar, JsonSchema, Regex
from ..input_forms import INPUT_FORMS, InputForms
from ..messages import Message
from ..request import Request
from ..result import WHOLE_ANSWER, Result, Usage

Check = Callable[[Result], object]

# A greedy retry would repeat the rejected answer. So a local model retries at this temperature, and after that at 1.
FIRST_RETRY_TEMPERATURE = 0.7
_DATE_FORMAT = re.compile('"format": "(date|time|date-time)"')


def ask_whole(engine: Engine, request: Request, check: Check | None, strict: bool) -> Result:
    """Describe the grammar in the prompt, whether or not the engine enforces it."""
    from .extraction import as_one_field, extracts, only_field

    can = capabilities(engine)
    if extracts(request, can.forms) and not request.wants_logprobs and (wrapped := as_one_field(request)):
        check_field = check and (lambda result: check(only_field(result, request)))
        return only_field(ask_whole(engine, wrapped, check_field, strict), request)
    has_dates = isinstance(request.grammar, JsonSchema) and _DATE_FORMAT.search(request.grammar.text)
    if has_dates and request.images and can.takes_any_grammar and not request.wants_logprobs:
        with suppress(ParseError, Truncated):
            if result := _ask_with_dates_as_printed(engine, request, strict):
                if check:
                    check(result)
                return replace(result, strategy="whole")
    return replace(ask_plain(engine, request, check, strict, describe=True), strategy="whole")


def _ask_with_dates_as_printed(engine: Engine, request: Request, strict: bool) -> Result | None:
    """A small model copies 15/03/2024, which a mask would bend into 1503-02-02. So let it, and convert afterwards.

    Returns None if the model only guessed a date, and must be held to the format after all.
    """
    from ..schema.reduce import shapes_of
    from . import readings

    grammar = request.grammar
    assert isinstance(grammar, JsonSchema)
    described = with_grammar_described(request, enforced=True, strict=strict, forms=capabilities(engine).forms)
    loose = JsonSchema(readings.without_date_formats(grammar.schema))
    result = ask_plain(engine, replace(described, grammar=loose, on_length="error", max_retries=0), None, strict)
    holder, probabilities = [json.loads(result.text)], dict(result.probabilities)
    misfits = list(readings.misfits(holder, 0, [shapes_of(grammar)]))
    for container, key, node, name in misfits:
        text, probability = container[key], result.probabilities.get(name or WHOLE_ANSWER)
        reading = readings.read_date(text, readings.conventions_of(request, node, result.text), node)
        if not reading and not node.accepts(None):
            readings.refuse_unless_guessed(text, name, probability)
            return None
        container[key], certainty = reading or (None, 0.0)
        if probability is not None:
            probabilities[name or WHOLE_ANSWER] = min(probability * certainty, probabilities[name or WHOLE_ANSWER])
    text = json.dumps(holder[0], ensure_ascii=False) if misfits else result.text
    return _validated(replace(result, text=text, probabilities=probabilities), grammar, enforced=True)


def ask_plain(engine: Engine, request: Request, check: Check | None, strict: bool, *, describe: bool = False) -> Result:
    """Ask, and retry if the answer is rejected. The prompt stays as it is, unless the grammar cannot be enforced."""
    can, grammar = capabilities(engine), request.grammar
    if request.locale:
        from .wording import with_locale_stated

        request = with_locale_stated(request)
    enforced = grammar is None or can.takes_any_grammar or engine.supports(grammar)
    if describe or not enforced:
        request = with_grammar_described(request, enforced=enforced, strict=strict or can.strict, forms=can.forms)
    max_retries = request.max_retries
    if max_retries is None:
        max_retries = 2 if can.retries_by_sampling else 1
    request = replace(request, max_retries=None)
    usage, retries = Usage(), 0
    while True:
        try:
            result = engine.generate(request)
            usage += result.usage
            result = replace(result, usage=usage)
            if result.tool_calls:
                return result
            if grammar is not None:
                result = _validated(result, grammar, enforced)
            if check:
                check(result)
            return result
        except ParseError as error:
            if retries == max_retries:
                raise
            retries += 1
            request = _resampled(request, retries) if can.retries_by_sampling else _with_correction(request, error)


def with_grammar_described(
    request: Request, *, enforced: bool, strict: bool, forms: InputForms = INPUT_FORMS["plain"]
) -> Request:
    """Add the grammar to the prompt in words. Unless it is `enforced`, it is also taken out of the request."""
    from .wording import add_to_prompt, describe, join_labels

    grammar = request.grammar
    if not enforced and (strict or not isinstance(grammar, JsonSchema | Choice | Regex)):
        fix = "Turn strict off to describe it and validate the answer" if strict else "Use a schema or a regex"
        kind = type(grammar).__name__
        raise UnsupportedGrammar(f"This model cannot be held to a {kind}. {fix}, or use a local model.")
    if isinstance(grammar, JsonSchema):
        from ..schema.reduce import shapes_of
        from .extraction import extracts, has_fields, with_field_list

        if enforced and extracts(request, forms) and has_fields(shapes_of(grammar)):
            return with_field_list(request, shapes_of(grammar), forms)
        words = describe(shapes_of(grammar), exhaustive=not enforced)
    elif isinstance(grammar, Choice):
        labels = join_labels(grammar.options, exhaustive=not enforced)
        words = labels and f"Answer with one of: {labels}."
    else:
        assert isinstance(grammar, Regex)
        _compiled(grammar)
        words = f"The answer must match the regular expression {grammar.pattern}"
    if enforced:
        return add_to_prompt(request, words)
    return add_to_prompt(request, f"{words}\nReply with nothing else.", grammar=None)


def _validated(result: Result, grammar: Grammar, enforced: bool) -> Result:
    if result.finish in ("length", "repetition") and not result.closed:
        raise Truncated("The answer was cut before it was complete. Raise max_tokens.", result.text, result.finish)
    text = result.text
    if not enforced:  # Chat models often wrap their answer in a code fence.
        fenced = re.search(r"^```\w*\n(.*?)\n?```$", text, re.S | re.M)
        text = (fenced[1] if fenced else text).strip()
    if isinstance(grammar, JsonSchema):
        from ..schema.validation import validator_for

        validator_for(grammar).parse(text)
    elif isinstance(grammar, Choice) and text not in grammar.options:
        matching = [option for option in grammar.options if option.casefold() == text.strip(".\"'*").casefold()]
        if len(matching) != 1:
            raise ParseError("The answer is not one of the choices.", result.text)
        text = matching[0]
    elif isinstance(grammar, Regex) and not enforced and not _compiled(grammar).fullmatch(text):
        raise ParseError("The answer does not match its regular expression.", result.text)
    return replace(result, text=text)


def _compiled(grammar: Regex) -> re.Pattern[str]:
    try:
        return re.compile(grammar.pattern)
    except re.error as error:
        raise UnsupportedGrammar(f"The regex {grammar.pattern!r} cannot be checked: {first_line(error)}.") from None


def _resampled(request: Request, retry: int) -> Request:
    sampling = request.sampling
    temperature = max(FIRST_RETRY_TEMPERATURE if retry == 1 else 1.0, sampling.temperature or 0)
    seed = ((sampling.seed or 0) + 1) % 2**64
    return replace(request, sampling=replace(sampling, temperature=temperature, seed=seed))


def _with_correction(request: Request, error: ParseError) -> Request:
    turns = [Message("assistant", [error.raw or "(nothing)"]), Message("user", [f"{error} Answer again, correctly."])]
    return replace(request, messages=[*request.messages, *turns])
