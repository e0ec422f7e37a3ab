"""llm's prompts as our requests, and our results as llm's log."""

from dataclasses import asdict
from typing import Any

import llm
from llm import parts

from lfm_tasks import Image, ImageError, Message, Request, RequestError, Result, open_pages
from lfm_tasks.download import fetch
from lfm_tasks.limits import MAX_IMAGES, check_count
from lfm_tasks.request import build_request


def to_request(prompt: llm.Prompt) -> Request:
    given = prompt.messages
    check_count(
        sum(isinstance(part, parts.AttachmentPart) for turn in given for part in turn.parts), MAX_IMAGES, "pictures"
    )
    messages = [_message(message) for message in given]
    if prompt.system:  # After -c, llm leaves the conversation's first system prompt in the messages.
        rest = messages[1:] if messages and messages[0].role == "system" else messages
        messages = [Message("system", [prompt.system]), *rest]
    if all(message.role == "system" for message in messages):
        if not prompt.schema:
            raise RequestError("There is nothing to answer. Give a prompt, or a picture with -a.")
        messages.append(Message("user", []))
    return build_request(messages, prompt.schema or None, **options_of(prompt))


def options_of(prompt: llm.Prompt) -> dict[str, Any]:
    return {name: value for name, value in prompt.options if name != "task"}


def record(result: Result, request: Request, precision: str, response: Any) -> None:
    usage = asdict(result.usage)
    details = {name: usage[name] for name in ("cached_tokens", "image_tokens", "forced_tokens") if usage[name]}
    response.set_usage(input=result.usage.prompt_tokens, output=result.usage.completion_tokens, details=details or None)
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
    } | ({"probabilities": dict(result.probabilities)} if result.probabilities else {})


def _message(message: parts.Message) -> Message:
    content: list[str | Image] = []
    for part in message.parts:
        if isinstance(part, parts.TextPart):
            content.append(part.text)
        elif isinstance(part, parts.AttachmentPart) and part.attachment:
            content += _pictures(part.attachment)
        elif isinstance(part, parts.ToolResultPart):
            content += [part.output, *(page for attachment in part.attachments for page in _pictures(attachment))]
        elif not isinstance(part, parts.ReasoningPart):
            raise RequestError(f"This model cannot read a {type(part).__name__}. Start a new conversation.")
    # llm always puts the text first, but these models learnt to see first. An interleaved order is deliberate.
    if content and isinstance(content[0], str) and all(isinstance(part, Image) for part in content[1:]):
        content = [*content[1:], content[0]]
    return Message(message.role, content)


def _pictures(attachment: llm.Attachment) -> list[Image]:
    if attachment.content:
        return open_pages(attachment.content, name="The attachment")
    if attachment.path:
        return open_pages(attachment.path)
    if attachment.url:
        return open_pages(fetch(attachment.url), name=attachment.url)
    raise ImageError("The attachment is empty. Give a picture file.")
