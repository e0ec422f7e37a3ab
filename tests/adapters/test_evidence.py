"""A grounded answer and its evidence, through llm, LangChain and `llm lfm eval`."""

import asyncio
import json
from pathlib import Path

import llm
import pytest
from click.testing import CliRunner
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumps, loads
from langchain_core.messages import HumanMessage
from llm.cli import cli

import llm_lfm
from langchain_lfm import ChatLFM, image_block
from lfm_tasks.evaluation.job import Job
from lfm_tasks.evaluation.labels import Case
from lfm_tasks.evaluation.metrics import evaluate
from lfm_tasks.media import ocr
from llm_lfm.plugin import tuning
from support import noise, record
from support.documents import pdf_with_text
from support.jobs import command
from support.page_readers import Bill, PageReader

# The document prints only one amount, so even a random model must choose it.
SCHEMA, ANSWER = record(total={"type": "number"}), {"total": 1234.56}
GROUNDED = {"strategy": "grounded", "locale": "de-DE"}
OWN_TASK = f"""
import json

class Total:
    name, prompt, schema, parse = "total", "Read.", {SCHEMA}, staticmethod(json.loads)
"""


@pytest.fixture(autouse=True)
def bill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = [[(50, 50, "Thank you for your order")], [(50, 421, "Total"), (300, 421, "1.234,56 €")]]
    Path("bill.pdf").write_bytes(pdf_with_text(pages))
    Path("mine.py").write_text(OWN_TASK)


def check_evidence(details):
    found = details["evidence"]["total"]
    left, top, right, bottom = found["box"]
    assert found["page"] == 2 and "1.234,56" in found["text"]
    assert 0.49 < left < 0.52 < right < 0.62 and 0.47 < top < 0.495 < bottom < 0.52


@pytest.mark.parametrize("asking", [("--schema", json.dumps(SCHEMA)), ("-t", "lfm:mine.py:Total")])
@pytest.mark.parametrize("manner", [(), pytest.param(("--async",), marks=pytest.mark.slow)])
def test_evidence_is_in_llms_log(tiny, asking, manner):
    options = ("-o", "strategy", "grounded", "-o", "locale", "de-DE")
    arguments = ["prompt", "-m", tiny, "-a", "bill.pdf", *asking, *manner, *options]
    assert json.loads(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout) == ANSWER
    check_evidence(json.loads(CliRunner().invoke(cli, ["logs", "--json"]).stdout)[0]["response_json"])


def test_an_answer_without_evidence_logs_none(tiny):
    assert "evidence" not in llm.get_model(tiny).prompt("Hi", max_tokens=2).json()
    assert "evidence" not in ChatLFM(model=tiny, max_tokens=2).invoke("Hi").response_metadata


def test_evidence_is_in_langchains_metadata(tiny):
    chat, question = ChatLFM(model=tiny, **GROUNDED), [HumanMessage([image_block("bill.pdf")])]
    bound = chat.bind(response_format=SCHEMA)
    first, *others = bound.stream(question)
    structured = chat.with_structured_output(SCHEMA, include_raw=True)
    records = [structured.invoke(question), *structured.stream(question), asyncio.run(structured.ainvoke(question))]
    assert [found["parsed"] for found in records] == [ANSWER] * 3
    for message in (sum(others, first), *bound.batch([question] * 2), *(found["raw"] for found in records)):
        check_evidence(message.response_metadata)
    assert list(chat.with_structured_output(SCHEMA, partial=True).stream(question)) == [ANSWER]


@pytest.mark.filterwarnings("ignore:The function `loads` is in beta")
def test_evidence_survives_a_cache_that_stores_text(tiny):
    class TextCache(InMemoryCache):
        def update(self, prompt, llm_string, generations):
            super().update(prompt, llm_string, dumps(generations))

        def lookup(self, prompt, llm_string):
            hits.append(text := super().lookup(prompt, llm_string))
            return text and loads(text, allowed_objects="core")

    hits, question = [], [HumanMessage([image_block("bill.pdf")])]
    structured = ChatLFM(model=tiny, cache=TextCache(), **GROUNDED).with_structured_output(SCHEMA, include_raw=True)
    for _ in range(2):
        check_evidence(structured.invoke(question)["raw"].response_metadata)
    assert list(map(bool, hits)) == [False, True]


def test_eval_asks_about_a_whole_file_and_takes_a_lists_lowest_probability():
    engine, case = PageReader(lines=2), Case(Path("bill.pdf"), {"total": 2, "items": [{"price": 2.5}] * 2})
    results = evaluate(Job("bill", Bill(), engine, {}), [case], {}).results
    assert engine.asked == [[1, 2]]
    assert [(found.field, found.is_right, found.probability) for found in results] == [
        ("total", True, 0.75),
        ("items", True, 0.75),
    ]


@pytest.mark.slow
def test_tuning_saves_grounded_for_its_task_alone(tiny):
    Path("labels.jsonl").write_text(json.dumps({"file": "bill.pdf", **ANSWER}))
    options = ("-o", "detail", "low", "-o", "on_length", "close")
    assert "Best: tiny grounded." in command(
        "eval", "mine.py:Total", "labels.jsonl", "-m", tiny, *options, "--tune", "--save"
    )
    traits = llm_lfm.load(tiny).traits
    assert traits.tuned == {"total": {"strategy": "grounded"}} and traits.strategy != "grounded"


@pytest.mark.slow
def test_tuning_on_photos_without_words_leaves_grounded_out(tiny):
    noise().save("photo.png")
    Path("labels.jsonl").write_text(json.dumps({"file": "photo.png", **ANSWER}))
    options = ("-o", "detail", "low", "-o", "on_length", "close")
    printed = command("eval", "mine.py:Total", "labels.jsonl", "-m", tiny, *options, "--tune")
    assert "photo.png has no text" in printed and "Best: tiny whole." in printed


def test_without_ocr_tuning_tries_grounded_only_if_every_page_has_its_own_text(tiny, monkeypatch):
    def tries_grounded(*files):
        trials = tuning.plan(Bill(), [Case(Path(file), {}) for file in files], [tiny], {}, tune=True, save=False)
        return any(trial.varied["strategy"] == "grounded" for trial in trials)

    noise().save("scan.png")
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    assert tries_grounded("bill.pdf") and not tries_grounded("bill.pdf", "scan.png")
