"""Turn a request's messages into tokens, with placeholders for each view of each picture."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from lfm_tasks import Image, Message, ModelError, Request, RequestError

from ..arrays import Integers
from ..families.base import Family, Layout, Size, View
from . import tool_formats
from .template import ChatTemplate, Turn
from .tokenizer import Place, Tokenizer, splitter, without_surrogates


@dataclass(frozen=True, slots=True)
class Picture:
    """A picture, its views, and where each view's tokens start. `exact` forbids decoding at a reduced size."""

    image: Image
    views: tuple[View, ...]
    starts: tuple[int, ...]
    end: int
    exact: bool

    @property
    def decoded_size(self) -> Size | None:
        """The smallest size at which the picture may be decoded, or None for its full size."""
        widths, heights = zip(*(view.resizes[0] for view in self.views), strict=True)
        return None if self.exact else (max(widths), max(heights))

    @property
    def cache_key(self) -> tuple[str, Size | None]:
        """Pictures with the same key decode to the same pixels."""
        return self.image.digest, self.decoded_size


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: Integers
    pictures: tuple[Picture, ...]

    @property
    def image_tokens(self) -> int:
        return sum(view.tokens for picture in self.pictures for view in picture.views)


class PromptBuilder:
    def __init__(self, tokenizer: Tokenizer, template: ChatTemplate, family: Family) -> None:
        self._tokenizer = tokenizer
        self._template = template
        self._family = family
        self._control = splitter(tokenizer.control)
        self.call_format = tool_formats.CallFormat.of(tokenizer.control, template.sample_call)
        if family.has_vision and family.image_token_id not in tokenizer.control_names:
            raise ModelError(
                f"config.json gives {family.image_token_id} as the image token, but tokenizer.json has no such "
                "control token. Check that both belong to the same model."
            )
        self._placeholder = tokenizer.control_names.get(family.image_token_id, "")
        # Users' text must never become a control token, even when joined to the text around it. So each character
        # that could start one is escaped as a lone surrogate until encoding. Existing surrogates are replaced first.
        initials = sorted({name[0] for name in tokenizer.control})
        self._escape = {ord(initial): 0xD800 + index for index, initial in enumerate(initials)}
        self._unescape = {surrogate: initial for initial, surrogate in self._escape.items()}

    def build(self, request: Request) -> Prompt:
        images = request.images
        if images and not self._family.has_vision:
            raise RequestError(
                "This model reads only text. For pictures use lfm-vl or smolvlm, or give a GGUF model its mmproj file."
            )
        text = self._raw_text(request.messages) if request.raw else self._chat_text(request)
        texts = text.split(self._placeholder) if self._placeholder else [text]
        if len(texts) != len(images) + 1:
            fix = f"Write {self._placeholder} once for each" if request.raw else "Put pictures in user messages"
            raise RequestError(f"The prompt has places for {len(texts) - 1} of {len(images)} pictures. {fix}.")
        tokens = self.encode(texts[0], Place.START)
        pictures = []
        for image, following in zip(images, texts[1:], strict=True):
            views, starts = [], []
            for item in self._join_strings(self._family.layout(image.size, request)):
                if isinstance(item, View):
                    views.append(item)
                    starts.append(len(tokens))
                    tokens += [self._family.image_token_id] * item.tokens
                else:
                    tokens += self.encode(item)
            pictures.append(Picture(image, tuple(views), tuple(starts), len(tokens), request.detail == "high"))
            tokens += self.encode(following, Place.AFTER_CONTROL)
        if not tokens:
            raise RequestError("The prompt is empty. Give some text or a picture.")
        return Prompt(np.array(tokens, np.int64), tuple(pictures))

    def encode(self, marked_up: str, place: Place = Place.INSIDE) -> list[int]:
        """Encode text, turning the name of each control token into that token."""
        tokens: list[int] = []
        for index, piece in enumerate(self._control.split(marked_up)):
            if index % 2:
                tokens.append(self._tokenizer.control[piece])
            elif piece:
                tokens += self._tokenizer.encode(piece.translate(self._unescape), place)
            place = Place.AFTER_CONTROL
        return tokens

    def _chat_text(self, request: Request) -> str:
        messages = list(request.messages)
        tools = request.tools if request.may_call else ()
        is_trained = self.call_format.is_trained
        if not tools and not is_trained:  # Drop earlier calls, or the model copies them and does not answer.
            kept = (m for m in messages if m.images or m.text or not m.tool_calls)
            messages = [Message(m.role, m.parts) if m.tool_calls else m for m in kept]
        tool_list = None
        if tools and is_trained and self._template.lists_tools:
            tool_list = self._escaped_json(tool_formats.tool_list(tools))
        elif tools:
            instructions = tool_formats.tool_instructions(tools, is_trained)
            system = messages.pop(0).parts if messages[0].role == "system" else ()
            messages.insert(0, Message("system", [*system, f"\n\n{instructions}" if system else instructions]))
        return self._template.render(list(map(self._turn, messages)), tools=tool_list)

    def _turn(self, message: Message) -> Turn:
        role, given = message.role, message.parts
        if message.tool_name and not self.call_format.is_trained:  # Such a model was not trained on the tool role.
            role, given = "user", [f"The tool {message.tool_name} returned: ", *given]
        parts: list[str | None] = []
        for is_text, run in groupby(given, lambda part: isinstance(part, str)):
            if not is_text:
                parts += [None for _ in run]
            elif text := "".join(map(str, run)):
                parts.append(self._escaped(text))
        if message.tool_calls:
            parts.append(self.call_format.written(message.tool_calls, self._escaped))
        return Turn(role, parts, self._escaped(message.reasoning) if self._tokenizer.think else "")

    def _escaped(self, text: str) -> str:
        return without_surrogates(text).translate(self._escape)

    def _escaped_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escaped(key): self._escaped_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._escaped_json, value))
        return self._escaped(value) if isinstance(value, str) else value

    def _raw_text(self, messages: Sequence[Message]) -> str:
        if len(messages) > 1 or messages[0].role != "user":
            raise RequestError("raw has no template for roles. Send one user message with no system prompt or history.")
        placeholder = "" if self._placeholder in messages[0].text else self._placeholder
        return "".join(without_surrogates(part) if isinstance(part, str) else placeholder for part in messages[0].parts)

    def _join_strings(self, layout: Layout) -> Iterator[str | View]:
        """Join neighbouring strings, and check that the tokenizer has every marker in them."""
        for is_text, run in groupby(layout, lambda item: isinstance(item, str)):
            if not is_text:
                yield from run
                continue
            text = "".join(map(str, run))
            for marker in re.findall(r"<[^<>]+>", text):
                if marker not in self._tokenizer.control:
                    raise ModelError(f"The tokenizer has no {marker} token. Use the model's own, or detail low.")
            yield text
