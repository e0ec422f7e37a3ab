"""Ollama's /api/chat and /api/generate."""

import time
from collections.abc import Callable, Generator, Sequence
from datetime import UTC, datetime
from typing import Any

from lfm_tasks import Reasoning, Result, ToolCall
from lfm_tasks.request import build_request

from ..spec import ModelSpec
from .answering import Question, ask, extra_field, is_cut_short, logprobs_of, reasoning_options
from .bodies import ANY_OBJECT, OptionRules
from .encoding import JSON_LINES, Json, json_line
from .errors import invalid
from .exchange import Exchange, Streamed
from .ollama_options import OllamaBody, translate_options
from .turns import ToolEntry, Turn, TurnReader, tools_of

# These are for the members beside `options`. Open WebUI sends `metadata` and `num_predict` there.
RULES = OptionRules(
    renamed={"num_predict": "max_tokens"},
    accepted=("metadata", "truncate", "shift"),
    neutral={"suffix": ("",), "template": ("",), "context": ([],)},
)
Wrap = Callable[[str, str, Sequence[ToolCall]], Json]  # Puts text, reasoning and calls where a route has them.


class AnswerBody(OllamaBody):
    stream: bool = True
    system: str = ""
    format: Any = ""
    think: Any = None

    @property
    def answer_schema(self) -> Json | None:
        if isinstance(self.format, dict):
            return self.format
        if self.format not in ("", "json"):
            raise invalid("format", 'format must be "json" or a JSON Schema.')
        return ANY_OBJECT if self.format else None


class ChatBody(AnswerBody):
    messages: list[Turn] = []
    tools: list[ToolEntry] = []


class GenerateBody(AnswerBody):
    prompt: str = ""
    images: list[str] = []


def chat(exchange: Exchange) -> Json | Streamed:
    def wrap(text: str, reasoning: str, calls: Sequence[ToolCall]) -> Json:
        listed = [
            {"id": call.id, "function": {"index": index, "name": call.name, "arguments": dict(call.arguments)}}
            for index, call in enumerate(calls)
        ]
        return {"message": {"role": "assistant", "content": text} | _given(thinking=reasoning, tool_calls=listed)}

    body = ChatBody.of(exchange)
    return _reply(body, body.messages, body.tools, wrap, exchange)


def generate(exchange: Exchange) -> Json | Streamed:
    body = GenerateBody.of(exchange)
    turn = Turn.model_validate({"role": "user", "content": body.prompt, "images": body.images})
    turns = [turn] if body.prompt or body.images else []
    return _reply(body, turns, [], lambda text, reasoning, _: {"response": text} | _given(thinking=reasoning), exchange)


def _reply(
    body: AnswerBody, turns: Sequence[Turn], tools: Sequence[ToolEntry], wrap: Wrap, exchange: Exchange
) -> Json | Streamed:
    def line(text: str = "", reasoning: str = "", calls: Sequence[ToolCall] = ()) -> Json:
        head = {"model": body.model, "created_at": datetime.now(UTC).isoformat()}
        return head | wrap(text, reasoning, calls) | {"done": False}

    def lines() -> Generator[str, None, None]:
        with stream:
            for piece in stream.with_reasoning():
                yield json_line(line(reasoning=piece) if isinstance(piece, Reasoning) else line(piece))
        if stream.result.tool_calls:
            yield json_line(line(calls=stream.result.tool_calls))
        yield json_line(line() | _ending(stream.result, exchange))

    spec = exchange.find_model(body.model)
    if not turns:
        translate_options(body.others, exchange, RULES)  # A prompt that was sent to the wrong route is refused here.
        return line() | {"done": True, "done_reason": _load_or_unload(spec, body.keep_alive_seconds, exchange)}
    stream = ask(_question(body, spec, turns, tools, exchange), exchange)
    if body.stream:
        return Streamed(JSON_LINES, lines(), lambda error: json_line(error.for_ollama()))
    result = stream.result
    return line(result.text, result.reasoning, result.tool_calls) | _ending(result, exchange)


def _question(
    body: AnswerBody, spec: ModelSpec, turns: Sequence[Turn], tools: Sequence[ToolEntry], exchange: Exchange
) -> Question:
    given = exchange.without_ignored(body.options)
    inner_think = given.pop("think", None)  # langchaingo puts it among the options.
    think = inner_think if body.think is None else body.think
    effort = None if think is None or think is True else "none" if think is False else str(think)
    options = reasoning_options("think", effort) | translate_options(body.others, exchange, RULES)
    options |= translate_options(given, exchange)
    system = [Turn.model_validate({"role": "system", "content": body.system})] if body.system else []
    messages = TurnReader().messages([*system, *turns])
    return Question(
        spec=spec,
        request=build_request(messages, body.answer_schema, tools=tools_of(tools), **options),
        is_streamed=body.stream,
        reasoning_option="think" if think and think != "none" else "",
        keep_alive_seconds=body.keep_alive_seconds,
    )


def _load_or_unload(spec: ModelSpec, keep_alive_seconds: float | None, exchange: Exchange) -> str:
    """This is what a request with nothing to answer asks for."""
    if keep_alive_seconds == 0:
        exchange.models.unload(spec)
        return "unload"
    with exchange.models.using(spec, keep_alive_seconds):
        return "load"


def _ending(result: Result, exchange: Exchange) -> Json:
    usage = result.usage
    seconds = {
        "total_duration": time.perf_counter() - exchange.started,
        "load_duration": exchange.load_seconds,
        "prompt_eval_duration": usage.vision_seconds + usage.prefill_seconds,
        "eval_duration": usage.decode_seconds,
    }
    return {
        "done": True,
        "done_reason": "length" if is_cut_short(result) else "stop",
        "prompt_eval_count": usage.prompt_tokens,
        "eval_count": usage.completion_tokens,
        **{name: round(value * 1e9) for name, value in seconds.items()},
        **_given(logprobs=logprobs_of(result)),
        **extra_field(result, exchange),
    }


def _given(**members: object) -> Json:
    return {name: value for name, value in members.items() if value}
