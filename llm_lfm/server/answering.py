"""Answer a translated request, and report what the protocols have no place for."""

import time
from collections.abc import Generator
from dataclasses import dataclass

from lfm_tasks import Request, Result, Stream, Truncated, Usage
from lfm_tasks.answer import answer, answer_stream

from ..engines import check_grammar
from ..spec import ModelSpec
from .encoding import Json
from .errors import invalid
from .exchange import Exchange

EXTRA_FIELD = "lfm"
REASONING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048, "high": None, "xhigh": None, "max": None}


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    spec: ModelSpec
    request: Request
    is_streamed: bool
    reasoning_option: str = ""  # The option with which the client asked for reasoning, if it did.
    keep_alive_seconds: float | None = None


def ask(question: Question, exchange: Exchange) -> Stream:
    """Nothing runs until the stream is read. Unless the question `is_streamed`, it has a result but no pieces."""
    check_grammar(question.request.grammar)  # A schema that no model can follow is refused before one is loaded.

    def pieces() -> Generator[str, None, Result]:
        started = time.perf_counter()
        with exchange.models.using(question.spec, question.keep_alive_seconds) as engine:
            exchange.load_seconds = time.perf_counter() - started
            if (option := question.reasoning_option) and not engine.traits.may_reason:
                raise invalid(option, f"{engine.name} does not support thinking. Leave out {option}.")
            try:
                if question.is_streamed:
                    with answer_stream(engine, question.request) as stream:
                        yield from filter(None, stream.with_reasoning())
                        result = stream.result
                else:
                    result = answer(engine, question.request)
            except Truncated as error:
                # Both protocols report this as a finish reason. The unfinished text would break its schema.
                exchange.warnings.append(str(error))
                result = Result(text="", finish="length", usage=error.usage or Usage(), revision=engine.revision)
        exchange.log.usage = result.usage
        return result

    return Stream(pieces())


def reasoning_options(option: str, effort: str | None) -> Json:
    """Translate a level of effort into a limit on the reasoning. The highest levels leave the model's own limit."""
    if effort is not None and effort not in REASONING_TOKENS:
        raise invalid(option, f"{option} must be one of {', '.join(REASONING_TOKENS)}; got {effort[:100]!r}.")
    return {} if effort is None else {"max_reasoning_tokens": REASONING_TOKENS[effort]}


def is_cut_short(result: Result) -> bool:
    """A closed answer is valid. Clients would throw it away if its finish reason were "length"."""
    return result.finish in ("length", "repetition") and not result.closed


def extra_field(result: Result, exchange: Exchange) -> Json:
    facts = {
        "confidence": min(result.probabilities.values(), default=None),
        "probabilities": dict(result.probabilities),
        "distributions": {path: dict(labels) for path, labels in result.distributions.items()},
        "evidence": {path: found.as_json() for path, found in result.evidence.items()},
        "strategy": result.strategy or None,
        "finish": result.finish,
        "closed": result.closed,
        "revision": result.revision,
        "warnings": exchange.warnings,
    }
    return {EXTRA_FIELD: facts}


def logprobs_of(result: Result) -> list[Json]:
    return [{"top_logprobs": []} | logprob.as_json() for logprob in result.logprobs]
