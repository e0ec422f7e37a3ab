"""What `LLMEngine` and `LangChainEngine` share: running requests on a model of another framework."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from enum import Enum
from typing import Any

from .engine import Engine, Traits
from .errors import ModelError, RequestError, TaskError, UnsupportedGrammar, first_line
from .grammar import Grammar, JsonSchema
from .image import Image
from .messages import Message
from .request import Request
from .result import Result

LONG_SIDE_PIXELS = 2048
_OPTION_ALIASES = {"max_tokens": ("max_output_tokens", "num_predict"), "stop": ("stop_sequences",)}
_LOCAL_MEMBERS = ("traits", "revision", "fingerprint", "score", "tokenize", "picture_features", "with_teaching_cache")
_CUT_SHORT = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens")  # The providers' finish reasons.
# Settings with these words in their names are secret, or only say how a request travels.
_NOT_ABOUT_ANSWERS = re.compile(
    r"(^|[_-])((api|access)?key|secret|password|credentials?|auth(orization)?|headers?|query|cookies?|client|session"
    r"|organization|proxy|timeout|retries|stream(ing)?|socket|verify|cache)($|[_-])|(^|[_-])token$",
    re.IGNORECASE,
)


class ModelWrapper(ABC):
    """An engine that wraps a framework's model. For a local model, it uses that model's own engine, `local`."""

    def __init__(self, name: str, local: Engine | None, *, strict: bool) -> None:
        self.name = name
        self._local = local
        if local is None:
            self.traits = Traits(strict=strict, concurrency=4)

    def __getattr__(self, name: str) -> Any:
        if name == "fingerprint" and self._local is None:
            return self._fingerprint()  # It is not stored, because a model's settings can be changed at any time.
        if name not in _LOCAL_MEMBERS or self._local is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._local, name)

    def supports(self, grammar: Grammar, /) -> bool:
        if self._local:
            return self._local.supports(grammar)
        # Providers enforce only schemas that describe an object.
        return self._takes_schemas() and isinstance(grammar, JsonSchema) and grammar.schema.get("type") == "object"

    def generate(self, request: Request, /) -> Result:
        if self._local:
            return self._local.generate(request)
        if request.tools or any(message.tool_calls for message in request.messages):
            raise RequestError(
                "This engine runs tasks, and passes on no tools. Give them to the model in its own framework."
            )
        schema = request.grammar.schema if isinstance(request.grammar, JsonSchema) else None
        if request.grammar is not None and (schema is None or not self.supports(request.grammar)):
            raise UnsupportedGrammar(
                "This model cannot be held to that grammar. Use lfm_tasks.run, which describes it."
            )
        try:
            return self._ask_provider(request, schema)
        except TaskError:
            raise
        except Exception as error:  # Each provider's client has errors of its own.
            raise ModelError(f"{self.name} failed: {first_line(error)}") from error

    def require_key(self) -> None:  # noqa: B027 (LangChain's models check their keys when they are made.)
        """Raise `ModelError` if the provider needs a key and there is none. Nothing is sent."""

    @abstractmethod
    def _fingerprint(self) -> str | None: ...

    @abstractmethod
    def _takes_schemas(self) -> bool: ...

    @abstractmethod
    def _ask_provider(self, request: Request, schema: dict[str, Any] | None) -> Result: ...


def provider_option(option: str, known: Container[str], model: str) -> str:
    """Return the provider's name for one of our options."""
    for name in (option, *_OPTION_ALIASES.get(option, ())):
        if name in known:
            return name
    raise RequestError(f"{model} has no option like {option}. Drop it, or use a local model.")


def answer_settings(value: Any) -> Any:
    """Return the settings that can change a model's answers, as JSON data that is the same in every process.

    Secrets, empty settings and objects such as clients are left out. So are the password and query of a URL.
    """
    if hasattr(value, "model_fields_set"):  # A pydantic model.
        value = {name: getattr(value, name, None) for name in value.model_fields_set}
    if isinstance(value, Mapping):
        kept = {
            str(key): answer_settings(item) for key, item in value.items() if not _NOT_ABOUT_ANSWERS.search(str(key))
        }
        return {key: kept[key] for key in sorted(kept) if kept[key] not in (None, {}, [])}
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(answer_settings, value))
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str):
        return re.sub(r"^(\w+://)(?:[^/\s]*@)?([^?\s]*)\S*$", r"\1\2", value)
    return value if isinstance(value, int | float) else None


def provider_role(message: Message) -> str:
    """Providers take pictures only from the user, and some drop the others in silence. No tool is ever passed on."""
    return "user" if message.images or message.role == "tool" else message.role


def encode_for_provider(image: Image) -> tuple[bytes, str]:
    """Return a file that any provider reads, and its MIME type. It is upright, opaque, small and has no metadata."""
    scale = min(1, LONG_SIDE_PIXELS / max(image.size))
    size = (max(1, round(image.size[0] * scale)), max(1, round(image.size[1] * scale)))
    picture, file = image.to_pil(size).resize(size), io.BytesIO()
    is_drawing = picture.getcolors(255) is not None
    picture.save(file, "PNG" if is_drawing else "JPEG", quality=92, icc_profile=None, comment=b"")
    return file.getvalue(), "image/png" if is_drawing else "image/jpeg"


def was_cut_short(details: Any) -> bool:
    """Whether a reply hit its token limit. Providers put the finish reason under different keys and depths."""
    if isinstance(details, list):
        return any(map(was_cut_short, details))
    pairs = details.items() if isinstance(details, dict) else ()
    return any(("reason" in str(key).lower() and value in _CUT_SHORT) or was_cut_short(value) for key, value in pairs)
