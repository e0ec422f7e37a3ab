"""Structured output, parsed strictly. LangChain's own parsers would repair a truncated answer into a wrong one."""

import re
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pydantic_core
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.utils.function_calling import convert_to_json_schema

from lfm_tasks import JsonSchema, JsonTask, ParseError, RequestError, Truncated

from .batching import FullBatches
from .errors import langchain_errors

ANY_OBJECT = {"type": "object"}


class AnswerFormat:
    """A schema and its parser, bound to a model as `response_format`. Its repr goes into LangChain's cache keys."""

    def __init__(self, schema: Any) -> None:
        self._task: JsonTask[Any] = JsonTask("", _bare_schema(schema))
        self.grammar: JsonSchema = self._task.schema

    def parse(self, raw: str) -> Any:
        return self._task.parse(raw)

    def __repr__(self) -> str:
        return self.grammar.text


class StructuredOutput(FullBatches, Runnable[LanguageModelInput, Any]):
    def __init__(
        self, model: Runnable[LanguageModelInput, AIMessage], form: AnswerFormat, *, include_raw: bool, partial: bool
    ):
        self._partial = partial
        self._model = model
        self._format = form
        self._include_raw = include_raw

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def call(given: LanguageModelInput, run_manager: Any, config: RunnableConfig) -> Any:
            try:
                return self._parsed(self._model.invoke(given, config, **kwargs))
            except (Truncated, ParseError) as error:
                return self._failed(error)

        return self._call_with_config(call, input, config)

    async def ainvoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def call(given: LanguageModelInput, run_manager: Any, config: RunnableConfig) -> Any:
            try:
                return self._parsed(await self._model.ainvoke(given, config, **kwargs))
            except (Truncated, ParseError) as error:
                return self._failed(error)

        return await self._acall_with_config(call, input, config)

    def stream(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        if not self._partial:
            yield self.invoke(input, config, **kwargs)
            return
        partials = _Partials()
        for chunk in self._model.stream(input, config, on_partial=partials.add, **kwargs):
            yield from partials.new_values(chunk)
        yield self._parsed(AIMessage(partials.final))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        if not self._partial:
            yield await self.ainvoke(input, config, **kwargs)
            return
        partials = _Partials()
        async for chunk in self._model.astream(input, config, on_partial=partials.add, **kwargs):
            for value in partials.new_values(chunk):
                yield value
        yield self._parsed(AIMessage(partials.final))

    def _parsed(self, message: AIMessage) -> Any:
        with langchain_errors():
            value = self._format.parse(message.text)
        return {"raw": message, "parsed": value, "parsing_error": None} if self._include_raw else value

    def _failed(self, error: Truncated | ParseError) -> Any:
        if not self._include_raw:
            raise error
        text, finish = (error.partial, error.finish) if isinstance(error, Truncated) else (error.raw, "stop")
        raw = AIMessage(text, response_metadata={"finish_reason": finish})
        return {"raw": raw, "parsed": None, "parsing_error": error}


class _Partials:
    """Parses an unfinished answer into plain values. It hides an unfinished number, because 12 may become 1234."""

    def __init__(self) -> None:
        self._texts: deque[str] = deque()
        self._shown: Any = None
        self.add = self._texts.append
        self.final = ""

    def new_values(self, chunk: AIMessage) -> Iterator[Any]:
        self.final += chunk.text
        if self._texts:
            text = re.sub(r"(?:^|(?<=[\[ ]))-?[\d.eE+-]*$|\ufffd$", "", self._texts.popleft())
            with suppress(ValueError):
                if (value := pydantic_core.from_json(text, allow_partial="trailing-strings")) != self._shown:
                    self._shown = value
                    yield value


def answer_format(response_format: Any) -> AnswerFormat | None:
    """Read OpenAI's `response_format`, a bare schema or a type."""
    if response_format is None or isinstance(response_format, AnswerFormat):
        return response_format
    return None if response_format == {"type": "text"} else AnswerFormat(response_format)


def schema_for_tracing(schema: Any, form: AnswerFormat) -> Any:
    """The user's schema, or a JSON copy if LangChain's tracing fails on it, as with `NotRequired` or no title."""
    try:
        convert_to_json_schema(schema)
    except Exception:
        return {"title": "Answer", **form.grammar.schema}
    return schema


def _bare_schema(schema: Any) -> Any:
    """Extract the JSON Schema from the wrappers that OpenAI's and Anthropic's APIs put around it."""
    if not isinstance(schema, Mapping):
        return schema
    if schema.get("type") == "json_object":
        return ANY_OBJECT
    if schema.get("type") in ("json_schema", "function"):
        schema = schema.get(schema["type"], schema)
    elif not isinstance(schema.get("name"), str) or "properties" in schema:
        return schema
    inner = next((schema[key] for key in ("schema", "parameters", "input_schema") if key in schema), None)
    if not isinstance(inner, Mapping):
        raise RequestError(
            "The response format holds no schema. Put one under json_schema.schema, or pass it directly."
        )
    return {"description": schema["description"], **inner} if schema.get("description") else inner
