"""The thresholds that `llm lfm eval --max-error --save` keeps in lfm/thresholds.toml, for runs to apply."""

import os
import tomllib
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from .errors import RequestError, first_line
from .options import refuse_unknown
from .outputs import rows
from .outputs.base import output_errors, replace_file
from .outputs.rows import Answer
from .text_files import read_text
from .user_folder import user_folder

_HEADER = "# Saved by llm lfm eval --max-error --save. To remove a threshold, delete its [[threshold]] table."


@dataclass(frozen=True, slots=True, kw_only=True)
class Threshold:
    """At most `max_error` of the job's answers that reach `confidence` are wrong, at 90% confidence."""

    task: str
    model: str
    job: str  # The job hash. The threshold says nothing about a job with another hash.
    confidence: float
    max_error: float
    note: str = ""  # When it was measured and on what, for whoever reads the file.

    def accepts(self, answer: Answer) -> bool:
        confidence = usable_confidence(answer)
        return confidence is not None and confidence >= self.confidence


def usable_confidence(answer: Answer) -> float | None:
    """Return the model's lowest probability, or None for an answer that no threshold accepts.

    Such an answer failed, has no probabilities, or was cut short and ends in filler.
    """
    return None if answer["error"] or answer["closed"] else rows.confidence(answer)


def thresholds_path() -> Path:
    return user_folder() / "thresholds.toml"


def saved_thresholds(task_name: str) -> list[Threshold]:
    """Return the task's thresholds, one for each job, oldest first. Raises `RequestError` for a damaged file."""
    return [threshold for threshold in _parse(_read()) if threshold.task == task_name]


def save_threshold(threshold: Threshold) -> None:
    """Add the threshold, in place of any that its job had. Comments in the file stay."""
    import tomlkit
    from filelock import FileLock

    path = thresholds_path().resolve()
    with output_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            old = _parse(text := _read())
            # tomlkit would write a new table straight after a last line that has no line end.
            document = tomlkit.parse(f"{text.rstrip() or _HEADER}\n\n")
            if not old:
                document["threshold"] = tomlkit.aot()
            tables: Any = document["threshold"]
            for index in [index for index, saved in enumerate(old) if saved.job == threshold.job]:
                del tables[index]
            table = tomlkit.table() if isinstance(tables, tomlkit.items.AoT) else tomlkit.inline_table()
            table.update(asdict(threshold))
            tables.append(table)
            replace_file(path, [tomlkit.dumps(document).replace("\n", os.linesep).encode(errors="replace")])


def _read() -> str:
    try:
        return read_text(path) if (path := thresholds_path()).exists() else ""
    except (OSError, ValueError) as error:
        raise _damaged(f"{getattr(error, 'strerror', None) or first_line(error)}.") from None


def _parse(text: str) -> list[Threshold]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _damaged(f"It is not valid TOML: {first_line(error)}.") from None
    tables = document.pop("threshold", [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise _damaged(f"It has an unexpected {next(iter(document), 'threshold')!r}. Start each with [[threshold]].")
    by_job: dict[str, Threshold] = {}
    for number, table in enumerate(tables, 1):
        try:
            threshold = _threshold(table)
        except RequestError as error:
            raise _damaged(f"In threshold {number}: {error}") from None
        if by_job.setdefault(threshold.job, threshold) is not threshold:
            raise _damaged(f"Threshold {number} is for the same job as an earlier one.")
    return list(by_job.values())


def _threshold(table: dict[str, Any]) -> Threshold:
    refuse_unknown(table, [field.name for field in fields(Threshold)], "key")
    for field in fields(Threshold):
        value = table.get(field.name, field.default)
        if value is MISSING:
            raise RequestError(f"{field.name} is missing.")
        if field.type is str and not isinstance(value, str):
            raise RequestError(f"{field.name} must be text in quotes; got {value!r}.")
        if field.type is float and not (type(value) in (int, float) and 0 <= value <= 1):
            raise RequestError(f"{field.name} must be a number from 0 to 1; got {value!r}.")
    return Threshold(**table)


def _damaged(cause: str) -> RequestError:
    return RequestError(f"Cannot use {thresholds_path()}. {cause} Fix the file, or delete it and measure again.")
