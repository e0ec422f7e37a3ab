"""The options of our models, as llm takes them."""

from typing import Any

import click
import llm
import pydantic

from lfm_tasks.errors import RequestError
from lfm_tasks.options import OPTIONS, plain_errors, pydantic_fields

from .errors import LlmError


class _PlainOptions(llm.Options):
    def __init__(self, /, **options: Any) -> None:
        try:
            with plain_errors(OPTIONS):
                super().__init__(**options)
        except RequestError as error:
            if click.get_current_context(silent=True):  # llm would print it in pydantic's layout.
                raise LlmError(str(error)) from None
            raise


LfmOptions: Any = pydantic.create_model(
    "LfmOptions",
    __base__=_PlainOptions,
    task=(str | None, pydantic.Field(default=None, description="Set by -t lfm:TASK: the task that parses the answer")),
    **pydantic_fields(from_text=True),
)
