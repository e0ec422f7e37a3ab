"""How answers are judged against checked rows, with an engine whose answers the test chooses."""

import json
from pathlib import Path

import pytest

from lfm_tasks import JsonTask
from lfm_tasks.evaluation.checked_rows import read_checked_rows
from lfm_tasks.evaluation.job import Job
from lfm_tasks.evaluation.labels import Case, matches
from lfm_tasks.evaluation.metrics import Accuracy, evaluate
from lfm_tasks.presets import Receipt
from support import noise, record
from support.editing import ReceiptReader, edit, job
from support.jobs import lines

TEA, CAKE = {"name": "Tea", "price": 2}, {"name": "Cake", "price": 3}
FILE = "photos/a.png"


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    noise().save(FILE)


def measured(engine, task=None, out="out.csv"):
    cases = read_checked_rows(Path(out), "receipt", {}).cases
    return evaluate(Job("receipt", task or Receipt(), engine, {}), cases, {})


def test_lists_are_scored_by_precision_and_recall_and_repeats_count():
    case = Case(Path(FILE), {"items": [TEA, TEA, CAKE, {"name": "Pie", "price": 4}]})
    task = JsonTask("Read.", Receipt(items=True).schema)
    result = evaluate(Job("receipt", task, ReceiptReader(items=[CAKE, CAKE, TEA]), {}), [case], {})
    assert result.precision_and_recall("items") == (Accuracy(2, 3), Accuracy(2, 4))
    assert result.accuracy() == Accuracy(0, 1) and result.results[0].credit == pytest.approx(4 / 7)


def test_a_label_that_gives_part_of_an_item_does_not_take_the_item_of_a_fuller_one():
    assert matches([TEA, TEA | {"price": 5}], [{"name": "tea"}, {"name": "tea", "price": 2}])
    assert not matches([TEA], [TEA, TEA])


def test_a_field_that_the_task_works_out_does_not_count_against_it():
    job("out.csv", ReceiptReader(items=[TEA, CAKE], total=6), task=Receipt(items=True))
    edit("out.csv", FILE, total="5", llm_lfm_status="ok")  # The row still says that it does not add up.
    result = measured(ReceiptReader(items=[TEA, CAKE], total=5), Receipt(items=True), "out.csv")
    assert result.reused == 1 and not result.cases[0].is_right
    better = ReceiptReader("b", company="Shop a", items=[TEA, CAKE], total=5)
    result = measured(better, Receipt(items=True))
    assert list(result.pairs) == ["company", "date", "total", "items"] and result.cases[0].is_right
    assert result.unlabelled == []


def test_a_field_that_nobody_vouched_for_is_no_label():
    job("out.csv", ReceiptReader(total=6))
    edit("out.csv", FILE, total="5")
    job("out.csv", later := ReceiptReader("b", total=5))  # The row now has a company that nobody has seen.
    result = measured(later)
    assert [(found.field, found.is_right) for found in result.results] == [("total", True)]
    assert not result.cases[0].is_right


def test_a_row_with_an_unreadable_correction_is_named_and_vouches_for_nothing():
    job("out.csv")
    edit("out.csv", FILE, total="n/a", company="Acme")
    found = read_checked_rows(Path("out.csv"), "receipt", {})
    assert "a.png: The correction of total is not used" in found.left_out[0]
    assert [(case.labels, case.is_checked, case.is_random) for case in found.cases] == [({}, False, True)]


def test_an_answer_that_a_search_and_replace_has_changed_is_not_taken_for_the_models():
    job("out.csv")
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b"Shop a", b"Shop A1"))
    result = measured(engine := ReceiptReader())
    assert engine.asked == 1 and result.accuracy("company") == Accuracy(0, 1)


def test_an_escalated_row_is_judged_by_its_first_answer():
    job("out.jsonl")
    [row] = lines("out.jsonl")
    first = row | {"value": row["value"] | {"total": "0.00"}}
    row |= {"model": "large", "escalation": {"model": "large", "error": None, "first": first, "first_confidence": 0}}
    Path("out.jsonl").write_text(json.dumps(row | {"checked": True}) + "\n")
    result = measured(engine := ReceiptReader(), out="out.jsonl")
    assert engine.asked == 0 and [found.field for found in result.worst(9)] == ["total"]


@pytest.mark.parametrize(("answer", "label"), [(None, {"city": "Oslo"}), ({"city": "Oslo"}, None)])
def test_an_object_and_null_do_not_match(answer, label):
    task = JsonTask("Read.", record(shop={"anyOf": [record(city={"type": "string"}), {"type": "null"}]}))
    job("out.jsonl", ReceiptReader("old", shop=label), task=task)
    edit("out.jsonl", FILE, checked=True)
    assert not measured(ReceiptReader(shop=answer), task, "out.jsonl").cases[0].is_right
