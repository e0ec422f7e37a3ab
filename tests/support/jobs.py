"""A quick task for the tests of folder jobs, and helpers that read their results."""

import json
from pathlib import Path

from click.testing import CliRunner

from lfm_tasks import JsonTask
from lfm_tasks.outputs.rows import confidence
from lfm_tasks.thresholds import Threshold
from llm_lfm.plugin.commands import lfm

from . import record

SCHEMA = record(word={"type": "string", "pattern": "^[a-z]{6}$"}, n={"type": "integer", "minimum": 0, "maximum": 99})
TASK = JsonTask("Look.", SCHEMA)
INLINE = ("--prompt", "Look.", "--schema", json.dumps(SCHEMA))


class Giving:
    """A task that ignores the model's text and returns each of `answers` in turn. The last one then repeats."""

    prompt, schema = TASK.prompt, TASK.schema

    def __init__(self, *answers):
        self._answers = list(answers)

    def parse(self, raw):
        return self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]


def command(*arguments, code=0):
    result = CliRunner().invoke(lfm, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def values(rows):
    return sorted((row["file"], row["page"] or 0, json.dumps(row["value"]), row["error"] or "") for row in rows)


def threshold_for(row):
    """A threshold for the row's job that the row only just reaches."""
    return Threshold(task=row["task"], model=row["model"], job=row["job"], confidence=confidence(row), max_error=0.05)
