"""The LangChain chat model for our local models."""

import json
import time
from collections.abc import AsyncIterator, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pydantic
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable

from lfm_tasks import Reasoning, Request, RequestError, Result
from lfm_tasks.answer import answer_partials, answer_stream
from lfm_tasks.background import in_thread, stopping_when
from lfm_tasks.errors import warn
from lfm_tasks.limits import FETCH_SECONDS, MAX_FILE_BYTES
from lfm_tasks.options import OPTIONS, plain_errors, pydantic_fields, refuse_unknown
from lfm_tasks.request import build_request
from llm_lfm import engines, roster
from llm_lfm.engine.model_info import model_info
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store.revisions import override_revision

from .batching import FullBatches
from .errors import ModelTimeout, langchain_errors
from .structured import ANY_OBJECT, AnswerFormat, StructuredOutput, answer_format, schema_for_tracing
from .tools import choice_of, tools_of, unique_tools
from .translate import MessageReader, response_metadata, usage_metadata

METHODS = ("json_schema", "function_calling", "json_mode")

if TYPE_CHECKING:
    from llm_lfm import OnnxEngine

    class _WithOptions(BaseChatModel):
        def __init__(self, **options: Any) -> None: ...
else:
    _WithOptions = pydantic.create_model("_WithOptions", __base__=BaseChatModel, **pydantic_fields(from_text=False))


