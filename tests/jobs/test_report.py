import base64
import io
import json
import os
import re
import threading
from pathlib import Path

import PIL.Image
import pypdfium2
import pytest

from lfm_tasks import read_results, run_folder
from lfm_tasks.outputs.report import builder, pictures
from lfm_tasks.outputs.rows import dumps
from support.browser import HOSTILE, chromium
from support.jobs import Giving, command
from support.picture_files import colour_at, marked, saved

LINES = [{"name": "Tea", "price": "2.50"}, {"name": "Cake", "price": "4.00"}]
BILL = {"company": HOSTILE, "net": "6.50", "total": "6.50", "items": LINES, "adds_up": False}
EVIDENCE = {
    "company": {"page": 2, "box": [0, 0, 0.5, 0.5], "text": HOSTILE.upper()},
    "items.0.price": {"page": 2, "box": [0.8, 0.6, 0.9, 0.62], "text": "2,50"},
    "items.1.price": {"page": 2, "box": [0.8, 0.7, 0.9, 0.72], "text": "4,00"},
    **{name: {"page": 4, "box": [0.7, 0.9, 0.9, 0.95], "text": "6,50 €"} for name in ("net", "total")},
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def bill(engine, tmp_path, monkeypatch):
    """The row of a document of four pages, of which the second is blue and the fourth green."""
    monkeypatch.chdir(tmp_path)
    first, *others = (marked((60, 80), colour) for colour in ("red", "blue", "red", "lime"))
    first.save("bill.tif", save_all=True, append_images=others)
    rows = []
    run_folder(Giving(BILL), engine, "bill.tif", on_row=rows.append, pages=[1], detail="low")
    probabilities = {"company": 0.9, "total": 0.6, "items": 0.85, "items.0.price": 0.99, "items.1.price": 0.3}
    return rows[0] | {"page": None, "pages": 4, "evidence": EVIDENCE, "probabilities": probabilities}


def reported(*rows):
    """The rows as the page holds them by file, and its pictures by number."""
    builder.write_report(rows, "Rows", Path("page.html"), lambda done, total: None)
    text = Path("page.html").read_text("utf-8")
    found = re.findall(r'id="picture-(\d+)">([^<]+)', text)
    pictures = {int(number): PIL.Image.open(io.BytesIO(base64.b64decode(data))) for number, data in found}
    return {row["file"]: row for row in json.loads(re.search('id="data">([^<]+)', text)[1])["rows"]}, pictures


def test_a_report_replaces_only_a_report(engine, photos):
    run_folder(Giving(HOSTILE), engine, "photos", out="out.db", limit=2)
    for _ in range(2):
        command("report", "out.db", "--out", "page.html")
    assert "left alone" in command("report", "out.db", "--out", "out.db", code=1)
    assert "</script><img" not in Path("page.html").read_text()


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_a_document_is_opened_once_for_all_its_pages_by_a_fixed_number_of_threads(engine, tmp_path, monkeypatch, kind):
    first, *others = (PIL.Image.new("RGB", (200, 10), colour) for colour in ("red", "lime", "blue") * 4)
    (tmp_path / "scan").write_bytes(saved(first, kind, save_all=True, append_images=others))
    rows, calls = [], []
    run_folder(Giving(1), engine, tmp_path, on_row=rows.append, pages=[1], detail="low")

    def watch(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append((name, threading.get_ident())) or real(*given))

    for module, name in ((pictures, "read_source"), (builder, "_thumbnail"), (pypdfium2, "PdfDocument")):
        watch(module, name)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    rows = [rows[0] | {"page": page} for page in range(12, 0, -1)]
    builder.write_report(rows, "Scan", tmp_path / "page.html", lambda done, total: None)
    thumbnails = re.findall(r'id="picture-\d+">([^<]+)', (tmp_path / "page.html").read_text("utf-8"))
    assert [colour_at(PIL.Image.open(io.BytesIO(base64.b64decode(text)))) for text in thumbnails] == [2, 1, 0] * 4
    assert [name for name, _ in calls if name != "_thumbnail"] == ["read_source", *["PdfDocument"] * (kind == "PDF")]
    assert len({thread for name, thread in calls if name == "_thumbnail"}) <= 4


def test_a_document_shows_the_pages_that_hold_evidence_or_else_the_first(bill):
    one_page = {"file": "one", "page": 4, "evidence": {"total": EVIDENCE["total"] | {"page": 1}}}
    rows, pictures = reported(bill, bill | {"file": "bare", "evidence": {}}, bill | one_page)
    shown = {
        file: {page["number"]: colour_at(pictures[page["picture"]], 0.8, 0.8) for page in row["shown_pages"]}
        for file, row in rows.items()
    }
    assert shown == {"bill.tif": {2: 2, 4: 1}, "bare": {1: 0}, "one": {4: 1}}


def test_only_the_least_sure_pages_of_a_long_report_are_large(engine, photos, monkeypatch):
    monkeypatch.setattr(builder, "MAX_LARGE_PAGES", 1)
    Path("long").mkdir()
    for colour in ("blue", "lime"):
        marked((700, 3000), colour).save(f"long/{colour}.jpg")
    rows = []
    run_folder(Giving(BILL), engine, "long", on_row=rows.append, detail="low")
    evidence = {"total": EVIDENCE["total"] | {"page": 1}}
    rows, pictures = reported(
        *(row | {"evidence": evidence, "probabilities": {"total": 0.9 - place / 2}} for place, row in enumerate(rows))
    )
    pages = {row["confidence"]: row["shown_pages"][0] for row in rows.values()}
    sizes = {confidence: (page["large"], pictures[page["picture"]].size) for confidence, page in pages.items()}
    assert sizes == {0.9: (False, (112, 480)), 0.4: (True, (611, 2619))} and len(pictures) == 3


@pytest.mark.parametrize(
    ("correction", "printed"),
    [
        ({"total": "7.00"}, {"net": "6,50 €", "items.0.price": "2,50", "items.1.price": "4,00"}),
        ({"net": None, "total": None, "items": [LINES[0], LINES[1] | {"price": "5.00"}]}, {"items.0.price": "2,50"}),
        ({"net": None, "total": None, "items": LINES[1:]}, {"items.0.price": "4,00"}),
        ({"net": None, "total": None, "items": [LINES[1], LINES[1] | {"name": "Pie"}]}, {"items.0.price": "4,00"}),
    ],
)
def test_a_box_is_never_the_proof_of_a_value_that_a_person_typed(bill, correction, printed):
    correction = correction | {"company": "Mine"}
    rows, _ = reported(bill | {"value": BILL | correction, "corrections": correction, "checked": True})
    readings = rows["bill.tif"]["readings"]
    assert {path: reading["text"] for path, reading in readings.items() if "box" in reading} == printed
    assert readings["company"] == {"corrected": True}


def test_numbers_that_javascript_cannot_hold_become_text(bill):
    value = {"account": 12345678901234567890, "ratio": float("nan"), "count": 3}
    rows, _ = reported(bill | {"value": value, "model_value": value})
    assert rows["bill.tif"]["value"] == {"account": "12345678901234567890", "ratio": "NaN", "count": 3}


@pytest.mark.parametrize("width", [1280, pytest.param(390, marks=pytest.mark.slow)])
def test_a_value_and_its_box_highlight_each_other(bill, browser, width):
    reported(bill)
    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        errors = []
        page.on("pageerror", errors.append)
        page.goto(Path("page.html").absolute().as_uri())
        assert page.inner_text(".card footer .bad") == "does not add up"
        assert page.locator(".card .unsure").all_inner_texts() == ["6.50", "2 lines"]
        page.press(".card", "Enter")

        def paths(selector):
            return page.locator(f"dialog {selector}").evaluate_all("nodes => nodes.map(node => node.dataset.path)")

        assert (paths(".field.unsure"), paths(".field.wrong")) == (["total", "items.1.price"], ["adds_up"])
        assert page.locator(".answer tbody .field").all_inner_texts() == ["Tea", "2.50", "Cake", "4.00"]
        assert f"Printed on page 2: {HOSTILE.upper()}" in page.inner_text("dialog")

        page.hover("dialog [data-path=total]")
        box, sheet, frame = (
            page.locator(name).bounding_box()
            for name in ("[data-page='4'] .box.active", "[data-page='4'] img", ".pages")
        )
        assert sheet["width"] >= 640
        shares = [(box[edge] - sheet[edge]) / sheet[side] for edge, side in (("x", "width"), ("y", "height"))]
        shares += [box[side] / sheet[side] for side in ("width", "height")]
        assert shares == pytest.approx([0.7, 0.9, 0.2, 0.05], abs=0.003)
        for edge, side in (("x", "width"), ("y", "height")):  # The box was brought into view.
            assert frame[edge] <= box[edge] <= frame[edge] + frame[side] - box[side]

        page.hover(".box[title^='items.0.price']")
        assert paths(".field.active") == ["items.0.price"]
        page.focus(".box[title^='items.1.price']")
        page.keyboard.press("Tab")
        assert paths(".field.active") == ["net", "total"]
        page.focus("dialog [data-path=company]")
        assert page.get_attribute(".box.active", "aria-label") == f"company: {HOSTILE.upper()}"
        assert (page.title(), page.locator("img").count(), errors) == ("Rows", 2, [])


def test_rows_to_review_follow_the_failures_and_checked_rows_come_last(engine, photos, browser):
    rows = []
    run_folder(Giving({"total": 5}), engine, "photos", on_row=rows.append, limit=1)
    changes = {
        "a": {"checked": True, "value": {"total": 7}, "model_value": {"total": 5}, "probabilities": {"total": 0.1}},
        "b": {"checked": True},
        "c": {"probabilities": {}},
        "d": {"probabilities": {"total": 0.2}},
        "e": {"checked": True, "needs_review": True, "problems": [HOSTILE]},
        "f": {"value": None, "model_value": None, "error": "It failed.", "probabilities": {}},
    }
    rows = [rows[0] | own | {"file": name} for name, own in changes.items()]
    builder.write_report(rows, "Rows", Path("page.html"), lambda done, total: None)
    with browser.new_page() as page:
        page.goto(Path("page.html").absolute().as_uri())
        assert page.locator(".card .file").all_inner_texts() == list("fedcab")
        badges = page.locator(".card footer span:not(.file)").all_inner_texts()
        assert badges == ["needs review", "20%", "corrected", "checked"]
        assert page.locator(".card .problem").all_inner_texts() == [HOSTILE]
        assert "1 failure · 1 to review · 3 checked" in page.inner_text("#summary")
        page.click("nav button[title=corrected]")
        page.click(".card")
        assert re.search(r"total\s+7.*the model said\s+total\s+5", page.inner_text("dialog"), re.S)


def test_the_report_in_a_browser_with_ten_thousand_rows(engine, photos, browser):
    run_folder({"detect": Giving([{"label": HOSTILE, "box": [10, 5, 60, 40]}])}, engine, "photos", out="few.jsonl")
    rows = [row | {"probabilities": {}} for row in read_results("few.jsonl")]
    for number in range(9994):
        own = {
            "value": (value := {"pet": "cat" if number % 4 else "dog"}),
            "model_value": value,
            "checksum": None,
            "probabilities": {"pet": 1 - number / 20_000},
            "task": str(number % 2),
        }
        rows.append(rows[number % 6] | own | {"file": f"{number}.jpg", "uri": f"file:///{number}"})
    rows[500] |= {"file": HOSTILE.replace("/", ""), "value": None, "error": HOSTILE}
    Path("out.jsonl").write_text("".join(dumps(row) + "\n" for row in rows), encoding="utf-8")
    command("report", "out.jsonl")
    with browser.new_page() as page:
        events = []
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.on("pageerror", events.append)
        page.goto(address := Path("out.html").absolute().as_uri())
        cards = page.locator("#cards .card")
        assert page.inner_text("#count") == "10,000 rows" and cards.count() < 200
        assert cards.nth(0).locator(".answer").inner_text() == HOSTILE
        assert cards.nth(1).locator(".file").inner_text() == "9993.jpg"
        page.click("nav button[title=dog]")
        assert page.inner_text("#count") == "2,499 of 10,000 rows"
        page.click("nav button[title=dog]")
        page.fill("#search", "ONERROR 1.png")
        assert cards.count() == cards.locator("image").count() == 1
        assert [cards.locator("rect").get_attribute(name) for name in ("x", "y", "width", "height")] == [
            "10",
            "5",
            "50",
            "35",
        ]
        cards.click()
        assert "photos/1.png" in page.inner_text("dialog")
        assert (page.title(), page.locator("img").count(), events) == ("out.jsonl", 0, [address])
