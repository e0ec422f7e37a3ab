"""A person who works on the review page, without the page."""

import hashlib
import json
from pathlib import Path

from lfm_tasks.outputs import rows
from lfm_tasks.review.entries import Change, Query


def entry_of(review, file):
    [entry] = [entry for entry in review.entries(Query(status="all"), limit=10_000) if entry.row["file"] == file]
    return entry


def change(entry, accept=False, **fields):
    fields = {"" if name == "value" else name: cell for name, cell in fields.items()}
    return Change(id=entry.id, revision=entry.revision, fields=fields, accept=accept)


def correct(review, file, accept=False, **fields):
    """The field `value` is the whole value."""
    [saved] = review.save([change(entry_of(review, file), accept, **fields)])
    return saved


def photo_row(name, confidence, label="cat", content=None, task="classify", **keys):
    """A row as `classify` writes it, for a file that need not exist."""
    answer = rows.failure(None, "tiny", "") | {"value": label, "probabilities": {"category": confidence}}
    answer["distributions"] = {"category": {"cat": 0.5, "dog": 0.5}}
    sha256 = hashlib.sha256((content or name).encode()).hexdigest()
    file = {"file": name, "page": None, "task": task, "uri": f"file:///{name}", "sha256": sha256, "job": "j"}
    unknown = dict.fromkeys(["copy_of", "width", "height", "pages", "size", "mtime_ns"])
    return {"format": 2} | file | answer | unknown | rows.defaults(label, None) | keys


def write_rows(found, out="out.jsonl"):
    with Path(out).open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in found)
    return out
