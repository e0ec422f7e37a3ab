"""Translate LangChain's messages into ours, and our results into LangChain's metadata."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata

from lfm_tasks import Image, ImageError, Message, RequestError, Result, ToolCall, Usage, open_pages
from lfm_tasks.errors import warn
from lfm_tasks.limits import MAX_IMAGES, check_count
from lfm_tasks.media.download import fetch
from lfm_tasks.media.files import decode_base64, read_source

from .extra_pictures import extra_blocks

_ROLES = {SystemMessage: "system", HumanMessage: "user", AIMessage: "assistant", ToolMessage: "tool"}
_ROLE_NAMES = {"human": "user", "ai": "assistant", "developer": "system"}
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/_\s-]{64,}={0,2}\s*")
_DATA_URL_IN_TEXT = re.compile(r"data:image/[\w.+-]+;base64,[A-Za-z0-9+/]{32}")
_MIME_TYPES = {b"\xff\xd8": "image/jpeg", b"\x89PNG": "image/png", b"GIF8": "image/gif", b"RIFF": "image/webp"}


def image_block(source: str | os.PathLike[str] | bytes) -> dict[str, Any]:
    """A content block that holds a picture or a PDF. The file is read at once, so give only paths that you trust."""
    data, _ = read_source(source)
    kind = next((kind for start, kind in _MIME_TYPES.items() if data.startswith(start)), "application/octet-stream")
    if data.startswith(b"%PDF"):
        return {"type": "file", "mime_type": "application/pdf", "base64": base64.b64encode(data).decode()}
    return {"type": "image", "mime_type": kind, "base64": base64.b64encode(data).decode()}


@dataclass
class MessageReader:
    """Reads one request's messages. They may come from untrusted users, so files and URLs are off by default."""

    allow_local_files: bool = False
    allow_urls: bool = False
    fetch_seconds: float = 0
    max_bytes: int = 0
    details: set[str] = field(default_factory=set)  # The detail levels that the image blocks have asked for.
    _pictures: int = 0

    def messages(self, messages: Sequence[BaseMessage]) -> list[Message]:
        turns: list[Message] = []
        tool_names: dict[str, str] = {}
        for message in messages:
            # LangChain reads an earlier answer by its provider's rules, and some of those drop image blocks.
            has_image = any(isinstance(item, dict) and "image" in str(item.get("type")) for item in message.content)
            blocks: list[Any] = list((HumanMessage(message.content) if has_image else message).content_blocks)
            tool_calls = message.tool_calls if isinstance(message, AIMessage) else []
            calls = [ToolCall(call["name"], call["args"], call.get("id") or "") for call in tool_calls]
            tool_names |= {call.id: call.name for call in calls}
            parts = [part for block in blocks for part in self._parts(block)]
            if extra := extra_blocks(message, has_pictures=any(isinstance(part, Image) for part in parts)):
                parts = [*self._content(extra), *parts]
            tool_name = ""
            if isinstance(message, ToolMessage):
                tool_name = message.name or tool_names.get(message.tool_call_id, "")
                if message.status == "error" and "error" not in message.text[:20].lower():
                    parts.insert(0, "Error: ")
            turns.append(Message(_role(message), parts, calls, tool_name, reasoning_of(message)))
        return turns

    def _content(self, content: Any) -> list[str | Image]:
        items = content if isinstance(content, list) else [content]
        if not all(isinstance(item, str | dict) for item in items):
            raise RequestError("A tool result holds text and content blocks. Use image_block(path) for a picture.")
        return [part for block in HumanMessage(items).content_blocks for part in self._parts(block)]

    def _parts(self, block: Mapping[str, Any]) -> Sequence[str | Image]:
        if block["type"] == "non_standard":
            block = block["value"]
        kind = block.get("type")
        if kind in ("text", "text-plain", "input_text") and isinstance(text := block.get("text"), str):
            if _DATA_URL_IN_TEXT.search(text):
                warn("A data URL inside text is not shown to the model as a picture. Use an image block.")
            return [text]
        if kind in ("reasoning", "thinking", "tool_call", "tool_use", "tool_call_chunk", "invalid_tool_call"):
            return []  # Calls and reasoning are read from the message itself.
        if kind == "tool_result":  # Anthropic puts these in a user's turn.
            return self._content(block.get("content") or "")
        if kind not in ("image", "image_url", "input_image", "file", "media"):
            raise RequestError(f"ChatLFM reads text, image and PDF blocks, not {kind!r}. Remove that block.")
        self._pictures += 1
        check_count(self._pictures, MAX_IMAGES, "pictures")
        fields = {**block, **(block.get("extras") or {})}
        if isinstance(nested := fields.get("image_url"), Mapping):
            fields |= nested
        if fields.get("detail") not in (None, "auto"):
            self.details.add(fields["detail"])
        return self._open(fields)

    def _open(self, fields: Mapping[str, Any]) -> list[Image]:
        name = f"Picture {self._pictures}"
        for key in ("base64", "data", "url", "image_url", "image", "file_uri", "path"):
            value = fields.get(key)
            if isinstance(value, os.PathLike):
                return self._local(os.fspath(value))
            if isinstance(value, str):
                if value[:5].lower() == "data:":
                    return open_pages(value, name=name)
                looks_encoded = key != "path" and _BARE_BASE64.fullmatch(value) and not _looks_like_path(value)
                if key in ("base64", "data") or looks_encoded:
                    return open_pages(decode_base64(value, name), name=name)
                return self._remote(value) if re.match("https?://", value, re.I) else self._local(value)
            if value is not None:
                return open_pages(value, name=name)
        raise ImageError(
            f"{name} has no base64, url or path; a file_id cannot be looked up here. Use image_block(path)."
        )

    def _remote(self, url: str) -> list[Image]:
        if not self.allow_urls:
            raise ImageError(f"{url[:200]} is a URL, and fetching is off. Send its bytes, or set allow_urls=True.")
        return open_pages(fetch(url, seconds=self.fetch_seconds, max_bytes=self.max_bytes), name=url[:200])

    def _local(self, path: str) -> list[Image]:
        if not self.allow_local_files:
            raise ImageError(
                f"{path[:200]} is a path, and reading is off. Use image_block(path), or set allow_local_files=True."
            )
        path = url2pathname(urlsplit(path).path) if path.startswith("file://") else path
        if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (these never raise)
            raise ImageError(f"{path[:200]} is not a regular file. Give the path of a picture.")
        data, name = read_source(path, self.max_bytes)
        return open_pages(data, name=name)


