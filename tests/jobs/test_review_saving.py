"""An edit on the review page is checked and saved at once, and nothing else that writes to the file loses it."""

import errno
import json
import os
import shutil
import sqlite3
import time
import warnings
from contextlib import closing
from pathlib import Path

import pytest

from lfm_tasks import JsonTask, OutputError, read_results, run_folder
from lfm_tasks.jobs import scanner
from lfm_tasks.outputs import base, rows, shared_file
from lfm_tasks.outputs.index import ResultIndex
from lfm_tasks.outputs.results import output_for
from lfm_tasks.outputs.row_table import RowTable
from lfm_tasks.presets import Classify, Receipt
from lfm_tasks.review import saved_rows, store
from lfm_tasks.review.entries import Change, Conflict, InvalidEdit, Query
from lfm_tasks.review.store import Review
from support import noise
from support.editing import OUTPUTS, ReceiptReader, by_file, edit, job, save, save_csv, snapshot, table
from support.saving import change, correct, entry_of

pytestmark = pytest.mark.usefixtures("patient_reviews")
A, B, C = "photos/0.jpg", "photos/1.png", "photos/2.jpg"
ITEMS = [{"name": "Tea", "price": 1.5}, {"name": "Bun", "price": 2}]
DOUBT = "Its confidence, 62%, is below the threshold of 83%."
RELEASED = Path(__file__).parents[1] / "released/ad0b764"


@pytest.fixture(params=OUTPUTS)
def out(request, photos, monkeypatch):
    monkeypatch.setattr(store, "IDLE_SECONDS", 1000)  # So the tests decide when replaced rows are taken out.
    return request.param


@pytest.fixture
def loads(monkeypatch):
    """It has an item for each time that a whole output is read."""
    found, fill = [], RowTable.fill
    monkeypatch.setattr(RowTable, "fill", lambda *given: found.append(1) or fill(*given))
    return found


def corrections(out):
    return {row["file"]: row["corrections"] for row in read_results(out) if row["corrections"]}


def edited_rows(review):
    return sum(entry.row["checked"] for entry in review.entries(Query(status="all")))


def with_items(out, revision="a"):
    return job(out, ReceiptReader(revision, items=ITEMS), task=Receipt(items=True))


def test_an_edit_is_read_as_a_cell_and_reaches_every_reader(out):
    with_items(out)
    typed = [{"name": "Tea", "price": "1.50"}, {"name": "=Cake", "price": "3,5 €"}]
    expected = {"total": "1234.56", "date": "2024-04-03", "items": [typed[0], {"name": "=Cake", "price": "3.50"}]}
    with Review(out) as review:
        saved = correct(review, A, total="1.234,56 €", date="3 April 2024", items=typed)
        assert saved.entry == review.entry(saved.entry.id)
        assert corrections(out) == {A: expected}
        correct(review, B, accept=True)
    assert [row["total"] for row in table(out) if row["file"] == A] == ["1234.56"] and len(table(out)) == 6
    with_items(out, "b")
    found = by_file(out)
    assert found[A]["value"].items() >= (expected | {"company": "Shop b"}).items()
    assert (found[B]["value"]["company"], found[B]["model_value"]["company"]) == ("Shop a", "Shop b")


@pytest.mark.parametrize(
    ("fields", "field", "why"),
    [
        ({"total": "lots"}, "total", "not a number"),
        ({"total": "1.005"}, "total", "multiple of 0.01"),
        ({"total": float("nan")}, "total", "not a JSON value"),
        ({"date": "03/04/2024"}, "date", "could be 2024-04-03 or 2024-03-04"),
        ({"company": "x" * 121}, "company", "too long"),
        ({"company": ["x"]}, "company", "not of type"),
        ({"tip": "1"}, "tip", "no such field"),
        ({"": "text"}, "", "each of its fields"),
        ({"items": [ITEMS[0], {"name": "Bun", "price": "x"}]}, "items.1.price", "not a number"),
        ({"items": [{"name": "Bun"}]}, "items.0", "required"),
        ({}, "", "no fields"),
    ],
)
def test_an_invalid_edit_is_named_and_saves_nothing(photos, fields, field, why, loads):
    with_items("out.csv")
    before = snapshot("out.csv")
    with Review("out.csv") as review:
        loads.clear()
        entry = entry_of(review, B)
        with pytest.raises(InvalidEdit, match=why) as caught:
            review.save(
                [change(entry_of(review, A), True), Change(id=entry.id, revision=entry.revision, fields=fields)]
            )
        assert (caught.value.id, caught.value.field, edited_rows(review)) == (entry.id, field, 0)
    assert (snapshot("out.csv"), loads) == (before, [])


