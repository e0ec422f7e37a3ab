import base64
import io
import os
import re
import shutil
import threading
from pathlib import Path

import PIL.Image
import pypdfium2
import pytest

from lfm_tasks import read_results, run_folder
from lfm_tasks.outputs.report import builder
from lfm_tasks.outputs.rows import dumps
from support.jobs import Giving, command
from support.picture_files import colour_at, saved

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!--"

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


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

    for module, name in ((builder, "read_source"), (builder, "_thumbnail"), (pypdfium2, "PdfDocument")):
        watch(module, name)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    rows = [rows[0] | {"page": page} for page in range(12, 0, -1)]
    builder.write_report(rows, "Scan", tmp_path / "page.html", lambda done, total: None)
    thumbnails = re.findall(r'id="picture-\d+">([^<]+)', (tmp_path / "page.html").read_text("utf-8"))
    assert [colour_at(PIL.Image.open(io.BytesIO(base64.b64decode(text)))) for text in thumbnails] == [2, 1, 0] * 4
    assert [name for name, _ in calls if name != "_thumbnail"] == ["read_source", *["PdfDocument"] * (kind == "PDF")]
    assert len({thread for name, thread in calls if name == "_thumbnail"}) <= 4


@needs_chromium
def test_rows_to_review_follow_the_failures_and_checked_rows_come_last(engine, photos):
    from playwright.sync_api import sync_playwright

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
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto(Path("page.html").absolute().as_uri())
        assert page.locator(".card .file").all_inner_texts() == list("fedcab")
        badges = page.locator(".card footer span:not(.file)").all_inner_texts()
        assert badges == ["needs review", "20%", "corrected", "checked"]
        assert page.locator(".card .problem").all_inner_texts() == [HOSTILE]
        assert "1 failure · 1 to review · 3 checked" in page.inner_text("#summary")
        page.click("nav button[title=corrected]")
        page.click(".card")
        assert re.search(r"total\s+7.*the model said\s+total\s+5", page.inner_text("dialog"), re.S)


@needs_chromium
def test_the_report_in_a_browser_with_ten_thousand_rows(engine, photos):
    from playwright.sync_api import sync_playwright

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
    with sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=CHROMIUM).new_page(), []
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