def reasoning_of(message: BaseMessage) -> str:
    blocks = message.content_blocks if isinstance(message, AIMessage) else []
    return "".join(block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning")


def usage_metadata(usage: Usage) -> UsageMetadata:
    metadata = UsageMetadata(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        total_tokens=usage.prompt_tokens + usage.completion_tokens,
        input_token_details={"cache_read": usage.cached_tokens},
    )
    if usage.reasoning_tokens:
        metadata["output_token_details"] = {"reasoning": usage.reasoning_tokens}
    return metadata


def response_metadata(result: Result, images: int) -> dict[str, Any]:
    timings = {name: seconds for name, seconds in asdict(result.usage).items() if name.endswith("_seconds")}
    logprobs = {"logprobs": {"content": [token.as_json() for token in result.logprobs]}} if result.logprobs else {}
    probabilities = {"probabilities": dict(result.probabilities)} if result.probabilities else {}
    evidence = {path: found.as_json() for path, found in result.evidence.items()}
    return {
        **logprobs,
        "model_name": result.model,
        "model_provider": "lfm",
        "revision": result.revision,
        "finish_reason": result.finish,
        "closed": result.closed,
        "images": images,
        "image_tokens": result.usage.image_tokens,
        "timings": timings,
        **probabilities,
        **({"evidence": evidence} if evidence else {}),
    }


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return _ROLE_NAMES.get(message.role, message.role)
    return next((role for kind, role in _ROLES.items() if isinstance(message, kind)), message.type)


def _looks_like_path(text: str) -> bool:
    return text.startswith("/") and not text.startswith("/9j/")  # In base64, every JPEG starts with /9j/.
