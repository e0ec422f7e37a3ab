"""Any llm model as an engine."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import llm
from llm import parts

from lfm_tasks import Engine, Message, ModelError, Request, RequestError, Result, Usage
from lfm_tasks.hosted import (
    ModelWrapper,
    answer_settings,
    encode_for_provider,
    provider_option,
    provider_role,
    was_cut_short,
)
from lfm_tasks.options import plain_errors

from .. import engines, roster
from ..engine.graphs.cpu_count import usable_cores
from ..spec import ModelSpec
from .model import LfmModel


class LLMEngine(ModelWrapper):
    """Runs tasks on a model of any llm plugin. If that model is hosted, pictures and prompts are sent to it.

    With `strict`, a grammar that the model cannot enforce raises `UnsupportedGrammar`. `options` are the model's own.
    """

    def __init__(
        self, model: str | llm.Model | llm.KeyModel | None = None, *, strict: bool = False, **options: Any
    ) -> None:
        try:
            self._model = llm.get_model(model or roster.DEFAULT_MODEL) if isinstance(model, str | None) else model
        except llm.UnknownModelError:
            raise ModelError(f"Unknown model {model!r}. `llm models` lists them.") from None
        name, is_ours = self._model.model_id, isinstance(self._model, LfmModel)
        if is_ours and options:
            raise RequestError(f"Give the options of {name} to run, not to LLMEngine.")
        super().__init__(name, engines.load(name) if is_ours else None, strict=strict)
        self._options = options

    def refuse_unusable(self, request: Request, /) -> None:
        """Raise if this request would fail whatever picture it holds."""
        self._require_vision()
        for name in request.options().keys() - {"strategy", "max_retries", "locale"}:
            provider_option(name, self._model.Options.model_fields, self.name)

    def require_key(self) -> None:
        try:
            self._model.get_key()
        except llm.NeedsKeyException as error:
            raise ModelError(f"{self.name} needs a key. {error}.") from None

    def _require_vision(self) -> None:
        if not {"image/jpeg", "image/png"} <= set(self._model.attachment_types):
            raise RequestError(f"{self.name} cannot see pictures. Choose a vision model.")

    def _fingerprint(self) -> str:
        # A name from extra-openai-models.yaml can be pointed at another model or server.
        target = {name: getattr(self._model, name, None) for name in ("model_name", "api_base")}
        target = answer_settings({name: value for name, value in target.items() if value != self.name})
        return repr((self.name, sorted(self._options.items()))) + (repr(target) if target else "")

    def _takes_schemas(self) -> bool:
        return self._model.supports_schema

    def _ask_provider(self, request: Request, schema: dict[str, Any] | None) -> Result:
        if request.images:
            self._require_vision()
        known = self._model.Options.model_fields
        options = self._options | {provider_option(name, known, self.name): v for name, v in request.options().items()}
        with plain_errors(known):
            checked = self._model.Options(**options)
        messages = list(map(_message, request.messages))
        # Older plugins ignore `messages`, and would answer without the pictures. They read the other arguments.
        prompt = llm.Prompt(
            "\n\n".join(message.text for message in request.messages if message.role != "system"),
            self._model,
            system="\n\n".join(message.text for message in request.messages if message.role == "system") or None,
            attachments=[part.attachment for turn in messages for part in turn.parts if hasattr(part, "attachment")],
            messages=messages,
            schema=schema,
            options=checked,
        )
        response = llm.Response(prompt, self._model, stream=False)
        text, usage = response.text(), response.usage()
        written = (part for message in response.messages() for part in message.parts)
        return Result(
            text=text,
            reasoning="".join(part.text for part in written if isinstance(part, parts.ReasoningPart)),
            finish="length" if was_cut_short(response.json()) else "stop",
            usage=Usage(prompt_tokens=usage.input or 0, completion_tokens=usage.output or 0),
            model=self.name,
            revision=response.resolved_model or "",
        )


def engine_loader(model: str, threads: int | None = None, workers: int | None = None) -> Callable[[], Engine]:
    """A picklable function that loads `model`. It tries roster names, then llm's models, then folders and hub ids."""
    if (spec := local_spec(model)) is None:
        if threads:
            raise RequestError(f"threads is for our local models, and {model} is not one. Use --concurrency.")
        return partial(LLMEngine, model)
    if workers and not threads:
        threads = max(1, (usable_cores() or os.cpu_count() or 1) // workers)
    return partial(engines.load, spec, threads=threads)


def local_spec(model: str) -> ModelSpec | None:
    """Returns None for a model of another llm plugin."""
    found = None if model in roster.read().models else llm.get_model_aliases().get(model)
    if found is not None and not isinstance(found, LfmModel):
        return None
    return roster.resolve(found.model_id if found else model)


def _message(message: Message) -> parts.Message:
    content: list[Any] = []
    for part in message.parts:
        if isinstance(part, str):
            content.append(parts.TextPart(text=part))
        else:
            data, kind = encode_for_provider(part)
            content.append(parts.AttachmentPart(attachment=llm.Attachment(type=kind, content=data)))
    return parts.Message(role=provider_role(message), parts=content)
