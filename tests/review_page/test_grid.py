"""Checking photos in the review page's grid, in a real browser."""

import pytest
from playwright.sync_api import expect

from lfm_tasks import read_results, run_folder
from lfm_tasks.presets import Caption, Classify, Tags
from support import noise
from support.browser import HOSTILE
from support.jobs import lines
from support.reviewing import by_name, field, press, saved, serving, with_answer, write_rows

pytestmark = pytest.mark.slow


def card(tab, name):
    return tab.locator(".card", has_text=name)


def checked(results):
    return {name: row["value"] for name, row in by_name(results).items() if row["checked"]}


def relabel(tab, typed, how=None):
    press(tab, "l")
    expect(tab.locator("#relabel-text")).to_be_focused()
    if how:
        tab.select_option("#relabel-how", how)
    tab.locator("#relabel-text").press_sequentially(f"{typed}\n")
    saved(tab)


def test_many_photos_are_relabelled_or_accepted_at_once(photos, open_tab):
    with serving(photos) as server:
        tab = open_tab(server.address)
        expect(card(tab, "0.png")).to_be_focused()
        press(tab, "Shift+ArrowRight")
        card(tab, "2.png").click()
        expect(tab.locator("#selection")).to_have_text("3 rows selected")
        relabel(tab, "bir")
        assert checked(photos) == dict.fromkeys("012", "sea bird")
        expect(card(tab, "1.png")).to_contain_text("sea bird")

        press(tab, "v", "a")
        expect(tab.locator("#checked-text")).to_have_text("8 of 8 checked")
        assert checked(photos) == dict.fromkeys("012", "sea bird") | dict.fromkeys("34567", "cat")
        press(tab, "u")
        expect(tab.locator("#checked-text")).to_have_text("3 of 8 checked")

        card(tab, "5.png").dblclick()
        expect(tab.locator(".sheet img")).to_have_js_property("naturalWidth", 96)
        tab.locator("#form select").select_option("dog")
        saved(tab)
        tab.select_option("#status", "checked")
        tab.select_option("#label", "dog")
        tab.click("#show-grid")
        expect(tab.locator(".card .file")).to_have_text(["5.png"])

        tab.select_option("#label", "")
        tab.select_option("#status", "audit")
        expect(tab.locator(".card footer").first).to_contain_text("sample")
        press(tab, "a")
        expect(tab.locator("#sample-text")).to_contain_text("Audit sample: ")
        assert any(row["audit"] for row in by_name(photos).values())


def test_tags_are_added_and_removed_and_captions_are_rewritten(engine, tmp_path, open_tab):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(2):
        noise(seed=seed).save(folder / f"{seed}.png")
    run_folder([Tags(max_tags=3), Caption()], engine, folder, out=(out := tmp_path / "out.jsonl"), max_tokens=60)
    answers = {"tags": {"0": ["sea", "sky"], "1": ["sea"]}, "caption": {"0": HOSTILE, "1": "A wall."}}
    usual = {"error": None, "model_error": None, "closed": False}
    write_rows(out, [with_answer(row, answers[row["task"]][row["file"][-5]], **usual) for row in lines(out)])

    def values(task):
        return sorted(row["value"] for row in read_results(out) if row["task"] == task)

    with serving(out) as server:
        tab = open_tab(f"{server.address}#task=tags&status=all")
        expect(tab.locator(".card")).to_have_count(2)
        press(tab, "v")
        relabel(tab, "boat")
        assert values("tags") == [["sea", "boat"], ["sea", "sky", "boat"]]
        press(tab, "v")
        relabel(tab, "sea", how="remove")
        assert values("tags") == [["boat"], ["sky", "boat"]]

        press(tab, "v", "l")  # Two more tags are too many for one of the rows, and the other is still saved.
        tab.locator("#relabel-text").fill("gull, pier")
        press(tab, "Enter")
        expect(tab.locator(".card.unsaved .file")).to_have_text(["0.png"])
        assert values("tags") == [["boat", "gull", "pier"], ["sky", "boat"]]
        tab.get_by_role("button", name="Discard the edit").click()

        tab.select_option("#task", "caption")
        expect(card(tab, "0.png").locator(".answer")).to_have_text(HOSTILE)
        card(tab, "1.png").dblclick()
        field(tab, "").fill("A red wall.")
        press(tab, "Enter")
        saved(tab)
        assert values("caption") == [HOSTILE, "A red wall."] and tab.title() == "out.jsonl · Review"


def test_the_rows_of_a_later_run_appear_and_keep_the_edits(engine, tmp_path, open_tab):
    (folder := tmp_path / "photos").mkdir()
    noise().save(folder / "old.png")
    run_folder(task := Classify(["cat", "dog"]), engine, folder, out=(out := tmp_path / "out.csv"))
    with serving(out) as server:
        tab = open_tab(server.address)
        expect(card(tab, "old.png")).to_be_focused()
        relabel(tab, other := "cat" if by_name(out)["old"]["value"] == "dog" else "dog")
        noise(seed=1).save(folder / "new.png")
        run_folder(task, engine, folder, out=out)
        expect(tab.locator(".card .file")).to_have_text(["old.png", "new.png"])
    assert checked(out) == {"old": other}
