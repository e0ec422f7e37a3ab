import os
import shutil
from pathlib import Path

import pytest

from lfm_tasks import read_results, run_folder
from lfm_tasks.outputs.rows import dumps
from support.jobs import Giving, command

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!--"


def test_a_report_replaces_only_a_report(engine, photos):
    run_folder(Giving(HOSTILE), engine, "photos", out="out.db", limit=2)
    for _ in range(2):
        command("report", "out.db", "--out", "page.html")
    assert "left alone" in command("report", "out.db", "--out", "out.db", code=1)
    assert "</script><img" not in Path("page.html").read_text()


@pytest.mark.skipif(not (CHROMIUM := os.environ.get("CHROMIUM") or shutil.which("chromium")), reason="needs Chromium")
def test_the_report_in_a_browser_with_ten_thousand_rows(engine, photos):
    from playwright.sync_api import sync_playwright

    run_folder({"detect": Giving([{"label": HOSTILE, "box": [10, 5, 60, 40]}])}, engine, "photos", out="few.jsonl")
    rows = [row | {"probabilities": {}} for row in read_results("few.jsonl")]
    for number in range(9994):
        own = {
            "value": {"pet": "cat" if number % 4 else "dog"},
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
