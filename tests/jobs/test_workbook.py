import csv
import datetime
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import openpyxl
import pydantic
import pytest

from lfm_tasks import TaskWarning
from lfm_tasks.outputs import rows
from lfm_tasks.outputs.report import workbook
from lfm_tasks.presets import Classify, Receipt, Tags
from support import record
from support.editing import OUTPUTS, edit, job
from support.jobs import command

YELLOW, RED = "FFFFEB9C", "FFFFC7CE"
LINES = [{"name": "Tea", "price": "2.50"}, {"name": "Tea", "price": "2.50"}, {"name": "Deposit", "price": "-0.25"}]
BILL = {"company": "Café", "date": "2024-04-03", "total": "4.75", "items": LINES, "adds_up": True}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def row(value, file="a.pdf", task="bill", corrections=None, **keys):
    """A stored row. `value` is the model's."""
    stored = rows.failure(None, "model", "revision") | rows.defaults(value, keys.get("error"))
    stored |= dict.fromkeys(("page", "copy_of", "width", "height", "pages", "size", "mtime_ns", "sha256"))
    stored |= {"format": rows.FORMAT, "file": file, "uri": f"file:///{file!a}", "task": task, "job": "job"}
    return stored | {"value": rows.with_fields(value, corrections or {})} | keys


def sheets(*stored):
    Path("out.jsonl").write_text("".join(rows.dumps(line) + "\n" for line in stored), encoding="utf-8")
    return exported("out.jsonl")


def exported(results):
    """By sheet, each row's cells by their column's title."""
    command("report", results, "--out", "books.xlsx")
    tables = {sheet.title: list(sheet.rows) for sheet in openpyxl.load_workbook("books.xlsx")}
    return {
        name: [{title.value: cell for title, cell in zip(header, cells, strict=True)} for cells in lines]
        for name, (header, *lines) in tables.items()
    }


def values(line):
    return {name: cell.value for name, cell in line.items()}


def marks(line):
    return {name: cell.fill.fgColor.rgb for name, cell in line.items() if cell.fill.patternType}


def test_documents_and_their_lines_have_a_sheet_each():
    book = sheets(
        row(BILL | {"items": LINES[2:]}, "10.pdf"),
        row(None, "3.pdf", error="It has a password."),
        row(BILL, "2.pdf", schema=Receipt(items=True).schema, probabilities={"total": 0.97}),
    )
    assert list(book) == ["bill", "bill items", "About"]
    first, failed, _ = book["bill"]
    assert values(first) == {
        "file": "2.pdf", "document": 1, "company": "Café", "date": datetime.datetime(2024, 4, 3), "total": 4.75,
        "items": 3, "adds_up": True, "status": "answered", "problem": None, "confidence": 0.97,
    }  # fmt: skip
    assert [failed[name].value for name in ("total", "status", "problem")] == [None, "failed", "It has a password."]
    assert (marks(first), marks(failed)) == ({}, {"status": RED})
    assert [tuple(values(line).values()) for line in book["bill items"]] == [
        ("2.pdf", 1, 1, "Tea", 2.5),
        ("2.pdf", 1, 2, "Tea", 2.5),
        ("2.pdf", 1, 3, "Deposit", -0.25),
        ("10.pdf", 3, 1, "Deposit", -0.25),
    ]
    sheet = first["file"].parent
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("B2", "A1:J4")
    assert sheet.column_dimensions[first["date"].column_letter].width > len("2024-04-03")
    assert "below 80%" in book["About"][0]["meaning"].value


