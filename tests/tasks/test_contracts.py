"""The contracts between tasks, engines, pages and strategies."""

import ast
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import PIL.Image
import pytest

import langchain_lfm
import lfm_tasks
import llm_lfm
from lfm_tasks import (
    Choice,
    JsonTask,
    ParseError,
    Regex,
    Result,
    TextTask,
    Truncated,
    capabilities,
    classify,
    open_pages,
    read_results,
    run,
    run_folder,
    run_many,
)
from lfm_tasks.answer.strategy import choose_strategy
from lfm_tasks.engine import Traits
from lfm_tasks.media import readers
from lfm_tasks.outputs.report.builder import write_report
from llm_lfm import engines, roster
from support import ask, noise, picture, record
from support.released import TwoMethods

ONE_CHOICE, TWO_FIELDS = record(pet={"enum": ["cat", "dog"]}), record(pet={"type": "string"}, legs={"type": "integer"})
OPTIONAL_MEMBERS = {
    "lfm_tasks/engine.py": "traits revision fingerprint stream drafts score tokenize refuse_unusable clear_cache",
    "lfm_tasks/prepared_task.py": "name system needs_pictures options field_caps parse_ended interpret for_engine kind",
}


def test_optional_members_are_looked_for_in_one_module_each():
    found = set()
    for package in (lfm_tasks, llm_lfm, langchain_lfm):
        for path in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                is_lookup = isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr")
                if is_lookup and isinstance(node.args[1], ast.Constant) and ast.unparse(node.args[0]) != "file":
                    found.add(("/".join(path.parts[-2:]), node.args[1].value))
    for owner, members in OPTIONAL_MEMBERS.items():
        assert {module for module, member in found if member in members.split()} - set(OPTIONAL_MEMBERS) == set()
        assert any(module == owner for module, _ in found)


def test_a_two_method_engine_runs_a_three_member_task_everywhere(tmp_path):
    class Shout:
        prompt, schema = "Which pet?", Choice(["cat", "dog"])

        def parse(self, raw):
            return raw.upper()

    noise().save(tmp_path / "a.png")
    outcome, rows = run(Shout(), TwoMethods(), noise()), []
    run_folder(Shout(), TwoMethods(), tmp_path, on_row=rows.append)
    assert (outcome.value, outcome.result.model) == ("CAT", "TwoMethods")
    assert run_many(Shout(), TwoMethods(), [noise()])[0].value == "CAT"
    assert [(row["task"], row["value"], row["model"]) for row in rows] == [("Shout", "CAT", "TwoMethods")]
    can = capabilities(TwoMethods())
    assert (can.score, can.stream, can.concurrency, can.takes_any_grammar) == (None, None, 1, False)


def test_a_proxy_has_its_engines_capabilities_and_its_own_methods_are_used(engine):
    scored = []

    class Proxy:
        def __getattr__(self, name):
            return getattr(engine, name)

        def score(self, request, candidates):
            scored.append(candidates)
            return engine.score(request, candidates)

    assert replace(capabilities(Proxy()), score=engine.score) == capabilities(engine)
    options = {"labels": ["cat", "dog"], "threshold": 0}
    assert classify(Proxy(), noise(), **options).probabilities == classify(engine, noise(), **options).probabilities
    assert scored


def test_each_trait_acts_alone():
    class Picky:
        prompt, schema, options = "Count.", Regex("[0-9]"), {"max_tokens": 7}
        parse = staticmethod(int)

    def requests(**traits):
        engine, seen = TwoMethods(), []
        engine.traits, engine.generate = Traits(**traits), lambda request: seen.append(request) or Result(text="x")
        with pytest.raises(ParseError):
            run(Picky(), engine)
        return len(seen), seen[0].grammar, seen[0].sampling.max_tokens, seen[-1].sampling.temperature

    assert requests() == (2, None, None, None)
    assert requests(takes_any_grammar=True) == (2, Picky.schema, None, None)
    assert requests(takes_any_option=True) == (2, None, 7, None)
    assert requests(retries_by_sampling=True) == (3, None, None, 1)


def test_a_task_is_adapted_to_its_engine_once_for_many_pictures(tmp_path):
    adapted = []

    class Adapting(TextTask):
        def for_engine(self, engine):
            adapted.append(engine)
            return self

    for seed in range(3):
        noise(seed=seed).save(tmp_path / f"{seed}.png")
    run_many(Adapting("Look."), TwoMethods(), list(tmp_path.glob("*.png")))
    assert run_folder(Adapting("Look."), TwoMethods(), tmp_path, on_row=len).answered == 3
    assert len(adapted) == 2


