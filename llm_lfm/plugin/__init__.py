"""The entry point for llm. It runs on every llm command, so it touches no weights and imports nothing heavy."""

from collections.abc import Callable

import click
import llm


@llm.hookimpl
def register_models(register: Callable[..., None]) -> None:
    from .. import roster
    from .model import AsyncLfmModel, LfmModel

    known = roster.read()
    for name in known.models | known.problems:  # A broken entry is registered too, and raises when used.
        has_vision = name not in known.models or not known.models[name].text_only
        register(LfmModel(name, has_vision=has_vision), AsyncLfmModel(name, has_vision=has_vision))


@llm.hookimpl
def register_embedding_models(register: Callable[..., None]) -> None:
    from .. import roster
    from .embeddings import LfmImageEmbeddings

    for name, spec in roster.read().models.items():
        if not spec.text_only:
            register(LfmImageEmbeddings(name))


@llm.hookimpl
def register_tools(register: Callable[..., None]) -> None:
    from .toolbox import Look

    register(Look)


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