def test_the_schema_has_the_shape_of_the_value(photos):
    line = {"type": "object", "properties": {"price": {"anyOf": [{"type": "number"}, {"type": "null"}]}}}
    shop = {"anyOf": [{"type": "object", "properties": {"city": {"type": "string"}}}, {"type": "null"}]}
    lines = {"type": "array", "items": {"$ref": "#/$defs/Line"}}
    schema = {"type": "object", "$defs": {"Line": line}, "properties": {"shop": shop, "lines": lines}}
    job("out.db", ReceiptReader(shop=None, lines=[]), task=JsonTask("Read.", schema))
    with Review("out.db") as review:
        fields = review.schema("receipt")["properties"]
        assert "shop" not in fields and fields["shop.city"] == {"type": "string"}
        assert fields["lines"]["items"] == {"type": "object", "properties": {"price": {"type": ["number", "null"]}}}
        saved = correct(review, A, True, lines=[{"price": "1,5"}, {"price": ""}], **{"shop.city": "Ulm"})
    assert saved.entry.row["value"].items() >= {"lines": [{"price": 1.5}, {"price": None}]}.items()
    assert by_file("out.db")[A]["value"]["shop"] == {"city": "Ulm"}


@pytest.mark.parametrize(("multiple", "typed", "value"), [(False, "BIRD", "bird"), (True, ["Dog"], ["dog"])])
def test_a_photo_is_relabelled(engine, out, multiple, typed, value):
    run_folder(Classify(["cat", "dog", "bird"], multiple), engine, [A, B], out=out)
    with Review(out) as review:
        schema = review.schema(entry_of(review, A).id)
        assert (
            schema.get("items", schema)["enum"] == list(review.progress().labels["classify"]) == ["cat", "dog", "bird"]
        )
        with pytest.raises(InvalidEdit, match="horse"):
            correct(review, A, value="horse")
        correct(review, A, value=typed)
    assert corrections(out) == {A: {"": value}}


def test_a_failed_row_is_filled_in_and_accepting_clears_each_note(out):
    Path("photos/broken.jpg").write_text("No picture")
    job(out)
    edit(out, A, total="lots")
    edit(out, B, total="5")
    noise(seed=50).save(B)
    job(out)
    with Review(out) as review:
        assert review.progress().needs_review == 2
        with pytest.raises(InvalidEdit, match="fill it in"):
            correct(review, "photos/broken.jpg", accept=True)
        correct(review, "photos/broken.jpg", accept=True, total="7")
        shown = [entry.row["value"] for entry in review.entries(Query(status="needs review"))]
        saved = review.save([change(entry, accept=True) for entry in review.entries(Query(status="needs review"))])
        assert [one.entry.row["value"] for one in saved] == shown
        assert not any(row["needs_review"] or row["error"] for row in read_results(out))
    assert (job(out).needs_review, by_file(out)["photos/broken.jpg"]["value"]["total"]) == (0, "7.00")


def test_vouching_in_a_spreadsheet_does_not_vouch_for_a_value_that_was_typed_over(photos):
    job("out.csv")
    edit("out.csv", A, total="about 12", llm_lfm_status="ok")
    with pytest.warns(match="'about 12' is not a number"):
        assert corrections("out.csv")[A].keys() == {"company", "date", "items", "adds_up"}


