import csv
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlite_utils

from lfm_tasks import OutputError, read_results, run_folder
from support.jobs import TASK, Giving


def test_no_cell_of_a_csv_can_become_a_formula_and_late_fields_get_columns(engine, photos):
    nasty = {"=a": "=1+1", "b": " +cmd|x", "c": "@SUM(1)", "d": "\t=1", "e": -2.5, "f": ["-1+1", "é"], "file": "-x"}
    shutil.copy("photos/0.jpg", "=evil.jpg")
    run_folder(Giving({"first": 1}, nasty), engine, ["photos/1.png", "=evil.jpg"], out="out.csv", concurrency=1)
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbffile,page,task,first,")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, second = csv.reader(file)
    assert [cell for cell in (*header, *first, *second) if re.match(r"\s*[=+@-]|\t", cell)] == ["-2.5"]
    assert len(first) == len(header) and second[header.index("f")] == "'-1+1, é"
    assert [row["value"] for row in read_results("out.csv")] == [{"first": 1}, nasty]


def test_a_csv_that_a_spreadsheet_saved_again_resumes_and_keeps_the_users_column(engine, photos):
    run_folder(TASK, engine, "photos", out="out.csv", limit=2)
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        table = [
            [row[-1], *row[:-1], note] for row, note in zip(csv.reader(file), ("notes", "check", "fine"), strict=True)
        ]
    with Path("out.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows(table)
    assert run_folder(TASK, engine, "photos", out="out.csv").answered == 4
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["notes"] for row in csv.DictReader(file, delimiter=";")] == ["check", "fine", "", "", "", ""]


def test_sqlite_has_typed_columns_and_a_search_that_follows_replaced_rows(engine, photos):
    answers = ({"total": None, "Text": "train ticket"}, {"total": 4.5, "Text": "boarding passes", "a": {"b": [1]}})
    run_folder(Giving(*answers), engine, "photos", out="out.db", limit=2, concurrency=1)
    table = sqlite_utils.Database("out.db").table("results")
    assert [(row["total"], row["value_text"], row["a_b"]) for row in table.search("boarding pass")] == [
        (4.5, "boarding passes", "[1]")
    ]
    run_folder(Giving("a cat"), engine, "photos", out="out.db", limit=2, seed=1)
    assert (len(list(table.search("boarding"))), len(list(table.search("cat"))), table.count) == (0, 2, 2)


def test_another_programs_database_and_a_newer_format_are_refused(engine, photos):
    sqlite3.connect("theirs.db").execute("create table results (a)").connection.close()
    with pytest.raises(OutputError, match="another program"):
        run_folder(TASK, engine, "photos", out="theirs.db")
    Path("new.jsonl").write_text('{"format": 3, "job": "x"}\n')
    with pytest.raises(OutputError, match="newer llm-lfm"):
        run_folder(TASK, engine, "photos", out="new.jsonl")
