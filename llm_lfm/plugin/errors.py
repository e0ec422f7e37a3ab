"""The error to raise where llm does not catch `llm.ModelError` itself."""

import click
import llm


class LlmError(click.ClickException, llm.ModelError, ValueError):
    """The command line prints it without a traceback, and Python callers can catch it as `llm.ModelError`."""
