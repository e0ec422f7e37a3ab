"""`llm lfm eval` on results that a person has checked, with the tiny model."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from lfm_tasks import read_results
from lfm_tasks.thresholds import saved_thresholds
from llm_lfm import roster
from support import noise
from support.documents import pdf_with_text
from support.editing import OUTPUTS, by_file, edit
from support.jobs import command, lines

LABELS = ["dog", "cat", "red"]  # They are not sorted, and their order is part of the job hash.
FILES = [f"photos/{number}.png" for number in range(8)]
LIMIT = ("--max-error", "50%")  # Four right answers are enough for this.


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, file in enumerate(FILES):
        noise(48, 48, seed=number).save(file)


def classified(out="out.jsonl", *flags):
    command("run", "classify", "photos", "-m", "tiny", "--labels", ",".join(LABELS), "--out", out, *flags)
    return by_file(out)


def vouch(out, files, **keys):
    edit(out, files, **({"checked": True, **keys} if out.endswith(".jsonl") else {"llm_lfm_status": "ok"}))


def another(label):
    return LABELS[LABELS.index(label) - 1]


def write_labels(rows):
    Path("labels.csv").write_text("file,label\n" + "".join(f"{file},{label}\n" for file, label in rows))


@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.slow
def test_checked_rows_are_labels_from_any_folder_and_their_stored_answers_are_used(out, monkeypatch):
    rows = classified(out)
    vouch(out, FILES[:3])
    edit(out, FILES[3], value=another(rows[FILES[3]]["value"]))
    monkeypatch.chdir("photos")
    printed = command("eval", "classify", f"../{out}")
    assert "Running tiny on 4 pictures" in printed and "75% (3/4;" in printed
    assert "Stored answers used   4" in printed and "Seconds" not in printed and "another job" not in printed
    assert "least sure first do not show the job's accuracy" in printed
    again = command("eval", "classify", f"../{out}", "--rerun")
    assert "75% (3/4;" in again and "Stored" not in again


@pytest.mark.slow
def test_missing_and_changed_files_are_named_and_a_moved_folder_is_found():
    classified()
    vouch("out.jsonl", FILES[:4])
    Path(FILES[0]).unlink()
    noise(seed=99).save(FILES[1])
    Path("moved").mkdir()
    for name in ("photos", "out.jsonl"):
        shutil.move(name, "moved")
    printed = command("eval", "classify", "moved/out.jsonl")
    assert "0.png: The file is missing" in printed and "1.png: The file has changed" in printed
    assert "100% (2/2;" in printed


def test_a_saved_threshold_has_the_runs_job_hash_and_the_next_run_applies_it():
    rows = sorted(classified().values(), key=lambda row: row["probabilities"]["category"])
    vouch("out.jsonl", [row["file"] for row in rows[1:]], audit=True)
    printed = command("eval", "classify", "out.jsonl", *LIMIT, "--save")
    [saved] = saved_thresholds("classify")
    assert (saved.job, saved.confidence) == (rows[0]["job"], rows[1]["probabilities"]["category"])
    assert "accepts 100% of the sample (7 rows, 0 wrong)" in printed and "thresholds.toml" in printed
    assert "tiny, audit sample" in printed
    assert [file for file, row in classified("new.jsonl").items() if row["needs_review"]] == [rows[0]["file"]]


def test_a_list_shows_its_precision_its_recall_and_the_items_that_differ():
    classified("out.jsonl", "-p", "multiple", "true", "-p", "threshold", "0", "--limit", "1")  # It keeps every label.
    edit("out.jsonl", FILES[0], value=["cat"])
    printed = " ".join(command("eval", "classify", "out.jsonl", "-p", "threshold", "0").split())
    assert "precision 33% (1/3) recall 100% (1/1)" in printed and "Stored answers used 1" in printed
    assert sorted(json.loads(printed.partition("extra ")[2].partition("]")[0] + "]")) == ["dog", "red"]


def test_only_the_audit_sample_counts_and_a_skipped_row_of_it_is_wrong():
    classified()
    vouch("out.jsonl", FILES[:7])
    printed = command("eval", "classify", "out.jsonl", *LIMIT, "--save", code=1)
    assert "The sample has 0 rows" in printed and "about 4 more labels" in printed and "Nothing was saved" in printed
    edit("out.jsonl", FILES[5:], audit=True)
    printed = command("eval", "classify", "out.jsonl", *LIMIT, "--save", code=1)
    assert "nobody has fully checked, such as 7.png: 1" in printed and "67% (2/3;" in printed
    assert saved_thresholds("classify") == []
    vouch("out.jsonl", FILES[7])
    assert "8 rows. Every row is checked" in command("eval", "classify", "out.jsonl", *LIMIT)
    assert saved_thresholds("classify") == []


@pytest.mark.slow
def test_another_job_asks_the_model_again_and_says_that_it_is_another(tiny_folder):
    classified()
    vouch("out.jsonl", FILES[:4], audit=True)
    printed = command("eval", "classify", "out.jsonl", "-p", "threshold", "0", *LIMIT)
    assert "with other settings" in printed and "Stored" not in printed
    assert "does not apply to the job that made out.jsonl" in printed
    roster.save(roster.ModelSpec("twin", str(tiny_folder), precision="fp32"))
    assert "made by tiny, so this measures another job" in command("eval", "classify", "out.jsonl", "-m", "twin")


@pytest.mark.slow
def test_a_label_file_counts_copies_once_and_names_the_labels_that_a_run_needs():
    command("run", "classify", "photos", "-m", "tiny", "--labels", "cat,dog", "--out", "out.jsonl")
    answers = {file: row["value"] for file, row in by_file("out.jsonl").items()}
    shutil.copy(FILES[0], "copy.png")
    wrong = (FILES[7], "cat" if answers[FILES[7]] == "dog" else "dog")
    write_labels([*list(answers.items())[:6], ("copy.png", answers[FILES[0]]), (FILES[6], ""), wrong])
    printed = command("eval", "classify", "labels.csv", "-m", "tiny", *LIMIT, "--save")
    assert "the 7 different pictures of labels.csv. They are taken to be drawn at random" in printed
    flags = shlex.split(printed.partition("in this order:")[2])
    command("run", "classify", FILES[0], "-m", "tiny", *flags, "--out", "new.jsonl")
    assert [saved.job for saved in saved_thresholds("classify")] == [lines("new.jsonl")[0]["job"]]


@pytest.mark.parametrize("labels", [(), ("--labels", "red,dog")])
@pytest.mark.slow
def test_examples_measure_nothing_and_give_the_runs_job_hash(labels):
    for label, files in {"cat": FILES[:1], "dog": FILES[1:2]}.items():
        Path("examples", label).mkdir(parents=True)
        shutil.copy(files[0], f"examples/{label}")
    command("run", "classify", "photos", "-m", "tiny", "--examples", "examples", *labels, "--out", "out.jsonl")
    vouch("out.jsonl", FILES)
    printed = command("eval", "classify", "out.jsonl", "--examples", "examples", *LIMIT, "--save")
    assert "among the examples: 2" in printed and "The sample has 6 rows" in printed
    assert [saved.job for saved in saved_thresholds("classify")] == [lines("out.jsonl")[0]["job"]]


@pytest.mark.slow
def test_results_that_teach_a_job_measure_it_with_their_audit_sample_alone():
    classified()
    vouch("out.jsonl", FILES[:3])
    flags = ("eval", "classify", "out.jsonl", "--examples", "out.jsonl")
    assert "is an example, so none can measure" in command(*flags, code=1)
    edit("out.jsonl", FILES[3:], audit=True)
    classified("out.jsonl", "--examples", "out.jsonl")
    vouch("out.jsonl", FILES[3:])
    printed = command(*flags, *LIMIT)
    assert "among the examples: 3" in printed and "The sample has 5 rows" in printed and "another job" not in printed
    edit("out.jsonl", FILES[0], audit=True)  # An example that is drawn for the sample stops teaching.
    printed = command(*flags)
    assert "among the examples: 2" in printed and "usual after a review" in printed and "Did you" not in printed


@pytest.mark.slow
def test_tuning_holds_the_audit_sample_back():
    classified()
    vouch("out.jsonl", FILES[:1])
    vouch("out.jsonl", FILES[1:4], audit=True)
    printed = command("eval", "classify", "out.jsonl", "--tune", "--detail", "low")
    assert "audit sample: 3. They are held back" in printed and "Running tiny fields on 1 pictures" in printed


@pytest.mark.slow
def test_results_of_format_1_are_labels_but_their_answers_are_never_used():
    classified()
    keys = lines(Path(__file__).parents[1] / "released/ad0b764/results.jsonl")[0]
    old = [{key: row[key] for key in keys} | {"format": 1} for row in lines("out.jsonl")]
    old[0] |= {"value": another(old[0]["value"]), "checked": True}
    Path("out.jsonl").write_text("".join(json.dumps(row) + "\n" for row in old))
    printed = command("eval", "classify", "out.jsonl", "--labels", ",".join(LABELS))
    assert "0% (0/1;" in printed and "Stored" not in printed and "another job" not in printed
    assert "Running tiny on 1 pictures" in command("eval", "classify", "out.jsonl")


@pytest.mark.parametrize("flags", [(), ("--per", "document"), ("--per", "document", "--pages", "2")])
@pytest.mark.slow
def test_a_row_is_the_label_of_its_page_or_its_document(flags):
    Path("bill.pdf").write_bytes(pdf_with_text([[(50, 50, "Total"), (300, 50, total)] for total in ("1.50", "2.50")]))
    task = ("--prompt", "Read.", "--schema", "total float", "-o", "strategy", "grounded")
    command("run", *task, "bill.pdf", "-m", "tiny", "--out", "out.csv", *flags)
    vouch("out.csv", "bill.pdf")
    count = len(list(read_results("out.csv")))
    printed = command("eval", *task, "out.csv", "--rerun", *flags[2:])
    assert f"100% ({count}/{count};" in printed and "another job" not in printed
    other = ("--per", "page" if flags else "document")
    assert f"Add --per {'document' if flags else 'page'}" in command("eval", *task, "out.csv", *other, code=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((*LIMIT, "--tune"), "labels that --tune chooses with"),
        ((*LIMIT, "--limit", "5"), "Drop --limit"),
        ((*LIMIT, "-m", "a", "-m", "b"), "one model"),
        (("--save",), "Add one of them"),
        *((("--max-error", rate), "such as 0.05 or 5%") for rate in ("5", "0", "nan", "few")),
    ],
)
def test_what_would_break_the_promise_is_refused(flags, message):
    assert message in command("eval", "classify", "labels.csv", *flags, code=2)


@pytest.mark.slow
def test_a_threshold_needs_probabilities():
    write_labels([(FILES[0], "cat")])
    assert "gives none" in command("eval", "tags", "labels.csv", "-m", "gpt-4o-mini", *LIMIT, code=1)
    flags = ("--prompt", "Hi", "-o", "max_tokens", "2", "-m", "tiny")
    assert "no answer of prompt has any" in command("eval", "labels.csv", *flags, *LIMIT, code=1)


@pytest.mark.slow
def test_results_without_labels_say_what_to_do():
    classified()
    assert "llm lfm review out.jsonl" in command("eval", "classify", "out.jsonl", code=1)
    assert "Its tasks are: classify" in command("eval", "tags", "out.jsonl", code=1)
    assert "one task at a time" in command("eval", "tags,caption", "out.jsonl", code=1)
