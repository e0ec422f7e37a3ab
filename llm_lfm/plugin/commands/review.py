"""The command that serves the page on which a person checks and corrects results."""

import os
import sys
import threading

import click

from .terminal import printable


@click.command()
@click.argument("results")
@click.option("--port", type=click.IntRange(0, 65535), help="The port on 127.0.0.1. Default: a free one")
def review(results: str, port: int | None) -> None:
    """Check and correct RESULTS in your browser, least sure first"""
    from lfm_tasks.review.server import serve

    def announce(address: str) -> None:
        click.echo(f"Reviewing {printable(results)}. Each edit is saved at once. Press Ctrl-C to stop.", err=True)
        click.echo(address)
        if _has_browser():
            import webbrowser

            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    serve(results, port, announce, lambda: click.echo(f"Stopped. Closing {printable(results)}.", err=True))


def _has_browser() -> bool:
    """With no screen, Python would start a text browser, which takes over the terminal and cannot show the page."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
