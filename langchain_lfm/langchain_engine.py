"""Any chat model as an engine, and any task as a runnable."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableLambda

from lfm_tasks import Message, Request, RequestError, Result, Task, Usage, run
from lfm_tasks.background import in_thread
from lfm_tasks.hosted import (
    ModelWrapper,
    answer_settings,
    encode_for_provider,
    provider_option,
    provider_role,
    was_cut_short,
)
from lfm_tasks.prepared_task import task_name

from .batching import FullBatches
from .chat_model import ChatLFM
from .errors import langchain_errors
from .translate import MessageReader, reasoning_of

T = TypeVar("T")
_MESSAGE_TYPES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}


class LangChainEngine(ModelWrapper):
    """Runs tasks on any chat model. If that model is hosted, pictures and prompts are sent to it.

    With `strict`, a grammar that the model cannot enforce raises `UnsupportedGrammar`.
    """

    def __init__(self, model: BaseChatModel, *, strict: bool = False) -> None:
        if not isinstance(model, BaseChatModel):
            raise RequestError(f"LangChainEngine takes a chat model, not {type(model).__name__}.")
        self._model = model
        name = str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)
        super().__init__(name, model._engine({}) if isinstance(model, ChatLFM) else None, strict=strict)
        if isinstance(model, ChatLFM):
            self.traits = replace(self.traits, options=model._options({}))

    def _fingerprint(self) -> str | None:
        """A model with only its default settings has none, and is known by its name."""
        model, fields = self._model, type(self._model).model_fields
        # Many models leave some of their settings out of `_identifying_params`, so the fields that were set count too.
        given = {name: getattr(model, name) for name in model.model_fields_set - BaseChatModel.model_fields.keys()}
        changed = {name: value for name, value in given.items() if name not in fields or value != fields[name].default}
        settings = answer_settings({**model._identifying_params, **changed})
        settings = {name: value for name, value in settings.items() if value != self.name}
        return json.dumps([self.name, settings]) if settings else None

    def _takes_schemas(self) -> bool:
        return bool((self._model.profile or {}).get("structured_output"))

    def _ask_provider(self, request: Request, schema: dict[str, Any] | None) -> Result:
        if request.images and (self._model.profile or {}).get("image_inputs") is False:
            raise RequestError(f"{self.name} cannot see pictures. Choose a vision model.")
        known = type(self._model).model_fields
        options = {provider_option(name, known, self.name): value for name, value in request.options().items()}
        model, messages = self._model.model_copy(update=options), list(map(_message, request.messages))
        try:
            if schema is None:
                reply: Any = model.invoke(messages)
            else:
                titled = {"title": "Answer", **schema}
                structured = model.with_structured_output(titled, method="json_schema", include_raw=True)
                reply = dict(structured.invoke(messages))["raw"]
        except Exception as error:
            if cut := getattr(error, "completion", None):  # OpenAI's client raises an error for an answer cut short.
                return Result(text=cut.choices[0].message.content or "", finish="length", model=self.name)
            raise
        usage = reply.usage_metadata or {}
        return Result(
            text=json.dumps(reply.tool_calls[0]["args"]) if reply.tool_calls else str(reply.text),
            reasoning=reasoning_of(reply),
            finish="length" if was_cut_short(reply.response_metadata) else "stop",
            usage=Usage(prompt_tokens=usage.get("input_tokens", 0), completion_tokens=usage.get("output_tokens", 0)),
            model=self.name,
        )


class _LocalRunnable(FullBatches, RunnableLambda[Any, Any]): ...


def task_runnable(task: Task[T], model: BaseChatModel | None = None, **options: Any) -> Runnable[Any, T]:
    """A runnable from pictures to the task's value. It takes what `run` takes, or image blocks.

    Unlike a path in a chat message, a path given here is trusted and read.
    """
    chat = model or ChatLFM()

    def pictures(given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [picture for item in given for picture in pictures(item)]
        if isinstance(given, Mapping):
            given = convert_to_messages([dict(given)])[0] if "role" in given else HumanMessage([dict(given)])
        return MessageReader().messages([given])[0].images if isinstance(given, BaseMessage) else [given]

    def call(given: Any) -> T:
        with langchain_errors():
            return run(task, LangChainEngine(chat), pictures(given), **options).value

    async def call_async(given: Any) -> T:
        # `in_thread` stops the work on cancellation, but it takes a generator, so this makes one with a single item.
        [value] = [value async for value in in_thread(lambda: (call(item) for item in [given]))]
        return value

    kind = _LocalRunnable if isinstance(chat, ChatLFM) else RunnableLambda
    return kind(call, call_async, name=task_name(task))


def _message(message: Message) -> BaseMessage:
    if not message.images:
        return _MESSAGE_TYPES[provider_role(message)](message.text)  # type: ignore[no-any-return]
    blocks: list[str | dict[Any, Any]] = []
    for part in message.parts:
        if isinstance(part, str):
            blocks.append({"type": "text", "text": part})
        else:
            data, kind = encode_for_provider(part)
            blocks.append({"type": "image", "mime_type": kind, "base64": base64.b64encode(data).decode()})
    return HumanMessage(blocks)