@pytest.mark.parametrize(
    ("default", "can_score", "has_picture", "options", "expected"),
    [
        ("auto", True, True, {"schema": ONE_CHOICE}, "fields"),
        ("auto", False, True, {"schema": ONE_CHOICE}, "whole"),
        ("auto", True, True, {"schema": TWO_FIELDS}, "whole"),
        ("auto", True, True, {"schema": ONE_CHOICE, "logprobs": True}, "whole"),
        ("fields", True, True, {"schema": TWO_FIELDS}, "fields"),
        ("fields", True, False, {"schema": TWO_FIELDS}, "whole"),
        ("fields", True, False, {"schema": TWO_FIELDS, "strategy": "fields"}, "fields"),
        ("fields", True, True, {"schema": TWO_FIELDS, "strategy": "plain", "logprobs": True}, "plain"),
        ("fields", True, True, {"schema": TWO_FIELDS, "raw": True}, "plain"),
        ("fields", True, True, {"regex": "a"}, "plain"),
        ("plain", True, True, {"choices": "a,b"}, "plain"),
    ],
)
def test_the_strategy_follows_from_the_request_and_the_capabilities(default, can_score, has_picture, options, expected):
    can = replace(capabilities(TwoMethods()), strategy=default, score=pytest.fail if can_score else None)
    assert choose_strategy(ask(*[picture()] * has_picture, "Look.", **options), can) == expected


def test_a_row_names_the_model_that_answered_and_so_does_its_copy(tmp_path):
    class Router(TwoMethods):
        name, revision = "small", "1"

        def generate(self, request):
            is_hard = request.images[0].size[0] > 100
            return Result(text="hard", model="large", revision="2") if is_hard else Result(text="easy")

    def models():
        run_folder(TextTask("Look."), Router(), tmp_path, out=tmp_path / "out.jsonl")
        return {Path(row["file"]).stem: (row["model"], row["revision"]) for row in read_results(tmp_path / "out.jsonl")}

    noise(96).save(tmp_path / "easy.png")
    noise(200).save(tmp_path / "hard.png")
    (tmp_path / "broken.png").write_text("no")
    assert models() == {"easy": ("small", "1"), "hard": ("large", "2"), "broken": ("small", "1")}
    noise(200).save(tmp_path / "copy.png")
    assert models()["copy"] == ("large", "2")


@dataclass(frozen=True)
class ColourPage:
    colour: str
    number: int
    size = (40, 30)

    def digest(self):
        return self.colour

    def render(self, name, at_least):
        return PIL.Image.new("RGB", self.size, self.colour)


def test_one_row_in_the_table_of_readers_serves_requests_folders_and_reports(engine, tmp_path, monkeypatch):
    def read_pages(data, name, max_pages):
        return [ColourPage(colour, number) for number, colour in enumerate(data.decode().split()[1:], 1)]

    reader = readers.Reader(read_pages=read_pages, signature=b"COLOURS", endings="", mime_types="")
    monkeypatch.setattr(readers, "READERS", (reader, *readers.READERS))
    (path := tmp_path / "flag").write_text("COLOURS red blue")
    assert [page.to_pil().getpixel((0, 0)) for page in open_pages(path)] == [(255, 0, 0), (0, 0, 255)]
    rows = []
    run_folder(JsonTask("Look.", ONE_CHOICE), engine, tmp_path, on_row=rows.append)
    assert sorted((row["page"], row["pages"], row["error"]) for row in rows) == [(1, 2, None), (2, 2, None)]
    write_report(rows, "Flag", tmp_path / "report.html", lambda done, total: None)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('id="picture-') == 2


def test_callers_share_one_engine_but_not_its_disk_cache(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))
    shared = llm_lfm.load(tiny)
    assert engines.load_for(ask("Hi"), roster.resolve(tiny)) is shared
    logged = engines.load_for(ask("Hi"), roster.resolve(tiny), disk_cache=True)
    shared.generate(ask(picture(seed=1), max_tokens=1))
    assert not list(tmp_path.glob("store/*/pictures/*"))
    logged.generate(ask(picture(seed=2), max_tokens=1))
    assert len(list(tmp_path.glob("store/*/pictures/*"))) == 1
    assert shared.generate(ask(picture(seed=2), max_tokens=1)).usage.cached_tokens > 0


def test_errors_keep_their_details_between_processes():
    errors = (
        ParseError("No.", "raw"),
        langchain_lfm.errors.ParseError("No.", "raw"),
        Truncated("No.", "{", "repetition"),
    )
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
