"""The entry point for llm. It runs on every llm command, so it touches no weights and imports nothing heavy."""

from collections.abc import Callable

import click
import llm


@llm.hookimpl
def register_models(register: Callable[..., None]) -> None:
    from . import roster
    from .model import AsyncLfmModel, LfmModel

    known = roster.read()
    for name in known.models | known.problems:  # A broken entry explains itself when it is used.
        register(LfmModel(name), AsyncLfmModel(name))


@llm.hookimpl
def register_template_loaders(register: Callable[..., None]) -> None:
    def lfm(name: str) -> llm.Template:
        """Run a task from `llm lfm tasks`, or your own as lfm:file.py:Name. Give its parameters with -p."""
        from .templates import template_for

        return template_for(name)

    register("lfm", lfm)


@llm.hookimpl
def register_commands(cli: click.Group) -> None:
    from .commands import lfm

    cli.add_command(lfm)
