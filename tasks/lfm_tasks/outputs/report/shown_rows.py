"""A row in the form that answer.js draws, for the report and the review page."""

import json
from typing import Any

from ..rows import Row, confidence
from .readings import Reading, readings_of

_SHOWN = (
    *("file", "page", "pages", "task", "value", "error", "closed", "model", "seconds", "width", "height"),
    *("checked", "needs_review", "problems"),
)


def shown_row(row: Row) -> dict[str, Any]:
    readings = readings_of(row)
    shown: dict[str, Any] = {name: row.get(name) for name in _SHOWN} | {"confidence": confidence(row)}
    shown["readings"] = {path: _reading_json(reading) for path, reading in readings.items()}
    if row["model_value"] != row["value"]:
        shown["model_value"] = row["model_value"]
    if not row["checked"] and all(reading.probability is None for reading in readings.values()):
        shown["probabilities"] = row["probabilities"]  # The task gave its value other fields than it asked for.
    return shown


def script_json(data: Any) -> str:
    """JavaScript cannot parse NaN, and would round a long number, so both become text."""
    exact = json.loads(json.dumps(data), parse_constant=str, parse_int=lambda n: n if len(n) > 15 else int(n))
    # With every "<" escaped, no text can end the element that holds it.
    return json.dumps(exact, separators=(",", ":")).replace("<", "\\u003c")


def _reading_json(reading: Reading) -> dict[str, Any]:
    parts = {"probability": reading.probability, "corrected": reading.is_corrected or None, "warning": reading.warning}
    known = {name: part for name, part in parts.items() if part is not None}
    return known | (reading.evidence.as_json() if reading.evidence else {})