NUMBER, TEXT = {"type": "number"}, {"type": "string"}
DATE, MOMENT = TEXT | {"format": "date"}, TEXT | {"format": "date-time"}
TYPED = [
    (NUMBER, "12.50", 12.5, "#,##0.00"),
    (NUMBER, "-0.125", -0.125, "#,##0.000"),
    (NUMBER, "3", 3, "0"),
    (NUMBER | {"multipleOf": 0.01}, 4.9, 4.9, "#,##0.00"),
    (NUMBER, 1e-9, 1e-9, "General"),
    ({"type": "integer"}, 4006381333931, 4006381333931, "0"),
    (pydantic.TypeAdapter(Decimal | None).json_schema(), "1234.50", 1234.5, "#,##0.00"),
    ({"type": "boolean"}, False, False, '"TRUE";"TRUE";"FALSE"'),
    (DATE, "1900-03-01", datetime.datetime(1900, 3, 1), "yyyy-mm-dd"),
    (MOMENT, "2024-04-03T09:30:00", datetime.datetime(2024, 4, 3, 9, 30), "yyyy-mm-dd hh:mm:ss"),
    (TEXT | {"format": "time"}, "09:30:00", datetime.time(9, 30), "hh:mm:ss"),
    (None, "12.50", 12.5, "#,##0.00"),
    (None, "2024-04-03", datetime.datetime(2024, 4, 3), "yyyy-mm-dd"),
    (NUMBER, 12345678901234567890, "12345678901234567890", "@"),
    (NUMBER, float("nan"), "NaN", "@"),
]
STAYING_TEXT = [
    *((TEXT, text) for text in ("007", "1E5", "12.50", "4711", "2024-04-03", "TRUE", "  padded ", "two\nlines")),
    *((None, text) for text in ("007", "1E5", "4711", "01.10", "12345678901234567890", "2024-02-30")),
    *((TEXT, text) for text in ("=1+1", "{=1+1}", "+1", "@A1", "#N/A", "http://example.com/", "mailto:a@example.com")),
    (TEXT, "<r><t>markup</t></r>"),
    (NUMBER, "1234567890123456.78"),
    (DATE, "1899-12-31"),
    (MOMENT, "2024-04-03T09:30:00+02:00"),
    (MOMENT, "2024-04-03T09:30:00Z"),
]


def test_a_cell_has_its_fields_type_unless_that_would_change_it():
    cases = TYPED + [(schema, text, text, "@") for schema, text in STAYING_TEXT]
    schema = record(**{f"f{number}": case[0] for number, case in enumerate(cases) if case[0]})
    (line,) = sheets(row({f"f{number}": case[1] for number, case in enumerate(cases)}, schema=schema))["bill"]
    for number, (_, _, content, number_format) in enumerate(cases):
        cell = line[f"f{number}"]
        assert (cell.value, type(cell.value), cell.number_format) == (content, type(content), number_format)
        assert cell.data_type not in "fe" and not cell.hyperlink


def test_types_are_found_through_references_and_inside_objects_and_lists():
    class Part(pydantic.BaseModel):
        code: str
        count: Decimal

    class Order(pydantic.BaseModel):
        main: Part | None
        parts: list[Part]

    part = {"code": "1.10", "count": "2"}
    first = row({"main": part, "parts": [part]}, schema=Order.model_json_schema())
    book = sheets(first, row({"main": None, "parts": []}, "b.pdf"))
    assert [list(values(line).items())[2:5] for line in book["bill"]] == [
        [("main.code", "1.10"), ("main.count", 2), ("parts", 1)],
        [("main.code", None), ("main.count", None), ("parts", 0)],
    ]
    assert [(line["code"].value, line["count"].value) for line in book["bill parts"]] == [("1.10", 2)]