def test_an_edited_list_keeps_the_evidence_of_its_other_cells():
    own = {"total": 1, "items": [{"n": 1, "p": 2}, {"n": 1, "p": 4}, {"n": 5, "p": 6}]}
    evidence = {"total": {}} | {f"items.{place}.{key}": {} for place in range(3) for key in "np"}

    def kept(items):
        row = {"model_value": own, "corrections": {"items": items}, "evidence": evidence}
        return {path.removeprefix("items.") for path in rows.without_corrected_evidence(row)["evidence"]} - {"total"}

    first, second, third = own["items"]
    assert kept([first, {"n": 1, "p": 9}, third]) == {"0.n", "0.p", "1.n", "2.n", "2.p"}
    assert kept([first, third]) == {"0.n", "0.p"}
    assert kept([second, first, third]) == {"2.n", "2.p"}


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv", "results.db"])
def test_rows_of_format_1(tmp_path, name):
    out = str(shutil.copy(RELEASED / name, tmp_path))
    before = list(read_results(out))
    with Review(out) as review:
        assert list(review.progress().labels) == ["classify"] and review.schema("classify")["enum"] == ["cat", "dog"]
        entries = review.entries(Query(status="all", words="a.png"))
        typed = {"classify": "cat", "caption": "12"}
        review.save([change(entry, value=typed[entry.row["task"]]) for entry in entries])
    assert len(entries) == 2 and (name == "results.jsonl" or len(table(out)) == len(before))
    for old, new in zip(before, read_results(out), strict=True):
        assert new["value"] == (typed[old["task"]] if old["file"] == "pictures/a.png" else old["value"])
        assert (new["model_value"], new["checksum"]) == (old["model_value"], None)


def test_two_reviews_never_overwrite_each_other_and_read_only_what_is_new(out, loads):
    job(out)
    with Review(out) as one, Review(out) as other:
        loads.clear()
        seen = entry_of(other, A)
        first = correct(one, A, total="1")
        other.save([change(entry_of(other, B), total="2")])
        with pytest.raises(Conflict):
            other.save([change(seen, total="3")])
        second = correct(one, A, company="Mine")
        correct(other, C, accept=True)
        assert (edited_rows(one), loads) == (3, [])
        with pytest.raises(Conflict):
            one.undo([first.token])
        one.undo([second.token])
        [undone] = one.undo([first.token])
        assert undone.entry.revision == seen.revision and A not in corrections(out)
        one.undo([undone.token])
    assert {file: found["total"] for file, found in corrections(out).items() if file != C} == {A: "1.00", B: "2.00"}
    assert len(table(out)) == 6


def test_a_new_answer_is_not_accepted_unseen(out):
    job(out)
    with Review(out) as review:
        seen = entry_of(review, A)
        job(out, ReceiptReader("b"))
        with pytest.raises(Conflict):
            review.save([change(seen, accept=True)])
        assert review.entry(seen.id).row["value"]["company"] == "Shop b"


def test_edits_are_checked_after_a_run_has_replaced_the_row_with_the_schema(photos):
    job("out.db")
    job("out.db", ReceiptReader("b"), limit=1)
    with Review("out.db") as review, pytest.raises(InvalidEdit, match="too long"):
        correct(review, C, company="x" * 121)


def test_a_run_and_a_review_read_only_each_others_rows(out, loads):
    job(out)
    counts = []
    with Review(out) as review:

        def on_row(row):
            correct(review, row["file"], total="9")
            correct(review, "photos/inner/5.png", company=row["file"])
            counts.append(len(loads))

        job(out, ReceiptReader("b"), on_row=on_row)
    assert len(set(counts)) == 1 and len(table(out)) == 6
    assert [(row["value"]["total"], row["model_value"]["company"]) for row in read_results(out)] == [
        ("9.00", "Shop b")
    ] * 6


def test_no_save_falls_between_a_runs_last_check_and_its_rename(photos, monkeypatch):
    job("out.csv")
    rename, refused = base._rename_over, []

    def rename_late(draft, path):
        with pytest.raises(OutputError, match="Another run or review has held") as caught:
            review.save([change(entry, total="1")])
        refused.append(caught)
        return rename(draft, path)

    monkeypatch.setattr(saved_rows, "WAIT_SECONDS", 0)
    monkeypatch.setattr(store, "POLL_SECONDS", 1000)
    with Review("out.csv") as review:
        entry = entry_of(review, C)
        with monkeypatch.context() as patch:
            patch.setattr(base, "_rename_over", rename_late)
            job("out.csv", ReceiptReader("b"), limit=1)
        review.save([change(entry, total="2")])
    assert (len(refused), corrections("out.csv")) == (1, {C: {"total": "2.00"}})


