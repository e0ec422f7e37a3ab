"""The llm model classes for our local models."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from functools import cached_property
from typing import Any

import click
import llm
from llm.parts import StreamEvent

from lfm_tasks.errors import TaskError

from .. import roster
from .errors import LlmError
from .options import LfmOptions


class _LfmModelBase:
    can_stream = True
    supports_schema = True
    supports_tools = True
    Options = LfmOptions

    def __init__(self, model_id: str, *, has_vision: bool = True) -> None:
        self.model_id = model_id
        self._has_vision = has_vision

    @cached_property
    def attachment_types(self) -> Any:
        from lfm_tasks.media.readers import MIME_TYPES

        # llm guesses a file's type before we see it, and mistakes some HEIC files for video.
        return MIME_TYPES | {"application/octet-stream", "video/mp4"} if self._has_vision else frozenset()

    def __str__(self) -> str:
        return f"LFM: {self.model_id}"

    def _validate_attachments(self, attachments: list[llm.Attachment] | None = None) -> None:
        """Skip llm's check, because its guess at a type is often wrong. Opening the picture gives an accurate error."""

    def _answer(self, prompt: llm.Prompt, response: Any, conversation: Any) -> Generator[str | StreamEvent, None, None]:
        from lfm_tasks import Reasoning
        from lfm_tasks.answer import answer_stream

        from ..engines import load_for
        from .translate import record_result, schema_of, to_request

        try:
            request = to_request(prompt, schema_of(prompt, conversation))
            # Each command is a new process, so without the disk cache `llm -c` would encode its pictures again.
            engine = load_for(request, roster.resolve(self.model_id), disk_cache=_is_logged_command())
            if dict(prompt.options)["task"]:
                from .template_runner import run_template

                text, result = run_template(prompt, request, engine, is_logged=_is_logged_command())
                record_result(result, request, engine.precision, response)
                if result.reasoning:
                    yield StreamEvent("reasoning", result.reasoning)
                yield text
                return
            with answer_stream(engine, request) as stream:
                for piece in stream.with_reasoning():
                    yield StreamEvent("reasoning", str(piece)) if isinstance(piece, Reasoning) else piece
                record_result(stream.result, request, engine.precision, response)
        except TaskError as error:
            raise (LlmError if click.get_current_context(silent=True) else llm.ModelError)(str(error)) from error


def _is_logged_command() -> bool:
    """Whether llm logs this command. A user who turns the log off does not want image features on disk either."""
    context = click.get_current_context(silent=True)
    if context is None or "no_log" not in context.params:
        return False
    from llm.cli import logs_on

    return bool((logs_on() or context.params.get("log")) and not context.params["no_log"])


class LfmModel(_LfmModelBase, llm.Model):  # type: ignore[override]
    def execute(
        self, prompt: llm.Prompt, stream: bool, response: llm.Response, conversation: llm.Conversation | None
    ) -> Generator[str | StreamEvent, None, None]:
        return self._answer(prompt, response, conversation)


class AsyncLfmModel(_LfmModelBase, llm.AsyncModel):  # type: ignore[override]
    async def execute(
        self, prompt: llm.Prompt, stream: bool, response: llm.AsyncResponse, conversation: llm.AsyncConversation | None
    ) -> AsyncGenerator[str | StreamEvent, None]:
        from lfm_tasks.background import in_thread

        async with aclosing(in_thread(lambda: self._answer(prompt, response, conversation))) as pieces:
            async for piece in pieces:
                yield piece
