import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlite_utils

from lfm_tasks import JsonTask, OutputError, TaskWarning, read_results, run_folder
from lfm_tasks.jobs import scanner
from lfm_tasks.presets import Classify, Receipt
from support import noise, record
from support.editing import OUTPUTS, ReceiptReader, by_file, edit, job, save, save_csv, table
from support.jobs import INLINE, Giving, command

A, B = "photos/0.jpg", "photos/1.png"
TABLES = OUTPUTS[1:]
pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")


@pytest.mark.parametrize(
    ("delimiter", "field", "typed", "value"),
    [
        (";", "total", "1234,56", "1234.56"),
        (";", "total", "1.234,5 €", "1234.50"),
        (";", "total", "1.234", "1234.00"),
        (",", "total", "1,234", "1234.00"),
        (",", "total", "(12.5)", "-12.50"),
        (",", "total", "", None),
        (";", "date", "3.4.24", "2024-04-03"),
        (";", "date", "03/04/2024", "2024-04-03"),
        (",", "date", "4/30/2024", "2024-04-30"),
        (",", "date", "3. Mai 2024", "2024-05-03"),
        (",", "company", "007", "007"),
        (",", "company", "'=Mine", "=Mine"),
    ],
)
def test_a_cell_is_read_as_typed_and_stays_as_typed(photos, delimiter, field, typed, value):
    job("out.csv", limit=2)
    edit("out.csv", A, delimiter=delimiter, **{field: typed})
    for engine in (None, ReceiptReader(), ReceiptReader("b")):
        engine and job("out.csv", engine, limit=2)
        row = by_file("out.csv")[A]
        assert (row["value"], row["checked"], row["problems"]) == (row["model_value"] | {field: value}, True, [])
        assert table("out.csv")[0][field] == typed and not by_file("out.csv")[B]["checked"]
    assert table("out.csv")[0]["llm_lfm_status"] == "corrected"


@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.parametrize(
    ("field", "typed"), [("total", "twelve"), ("total", "1.005"), ("date", "2024-02-30"), ("company", "x" * 200)]
)
def test_a_correction_that_breaks_the_schema_is_reported_and_stays_until_it_is_mended(photos, out, field, typed):
    job(out, limit=2)
    edit(out, B, **{field: typed})
    with pytest.warns(TaskWarning, match=f"'photos/1.png' needs review. The correction of {field} is not used"):
        row = by_file(out)[B]
    assert row["value"] == row["model_value"] and row["needs_review"]
    summary = job(out, ReceiptReader("b"), limit=2)
    assert (summary.unused_corrections, summary.first_problems[0][0], table(out)[1][field]) == (1, B, typed)
    edit(out, B, **{field: (mended := "2024-02-28" if field == "date" else "5.00")})
    assert job(out, ReceiptReader("b"), limit=2).needs_review == 0 and by_file(out)[B]["value"][field] == mended


def test_the_command_names_a_broken_correction_and_escapes_file_names(tiny, photos):
    Path(A).rename(name := "photos/\x1b[31m.jpg")
    command("run", *INLINE, "photos", "-m", tiny, "--out", "out.csv")
    edit("out.csv", name, n="500")
    printed = command("run", *INLINE, "photos", "-m", tiny, "--out", "out.csv", code=1)
    assert "\\x1b[31m.jpg': The correction of n is not used: 500 is greater than the maximum of 99" in printed


def test_a_typed_date_that_could_be_two_is_not_guessed(photos):
    job("out.csv", limit=2)
    edit("out.csv", A, date="03/04/2024")
    assert "could be 2024-04-03 or 2024-03-04" in by_file("out.csv")[A]["problems"][0]