def test_a_watching_run_does_not_rewrite_the_file_after_each_save(out, loads, monkeypatch):
    job(out)
    counts = []

    def between_scans(seconds):
        correct(review, A, total=str(len(counts)))
        counts.append(len(loads))
        if len(counts) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(scanner, "time", type("Clock", (), {"sleep": between_scans, "monotonic": lambda: 0}))
    with Review(out) as review:
        assert job(out, watch=True).interrupted
        assert (len(set(counts)), len(table(out)), corrections(out)) == (1, 6, {A: {"total": "2.00"}})


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_replaced_row_is_taken_out_when_the_file_is_idle(photos, name, monkeypatch):
    monkeypatch.setattr(store, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(store, "IDLE_SECONDS", 0)
    job(name)
    with Review(name) as review:
        correct(review, A, total="1")
        deadline = time.monotonic() + 60
        while len(table(name)) > 6 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert [row["total"] for row in table(name) if row["file"] == A] == ["1.00"]


def test_a_cell_that_was_typed_earlier_does_not_override_a_save(out):
    job(out)
    own = by_file(out)[B]["value"]["total"]
    with Review(out) as review:
        edit(out, [A, B], total="5", note="mine")
        correct(review, A, total="6")
        correct(review, B, total=own)
        assert corrections(out) == {A: {"total": "6.00"}, B: {"total": own}}
    assert [(row["total"], row["note"]) for row in table(out)[:2]] == [("6.00", "mine"), (own, "mine")]


@pytest.mark.parametrize("is_other_open", [False, True])
def test_saves_come_back_when_a_spreadsheet_saves_an_older_copy(out, is_other_open):
    job(out)
    Path(f"older.{out}").write_bytes(snapshot(out))
    edit(f"older.{out}", A, company="Theirs")
    with Review(out) as review, Review(out) as other:
        correct(review, A, total="1", company="Ours")
        correct(other if is_other_open else review, A, date="2020-01-02")
        correct(review, B, total="2")
        save(out, snapshot(f"older.{out}"))
        if is_other_open:
            correct(other, C, total="3")
    expected = {A: {"total": "1.00", "date": "2020-01-02", "company": "Theirs"}, B: {"total": "2.00"}}
    assert corrections(out) == expected | ({C: {"total": "3.00"}} if is_other_open else {})
    assert len(table(out)) == 6


def test_an_older_copy_does_not_bring_back_a_value_that_an_earlier_review_replaced(out):
    job(out)
    with Review(out) as review:
        correct(review, A, total="1")
    Path(f"older.{out}").write_bytes(snapshot(out))
    edit(f"older.{out}", A, company="Theirs")
    with Review(out) as review:
        correct(review, A, total="2")
    with Review(out) as review:
        correct(review, A, date="2020-01-02")
        save(out, snapshot(f"older.{out}"))
    assert corrections(out) == {A: {"total": "2.00", "date": "2020-01-02", "company": "Theirs"}}


@pytest.mark.parametrize("name", ["out.csv", "out.db"])
def test_a_doubt_that_was_rubbed_out_does_not_undo_a_later_accept(photos, name):
    job(name)
    with ResultIndex(output_for(name)) as index:
        index.update(by_file(name)[A], {"doubt": DOUBT})
    edit(name, A, llm_lfm_status="")
    with Review(name) as review:
        assert review.progress().needs_review == 1
        correct(review, A, accept=True)
        assert (by_file(name)[A]["checked"], by_file(name)[A]["needs_review"]) == (True, False)


def test_a_german_spreadsheet_in_its_own_code_page(photos):
    job("out.csv", ReceiptReader(company="Café"))
    save_csv("out.csv", [row | {"total": row["total"].replace(".", ",")} for row in table("out.csv")], delimiter=";")
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().decode("utf-8-sig").encode("cp1252"))
    with Review("out.csv") as review:
        correct(review, A, total="1234.5", company="日本")
    assert corrections("out.csv") == {A: {"total": "1234.50", "company": "日本"}}
    assert [row["company"] for row in table("out.csv")] == ["日本", *["Café"] * 5]


