"""Translate llm's prompts into requests, and results into llm's responses."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import llm
from llm import parts

from lfm_tasks import Image, ImageError, Message, Request, RequestError, Result, Tool, ToolCall, open_pages
from lfm_tasks.limits import MAX_IMAGES, check_count
from lfm_tasks.media.download import fetch
from lfm_tasks.messages import pictures_first
from lfm_tasks.request import build_request


def to_request(prompt: llm.Prompt, schema: Any) -> Request:
    attachments = sum(isinstance(part, parts.AttachmentPart) for message in prompt.messages for part in message.parts)
    check_count(attachments, MAX_IMAGES, "pictures")
    messages = [turn for message in prompt.messages for turn in _turns(message)]
    if prompt.system:  # After -c, llm leaves the conversation's first system prompt in the messages.
        pictures = messages.pop(0).images if messages and messages[0].role == "system" else []
        messages.insert(0, Message("system", [*pictures, prompt.system]))
    if all(message.role == "system" for message in messages):
        if not schema:
            raise RequestError("There is nothing to answer. Give a prompt, or a picture with -a.")
        messages.append(Message("user", []))
    options = options_of(prompt)
    if prompt.tool_results and options["tool_choice"] != "none":  # Otherwise a required call repeats forever.
        options["tool_choice"] = None
    if prompt.tools:
        options["tools"] = [Tool(tool.name, tool.description or "", tool.input_schema) for tool in prompt.tools]
    return build_request(messages, schema or None, **options)


def schema_of(prompt: llm.Prompt, conversation: Any) -> Any:
    """llm drops the schema after a tool result, so it is taken from the prompt that began the chain."""
    for earlier in (prompt, *(response.prompt for response in reversed(getattr(conversation, "responses", [])))):
        if earlier.schema or not earlier.tool_results:
            return earlier.schema
    return None


def options_of(prompt: llm.Prompt) -> dict[str, Any]:
    return {name: value for name, value in prompt.options if name != "task"}


def record_result(result: Result, request: Request, precision: str, response: Any) -> None:
    usage = asdict(result.usage)
    kinds = ("cached_tokens", "image_tokens", "forced_tokens", "reasoning_tokens")
    details = {name: usage[name] for name in kinds if usage[name]}
    response.set_usage(input=result.usage.prompt_tokens, output=result.usage.completion_tokens, details=details or None)
    for call in result.tool_calls:
        response.add_tool_call(llm.ToolCall(call.name, dict(call.arguments), call.id))
    response.set_resolved_model(f"{result.model}@{result.revision}")
    response.response_json = {
        "model": result.model,
        "revision": result.revision,
        "precision": precision,
        "finish_reason": result.finish,
        "closed": result.closed,
        "images": len(request.images),
        "usage": {name: count for name, count in usage.items() if name.endswith("_tokens")},
        "timings": {name: round(seconds, 4) for name, seconds in usage.items() if name.endswith("_seconds")},
    }
    if result.probabilities:
        response.response_json["probabilities"] = dict(result.probabilities)
    if result.evidence:
        response.response_json["evidence"] = {path: found.as_json() for path, found in result.evidence.items()}
    if result.logprobs:
        response.response_json["logprobs"] = [logprob.as_json() for logprob in result.logprobs]


def _turns(message: parts.Message) -> Iterator[Message]:
    """Each tool result gets a turn of its own."""
    content: list[str | Image] = []
    calls, has_results, reasoning = [], False, ""
    for part in message.parts:
        if isinstance(part, parts.TextPart):
            content.append(part.text)
        elif isinstance(part, parts.AttachmentPart) and part.attachment:
            content += _pictures(part.attachment)
        elif isinstance(part, parts.ToolResultPart):
            pictures = (page for attachment in part.attachments for page in _pictures(attachment))
            yield Message("tool", [*pictures, part.output or part.exception or ""], tool_name=part.name)
            has_results = True
        elif isinstance(part, parts.ToolCallPart):
            calls.append(ToolCall(part.name, part.arguments, part.tool_call_id or ""))
        elif isinstance(part, parts.ReasoningPart):
            reasoning += part.text if message.role == "assistant" else ""
        else:
            raise RequestError(f"This model cannot read a {type(part).__name__}. Start a new conversation.")
    if content or calls or not has_results:
        yield Message(message.role, pictures_first(content), calls, reasoning=reasoning)


def _pictures(attachment: llm.Attachment) -> list[Image]:
    if attachment.content:
        return open_pages(attachment.content, name="The attachment")
    if attachment.path:
        return open_pages(attachment.path)
    if attachment.url:
        return open_pages(fetch(attachment.url), name=attachment.url)
    raise ImageError("The attachment is empty. Give a picture file.")
