"""A quick task for the tests of folder jobs, and helpers that read their results."""

import json
from pathlib import Path

from lfm_tasks import JsonTask

from . import record

SCHEMA = record(word={"type": "string", "pattern": "^[a-z]{6}$"}, n={"type": "integer", "minimum": 0, "maximum": 99})
TASK = JsonTask("Look.", SCHEMA)
INLINE = ("--prompt", "Look.", "--schema", json.dumps(SCHEMA))


def lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def values(rows):
    return sorted((row["file"], row["page"] or 0, json.dumps(row["value"]), row["error"] or "") for row in rows)
