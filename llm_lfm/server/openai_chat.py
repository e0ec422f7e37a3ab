"""OpenAI's /v1/chat/completions."""

import time
import uuid
from collections.abc import Generator

from lfm_tasks import Reasoning, Result, Stream, Usage

from .answering import Question, ask, extra_field, is_cut_short, logprobs_of, reasoning_options
from .bodies import OptionRules, Record
from .encoding import EVENT_STREAM, Json, dumps, server_sent_event
from .exchange import Exchange, Streamed
from .openai_options import ACCEPTED, Format, OpenAiBody
from .turns import Turn

RULES = OptionRules(
    renamed={"max_completion_tokens": "max_tokens", "repeat_penalty": "repetition_penalty"},
    accepted=(*ACCEPTED, "prediction", "cache_prompt", "keep_alive", "num_ctx", "num_gpu"),
    neutral={"n": (1,), "logit_bias": ({},), "modalities": (["text"],), "verbosity": ("medium",)},
)


class StreamOptions(Record):
    include_usage: bool = False


class ChatBody(OpenAiBody):
    messages: list[Turn]
    response_format: Format = Format(type="text")
    reasoning_effort: str | None = None
    stream_options: StreamOptions = StreamOptions()
    seed: int | None = None


def chat_completions(exchange: Exchange) -> Json | Streamed:
    body = ChatBody.of(exchange)
    spec = exchange.find_model(body.model)
    options = reasoning_options("reasoning_effort", body.reasoning_effort) | RULES.apply(body.others, exchange)
    options["seed"] = None if body.seed is None else body.seed % 2**64  # OpenAI's seeds may be negative.
    question = Question(
        spec=spec,
        request=body.request(body.messages, body.response_format.answer_schema("response_format"), options),
        is_streamed=body.stream,
        reasoning_option="" if body.reasoning_effort in (None, "none") else "reasoning_effort",
    )
    stream = ask(question, exchange)
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": body.model}
    if body.stream:
        chunks = _chunks(stream, head, question, exchange, with_usage=body.stream_options.include_usage)
        return Streamed(EVENT_STREAM, chunks, lambda error: server_sent_event(error.for_openai()))
    result = stream.result
    message: Json = {"role": "assistant", "content": result.text, "refusal": None}
    message |= {"content": result.text or None, "tool_calls": _tool_calls(result)} if result.tool_calls else {}
    message |= {"reasoning_content": result.reasoning} if result.reasoning else {}
    choice = {"index": 0, "message": message, "logprobs": _logprobs(result, question), "finish_reason": _finish(result)}
    completion = {"object": "chat.completion", "choices": [choice], "usage": _usage(result.usage)}
    return head | completion | extra_field(result, exchange)


def _chunks(
    stream: Stream, head: Json, question: Question, exchange: Exchange, *, with_usage: bool
) -> Generator[str, None, None]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})
    first = {"role": "assistant", "content": ""}

    def chunk(delta: Json, extra: Json | None = None, **more: object) -> str:
        choice = {"index": 0, "delta": first | delta, "logprobs": None, "finish_reason": None} | more
        first.clear()
        return server_sent_event(head | {"choices": [choice]} | (extra or {}))

    with stream:
        for piece in stream.with_reasoning():
            yield chunk({"reasoning_content" if isinstance(piece, Reasoning) else "content": piece})
    result = stream.result
    for index, call in enumerate(_tool_calls(result)):
        yield chunk({"tool_calls": [{"index": index} | call]})
    yield chunk({}, extra_field(result, exchange), logprobs=_logprobs(result, question), finish_reason=_finish(result))
    if with_usage:
        yield server_sent_event(head | {"choices": [], "usage": _usage(result.usage)})
    yield "data: [DONE]\n\n"


def _tool_calls(result: Result) -> list[Json]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": dumps(call.arguments)}}
        for call in result.tool_calls
    ]


def _finish(result: Result) -> str:
    return "tool_calls" if result.tool_calls else "length" if is_cut_short(result) else "stop"


def _logprobs(result: Result, question: Question) -> Json | None:
    return {"content": logprobs_of(result), "refusal": None} if question.request.wants_logprobs else None


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
