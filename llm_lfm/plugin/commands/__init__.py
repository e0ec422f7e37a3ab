"""`llm lfm`: parse arguments and print. Each command imports what it needs when it runs."""

from typing import Any

import click

from lfm_tasks.errors import TaskError

from . import check, evaluate, models, report, review, run, search, tasks, xmp


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TaskError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Group)
def lfm() -> None:
    """Local vision models: LFM2.5-VL and SmolVLM"""


for module in (check, evaluate, models, report, review, run, search, tasks, xmp):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            lfm.add_command(command)
