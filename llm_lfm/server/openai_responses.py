"""OpenAI's /v1/responses. Nothing is stored, so each request carries its whole conversation."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from lfm_tasks.result import final_value

from .answering import Question, ask, reasoning_options
from .bodies import OptionRules, Record
from .encoding import EVENT_STREAM, Json
from .errors import invalid, unsupported
from .exchange import Exchange, Streamed
from .openai_options import ACCEPTED, Format, OpenAiBody
from .response_events import ResponseEvents
from .turns import Call, CalledFunction, Content, Turn

LOGPROBS = "message.output_text.logprobs"
STORED_STATE = ("previous_response_id", "conversation", "prompt")
RULES = OptionRules(
    renamed={"max_output_tokens": "max_tokens"},
    accepted=(*ACCEPTED, "stream_options", "max_tool_calls"),  # That limit is for OpenAI's built-in tools.
    neutral={"background": (False,), "truncation": ("disabled",)},
)


class Item(Record):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Content = []
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: Content = []


class TextSettings(Record):
    format: Format = Format(type="text")
    verbosity: Literal["medium"] = "medium"


class ReasoningSettings(Record):
    mode: Literal["standard"] = "standard"
    context: Literal["auto"] = "auto"
    effort: str | None = None


class ResponsesBody(OpenAiBody):
    input: Annotated[list[Item], BeforeValidator(lambda text: [{"content": text}] if isinstance(text, str) else text)]
    instructions: str | None = None
    text: TextSettings = TextSettings()
    reasoning: ReasoningSettings = ReasoningSettings()
    include: list[str] = []


def responses(exchange: Exchange) -> Json | Streamed:
    body = ResponsesBody.of(exchange)
    spec = exchange.find_model(body.model)
    for name in body.others.keys() & STORED_STATE:
        raise unsupported(name, "This server stores nothing, so send the whole conversation as input.")
    options = reasoning_options("reasoning.effort", body.reasoning.effort) | RULES.apply(body.others, exchange)
    options |= {"logprobs": True} if LOGPROBS in body.include else {}
    system = [Turn.model_validate({"role": "system", "content": body.instructions})] if body.instructions else []
    question = Question(
        spec=spec,
        request=body.request([*system, *_turns(body.input)], body.text.format.answer_schema("text.format"), options),
        is_streamed=body.stream,
        reasoning_option="" if body.reasoning.effort in (None, "none") else "reasoning.effort",
    )
    events = ResponseEvents(_empty_response(body, question), exchange)
    pieces = events.of(ask(question, exchange))
    if body.stream:
        return Streamed(EVENT_STREAM, pieces, events.failure)
    final_value(pieces)
    return events.response


def _turns(items: Sequence[Item]) -> Iterator[Turn]:
    """The reasoning, text and calls of one answer are separate items, which become one turn."""
    answer: Turn | None = None
    for item in items:
        if item.type == "message" and "content" not in item.model_fields_set:
            raise invalid("input", "A message has no content. This server stores nothing, so an id cannot replace it.")
        if item.type == "function_call_output" or (item.type == "message" and item.role != "assistant"):
            yield from [answer] if answer else []
            role = item.role if item.type == "message" else "tool"
            yield Turn(role=role, content=item.content or item.output, tool_call_id=item.call_id)
            answer = None
            continue
        answer = answer or Turn(role="assistant")
        if item.type == "message":
            answer.content += item.content
        elif item.type == "reasoning":
            answer.reasoning += "".join(part.text for part in item.content)
        elif item.type == "function_call":
            function = CalledFunction(name=item.name, arguments=item.arguments)
            answer.tool_calls.append(Call(id=item.call_id, function=function))
        else:
            raise invalid("input", f"input takes messages and function calls, not an item of type {item.type[:100]!r}.")
    yield from [answer] if answer else []


def _empty_response(body: ResponsesBody, question: Question) -> Json:
    """A response repeats its request's settings."""
    request = question.request
    tools = [
        {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters.schema}
        for tool in request.tools
    ]
    is_named = request.tool_choice in (tool.name for tool in request.tools)
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": body.model,
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "instructions": body.instructions,
        "max_output_tokens": request.sampling.max_tokens,
        "temperature": request.sampling.temperature,
        "top_p": request.sampling.top_p,
        "text": {"format": body.text.format.model_dump(by_alias=True, exclude_none=True)},
        "tools": [tool | {"strict": True} for tool in tools],
        "tool_choice": {"type": "function", "name": request.tool_choice} if is_named else request.tool_choice,
        "parallel_tool_calls": request.parallel_tool_calls,
        "metadata": body.others.get("metadata", {}),
        "store": False,
        "usage": None,
    }
