"""An error for the places where llm does not catch its own."""

import click
import llm


class LlmError(click.ClickException, llm.ModelError, ValueError):
    """One line on the command line, and catchable as llm's own in Python."""
