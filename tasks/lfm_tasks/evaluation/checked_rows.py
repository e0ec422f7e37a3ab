"""Take the rows that a person has checked in a results file as labels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import RequestError
from ..outputs import rows
from ..outputs.base import output_errors
from ..outputs.corrections import has_unused_correction, is_all_checked
from ..outputs.current_rows import CurrentRows
from ..outputs.results import existing_output
from ..outputs.rows import Row
from .labels import Case, derived_keys, flattened, is_within

_HEAD_BYTES = 2**20


@dataclass(frozen=True, kw_only=True)
class CheckedRows:
    """One task's labels from a results file. `model`, `schema` and `per` describe the job that made most rows."""

    cases: list[Case]  # The checked rows, and those that were drawn for the audit sample.
    left_out: list[str]  # Each names a row, and says why its label cannot be used.
    is_complete: bool  # Every row is checked. So none was picked, and each counts as a random one.
    jobs: frozenset[str]  # The job hashes of all the task's rows.
    model: str
    schema: Mapping[str, Any]  # Results of format 1 have none.
    per: str | None


def is_results_file(path: Path) -> bool:
    """Go by the content, because label files end in .csv and .jsonl too."""
    if not path.is_file():
        return False
    with output_errors(path, "read"), path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"").lower()  # Without its zeros, UTF-16 reads as ASCII.
    has_row = all(key in head for key in (b'"format"', b'"job"', b'"mtime_ns"'))
    return has_row or head.startswith(b"sqlite format 3") or rows.WHOLE_ROW.encode() in head


def read_checked_rows(path: Path, task: str, schema: Mapping[str, Any]) -> CheckedRows:
    """`schema` stands in for that of a job which has stored none."""
    with output_errors(path, "read"), CurrentRows(existing_output(path)) as current:
        jobs: Counter[str] = Counter()
        samples: dict[str, Row] = {}
        kept, is_complete = [], True
        for row in current.rows("task = ?", task):
            jobs[job := row["job"].removesuffix(rows.SIMILAR_SUFFIX)] += 1
            if job not in samples or row["width"]:  # A file that could not be opened says nothing about its pages.
                samples[job] = row
            # Nobody can check a failed row's answer, so it does not keep the others from counting.
            is_complete &= bool(row["checked"] or row["error"] or row["stale"])
            kept += [row] if row["checked"] or row["audit"] or row["error"] else []
        if not jobs:
            others = ", ".join(dict.fromkeys(row["task"] for row in current.rows())) or "none"
            raise RequestError(f"{path} has no rows of the task {task}. Its tasks are: {others}.")
        schemas = {job: current.schema(task, job) or current.schema(task, job + rows.SIMILAR_SUFFIX) for job in jobs}
    if not any(row["checked"] for row in kept):
        raise RequestError(f"Nobody has checked a row of {task} in {path}. Check some with: llm lfm review {path}")
    cases, left_out, sha256_of = [], [], cache(lambda file: rows.sha256_at(file.absolute().as_uri()))
    for row in (row for row in kept if row["checked"] or row["audit"] or is_complete):
        places = rows.possible_paths(row, path)
        seen = row["checked_content"] or row["sha256"]
        file = next((place for place in places if seen and sha256_of(place) == seen), None)
        if row["stale"] or file is None:
            why = "has changed" if any(map(sha256_of, places)) else "is missing"
            left_out.append(f"{rows.place_of(row)}: {row['stale'] or f'The file {why}.'}")
        elif has_unused_correction(row):  # It has no sound label, and so counts as unchecked.
            left_out.append(f"{rows.place_of(row)}: {row['problems'][0]}")
            cases.append(_case(row | {"checked": False}, file, {}, is_random=row["audit"] or is_complete))
        else:
            own_schema = schemas[row["job"].removesuffix(rows.SIMILAR_SUFFIX)] or schema
            cases.append(_case(row, file, own_schema, is_random=row["audit"] or is_complete))
    usual = samples[jobs.most_common(1)[0][0]]
    return CheckedRows(
        cases=cases,
        left_out=left_out,
        is_complete=is_complete,
        jobs=frozenset(jobs),
        model=rows.first_answer_of(usual)["model"],
        schema=schemas[jobs.most_common(1)[0][0]],
        per=("document" if _is_document(usual) else "page") if usual["width"] else None,
    )


def _case(row: Row, file: Path, schema: Mapping[str, Any], *, is_random: bool) -> Case:
    """Only what the person typed or vouched for is a label. Any other field may hold an answer that they never saw."""
    fields, derived = flattened(row["value"]), derived_keys(row["value"], schema)
    known = rows.with_fields(row["value"] if is_all_checked(row) else None, row["corrections"])
    labels = {
        name: value for name, value in flattened(known).items() if row["checked"] and not _is_under(name, derived)
    }
    return Case(
        file,
        labels,
        page=None if _is_document(row) else row["page"] or 1,
        row=row,
        is_random=is_random,
        is_checked=bool(labels) and all(_is_under(name, [*labels, *derived]) for name in fields),
    )


def _is_under(name: str, others: Iterable[str]) -> bool:
    return any(is_within(name, other) for other in others)


def _is_document(row: Row) -> bool:
    return bool(row["pages"] and not row["page"])
