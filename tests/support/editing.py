"""A predictable engine for receipts, and a person who edits a results file with ordinary tools."""

import csv
import io
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

from lfm_tasks import ModelError, Result, read_results, run_folder
from lfm_tasks.presets import Receipt

OUTPUTS = ["out.jsonl", "out.csv", "out.db"]


class ReceiptReader:
    """A user's own engine. Its answer depends on the picture and on `revision`, unless `fixed` says otherwise."""

    def __init__(self, revision="a", *, is_broken=False, **fixed):
        self.revision, self.is_broken, self.fixed, self.asked = revision, is_broken, fixed, 0

    def supports(self, grammar):
        return False

    def generate(self, request):
        self.asked += 1
        if self.is_broken:
            raise ModelError("It is out of order.")
        number = zlib.crc32(f"{request.images[0].digest}{self.revision}".encode()) % 9000 + 1000
        answer = {"company": f"Shop {self.revision}", "date": "2024-03-04", "total": number / 100}
        return Result(text=json.dumps(answer | self.fixed))


def job(out, engine=None, paths="photos", task=None, **options):
    return run_folder({"receipt": task or Receipt()}, engine or ReceiptReader(), paths, out=out, **options)


def by_file(out):
    return {row["file"]: row for row in read_results(out)}


def table(out):
    """The rows as the person sees them."""
    if out.endswith(".jsonl"):
        return [line | (line["value"] or {}) for line in map(json.loads, Path(out).read_bytes().splitlines())]
    if out.endswith(".db"):
        with closing(sqlite3.connect(out)) as database:
            database.row_factory = sqlite3.Row
            return list(map(dict, database.execute("select * from results")))
    text = Path(out).read_bytes().decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=";" if text.startswith("file;") else ","))


def save_csv(out, rows, *, delimiter=",", in_place=False):
    writer = csv.DictWriter(text := io.StringIO(), list({k: 0 for row in rows for k in row}), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    save(out, text.getvalue().encode("utf-8-sig"), in_place=in_place)


def save(out, data, *, in_place=False):
    """Editors save by writing another file and renaming it, or else in place."""
    draft = Path(out if in_place else "draft")
    draft.write_bytes(data)
    draft.replace(out)


def edit(out, files, *, delimiter=",", **cells):
    """Type into the rows of these files. A column that does not exist is added."""
    files = [files] if isinstance(files, str) else files
    if out.endswith(".csv"):
        save_csv(out, [row | cells if row["file"] in files else row for row in table(out)], delimiter=delimiter)
    elif out.endswith(".db"):
        with closing(sqlite3.connect(out)) as database, database:
            for name, cell in cells.items():
                if name not in [column[1] for column in database.execute("pragma table_info(results)")]:
                    database.execute(f"alter table results add column {name}")
                database.executemany(f"update results set {name} = ? where file = ?", [(cell, f) for f in files])
    else:
        lines = list(map(json.loads, Path(out).read_bytes().splitlines()))
        for line in (line for line in lines if line["file"] in files):
            fields = {name: cell for name, cell in cells.items() if name in ("company", "date", "total")}
            line |= {name: cell for name, cell in cells.items() if name not in fields}
            line["value"] = (line["value"] or {}) | fields if fields else line["value"]
        save(out, "".join(json.dumps(line) + "\n" for line in lines).encode())


def shuffle(out, chance, *, in_place=True):
    if out.endswith(".csv"):
        save_csv(out, chance.sample(rows := table(out), len(rows)), in_place=in_place)
    elif out.endswith(".jsonl"):
        lines = Path(out).read_bytes().splitlines(keepends=True)
        save(out, b"".join(chance.sample(lines, len(lines))), in_place=in_place)
    else:
        with closing(sqlite3.connect(out)) as database, database:
            rows = database.execute("select * from results").fetchall()
            database.execute("delete from results")
            insert = f"insert into results values (null{', ?' * (len(rows[0]) - 1)})"
            database.executemany(insert, [row[1:] for row in chance.sample(rows, len(rows))])


def snapshot(out):
    """The bytes that a kill at this moment would leave."""
    if not out.endswith(".db"):
        return Path(out).read_bytes()
    with closing(sqlite3.connect(out)) as database, closing(sqlite3.connect("snapshot")) as copy:
        database.backup(copy)
    return Path("snapshot").read_bytes()
