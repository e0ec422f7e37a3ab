"""The command that serves the models over HTTP."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import click

from ...server.settings import KEY_VARIABLE, Settings


@click.command(context_settings={"show_default": True})
@click.option("-m", "--model", "models", multiple=True, help="Serve only these models of the roster; repeatable")
@click.option("--task", "tasks", multiple=True, help="Also serve this task, such as file.py:Name; repeatable")
@click.option("--host", default=Settings.host, help="The IP address to listen on. Any other needs --api-key")
@click.option("--port", default=Settings.port, type=click.IntRange(0, 65535), help="0 is any free port")
@click.option("--api-key", envvar=KEY_VARIABLE, show_envvar=True, help="Every client must send this key")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="Answer to this name; repeatable")
@click.option("--allow-origin", "allowed_origins", multiple=True, metavar="URL", help="Let this site in; repeatable")
@click.option(
    "--ignore-option", "ignored_options", multiple=True, metavar="NAME", help="Skip it in requests; repeatable"
)
@click.option("--threads", type=click.IntRange(1, 1024), help="CPU threads for each model")
@click.option("--memory", "memory_mib", default=Settings.memory_mib, type=click.IntRange(1), help="MiB for all models")
@click.option(
    "--cache",
    "cache_mib",
    default=Settings.cache_mib,
    type=click.IntRange(0, 2**24),
    help="MiB in which each model keeps pictures and prompts for reuse",
)
@click.option(
    "--keep-alive",
    "keep_alive_seconds",
    default=Settings.keep_alive_seconds,
    help="Seconds until an idle model is unloaded; -1 for never",
)
@click.option("--max-requests", default=Settings.max_requests, type=click.IntRange(1, 256), help="Running or waiting")
@click.option(
    "--client-timeout",
    "client_seconds",
    default=Settings.client_seconds,
    type=click.IntRange(1),
    help="Seconds for a client to send its headers, to send its body, or to go on reading",
)
def serve(tasks: Sequence[str], host: str, **given: Any) -> None:
    """Serve the models to OpenAI's and Ollama's clients"""
    from ...server import process
    from ..templates import load_tasks

    served = {}
    for name in tasks:
        for title, task in load_tasks(name, {}).items():
            # A task that a file makes from a built-in one has that one's name, so the route has its name in the file.
            route = name.rpartition(":")[2] if ".py:" in name.lower() and "," not in name else PurePath(title).stem
            if route in served:
                raise click.UsageError(f"Two of the tasks are called {route}. Rename one.")
            served[route] = title, task

    def announce(address: str) -> None:
        click.echo(f"Give Ollama's clients {address}, and OpenAI's {address}/v1. Press Ctrl-C to stop.", err=True)
        click.echo(address)

    process.serve(Settings(tasks=served, host="127.0.0.1" if host == "localhost" else host, **given), announce)
