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
def register_commands(cli: click.Group) -> None:
    from .commands import lfm

    cli.add_command(lfm)
