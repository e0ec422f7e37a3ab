"""Translate the protocols' messages, pictures and tools into ours. They differ so little that one reader takes all."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from lfm_tasks import Image, ImageError, Message, RequestError, Tool, ToolCall, open_pages
from lfm_tasks.limits import MAX_IMAGES, MAX_MESSAGES, MAX_TOOLS, check_count
from lfm_tasks.media.files import decode_base64
from lfm_tasks.messages import pictures_first

from .bodies import Record
from .errors import invalid, unsupported

_DETAILS = ("auto", "low", "high", "original")
_INLINE_ONLY = "This server opens no URLs, paths or stored files. Send the file's bytes in base64."


class ImageUrl(Record):
    url: str
    detail: str = "auto"


class File(Record):
    file_data: str = ""


class Part(File):
    type: str
    text: str = Field(default="", validation_alias=AliasChoices("text", "refusal"))
    image_url: Annotated[ImageUrl, BeforeValidator(lambda url: {"url": url} if isinstance(url, str) else url)] = (
        ImageUrl(url="")
    )
    detail: str = "auto"
    file: File = File()


Content = Annotated[
    list[Part], BeforeValidator(lambda text: [{"type": "text", "text": text}] if isinstance(text, str) else text)
]


class CalledFunction(Record):
    name: str
    arguments: Any = {}


class Call(Record):
    id: str = ""
    function: CalledFunction


class Turn(Record):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = []
    images: list[str] = []
    reasoning: str = Field(default="", validation_alias=AliasChoices("reasoning_content", "reasoning", "thinking"))
    tool_calls: list[Call] = []
    tool_call_id: str = ""
    tool_name: str = Field(default="", validation_alias=AliasChoices("tool_name", "name"))


class Function(Record):
    name: str = ""
    description: str = ""
    parameters: dict[str, Any] = {}


class ToolEntry(Function):
    """The Responses API puts a function's members in the entry itself, and the others put them under `function`."""

    type: str = "function"
    function: Function | None = None


class TurnReader:
    """Reads one request's turns."""

    def __init__(self) -> None:
        self._pictures = 0
        self._details: set[str] = set()
        self._unanswered: list[ToolCall] = []

    @property
    def detail(self) -> str | None:
        """OpenAI has a level for each picture, and we have one for the request, so it is the highest among them."""
        return "high" if self._details & {"high", "original"} else "low" if self._details == {"low"} else None

    def messages(self, turns: Sequence[Turn]) -> list[Message]:
        check_count(len(turns), MAX_MESSAGES, "messages")
        return list(map(self._message, turns))

    def _message(self, turn: Turn) -> Message:
        parts: list[str | Image] = [page for image in turn.images for page in self._pages(image)]
        parts += pictures_first([piece for part in turn.content for piece in self._pieces(part)])
        calls = list(map(_tool_call, turn.tool_calls))
        self._unanswered = list(calls) or self._unanswered
        role = "system" if turn.role == "developer" else turn.role
        tool_name = self._answered_tool(turn) if role == "tool" else ""
        return Message(role, parts, calls, tool_name, turn.reasoning if role == "assistant" else "")

    def _answered_tool(self, turn: Turn) -> str:
        """Some clients give neither an id nor a name. Their results are in the order of the calls."""
        named = (call for call in self._unanswered if turn.tool_name in ("", call.name))
        call = next((call for call in self._unanswered if call.id and call.id == turn.tool_call_id), next(named, None))
        self._unanswered = [other for other in self._unanswered if other is not call]
        return call.name if call else turn.tool_name

    def _pieces(self, part: Part) -> Sequence[str | Image]:
        if part.type in ("text", "input_text", "output_text", "refusal"):
            return [part.text] if part.text else []
        if part.type in ("file", "input_file"):
            return self._pages(part.file_data or part.file.file_data)
        if part.type not in ("image_url", "input_image"):
            raise unsupported(f"Content of the type {part.type[:100]!r}", "Send text, pictures and PDFs.")
        if (detail := part.image_url.detail if part.detail == "auto" else part.detail) not in _DETAILS:
            raise invalid("detail", f"detail must be one of {', '.join(_DETAILS)}; got {detail[:100]!r}.")
        self._details.add(detail)
        return self._pages(part.image_url.url)

    def _pages(self, text: str) -> list[Image]:
        name = f"Picture {self._pictures + 1}"
        pages = open_pages(inline_bytes(text, name), name=name)
        self._pictures += len(pages)
        check_count(self._pictures, MAX_IMAGES, "pictures")
        return pages


def inline_bytes(text: str, name: str) -> bytes:
    """Decode base64 or a data URL. The text never reaches a function that could take it for a path or a URL."""
    if text[:5].lower() == "data:":
        return decode_base64(text.partition(",")[2], name)
    if not text or set(text[:4096]) & set(":.~\\"):  # Base64 has none of these.
        raise ImageError(f"{name} is not inline. {_INLINE_ONLY}")
    return decode_base64(text, name)


def tools_of(entries: Sequence[ToolEntry]) -> list[Tool]:
    check_count(len(entries), MAX_TOOLS, "tools")
    for entry in entries:
        if entry.type != "function":
            raise unsupported(f"A tool of the type {entry.type[:100]!r}", "Use function tools.")
    functions = (entry.function or entry for entry in entries)
    return [Tool(function.name, function.description, function.parameters) for function in functions]


def _tool_call(call: Call) -> ToolCall:
    name, arguments = call.function.name, call.function.arguments
    try:
        arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise RequestError(f"The arguments of the call of {name[:100]} must be a JSON object.")
    return ToolCall(name, arguments, call.id)
