import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
import sqlite_utils
from click.testing import CliRunner

from lfm_tasks import OutputError, read_results, run_folder
from lfm_tasks.outputs.rows import dumps
from llm_lfm.plugin.commands import lfm
from support.jobs import TASK

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!--"
SIDECAR = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- mine --><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="a&#10;b"/>
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>Cat</rdf:li><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject>
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">My own words</rdf:li></rdf:Alt></dc:description>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


class Giving:
    """A task that ignores the model's text and returns each of `answers` in turn. The last one then repeats."""

    prompt, schema = TASK.prompt, TASK.schema

    def __init__(self, *answers):
        self._answers = list(answers)

    def parse(self, raw):
        return self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]


def command(*arguments, code=0):
    result = CliRunner().invoke(lfm, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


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
    Path("new.jsonl").write_text('{"format": 2, "job": "x"}\n')
    with pytest.raises(OutputError, match="newer llm-lfm"):
        run_folder(TASK, engine, "photos", out="new.jsonl")


@pytest.fixture
def tagged(engine, photos):
    tasks = {"tags": Giving(["cat", "R&D <é>\x01"]), "caption": Giving("A cat."), "ocr": Giving("EXIT")}
    run_folder(tasks, engine, ["photos/0.jpg", "photos/1.png"], out="out.db")


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
@pytest.mark.parametrize(("naming", "old", "new"), [("full", "0.jpg.xmp", "1.png.xmp"), ("stem", "0.xmp", "1.xmp")])
def test_exiftool_reads_what_was_added_and_all_that_was_there(tagged, photos, naming, old, new):
    def read(name):
        [found] = json.loads(
            subprocess.run(["exiftool", "-j", "-xmp:all", "-warning", photos / name], capture_output=True).stdout
        )
        return {key: value for key, value in found.items() if key != "SourceFile"}

    (photos / old).write_text(SIDECAR, encoding="utf-8")
    before, files = read(old), {path: path.read_bytes() for path in photos.glob("*.*")}
    assert "would add" in command("xmp", "out.db", "--sidecar-name", naming, "--dry-run")
    assert {path: path.read_bytes() for path in photos.glob("*.*")} == files
    assert "1 keep the description" in command("xmp", "out.db", "--sidecar-name", naming)
    assert read(old) == before | {"Subject": ["Cat", "holiday", "R&D <é>"]}
    assert read(new) == {"Subject": ["cat", "R&D <é>"], "Description": "A cat."}
    assert [path.name for path, data in files.items() if path.read_bytes() != data] == [old]
    assert "0 written, 2 up to date" in command("xmp", "out.db", "--sidecar-name", naming)


def test_a_sidecar_keeps_its_content_and_a_broken_one_is_left_alone(tagged, photos):
    (photos / "0.jpg.xmp").write_text(SIDECAR, encoding="utf-16")
    (photos / "1.png.xmp").write_text("<broken")
    assert "1.png.xmp is left alone" in command("xmp", "out.db", code=1)
    merged = (photos / "0.jpg.xmp").read_text(encoding="utf-8")
    assert all(piece in merged for piece in ("<!-- mine -->", 'xmp:Label="a&#10;b"', '<?xpacket end="w"?>', "R&amp;D"))
    assert (photos / "1.png.xmp").read_text() == "<broken"


def test_a_shared_stem_stops_sidecars_before_any_is_written(engine, photos):
    shutil.copy("photos/1.png", "photos/2.png")
    run_folder({"tags": Giving(["cat"])}, engine, "photos", out="out.jsonl")
    assert "would share 2.xmp" in command("xmp", "out.jsonl", "--sidecar-name", "stem", code=1)
    assert not list(photos.rglob("*.xmp"))


def test_a_report_replaces_only_a_report(tagged):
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
