"""Any llm model as an engine."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import llm
from llm import parts

from lfm_tasks import Engine, Grammar, Message, ModelError, Request, RequestError, Result, Usage
from lfm_tasks.engine import Traits
from lfm_tasks.errors import TaskError, first_line
from lfm_tasks.hosted import is_object_schema, native_schema, portable, their_name, was_cut

from .. import roster
from .model import LfmModel


class LLMEngine:
    """Runs tasks on a model of any llm plugin. Its pictures and prompts go wherever that model lives.

    With `strict`, a grammar that the model cannot enforce raises `UnsupportedGrammar`. `options` are the model's own.
    """

    def __init__(
        self, model: str | llm.Model | llm.KeyModel | None = None, *, strict: bool = False, **options: Any
    ) -> None:
        try:
            self._model = llm.get_model(model or roster.DEFAULT_MODEL) if isinstance(model, str | None) else model
        except llm.UnknownModelError:
            raise ModelError(f"Unknown model {model!r}. `llm models` lists them.") from None
        self.name = self._model.model_id
        self._options = options
        self._local: Any = None
        self.fingerprint = repr((self.name, sorted(options.items())))
        self.traits = Traits(strict=strict, concurrency=4)
        if isinstance(self._model, LfmModel):  # One of ours: go straight to it, and keep its scoring.
            from ..engine.loading import load

            if options:
                raise RequestError(f"Give the options of {self.name} to run, not to LLMEngine.")
            self._local = load(self.name)
            self.traits, self.fingerprint = self._local.traits, self._local.fingerprint
            self.score, self.tokenize, self.revision = self._local.score, self._local.tokenize, self._local.revision

    def supports(self, grammar: Grammar, /) -> bool:
        if self._local:
            return bool(self._local.supports(grammar))
        return self._model.supports_schema and is_object_schema(grammar)

    def refuse_unusable(self, request: Request, /) -> None:
        """Raise now what would fail this request for any picture."""
        self._require_sight()
        for name in request.options().keys() - {"strategy", "max_retries"}:
            their_name(name, self._model.Options.model_fields, self.name)

    def _require_sight(self) -> None:
        if not {"image/jpeg", "image/png"} <= set(self._model.attachment_types):
            raise RequestError(f"{self.name} cannot see pictures. Choose a vision model.")

    def generate(self, request: Request, /) -> Result:
        if self._local:
            result: Result = self._local.generate(request)
            return result
        if request.images:
            self._require_sight()
        schema = native_schema(self, request)
        known = self._model.Options.model_fields
        options = self._options | {their_name(name, known, self.name): v for name, v in request.options().items()}
        try:
            response = self._model.prompt(
                messages=list(map(_message, request.messages)), schema=schema, stream=False, options=options
            )
            text, usage = response.text(), response.usage()
        except TaskError:
            raise
        except Exception as error:  # Each provider's client has errors of its own.
            raise ModelError(f"{self.name} failed: {first_line(error)}") from error
        return Result(
            text=text,
            finish="length" if was_cut(response.json()) else "stop",
            usage=Usage(prompt_tokens=usage.input or 0, completion_tokens=usage.output or 0),
            model=self.name,
            revision=response.resolved_model or "",
        )


def engine_for(model: str) -> Engine:
    return engine_loader(model)()


def engine_loader(model: str, threads: int | None = None, workers: int | None = None) -> Callable[[], Engine]:
    """For a name from our roster, or else any llm model, or else a folder or a hub id. It can be sent to a worker."""
    from ..engine.graphs.cpu_count import usable_cores
    from ..engine.loading import load

    found = None if model in roster.read().models else llm.get_model_aliases().get(model)
    if found is not None and not isinstance(found, LfmModel):
        if threads:
            raise RequestError(f"threads is for our local models, and {model} is not one. Use --concurrency.")
        return partial(LLMEngine, model)
    if workers and not threads:
        threads = max(1, (usable_cores() or os.cpu_count() or 1) // workers)
    return partial(load, roster.resolve(found.model_id if found else model), threads=threads)


def _message(message: Message) -> parts.Message:
    content: list[Any] = []
    for part in message.parts:
        if isinstance(part, str):
            content.append(parts.TextPart(text=part))
        else:
            data, kind = portable(part)
            content.append(parts.AttachmentPart(attachment=llm.Attachment(type=kind, content=data)))
    return parts.Message(role=message.role, parts=content)
