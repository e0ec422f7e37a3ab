"""Find the pictures that a message holds outside its image blocks, so that none is dropped in silence."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from lfm_tasks import Image, RequestError
from lfm_tasks.media.readers import ENDINGS

# Ollama, OpenRouter and others put a message's pictures under these keys.
PICTURE_KEYS = ("images", "image", "image_url", "image_urls")
# These hold the model's own earlier output, or the text of a block.
_OTHER_KEYS = (
    "text",
    "tool_calls",
    "function_call",
    "parsed",
    "reasoning",
    "reasoning_content",
    "annotations",
    "citations",
)
# A file's name under these keys says where a text came from, as in a retrieved passage.
_SOURCE_KEYS = ("source", "sources", "title", "name", "filename", "file_name", "annotations", "citations")
_MEDIA_KEY = re.compile(r"(image|img|picture|photo|screenshot|attachment|(?<![a-z])file|video|pdf)s?$", re.I)
_ENCODED = re.compile(r"data:(image/|application/pdf)|(/9j/|iVBORw0K|R0lGOD|UklGR|JVBER|SUkqA|TU0AK)[\w+/=\s]{24}")
_FILE_NAME = re.compile(rf"({'|'.join(map(re.escape, ENDINGS))})(\?\S*)?$", re.I)
# This is how Python prints a Pillow image, the bytes of a picture, or an image block.
_PRINTED = re.compile(
    r"""^\[?(<PIL\.|b['"](\\x89PNG|\\xff\\xd8|GIF8|RIFF|%PDF)|\{['"]type['"]: ['"]image(_url)?['"].*base64)"""
)


def extra_blocks(message: BaseMessage, *, has_pictures: bool) -> list[str | dict[Any, Any]]:
    """Return an image block for each picture under `PICTURE_KEYS`. Raises if another place seems to hold a picture.

    If the message `has_pictures`, a file's name under another key is taken as a note about them.
    """
    if isinstance(message, ToolMessage) and _PRINTED.search(message.text):
        raise RequestError(
            "A tool returned a picture, which LangChain turned into text. Return [image_block(picture)]."
        )
    holders = [message.additional_kwargs, message.model_extra or {}, *_block_keys(message.content)]
    members = [(key, value) for holder in holders for key, value in holder.items() if not _is_empty(value)]
    blocks: list[str | dict[Any, Any]] = [
        {"type": "image", **item} if isinstance(item, Mapping) else {"type": "image", "image": item}
        for key, value in members
        if key in PICTURE_KEYS
        for item in (value if isinstance(value, list | tuple) else [value])
    ]
    for key, value in members:
        if key not in (*PICTURE_KEYS, *_OTHER_KEYS) and _holds_picture(key, value, not (has_pictures or blocks)):
            raise RequestError(
                f"The message seems to hold a picture under {key!r}, where the model would not see it. "
                "Put it in the content with image_block(path), or remove that key."
            )
    return blocks


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | int) and not value)  # An array of pixels has no truth value.


def _block_keys(content: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the keys of each block that are not read as its content."""
    for block in content if isinstance(content, list) else [content]:
        if not isinstance(block, Mapping):
            continue
        if "text" in block or block.get("type") == "tool_result":
            yield {key: value for key, value in block.items() if key != "content"}
            yield from _block_keys(block.get("content"))
        else:
            yield {"images": block.get("images")}


def _holds_picture(key: object, value: Any, names_count: bool) -> bool:
    names_count = names_count and key not in _SOURCE_KEYS
    if isinstance(value, Mapping | list | tuple):
        members = value.items() if isinstance(value, Mapping) else ((key, item) for item in value)
        return any(_holds_picture(name, item, names_count) for name, item in members)
    is_media_key = bool(_MEDIA_KEY.search(str(key)))
    if isinstance(value, str | os.PathLike):
        text = str(value)
        is_block = key == "type" and "image" in text
        return is_block or bool(
            _ENCODED.match(text) or (names_count and text and (is_media_key or _FILE_NAME.search(text)))
        )
    is_pixels = isinstance(value, Image) or hasattr(value, "__array_interface__")
    return is_pixels or hasattr(value, "read") or (isinstance(value, bytes | bytearray) and "signature" not in str(key))
