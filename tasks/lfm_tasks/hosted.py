"""What the bridges to other providers' models share."""

import io
from collections.abc import Container
from typing import Any

from .engine import Engine
from .errors import RequestError, UnsupportedGrammar
from .grammar import Grammar, JsonSchema
from .image import Image
from .request import Request

LONG_SIDE_PIXELS = 2048
_OTHER_NAMES = {"max_tokens": ("max_output_tokens", "num_predict"), "stop": ("stop_sequences",)}
_CUT_SHORT = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens")


def is_object_schema(grammar: Grammar) -> bool:
    """Providers enforce only these."""
    return isinstance(grammar, JsonSchema) and grammar.schema.get("type") == "object"


def native_schema(engine: Engine, request: Request) -> dict[str, Any] | None:
    if request.tools or any(message.tool_calls for message in request.messages):
        raise RequestError(
            "This bridge runs tasks, and passes on no tools. Give them to the model in its own framework."
        )
    if request.grammar is None:
        return None
    if not isinstance(request.grammar, JsonSchema) or not engine.supports(request.grammar):
        raise UnsupportedGrammar("This model cannot be held to that grammar. Use lfm_tasks.run, which describes it.")
    return request.grammar.schema


def their_name(option: str, theirs: Container[str], model: str) -> str:
    for name in (option, *_OTHER_NAMES.get(option, ())):
        if name in theirs:
            return name
    raise RequestError(f"{model} has no option like {option}. Drop it, or use a local model.")


def portable(image: Image) -> tuple[bytes, str]:
    """A file that any provider reads, and its MIME type: upright, opaque, modest in size and with no metadata."""
    scale = min(1, LONG_SIDE_PIXELS / max(image.size))
    size = (max(1, round(image.size[0] * scale)), max(1, round(image.size[1] * scale)))
    picture, file = image.to_pil(size).resize(size), io.BytesIO()
    is_drawing = picture.getcolors(255) is not None
    picture.save(file, "PNG" if is_drawing else "JPEG", quality=92, icc_profile=None, comment=b"")
    return file.getvalue(), "image/png" if is_drawing else "image/jpeg"


def was_cut(details: Any) -> bool:
    """Providers keep their finish reason under different keys, at different depths."""
    if isinstance(details, list):
        return any(map(was_cut, details))
    pairs = details.items() if isinstance(details, dict) else ()
    return any(("reason" in str(key).lower() and value in _CUT_SHORT) or was_cut(value) for key, value in pairs)