class ChatLFM(FullBatches, _WithOptions):
    """A local vision model. Every option in docs/options.md is a field too. Weights load on the first call."""

    model_config = pydantic.ConfigDict(extra="forbid")

    model: str = roster.DEFAULT_MODEL
    """A roster name, a hub id or a folder."""
    precision: str | None = None
    threads: int | None = pydantic.Field(default=None, ge=1)
    device: str | None = None
    streaming: bool = False
    """Make `invoke` go through `stream`."""
    api_key: pydantic.SecretStr | None = pydantic.Field(default=None, exclude=True)
    """It is accepted with a warning and never used, so that code written for hosted models still runs."""
    timeout: float | None = pydantic.Field(default=None, gt=0)
    """Seconds for one answer, not counting the loading of the model."""
    allow_local_files: bool = False
    """Read paths that are named in message content."""
    allow_urls: bool = False
    """Fetch URLs that are named in message content."""
    fetch_seconds: float = pydantic.Field(default=FETCH_SECONDS, gt=0)
    max_file_bytes: int = pydantic.Field(default=MAX_FILE_BYTES, gt=0, le=MAX_FILE_BYTES)
    """The limit for a file or URL that is named in message content."""

    def __init__(self, **fields: Any) -> None:
        with plain_errors([*OPTIONS, *ChatLFM.__annotations__]):
            super().__init__(**fields)

    @pydantic.field_validator("model", mode="before")
    @classmethod
    def _path_as_text(cls, model: Any) -> Any:
        return str(model.absolute()) if hasattr(model, "absolute") else model

    @pydantic.field_validator("api_key")
    @classmethod
    def _drop_the_key(cls, key: pydantic.SecretStr | None) -> None:
        if key is not None:
            warn("ChatLFM runs on this machine, so api_key has no effect. Drop it.")

    @pydantic.field_validator("tool_choice", mode="before", check_fields=False)
    @classmethod
    def _choice_as_text(cls, choice: Any) -> Any:
        return choice_of(choice)

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return True

    @classmethod
    def get_lc_namespace(cls) -> list[str]:
        return ["langchain_lfm"]

    @property
    def _llm_type(self) -> str:
        return "lfm"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "precision": self.precision, "device": self.device, **self._options({})}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        # This is LangChain's cache key. It includes the revision, because a name can later refer to other weights.
        with langchain_errors(loading=True):
            spec, form = self._spec(kwargs), answer_format(kwargs.get("response_format"))
            engines.check_grammar(form.grammar if form else None)
            revision = prepare(spec, verify=False)[1].revision
        settings = asdict(spec)
        for newer in ("input_forms", "ordering", "anymoe"):
            if settings[newer] is None:  # Without it, the keys in users' existing caches still match.
                del settings[newer]
        return f"{super()._get_llm_string(stop, **kwargs)}{settings}{revision}{override_revision(spec)}"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | LangSmithParams(ls_provider="lfm")

    def _resolve_model_profile(self) -> ModelProfile:
        context_tokens, has_vision, _ = model_info(self.model)
        profile = ModelProfile(
            text_inputs=True,
            image_inputs=has_vision,
            image_url_inputs=has_vision and self.allow_urls,
            image_tool_message=has_vision,
            pdf_inputs=has_vision,
            pdf_tool_message=has_vision,
            text_outputs=True,
            structured_output=True,
            tool_calling=True,
            tool_choice=True,
            open_weights=True,
        )
        if context_tokens:
            profile["max_input_tokens"] = profile["max_output_tokens"] = context_tokens
        return profile

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, strict: bool | None = None, **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """A grammar makes every tool call valid, whatever `strict` is. Options and `response_format` are bound too."""
        with langchain_errors():
            bound = {"tools": unique_tools(tools), **options}
            bound |= {} if tool_choice is None else {"tool_choice": tool_choice}
            form = answer_format(options.get("response_format"))
            request = self._request([HumanMessage("")], form, bound)  # This raises any mistake before the first call.
        return self.bind(**bound | ({} if tool_choice is None else {"tool_choice": request.tool_choice}))

    def with_structured_output(
        self,
        schema: Any = None,
        *,
        method: str = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        partial: bool = False,
        **options: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """A grammar makes the answer fit the schema, whatever `method` and `strict` are. Options apply to every call.

        With `partial`, streaming also yields the unfinished answer as plain values, before the valid one.
        """
        with langchain_errors():
            if method not in METHODS:
                raise RequestError(f"method must be one of {', '.join(METHODS)}; got {method!r}.")
            if schema is None and method != "json_mode":
                raise RequestError('Give a schema, or use method="json_mode" for any JSON object.')
            if partial and include_raw:
                raise RequestError("partial streams values, and include_raw gives one record. Drop one.")
            form = AnswerFormat(ANY_OBJECT if schema is None else schema)
            refuse_unknown(options)
        traced = {"kwargs": {"method": method, "strict": strict}, "schema": schema_for_tracing(schema, form)}
        model = self.bind(response_format=form, ls_structured_output_format=traced, **options)
        return StructuredOutput(model, form, include_raw=include_raw, partial=partial)

    def get_token_ids(self, text: str) -> list[int]:
        return self._engine({}).tokenize(text)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        with langchain_errors():
            options = {"tools": tools or ()}
            return self._engine({}).count_tokens(self._request(messages, None, options)) if messages else 0

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        chunks = []
        with closing(self._chunks(messages, stop, kwargs)) as stream:
            for chunk in stream:
                chunks.append(chunk)
                if run_manager and chunk.text:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return generate_from_stream(iter(chunks))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        return self._chunks(messages, stop, kwargs)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        chunks = []
        async with aclosing(in_thread(lambda: self._chunks(messages, stop, kwargs))) as stream:
            async for chunk in stream:
                chunks.append(chunk)
                if run_manager and chunk.text:
                    await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return generate_from_stream(iter(chunks))

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(in_thread(lambda: self._chunks(messages, stop, kwargs))) as chunks:
            async for chunk in chunks:
                yield chunk

    def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: Mapping[str, Any]
    ) -> Generator[ChatGenerationChunk, None, None]:
        with langchain_errors():
            form = answer_format(kwargs.get("response_format"))
            request = self._request(messages, form, {**kwargs, "stop": stop} if stop else kwargs)
            engine = self._engine(kwargs, request)
            deadline = time.monotonic() + (self.timeout or float("inf"))
            error = ModelTimeout(f"The answer took longer than {self.timeout} s. Raise timeout, or lower max_tokens.")
            context = stopping_when(lambda: time.monotonic() > deadline, error)

            def check(result: Result) -> object:
                return form and form.parse(result.text)

            # A grounded answer is not written from start to end, so it has no unfinished form to show.
            on_partial = None if request.strategy == "grounded" else kwargs.get("on_partial")
            with (answer_partials if on_partial else answer_stream)(engine, request, check) as stream:
                pieces = stream.with_reasoning()
                while (text := context.run(next, pieces, None)) is not None:
                    if isinstance(text, Reasoning):
                        # LangChain shows this key as a standard reasoning block, and the content stays a string.
                        extra = {"reasoning_content": str(text)}
                        yield ChatGenerationChunk(message=AIMessageChunk(content="", additional_kwargs=extra))
                        continue
                    if on_partial:  # A partial answer may be revised, so it must not become the message's content.
                        on_partial(text)
                    yield ChatGenerationChunk(message=AIMessageChunk(content="" if on_partial else text))
                result = stream.result
        last = AIMessageChunk(
            content=result.text if on_partial else "",
            tool_call_chunks=[
                tool_call_chunk(name=call.name, args=json.dumps(call.arguments), id=call.id, index=index)
                for index, call in enumerate(result.tool_calls)
            ],
            usage_metadata=usage_metadata(result.usage),
            response_metadata=response_metadata(result, len(request.images)),
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last)

    def _request(self, messages: list[BaseMessage], form: AnswerFormat | None, kwargs: Mapping[str, Any]) -> Request:
        reader = MessageReader(self.allow_local_files, self.allow_urls, self.fetch_seconds, self.max_file_bytes)
        turns, options = reader.messages(messages), self._options(kwargs)
        if len(reader.details) > 1:
            raise RequestError(
                "The image blocks ask for different detail levels, but a request has one. Make them agree."
            )
        if reader.details:
            options["detail"] = reader.details.pop()
        options |= {"tools": tools_of(options.get("tools", ())), "tool_choice": choice_of(options.get("tool_choice"))}
        return build_request(turns, form and form.grammar, **options)

    def _options(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        not_options = ("model", "response_format", "ls_structured_output_format", "stream", "on_partial")
        given = {name: getattr(self, name) for name in OPTIONS} | dict(kwargs)
        return {name: value for name, value in given.items() if value is not None and name not in not_options}

    def _spec(self, kwargs: Mapping[str, Any]) -> roster.ModelSpec:
        return roster.resolve(kwargs.get("model") or self.model, self.precision, self.device)

    def _engine(self, kwargs: Mapping[str, Any], request: Request | None = None) -> "OnnxEngine":
        with langchain_errors(loading=True):
            if request is None:
                return engines.load(self._spec(kwargs), threads=self.threads)
            return engines.load_for(request, self._spec(kwargs), self.threads)