@pytest.mark.parametrize("out", TABLES)
def test_labels_lists_and_whole_values_are_corrected_in_the_value_column(engine, photos, out):
    tasks = {"classify": Classify(["cat", "dog", "Bird"]), "tags": Giving(["a", "b"]), "caption": Giving("A cat.")}
    run_folder(tasks, engine, [A, B], out=out, concurrency=1)
    edit(out, A, value="bird")
    edit(out, B, value="x, y")
    rows = {(row["file"], row["task"]): row for row in read_results(out)}
    assert [rows[A, task]["value"] for task in tasks] == ["Bird", ["bird"], "bird"]
    assert [rows[B, task]["value"] for task in ("tags", "caption")] == [["x", "y"], "x, y"]
    assert "'x, y' is not one of" in rows[B, "classify"]["problems"][0]
    assert "would add tag 'bird'" in command("xmp", out, "--dry-run", code=1).lower()
    command("report", out)
    assert "Bird" in Path("out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("out", TABLES)
def test_line_items_and_the_json_of_the_value_can_be_edited(photos, out):
    engine, task = ReceiptReader(items=[{"name": "Tea", "price": 1.5}]), Receipt(items=True)
    job(out, engine, task=task, limit=2)
    edit(out, A, items='[{"name": "7", "price": "2.50"}]')
    edit(out, B, value=table(out)[1]["value"].replace("Shop a", "Mine"))
    job(out, ReceiptReader("b", date="2020-01-01", items=[]), task=task, limit=2)
    rows = by_file(out)
    assert (rows[A]["corrections"], rows[B]["corrections"]) == (
        {"items": [{"name": "7", "price": "2.50"}]},
        {"company": "Mine"},
    )
    assert [row["company"] for row in table(out)] == ["Shop b", "Mine"] and not rows[A]["problems"]


def test_sqlite_finds_a_correction_at_once_and_after_the_next_run(photos):
    job("out.db")
    edit("out.db", B, company="Bakery")
    for _ in range(2):
        with closing(sqlite_utils.Database("out.db")) as database:
            assert [row["file"] for row in database.table("results").search("bakeries")] == [B]
            assert len(list(database.table("results").search("shop"))) == 5
            database.execute("insert into results_fts (results_fts, rank) values ('integrity-check', 1)")
        job("out.db")


@pytest.mark.parametrize("answers", [(12, "007", 4.5), ("007", 12, 4.5)])
def test_sqlite_stores_each_value_with_its_own_type(engine, photos, answers):
    run_folder(Giving({"code": answers[0]}), engine, A, out="out.db")
    with closing(sqlite3.connect("out.db")) as database:
        database.executescript("create view mine as select code from results; create index i on results (code)")
    run_folder(Giving(*({"code": answer} for answer in answers[1:])), engine, "photos", out="out.db", limit=3)
    with closing(sqlite3.connect("out.db")) as database:
        assert sorted(map(repr, database.execute("select * from mine"))) == sorted(repr((a,)) for a in answers)
    assert not any(row["checked"] for row in read_results("out.db"))


@pytest.mark.parametrize("out", OUTPUTS)
def test_a_failed_row_can_be_filled_in_by_hand(photos, out):
    job(out, paths=A)
    assert job(out, ReceiptReader(is_broken=True), limit=2).errors == 1
    edit(out, B, total="7.50")
    assert job(out, limit=2).errors == 0
    row = by_file(out)[B]
    assert (row["value"]["total"], row["value"]["company"], row["error"]) == ("7.50", None, None)
    job(out, limit=2, retry_failed=True)
    assert [by_file(out)[B]["value"][field] for field in ("total", "company")] == ["7.50", "Shop a"]


@pytest.mark.parametrize("out", TABLES)
def test_the_status_cell_vouches_for_a_row_and_clears_its_flag(photos, out):
    job(out, limit=2)
    edit(out, A, llm_lfm_status="ok, Monday")
    noise(seed=50).save(A)
    assert job(out, ReceiptReader("b"), limit=2).needs_review == 1
    assert [row["company"] for row in table(out)] == ["Shop a", "Shop b"]
    assert "picture has changed" in table(out)[0]["llm_lfm_status"]
    edit(out, A, llm_lfm_status=None)
    assert job(out, ReceiptReader("b"), limit=2).needs_review == 0 and by_file(out)[A]["value"]["company"] == "Shop a"


@pytest.mark.parametrize("out", TABLES)
def test_rows_and_columns_of_the_users_own_stay(photos, out):
    job(out, limit=2)
    edit(out, A, checked="by me", tax="2,5")
    copy = table(out)[0] | {"total": "1.11"}
    if out == "out.csv":
        save_csv(out, [*table(out), copy])
        save(out, Path(out).read_bytes() + b"TOTAL,,,,,=SUM(F2:F3)")
    else:
        with closing(sqlite_utils.Database(out)) as database:
            database.table("results").insert_all([copy | {"id": None}, {"file": "TOTAL", "total": "=SUM(F2:F3)"}])
    task = JsonTask("Read.", record(company={"type": "string"}, tax={"type": "number"}))
    job(out, ReceiptReader("b", tax=9), task=task, limit=3)
    shown = [(row["file"], row["total"] or None, row["checked"] or None) for row in table(out)]
    assert shown[2:4] == [(A, "1.11", "by me"), ("TOTAL", "=SUM(F2:F3)", None)] and shown[0][2] == "by me"
    assert [row["value"]["tax"] for row in read_results(out)] == [2.5, 9, 9]


@pytest.mark.parametrize("out", OUTPUTS[:2])
def test_a_search_and_replace_in_the_whole_file_is_a_correction(photos, out):
    job(out, limit=1)
    save(out, Path(out).read_bytes().replace(b"Shop a", b"Bakery"))
    job(out, ReceiptReader("b"), limit=1)
    assert by_file(out)[A]["value"]["company"] == "Bakery"


def test_a_deleted_column_is_no_correction(photos):
    job("out.csv", limit=1)
    save_csv("out.csv", [{name: cell for name, cell in table("out.csv")[0].items() if name != "company"}])
    job("out.csv", limit=2)
    assert [(row["value"]["company"], row["checked"]) for row in read_results("out.csv")] == [("Shop a", False)] * 2


def test_a_sort_that_left_out_a_column_stops_the_run(photos):
    job("out.csv", limit=2)
    first, second = table("out.csv")
    save_csv(
        "out.csv", [second | {"llm_lfm_row": first["llm_lfm_row"]}, first | {"llm_lfm_row": second["llm_lfm_row"]}]
    )
    before = Path("out.csv").read_bytes()
    with pytest.raises(OutputError, match="Undo the sort"):
        job("out.csv")
    assert Path("out.csv").read_bytes() == before


@pytest.mark.parametrize("limit", [32_767, 300])
def test_a_cell_that_a_spreadsheet_cut_repeats_no_row(engine, photos, limit):
    """At 300 characters the stored row itself is cut, as that of a long answer of format 1 is."""
    task = Giving({"text": "é word " * (9000 if limit > 300 else 30)})
    run_folder(task, engine, A, out="out.csv")
    save_csv("out.csv", [{name: cell[:limit] for name, cell in table("out.csv")[0].items()} | {"note": "mine"}])
    assert [run_folder(task, engine, A, out="out.csv").answered for _ in range(2)] == [limit == 300, 0]
    [row], [cells] = read_results("out.csv"), table("out.csv")
    assert (row["value"], row["checked"], cells["note"]) == (task.parse(""), False, "mine")


@pytest.mark.parametrize(
    ("title", "line_end", "encoding"),
    [("sep=,\n", "\r\n", "utf-8"), ("Receipts of 2024,,\n\n", "\r", "cp1252"), ("", "\n", "utf-16")],
)
def test_a_csv_opens_however_it_was_saved(photos, title, line_end, encoding):
    job("out.csv", engine := ReceiptReader(company="Café 日本"), limit=2)
    edit("out.csv", B, company="Müller")
    text = title + Path("out.csv").read_text(encoding="utf-8-sig")
    save("out.csv", text.replace("\n", line_end).encode(encoding, "replace"))
    assert job("out.csv", engine, limit=3).answered == 1
    assert [row["value"]["company"] for row in read_results("out.csv")] == ["Café 日本", "Müller", "Café 日本"]
    assert Path("out.csv").read_text(encoding="utf-8-sig").startswith(title + "file,")


def test_a_last_line_that_a_person_broke_is_not_dropped_as_half_written(photos):
    job("out.jsonl", limit=1)
    save("out.jsonl", Path("out.jsonl").read_bytes().replace(b'"Shop a"', b"Mine", 1).rstrip())
    with pytest.raises(OutputError, match=r"line 1"):
        job("out.jsonl")


@pytest.mark.parametrize("out", OUTPUTS)
def test_an_error_never_replaces_an_answer(photos, out):
    noise().save("photos/scan.pdf", save_all=True, append_images=[noise(seed=1)])
    job(out)
    before = {(row["file"], row["page"]): row["value"] for row in read_results(out)}
    summary = job(out, ReceiptReader("b", is_broken=True))
    assert (summary.errors, summary.replaced) == (8, 0) and "earlier answer is kept" in summary.first_errors[0][1]
    whole = Path("photos/scan.pdf").read_bytes()
    Path("photos/scan.pdf").write_bytes(whole[:50])
    assert job(out).needs_review == 2
    assert {(row["file"], row["page"]): row["value"] for row in read_results(out)} == before
    Path("photos/scan.pdf").write_bytes(whole)
    assert ((summary := job(out)).needs_review, summary.errors, summary.answered) == (0, 0, 0)


@pytest.mark.parametrize("out", OUTPUTS)
def test_a_corrected_row_outlives_its_page_and_its_name(photos, out):
    noise().save("photos/scan.pdf", save_all=True, append_images=[noise(seed=1)])
    job(out)
    edit(out, ["photos/scan.pdf", A], total="1.00")
    noise(seed=3).save("photos/scan.pdf")
    Path(B).replace(A)
    assert [job(out).needs_review, job(out).total_files] == [3, 0]
    assert [row["value"]["total"] for row in read_results(out) if row["needs_review"]] == ["1.00"] * 3
    assert [row["checked"] for row in read_results(out) if row["file"] == A] == [True, False]


def test_deleting_the_original_of_a_copy_leaves_one_row_with_its_correction(photos):
    shutil.copy(A, "photos/copy.jpg")
    job("out.csv")
    edit("out.csv", A, total="1.00")
    assert not by_file("out.csv")["photos/copy.jpg"]["checked"]
    Path(A).unlink()
    Path(B).unlink()
    job("out.csv")
    rows = by_file("out.csv")
    assert (A in rows, B in rows, rows["photos/copy.jpg"]["value"]["total"]) == (False, True, "1.00")


def test_a_drive_that_is_not_mounted_keeps_its_rows_and_takes_them_to_a_new_mount_point(photos, monkeypatch):
    """The mount table is the one thing that a test cannot set up without root."""
    mounted = {"/", str(Path("card").absolute())}
    monkeypatch.setattr(os.path, "ismount", lambda path: os.fspath(path) in mounted)
    shutil.copytree("photos/inner", "card/DCIM")
    job("out.csv", paths="card")
    Path("card/DCIM").rename("unplugged")
    mounted = {"/"}
    assert (job("out.csv").moved, len(table("out.csv"))) == (0, 8)
    os.renames("unplugged", "card 2/DCIM")
    mounted = {"/", str(Path("card 2").absolute())}
    assert (job("out.csv", paths="card 2").moved, len(table("out.csv"))) == (2, 8)


def test_a_tiff_row_of_format_1_becomes_the_first_page(photos):
    noise().save("scan.tif", save_all=True, append_images=[noise(seed=1)])
    job("out.jsonl", paths="scan.tif", pages={1})
    row = json.loads(Path("out.jsonl").read_bytes())
    keys = list(row)[: list(row).index("job") + 1]
    save("out.jsonl", json.dumps({key: row[key] for key in keys} | {"format": 1, "page": None, "pages": None}).encode())
    assert [job("out.jsonl", paths="scan.tif").answered, job("out.jsonl", paths="scan.tif").total_files] == [1, 0]
    assert [row["page"] for row in read_results("out.jsonl")] == [1, 2]


def test_a_file_that_cannot_be_renamed_over_is_written_in_place(photos, monkeypatch):
    """That is how Windows behaves while another program reads the file."""
    job("out.csv")
    replace = Path.replace

    def refusing(path, target):
        if Path(target).name == "out.csv":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refusing)
    assert job("out.csv", ReceiptReader("b")).replaced == 6
    assert [row["company"] for row in table("out.csv")] == ["Shop b"] * 6 and not list(Path().glob(".*llm-lfm*"))


