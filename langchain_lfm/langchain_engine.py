"""Any chat model as an engine, and any task as a runnable."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableLambda

from lfm_tasks import Grammar, Message, ModelError, Request, RequestError, Result, Task, Usage, run
from lfm_tasks.background import in_thread
from lfm_tasks.engine import Traits
from lfm_tasks.errors import TaskError, first_line
from lfm_tasks.hosted import is_object_schema, native_schema, portable, their_name, was_cut

from .batching import FullBatches
from .chat_model import ChatLFM
from .errors import langchain_errors
from .translate import Access, MessageReader

T = TypeVar("T")
_MESSAGE_TYPES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage, "tool": HumanMessage}


class LangChainEngine:
    """Runs tasks on any chat model. Its pictures and prompts go wherever that model lives.

    With `strict`, a grammar that the model cannot enforce raises `UnsupportedGrammar`.
    """

    def __init__(self, model: BaseChatModel, *, strict: bool = False) -> None:
        if not isinstance(model, BaseChatModel):
            raise RequestError(f"LangChainEngine takes a chat model, not {type(model).__name__}.")
        self._model = model
        self._local: Any = None
        self.name = str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)
        self.traits = Traits(strict=strict, concurrency=4)
        if isinstance(model, ChatLFM):  # One of ours: go straight to it, and keep its scoring.
            self._local = model._engine({})
            self.traits = replace(self._local.traits, options=model._options({}))
            self.fingerprint = self._local.fingerprint
            self.score, self.tokenize, self.revision = self._local.score, self._local.tokenize, self._local.revision

    def supports(self, grammar: Grammar, /) -> bool:
        if self._local:
            return bool(self._local.supports(grammar))
        return bool((self._model.profile or {}).get("structured_output")) and is_object_schema(grammar)

    def generate(self, request: Request, /) -> Result:
        if self._local:
            result: Result = self._local.generate(request)
            return result
        schema = native_schema(self, request)
        known = type(self._model).model_fields
        model = self._model.model_copy(
            update={their_name(name, known, self.name): v for name, v in request.options().items()}
        )
        messages = list(map(_message, request.messages))
        try:
            if schema is None:
                reply: Any = model.invoke(messages)
            else:
                structured = model.with_structured_output(
                    {"title": "Answer", **schema}, method="json_schema", include_raw=True
                )
                reply = dict(structured.invoke(messages))["raw"]
        except TaskError:
            raise
        except Exception as error:  # Each provider's client has errors of its own.
            if cut := getattr(error, "completion", None):  # OpenAI's client raises where others report.
                return Result(text=cut.choices[0].message.content or "", finish="length", model=self.name)
            raise ModelError(f"{self.name} failed: {first_line(error)}") from error
        usage = reply.usage_metadata or {}
        return Result(
            text=json.dumps(reply.tool_calls[0]["args"]) if reply.tool_calls else str(reply.text),
            finish="length" if was_cut(reply.response_metadata) else "stop",
            usage=Usage(prompt_tokens=usage.get("input_tokens", 0), completion_tokens=usage.get("output_tokens", 0)),
            model=self.name,
        )


class _LocalRunnable(FullBatches, RunnableLambda[Any, Any]):
    pass


def task_runnable(task: Task[T], model: BaseChatModel | None = None, **options: Any) -> Runnable[Any, T]:
    """A runnable from pictures to the task's value. It takes what `run` takes, or image blocks.

    A path here comes from your own code, so it is read.
    """
    chat = model or ChatLFM()
    reader_access = Access(local_files=False, urls=False, seconds=0, max_bytes=0)

    def pictures(given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [picture for item in given for picture in pictures(item)]
        if isinstance(given, Mapping):
            given = HumanMessage([dict(given)])
        return MessageReader(reader_access).messages([given])[0].images if isinstance(given, BaseMessage) else [given]

    def call(given: Any) -> T:
        with langchain_errors():
            return run(task, LangChainEngine(chat), pictures(given), **options).value

    async def call_async(given: Any) -> T:
        [value] = [value async for value in in_thread(lambda: (call(item) for item in [given]))]
        return value

    kind = _LocalRunnable if isinstance(chat, ChatLFM) else RunnableLambda
    return kind(call, call_async, name=getattr(task, "name", type(task).__name__))


def _message(message: Message) -> BaseMessage:
    if not message.images:
        return _MESSAGE_TYPES[message.role](message.text)  # type: ignore[no-any-return]
    blocks: list[str | dict[Any, Any]] = []
    for part in message.parts:
        if isinstance(part, str):
            blocks.append({"type": "text", "text": part})
        else:
            data, kind = portable(part)
            blocks.append({"type": "image", "mime_type": kind, "base64": base64.b64encode(data).decode()})
    return HumanMessage(blocks)