def test_unsure_cells_are_marked_until_a_person_has_checked_them():
    unsure = {
        "probabilities": {"company": 0.8, "date": 0.7999, "total": 0.3, "items": 0.5, "items.2.price": 0.41},
        "evidence": {"total": {"page": 3, "box": [0, 0, 1, 1], "text": "4,75 €"}},
    }
    book = sheets(
        row(BILL, "1.pdf", **unsure),
        row(BILL, "2.pdf", corrections={"total": "5.75"}, **unsure),
        row(BILL, "3.pdf", checked=True, **unsure),
        row(BILL, "4.pdf", corrections={"items": LINES[1:]}, **unsure),
        row(BILL, "5.pdf", corrections={"items": [*LINES[:2], LINES[2] | {"price": "1.00"}]}, **unsure),
    )
    first, corrected, checked, *_ = book["bill"]
    assert marks(first) == dict.fromkeys(("date", "total", "items", "status"), YELLOW)
    assert first["total"].comment.text == "Confidence 30%. Printed on page 3: 4,75 €"
    assert first["date"].comment.text == "Confidence 79%."
    assert (corrected["total"].value, corrected["total"].comment) == (5.75, None)
    assert (set(marks(corrected)), corrected["confidence"].value) == ({"date", "items", "status"}, 0.41)
    assert (marks(checked), checked["status"].value, checked["confidence"].value) == ({}, "checked", None)
    marked = [(line["file"].value, line["line"].value, *marks(line)) for line in book["bill items"] if marks(line)]
    assert marked == [("1.pdf", 3, "price"), ("2.pdf", 3, "price")]


def test_amounts_that_do_not_add_up_and_answers_that_were_cut_short_are_marked():
    wrong = BILL | {"adds_up": False}
    book = sheets(row(wrong), row(wrong, "b.pdf", corrections={"total": "1.00"}), row(BILL, "c.pdf", closed=True))
    assert [line["status"].value for line in book["bill"]] == ["does not add up", "corrected", "cut short"]
    assert [marks(line).get("adds_up") for line in book["bill"]] == [RED, RED, None]
    assert "before the row was corrected" in book["bill"][1]["adds_up"].comment.text


@pytest.mark.parametrize("out", OUTPUTS)
def test_corrections_and_own_columns_come_from_every_format(photos, out):
    job(out, limit=2)
    edit(out, "photos/0.jpg", total="1234.50", account="0815", status="paid")
    edit(out, "photos/1.png", total="twelve")
    with pytest.warns(TaskWarning, match="needs review"):
        first, second = map(values, exported(out)["receipt"])
    assert [first[name] for name in ("total", "account", "status (2)")] == [1234.5, "0815", "paid"]
    assert first.keys() - {"account", "status (2)"} == {
        *("file", "company", "date", "total", "items", "adds_up", "status", "problem", "confidence")
    }
    assert second["status"] == "needs review" and "total is not used" in second["problem"]


def test_values_without_fields():
    labels = Classify(["1.5", "2.5"]).schema
    book = sheets(
        row("1.5", task="classify", schema=labels, probabilities={"category": 0.6}, page=2),
        row(["cat", "=dog"], task="tags", schema=Tags().schema, probabilities={"tags": 0.9}),
        row("A cat.", task="caption"),
        row([{"label": "cat", "box": [1, 2, 3, 4]}], task="detect", probabilities={"objects.0.label": 0.2}),
    )
    assert [book[task][0]["value"].value for task in ("classify", "tags", "caption")] == ["1.5", "cat, =dog", "A cat."]
    assert (book["classify"][0]["page"].value, marks(book["classify"][0])["value"]) == (2, YELLOW)
    (found,) = book["detect items"]
    assert (found["label"].value, found["box"].value, marks(found)) == ("cat", "[1, 2, 3, 4]", {"label": YELLOW})


@pytest.mark.parametrize("ending", ["jsonl", "csv", "db"])
def test_released_results_have_no_schema_and_still_export(ending):
    (source,) = Path(__file__).parents[1].glob(f"released/*/results.{ending}")
    book = exported(shutil.copy(source, source.name))
    answers = {task: {line["value"].value for line in book[task]} for task in ("caption", "classify")}
    assert answers == {"caption": {"1" * 22, None}, "classify": {"dog", None}}


def test_text_that_excel_cannot_hold():
    odd, evidence = "a\0b\x1b\ud83d\uffff\r\nc", {"page": 1, "box": [0, 0, 1, 1], "text": "\x07\udc80" + "x" * 40_000}
    value = {odd: odd, "long": "😀" * 20_000, "file": "own", "Long": 1}
    (line,) = sheets(row(value, "\x1b.pdf", probabilities={odd: 0.1}, evidence={odd: evidence}))["bill"]
    escaped = "a\\x00b\\x1b\\ud83d\\uffff\nc"
    assert (line["file"].value, line["value.file"].value, line["Long (2)"].value) == ("\\x1b.pdf", "own", 1)
    assert line[escaped].value == escaped and "page 1: \\x07\\udc80xxx" in line[escaped].comment.text
    assert line["long"].value == "😀" * 16_383 + "…" and "20,000 characters" in line["long"].comment.text
    assert line["long"].alignment.wrap_text and line["long"].parent.row_dimensions[2].height == 90