@pytest.mark.parametrize("out", OUTPUTS)
def test_own_columns_find_their_picture_after_a_scanner_reused_its_name(photos, out):
    job(out, limit=1)
    edit(out, A, Übertrag="paid")
    os.renames(A, "done/rent.jpg")
    noise(seed=40).save(A)
    assert job(out, limit=1).needs_review == 1
    job(out, paths="done")
    assert [row["Übertrag"] for row in table(out)] == ["paid"] * 2 and not by_file(out)["done/rent.jpg"]["problems"]


def test_items_with_commas_stay_whole(engine, photos):
    run_folder(Giving(["Doe, John", "Roe, Jnae"]), engine, A, out="out.csv")
    edit("out.csv", A, value=table("out.csv")[0]["value"].replace("Jnae", "Jane"))
    assert by_file("out.csv")[A]["value"] == ["Doe, John", "Roe, Jane"]


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b",12.50,", b",12,50,", "wrong columns"), (b".", b",", "damaged|wrong columns")]
)
def test_a_row_that_an_edit_broke_is_named(photos, old, new, message):
    job("out.csv", ReceiptReader(total=12.5), limit=1)
    save("out.csv", Path("out.csv").read_bytes().replace(old, new))
    with pytest.raises(OutputError, match=f"row 1 below the header .*({message})"):
        job("out.csv")


