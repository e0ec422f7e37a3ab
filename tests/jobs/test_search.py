from pathlib import Path

import pytest

from lfm_tasks import run_folder
from support.cli import llm
from support.editing import OUTPUTS, ReceiptReader, edit, job
from support.jobs import command


def files(*arguments):
    return [line.split("\t")[0] for line in command("search", *arguments).splitlines()]


@pytest.mark.parametrize("out", OUTPUTS)
def test_corrections_and_own_columns_are_found_and_the_replaced_value_is_not(photos, out):
    job(out, ReceiptReader(company="Corner Shop"))
    edit(out, "photos/1.png", company="Café Müller", note="Lunch with the auditor")
    before = Path(out).read_bytes()
    assert files(out, "MULLER", "cafe") == files(out, "auditor lunch") == files(out, "1.png") == ["photos/1.png"]
    assert len(files(out, "corner")) == 5
    assert "No row of" in command("search", out, "corner", "müller", code=1)
    assert Path(out).read_bytes() == before


@pytest.mark.parametrize("out", OUTPUTS)
def test_quotes_hyphens_and_operators_are_text(photos, out):
    job(out)
    edit(out, "photos/0.jpg", company='O\u2019Neil "Q-Park" (NOT) 100% *', total=-12.5)
    for words in (["o'neil"], ['"Q-Park"'], ['"q'], ["-12.5"], ["-park"], ["NOT", "(not)"], ["%"], ["*"]):
        assert files(out, *words) == ["photos/0.jpg"], words
    for word in ("q_park", "-h", "OR", "q.park"):
        command("search", out, "neil", word, code=1)


def test_whole_words_come_first_and_a_long_value_shows_its_match(photos):
    class Describing:
        prompt, schema = "Look.", None

        def parse(self, raw):
            return ["filler " * 50, "a location"]

    run_folder(Describing(), ReceiptReader(), "photos", out="out.jsonl")
    edit("out.jsonl", "photos/3.png", value=["filler " * 50, "two cats\x1b[2J"])
    first, *others = llm("lfm", "search", "out.jsonl", "cat")[0].splitlines()
    assert first.startswith("photos/3.png\t\tDescribing\ttwo cats\\x1b[2J | filler") and first.endswith("...")
    assert len(others) == 5


def test_a_mistake_in_the_command_is_named(photos):
    assert "does not exist" in command("search", "out.csv", "cat", code=1)
    assert "at least one word" in command("search", "out.csv", " ", code=2)
