"""The chat model."""

import time
from collections.abc import AsyncIterator, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pydantic
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable

from lfm_tasks import Request, RequestError, Result
from lfm_tasks.answer import answer_stream
from lfm_tasks.background import in_thread, stopping_when
from lfm_tasks.limits import FETCH_SECONDS, MAX_FILE_BYTES
from lfm_tasks.options import OPTIONS, pydantic_fields, refuse_unknown
from lfm_tasks.request import build_request
from llm_lfm import roster
from llm_lfm.engine import loading

from .batching import FullBatches
from .errors import ModelTimeout, translated
from .structured import ANY_OBJECT, AnswerFormat, StructuredOutput, answer_format, traceable
from .translate import Access, Reader, response_metadata, usage_metadata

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
    timeout: float | None = pydantic.Field(default=None, gt=0)
    """Seconds for one answer, not counting the loading of the model."""
    allow_local_files: bool = False
    """Read paths that are named in message content."""
    allow_urls: bool = False
    """Fetch URLs that are named in message content."""
    fetch_seconds: float = pydantic.Field(default=FETCH_SECONDS, gt=0)
    max_file_bytes: int = pydantic.Field(default=MAX_FILE_BYTES, gt=0, le=MAX_FILE_BYTES)
    """The limit for a file or URL that is named in message content."""

    if TYPE_CHECKING:

        def __init__(self, *, model: str = ..., **options: Any) -> None: ...

    @pydantic.field_validator("model", mode="before")
    @classmethod
    def _path_as_text(cls, model: Any) -> Any:
        return str(model.absolute()) if hasattr(model, "absolute") else model

    @property
    def _llm_type(self) -> str:
        return "lfm"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "precision": self.precision, **self._options({})}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        # A name can come to mean other weights, and cached answers must not outlive them.
        with translated(loading=True):
            spec, form = self._spec(kwargs), answer_format(kwargs.get("response_format"))
            loading.refuse_hopeless(form.grammar if form else None)
            revision = loading.prepare(spec)[1].revision
        return f"{super()._get_llm_string(stop, **kwargs)}{asdict(spec)}{revision}"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | LangSmithParams(ls_provider="lfm")

    def _resolve_model_profile(self) -> ModelProfile:
        return ModelProfile(
            text_inputs=True,
            image_inputs=True,
            image_url_inputs=self.allow_urls,
            pdf_inputs=True,
            text_outputs=True,
            structured_output=True,
            open_weights=True,
        )

    def with_structured_output(
        self,
        schema: Any = None,
        *,
        method: str = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        **options: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Every method, strict or not, holds the answer to the schema by grammar. Options go to each call."""
        with translated():
            if method not in METHODS:
                raise RequestError(f"method must be one of {', '.join(METHODS)}; got {method!r}.")
            if schema is None and method != "json_mode":
                raise RequestError('Give a schema, or use method="json_mode" for any JSON object.')
            form = AnswerFormat(ANY_OBJECT if schema is None else schema)
            refuse_unknown(options)
        noted = {"kwargs": {"method": method, "strict": strict}, "schema": traceable(schema, form)}
        model = self.bind(response_format=form, ls_structured_output_format=noted, **options)
        return StructuredOutput(model, form, include_raw=include_raw)

    def get_token_ids(self, text: str) -> list[int]:
        return self._engine({}).tokenize(text)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        with translated():
            return self._engine({}).count_tokens(self._request(messages, None, {}))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._chunks(messages, stop, kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        return self._chunks(messages, stop, kwargs)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        async with aclosing(in_thread(lambda: self._chunks(messages, stop, kwargs))) as chunks:
            return await agenerate_from_stream(chunks)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(in_thread(lambda: self._chunks(messages, stop, kwargs))) as chunks:
            async for chunk in chunks:
                yield chunk

    def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: Mapping[str, Any]
    ) -> Generator[ChatGenerationChunk, None, None]:
        with translated():
            form = answer_format(kwargs.get("response_format"))
            request = self._request(messages, form, {**kwargs, "stop": stop} if stop else kwargs)
            engine = self._engine(kwargs, request)
            deadline = time.monotonic() + (self.timeout or float("inf"))
            late = ModelTimeout(f"The answer took longer than {self.timeout} s. Raise timeout, or lower max_tokens.")
            context = stopping_when(lambda: time.monotonic() > deadline, late)

            def check(result: Result) -> object:
                return form and form.parse(result.text)

            with answer_stream(engine, request, check) as stream:
                while (text := context.run(next, stream, None)) is not None:
                    yield ChatGenerationChunk(message=AIMessageChunk(content=text))
                result = stream.result
        last = AIMessageChunk(
            content="",
            usage_metadata=usage_metadata(result.usage),
            response_metadata=response_metadata(result, len(request.images)),
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last)

    def _request(self, messages: list[BaseMessage], form: AnswerFormat | None, kwargs: Mapping[str, Any]) -> Request:
        reader = Reader(self._access)
        turns, options = reader.messages(messages), self._options(kwargs)
        if len(reader.details) > 1:
            raise RequestError(
                "The image blocks ask for different detail levels, but a request has one. Make them agree."
            )
        if reader.details:
            options["detail"] = reader.details.pop()
        return build_request(turns, form and form.grammar, **options)

    def _options(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        not_options = ("model", "response_format", "ls_structured_output_format", "stream")
        given = {name: getattr(self, name) for name in OPTIONS} | dict(kwargs)
        return {name: value for name, value in given.items() if value is not None and name not in not_options}

    def _spec(self, kwargs: Mapping[str, Any]) -> roster.ModelSpec:
        return roster.resolve(kwargs.get("model") or self.model, self.precision)

    def _engine(self, kwargs: Mapping[str, Any], request: Request | None = None) -> "OnnxEngine":
        with translated(loading=True):
            spec = self._spec(kwargs)
            return (
                loading.load_for(request, spec, self.threads) if request else loading.load(spec, threads=self.threads)
            )

    @property
    def _access(self) -> Access:
        return Access(
            local_files=self.allow_local_files,
            urls=self.allow_urls,
            seconds=self.fetch_seconds,
            max_bytes=self.max_file_bytes,
        )
