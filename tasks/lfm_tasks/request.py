"""A request to an engine, and its sampling settings."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from .errors import RequestError
from .grammar import Choice, Grammar, JsonSchema, Lark, Regex, as_grammar
from .image import Image
from .limits import MAX_IMAGES, MAX_MESSAGES, MAX_PROMPT_CHARACTERS, MAX_TOOLS, check_count
from .messages import Message
from .options import REQUEST_OPTIONS, SAMPLING_OPTIONS, checked, refuse_unknown
from .tools import Tool

Detail = Literal["auto", "low", "high"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Sampling:
    """How tokens are picked. A setting of None means the model's default for free text, and greedy otherwise."""

    max_tokens: int | None = None
    max_reasoning_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in SAMPLING_OPTIONS:
            object.__setattr__(self, name, checked(name, getattr(self, name)))
        object.__setattr__(self, "stop", self.stop or ())

    def given(self) -> dict[str, Any]:
        """Return the settings that have a value, by name."""
        return {name: value for name in SAMPLING_OPTIONS if (value := getattr(self, name)) not in (None, ())}


@dataclass(frozen=True, slots=True)
class Request:
    """A conversation, the grammar of its next answer, and the options. docs/options.md explains each option."""

    messages: Sequence[Message]
    grammar: Grammar | None = None
    sampling: Sampling = field(default_factory=Sampling)
    _: KW_ONLY
    detail: Detail = "auto"
    max_tiles: int | None = None
    max_image_tokens: int | None = None
    strategy: Literal["auto", "whole", "fields", "grounded", "plain"] = "auto"
    locale: str | None = None
    on_length: Literal["error", "close"] = "error"
    raw: bool = False
    max_retries: int | None = None
    tools: Sequence[Tool] = ()
    tool_choice: str = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: int = 0

    def __post_init__(self) -> None:
        are_messages = isinstance(self.messages, Sequence) and all(isinstance(item, Message) for item in self.messages)
        if not are_messages or not self.messages:
            raise RequestError('A request needs a list of messages, such as [Message("user", ["Hello"])].')
        if not isinstance(self.sampling, Sampling):
            raise RequestError(f"sampling must be a Sampling object, not {type(self.sampling).__name__}.")
        object.__setattr__(self, "messages", tuple(self.messages))
        object.__setattr__(self, "grammar", as_grammar(self.grammar))
        for name in REQUEST_OPTIONS:
            object.__setattr__(self, name, checked(name, getattr(self, name)))
        if self.grammar is not None and self.sampling.stop:
            raise RequestError("stop would cut a structured answer in the middle. Drop stop, or the schema.")
        self._check_strategy()
        self._check_tools()
        check_count(len(self.messages), MAX_MESSAGES, "messages")
        check_count(len(self.images), MAX_IMAGES, "pictures")
        texts = (part for message in self.messages for part in message.parts if isinstance(part, str))
        reasoning = sum(len(message.reasoning) for message in self.messages)
        check_count(sum(map(len, texts)) + reasoning, MAX_PROMPT_CHARACTERS, "characters of text")

    def _check_strategy(self) -> None:
        if self.raw and self.strategy in ("whole", "fields", "grounded"):
            raise RequestError(f"raw sends the prompt as it is, and strategy {self.strategy} rewords it. Drop one.")
        if self.strategy in ("whole", "fields") and not isinstance(self.grammar, JsonSchema | Choice):
            raise RequestError(f"strategy {self.strategy} needs a schema or choices. Give one, or drop strategy.")
        if self.strategy == "grounded" and not isinstance(self.grammar, JsonSchema):
            raise RequestError("strategy grounded needs a schema. Give one, or drop strategy.")
        if self.wants_logprobs and self.strategy in ("fields", "grounded"):
            raise RequestError(f"logprobs are of one pass, and strategy {self.strategy} makes many. Drop one.")
        if self.locale and (self.raw or self.strategy == "plain"):
            option = "raw" if self.raw else "strategy plain"
            raise RequestError(f"{option} sends the prompt as it is, with no place for locale. Drop one.")

    def _check_tools(self) -> None:
        if not isinstance(self.tools, Sequence) or not all(isinstance(tool, Tool) for tool in self.tools):
            raise RequestError("tools must be a list of Tool objects.")
        object.__setattr__(self, "tools", tuple(self.tools))
        check_count(len(names := [tool.name for tool in self.tools]), MAX_TOOLS, "tools")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise RequestError(f"Two tools are called {repeated[0]}. Rename one.")
        if self.raw and self.tools:
            raise RequestError("raw sends the prompt as it is, with no place for tools. Drop one.")
        if self.tool_choice not in ("auto", "none") and not self.tools:
            raise RequestError(f"tool_choice is {self.tool_choice!r}, but there are no tools. Give some, or drop it.")
        if self.tool_choice is not None:
            refuse_unknown([self.tool_choice], ["auto", "none", "required", "any", *names], "tool_choice")

    @property
    def may_call(self) -> bool:
        return bool(self.tools) and self.tool_choice != "none"

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none", None)

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.logprobs or self.top_logprobs)

    def is_verbatim(self, default_strategy: str) -> bool:
        """Whether nothing may be added to the prompt, if a strategy of "auto" means `default_strategy`."""
        return self.raw or (default_strategy if self.strategy == "auto" else self.strategy) == "plain"

    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults, by name."""
        changed = [name for name in REQUEST_OPTIONS if getattr(self, name) != self.__dataclass_fields__[name].default]
        return self.sampling.given() | {name: getattr(self, name) for name in changed}

    def with_system(self, text: str) -> "Request":
        """Return the request with this text in its system turn, after any that is there."""
        first, *rest = self.messages
        if first.role != "system":
            return replace(self, messages=[Message("system", [text]), first, *rest])
        gap = "\n\n" if first.text else ""
        return replace(self, messages=[replace(first, parts=[*first.parts, gap + text]), *rest])

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]


def build_request(messages: Sequence[Message], schema: object = None, /, **options: Any) -> Request:
    """Make a request from options by name, as the llm plugin, `ChatLFM` and `run` receive them."""
    sampling, tools = options.pop("sampling", None) or Sampling(), options.pop("tools", ())
    refuse_unknown(options)
    given = {name: checked(name, value) for name, value in options.items() if value is not None}
    grammars = {"a schema": as_grammar(schema)} if schema is not None else {}
    for name, make in (("regex", Regex), ("grammar", Lark), ("choices", Choice)):
        if name in given:
            grammars[name] = make(given[name])
    if len(grammars) > 1:
        raise RequestError(f"An answer can follow one shape, but {' and '.join(grammars)} were given. Keep one.")
    if "locale" in given and not grammars:
        raise RequestError("locale is for reading dates and amounts into a schema. Give one, or drop locale.")
    return Request(
        messages,
        next(iter(grammars.values()), None),
        replace(sampling, **{name: given[name] for name in SAMPLING_OPTIONS if name in given}),
        tools=tools,
        **{name: given[name] for name in REQUEST_OPTIONS if name in given},
    )