def test_columns_may_be_capitalised_renamed_and_deleted(photos):
    job("out.csv", limit=1)
    edit("out.csv", A, note="mine", gone="x", company="Bakery")
    job("out.csv", limit=1)
    [cells] = table("out.csv")
    names = {"note": "remark", "total": "Total", "llm_lfm_row": "LLM_LFM_ROW"}
    save_csv("out.csv", [{names.get(k, k): cell for k, cell in (cells | {"total": "5"}).items() if k != "gone"}])
    job("out.csv", ReceiptReader("b"), limit=1)
    [cells] = table("out.csv")
    assert (cells["remark"], cells["total"], cells.keys() & {"note", "gone", "Total"}) == ("mine", "5", set())


def test_a_jsonl_row_that_a_program_marked_as_failed_is_answered_again(photos):
    job("out.jsonl", limit=1)
    edit("out.jsonl", A, error="Wrong.", version=1.0)
    assert job("out.jsonl", ReceiptReader(company="New"), limit=1, retry_failed=True).answered == 1
    assert by_file("out.jsonl")[A]["value"]["company"] == "New"


def test_a_watched_file_that_gets_its_name_back_takes_its_row_back(photos, monkeypatch):
    monkeypatch.setattr(scanner, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(scanner, "POLL_SECONDS", 0)
    steps, looks = [("photos/inner/4.jpg", "photos/inner/r.jpg"), ("photos/inner/r.jpg", "photos/inner/4.jpg")], [0]

    def on_progress(summary):
        looks[0] += 1
        if summary.moved == 2 or looks[0] > 300:
            raise KeyboardInterrupt
        if summary.answered == 2 and summary.moved == 2 - len(steps):
            os.rename(*steps.pop(0))  # noqa: PTH104

    job("out.csv", paths="photos/inner", watch=True, on_progress=on_progress)
    assert sorted(by_file("out.csv")) == ["photos/inner/4.jpg", "photos/inner/5.png"]


def test_an_edited_jsonl_row_of_format_1_is_kept_once_it_is_marked_as_checked(photos):
    job("out.jsonl", limit=1)
    row = json.loads(Path("out.jsonl").read_bytes())
    old = {key: row[key] for key in list(row)[: list(row).index("job") + 1]} | {"format": 1}
    save("out.jsonl", json.dumps(old).encode())
    edit("out.jsonl", A, company="Mine", checked=True, version="mine")
    job("out.jsonl", ReceiptReader("b"), limit=1)
    assert [table("out.jsonl")[0][key] for key in ("company", "own_version")] == ["Mine", "mine"]


def test_a_comment_in_a_fields_schema_does_not_switch_off_its_check(photos):
    task = JsonTask("Read.", record(total={"type": "number", "maximum": 100, "$comment": "In euros."}))
    job("out.csv", task=task, limit=1)
    edit("out.csv", A, total="500")
    assert job("out.csv", task=task, limit=1).unused_corrections == 1