def test_any_task_name_gives_a_valid_sheet_name():
    tasks = ["", "'a/b[c]:*?\\'", "About", "History", "X" * 40, "x" * 41, "😀" * 20]
    assert list(sheets(*(row("text", task=task) for task in tasks))) == [
        *("results", "a_b_c_____", "About", "History (2)", "X" * 30 + "…", "x" * 26 + "… (2)", "😀" * 15 + "…"),
        "About (2)",
    ]


def test_a_long_table_goes_on_in_another_sheet_and_has_only_so_many_notes(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 6)
    monkeypatch.setattr(workbook, "MAX_NOTES", 4)
    with pytest.warns(TaskWarning, match="5 marked cells, and only the first 4"):
        book = sheets(*(row(number, f"{number}.jpg", probabilities={"value": 0.1}) for number in range(7)))
    assert [[line["value"].value for line in book[name]] for name in ("bill", "bill (2)")] == [[0, 1, 2, 3, 4], [5, 6]]
    assert [bool(line["value"].comment) for line in book["bill"]] == [True] * 4 + [False]
    assert all("value" in marks(line) for line in book["bill"])
    monkeypatch.setattr(workbook, "MAX_COLUMNS", 4)
    assert "needs 5 columns" in command("report", "out.jsonl", "--out", "books.xlsx", code=1)


def test_a_workbook_replaces_only_one_that_nobody_has_saved_or_opened():
    assert list(sheets()) == ["About"]
    assert sheets(row("new"))["bill"][0]["value"].value == "new"
    for lock in map(Path, ("~$books.xlsx", ".~lock.books.xlsx#")):
        lock.touch()
        assert "Close it" in command("report", "out.jsonl", "--out", "books.xlsx", code=1)
        lock.unlink()
    openpyxl.load_workbook("books.xlsx").save("books.xlsx")
    Path("link.xlsx").hardlink_to("out.jsonl")
    for path in map(Path, ("books.xlsx", "link.xlsx", "out.jsonl")):
        before = path.read_bytes()
        assert "left alone" in command("report", "out.jsonl", "--out", path.name, code=1)
        assert path.read_bytes() == before
    assert "Cannot write" in command("report", "out.jsonl", "--out", "missing/books.xlsx", code=1)


def test_the_ending_chooses_the_format():
    sheets(row("text"))
    for name in ("books.xls", "books.CSV", "books.pdf"):
        assert ".html or .xlsx" in command("report", "out.jsonl", "--out", name, code=1) and not Path(name).exists()
    for name, start in (("BOOKS2.XLSX", b"PK"), ("page.htm", b"<!doctype"), ("page", b"<!doctype")):
        command("report", "out.jsonl", "--out", name)
        assert Path(name).read_bytes().startswith(start)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_shows_the_cells_as_they_were_meant():
    value = {"total": "1234.50", "date": "2024-04-03", "code": "007", "name": "=1+1", "paid": False}
    sheets(row(value, probabilities={"code": 0.1}))
    office = ["soffice", f"-env:UserInstallation={Path('profile').absolute().as_uri()}", "--headless", "--convert-to"]
    for kind in ("csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true", "xlsx"):
        subprocess.run([*office, kind, "--outdir", "saved", "books.xlsx"], check=True)
    _, cells = csv.reader(Path("saved/books.csv").read_text("utf-8").splitlines())
    assert cells[1:6] == ["1,234.50", "2024-04-03", "007", "=1+1", "FALSE"]
    assert "left alone" in command("report", "out.jsonl", "--out", "saved/books.xlsx", code=1)
