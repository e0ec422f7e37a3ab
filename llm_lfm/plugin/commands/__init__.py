"""`llm lfm`: parse arguments and print. Each command imports what it needs when it runs."""

import warnings
from typing import Any

import click

from lfm_tasks.errors import TaskError, TaskWarning

from . import check, evaluate, models, report, review, run, search, serve, tasks, xmp


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        usual = warnings.formatwarning

        def format_warning(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> str:
            """Ours are written for users, who need neither a class nor a line number."""
            return f"Warning: {message}\n" if category is TaskWarning else usual(message, category, *place, **more)

        warnings.formatwarning = format_warning
        try:
            return super().invoke(ctx)
        except TaskError as error:
            raise click.ClickException(str(error)) from error
        finally:
            warnings.formatwarning = usual


@click.group(cls=_Group)
def lfm() -> None:
    """Local vision models: LFM2.5-VL and SmolVLM"""


for module in (check, evaluate, models, report, review, run, search, serve, tasks, xmp):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            lfm.add_command(command)
