"""The folder of the user's own settings: the roster and the thresholds."""

import os
from pathlib import Path

import click


def user_folder() -> Path:
    """It lies inside the folder where `llm` keeps its own settings."""
    return Path(os.environ.get("LLM_USER_PATH") or click.get_app_dir("io.datasette.llm")) / "lfm"
