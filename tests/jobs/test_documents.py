"""Jobs that ask about whole files, or that read the words on a page."""

import json
import os
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest

from lfm_tasks import JsonTask, RequestError, TaskWarning, read_results, run_folder
from lfm_tasks.jobs import scanner
from lfm_tasks.limits import MAX_IMAGES
from lfm_tasks.media import ocr
from support import noise
from support.documents import pdf_of, pdf_with_text
from support.editing import OUTPUTS, by_file, edit, save_csv, table
from support.jobs import command
from support.page_readers import Bill, PageReader, Pictures, Reading, ScoringReader, WarningReader


def write_pdf(name, pages):
    Path(name).write_bytes(pdf_with_text([[(50, 50, f"{name} {number}")] for number in range(pages)]))


@pytest.fixture(autouse=True)
def bills(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bills").mkdir()
    write_pdf("bills/long.pdf", 3)
    write_pdf("bills/short.pdf", 1)
    noise().save("bills/photo.png")


def job(out, task=None, engine=None, paths="bills", **options):
    """Run a task, and return the pages of each request."""
    run_folder({"bill": task or Bill()}, engine := engine or PageReader(), paths, out=out, **options)
    return sorted(engine.asked, key=str)


def places(out):
    return sorted((Path(row["file"]).stem, row["page"] or 0, row["pages"]) for row in read_results(out))


@pytest.mark.parametrize("out", OUTPUTS)
def test_a_document_has_one_row_that_follows_its_file_and_keeps_its_corrections(out):
    assert job(out) == [[1, 2, 3], [1], [None]]
    assert places(out) == [("long", 0, 3), ("photo", 0, 1), ("short", 0, 1)]
    assert by_file(out)["bills/long.pdf"]["page"] is None
    assert run_folder({"bill": Bill()}, PageReader(), "bills", out=out).up_to_date_files == 3

    edit(out, "bills/long.pdf", total=99.5)
    os.renames("bills/long.pdf", "bills/paid/moved.pdf")
    shutil.copy("bills/short.pdf", "bills/copy.pdf")
    os.utime("bills/photo.png", (1, 1))
    assert job(out) == []
    assert places(out) == [("copy", 0, 1), ("moved", 0, 3), ("photo", 0, 1), ("short", 0, 1)]

    write_pdf("bills/short.pdf", 2)
    assert job(out) == [[1, 2]]
    assert len(job(out, engine=PageReader("b"))) == 4
    assert by_file(out)["bills/paid/moved.pdf"]["value"] == {"company": "Shop b", "total": 99.5}


def test_the_chosen_pages_decide_a_documents_answer():
    asked = [job("out.jsonl", paths="bills/long.pdf", pages=pages) for pages in ({1, 3}, [3, 1], {2}, None)]
    assert asked == [[[1, 3]], [], [[2]], [[1, 2, 3]]]
    with pytest.warns(TaskWarning, match="none of those"):
        assert job("out.jsonl", paths="bills/long.pdf", pages={7}) == []
    assert places("out.jsonl") == [("long", 0, 3)]


def test_the_flag_overrides_the_task_and_sidecars_take_a_documents_tags(tiny):
    command("run", "tags", "bills/long.pdf", "--labels", "a,b", "--per", "document", "-m", tiny, "--out", "out.db")
    assert places("out.db") == [("long", 0, 3)]
    edit("out.db", "bills/long.pdf", value='["b"]')
    command("xmp", "out.db")
    assert "<rdf:li>b</rdf:li>" in Path("bills/long.pdf.xmp").read_text()
    with pytest.raises(RequestError, match='per must be "page" or "document"; got \'file\''):
        job("out.jsonl", per="file")


@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.filterwarnings("ignore:.*needs review. The file was answered again with another --per")
def test_changing_per_replaces_the_rows_and_loses_nothing_that_was_typed(out):
    pages = [("long", 1, 3), ("long", 2, 3), ("long", 3, 3), ("photo", 0, None), ("short", 1, 1)]
    job(out)
    edit(out, ["bills/long.pdf", "bills/short.pdf", "bills/photo.png"], total=99.5)
    job(out, engine=PageReader(is_broken=True), per="page")
    assert [row["value"]["total"] for row in read_results(out)] == [99.5] * 3  # An error replaces no answer.

    assert len(job(out, per="page")) == 5
    assert places(out) == [("long", 0, 3), *pages]
    typed = {(Path(row["file"]).stem, row["page"], row["needs_review"]) for row in read_results(out) if row["checked"]}
    assert typed == {("long", None, True), ("photo", None, False), ("short", 1, False)}
    assert job(out, per="page") == []

    job(out)
    assert places(out) == [("long", 0, 3), ("photo", 0, 1), ("short", 0, 1)]
    assert [(row["value"]["total"], row["needs_review"]) for row in read_results(out)] == [(99.5, False)] * 3


def test_page_rows_that_a_killed_run_left_beside_the_documents_row_are_removed():
    job("pages.jsonl", per="page")
    job("out.jsonl")
    pages = [line for line in Path("pages.jsonl").read_text().splitlines(keepends=True) if ".pdf" in line]
    Path("out.jsonl").write_text("".join(pages) + Path("out.jsonl").read_text())
    assert job("out.jsonl") == []
    assert places("out.jsonl") == [("long", 0, 3), ("photo", 0, 1), ("short", 0, 1)]


def test_a_document_that_cannot_be_answered_has_an_error_row_that_says_why():
    Path("bills/huge.pdf").write_bytes(pdf_of([b""] * (MAX_IMAGES + 1)))
    Path("bills/empty.pdf").touch()
    Path("bills/torn.pdf").write_bytes(Path("bills/long.pdf").read_bytes()[:60])
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>/Root".encode()
    Path("bills/locked.pdf").write_bytes(Path("bills/long.pdf").read_bytes().replace(b"/Root", lock))
    job("out.csv")
    errors = {Path(row["file"]).stem: row["error"] for row in read_results("out.csv") if row["error"]}
    assert errors.keys() == {"huge", "empty", "torn", "locked"}
    assert "257 pages, and the limit is 256" in errors["huge"] and "empty" in errors["empty"]
    assert "encrypted with a password" in errors["locked"] and "format error" in errors["torn"]
    assert job("out.csv", paths="bills/huge.pdf", pages={1, 257}) == [[1, 257]]


def test_watching_answers_a_document_once_in_each_state(monkeypatch):
    def between_scans(seconds):
        if len(scans := vars(between_scans).setdefault("scans", [])) == 3:
            raise KeyboardInterrupt
        scans.append(seconds)
        if len(scans) == 2:
            write_pdf("bills/long.pdf", 2)

    monkeypatch.setattr(scanner, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(scanner, "time", type("Clock", (), {"sleep": between_scans, "monotonic": lambda: 0}))
    assert job("out.jsonl", paths="bills/*.pdf", watch=True) == [[1, 2, 3], [1, 2], [1]]
    assert places("out.jsonl") == [("long", 0, 2), ("short", 0, 1)]


def test_documents_never_take_the_answer_of_a_similar_picture():
    noise().point(lambda level: level + 1).save("bills/similar.png")
    tasks = {"document": Bill(), "reading": Reading(), "plain": JsonTask("Look.", Bill.schema)}
    with pytest.warns(TaskWarning, match="not skipped for document, reading, because"):
        run_folder(tasks, PageReader(), "bills/*.png", out="out.jsonl", skip_similar=True)
    assert [row["task"] for row in read_results("out.jsonl") if row["copy_of"]] == ["plain"]


def check_that_tasks_share_their_pages(**where):
    whole, rows = Pictures(), []
    whole.per = "document"
    run_folder({"whole": whole, "page": Pictures()}, partial(PageReader), "bills/long.pdf", on_row=rows.append, **where)
    document, *pages = (row["value"] for row in sorted(rows, key=lambda row: row["page"] or 0))
    assert document == [picture for [picture] in pages] and len({picture["image"] for picture in document}) == 3
    assert len({picture["file"] for picture in document}) == 1


@pytest.mark.parametrize("where", [{}, pytest.param({"workers": 2}, marks=pytest.mark.slow)])
def test_tasks_per_page_and_per_document_share_their_pages(where):
    check_that_tasks_share_their_pages(**where)


@pytest.mark.slow
def test_a_cluster_gets_a_documents_pages_and_bytes_once():
    from distributed import LocalCluster

    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", processes=True, **addresses) as cluster:
        check_that_tasks_share_their_pages(cluster=cluster.scheduler_address)


@pytest.mark.slow
def test_the_workers_warnings_are_given_once_by_the_main_process(capfd):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        run_folder(Bill(), partial(WarningReader), "bills", out="out.jsonl", workers=2, per="page")
    assert [str(warning.message) for warning in shown if warning.category is TaskWarning] == ["Install it."]
    assert "Install it." not in capfd.readouterr().err


@pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")
def test_answers_made_without_ocr_are_made_again_with_it_and_not_the_other_way_round(monkeypatch):
    def answered(task, is_installed, engine=ScoringReader):
        monkeypatch.setattr(ocr, "is_installed", lambda: is_installed)
        return len(job(f"{type(task).__name__}{engine.__name__}.csv", task, engine(), "bills/photo.png"))

    assert [answered(Reading(), has_ocr) for has_ocr in (False, False, True, True, False)] == [1, 0, 1, 0, 0]
    assert [answered(Bill(), has_ocr) for has_ocr in (False, True)] == [1, 0]
    assert [answered(Reading(), has_ocr, PageReader) for has_ocr in (False, True)] == [1, 0]


@pytest.mark.parametrize("per", ["page", "document"])
def test_an_error_that_asks_for_an_extra_ends_when_that_is_installed(monkeypatch, per):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdfium2", None)
        job("out.db", paths="bills/short.pdf", per=per)
    assert "llm-lfm[pdf]" in by_file("out.db")["bills/short.pdf"]["error"]
    assert job("out.db", paths="bills/short.pdf", per=per) == [[1]]
    assert [row["error"] for row in read_results("out.db")] == [None]


@pytest.mark.parametrize("out", OUTPUTS)
def test_evidence_reaches_the_row_but_not_for_a_field_that_a_person_changed(out):
    job(out)
    evidence = {"page": 3, "box": [0.1, 0.2, 0.3333, 0.4], "text": "3,00 €"}
    assert by_file(out)["bills/long.pdf"]["evidence"] == {"company": evidence, "total": evidence}
    edit(out, "bills/long.pdf", total=99.5)
    assert by_file(out)["bills/long.pdf"]["evidence"] == {"company": evidence}
    rows = []
    job(out, engine=PageReader("b"), paths="bills/long.pdf", on_row=rows.append)
    assert rows[0]["evidence"] == {"company": evidence}
    edit(out, "bills/long.pdf", total=3)
    assert by_file(out)["bills/long.pdf"]["evidence"].keys() == {"company", "total"}


def test_hundreds_of_line_items_survive_a_spreadsheet_that_cuts_its_cells():
    job("out.csv", engine=PageReader(lines=600), paths="bills/long.pdf")
    [row], [cells] = read_results("out.csv"), table("out.csv")
    assert len(row["evidence"]) == len(row["probabilities"]) == 2 + 4 * 600
    assert len(cells["items"]) > 32_767 and not any(name.startswith("items.") for name in cells)
    save_csv("out.csv", [{name: cell[:32_767] for name, cell in cells.items()}])
    assert list(read_results("out.csv")) == [row]
    assert job("out.csv", engine=PageReader(lines=600), paths="bills/long.pdf") == []

    edit("out.csv", "bills/long.pdf", items=json.dumps(row["value"]["items"][1:3]))
    assert by_file("out.csv")["bills/long.pdf"]["evidence"].keys() == {"company", "total"}