@pytest.mark.parametrize("fault", ["read-only", "full", "removed"])
def test_a_failed_save_raises_and_changes_nothing(out, fault, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    job(out)
    with Review(out) as review:
        correct(review, C, total="3")
        before, changes = snapshot(out), [change(entry_of(review, file), company="x" * 100) for file in (A, B)]
        with monkeypatch.context() as patch:
            if fault == "read-only":
                Path(out).chmod(0o444)
            elif fault == "removed":
                Path(out).rename("away")
            elif out.endswith(".db"):  # The second row fails.
                full = f"before update on results when new.file = '{B}' begin select raise(fail, 'disk'); end"
                with closing(sqlite3.connect(out)) as database:
                    database.execute(f"create trigger no_space {full}")
            else:
                patch.setattr(os, "fsync", refuse)
            with pytest.raises(OutputError, match={"full": "Free some space", "removed": "deleted"}.get(fault, fault)):
                review.save(changes)
        assert (edited_rows(review), bool(review.progress().error)) == (1, fault == "removed")
        if fault == "removed":
            assert not Path(out).exists()
            Path("away").rename(out)
        Path(out).chmod(0o644)
        assert corrections(out).keys() == {C} and (out.endswith(".db") or snapshot(out) == before)
        review.save(changes[:1])
    assert corrections(out).keys() == {A, C}


def test_an_edit_that_makes_the_file_longer_is_not_taken_for_an_append(photos, monkeypatch):
    monkeypatch.setattr(shared_file, "BLOCK_BYTES", 100)  # So the edit is before the end that is compared.
    job("out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines(keepends=True)
    Path("out.jsonl").write_text("".join(lines[:-1]))
    with Review("out.jsonl") as review:
        Path("out.jsonl").write_text("".join([lines[0].replace("Shop a", "Shop x", 1), *lines[1:]]))
        correct(review, json.loads(lines[1])["file"], total="1")
    assert sorted(map(list, corrections("out.jsonl").values())) == [["company"], ["total"]]
    assert len(table("out.jsonl")) == 6


def test_a_run_deletes_its_rows_after_a_review_has_rewritten_the_file(out):
    job(out)
    with ResultIndex(output_for(out)) as index:
        for row in list(index.rows("file in (?, ?)", A, B)):
            index.delete(row["uri"], row["task"], row["page"], "Gone.")
        with Review(out) as review:
            correct(review, B, total="1")
    assert (A in by_file(out), corrections(out), len(table(out))) == (False, {B: {"total": "1.00"}}, 5)


def test_a_doubt_is_no_edit_and_no_warning_and_survives_other_saves(out):
    job(out)
    with Review(out) as review, ResultIndex(output_for(out)) as index:
        for row in list(index.rows()):
            index.update(row, {"doubt": DOUBT})
        correct(review, A, total="1")
        index.save()
        drawn = next(entry for entry in review.entries(Query(status="audit")) if entry.row["file"] != A)
        review.undo([review.save([change(drawn, accept=True)])[0].token])
    if out.endswith(".csv"):
        save_csv(out, table(out), delimiter=";")
    with warnings.catch_warnings(action="error"):
        found = by_file(out)
    assert found[drawn.row["file"]]["audit"] and corrections(out) == {A: {"total": "1.00"}}
    for file, row in found.items():
        assert (row["doubt"], row["problems"], row["columns"]) == (DOUBT, [DOUBT] * (file != A), {})
    edit(out, B, **{"checked": True} if out.endswith(".jsonl") else {"llm_lfm_status": "ok"})
    assert not by_file(out)[B]["needs_review"] and by_file(out)[C]["needs_review"]
