"""What a release let users write or store must keep working. Never change the fixtures to make these tests pass."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import llm_lfm
from lfm_tasks import Image, Message, OutputError, Request, read_results
from llm_lfm import OnnxEngine, roster
from support import released
from support.released import llm_command

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
RESULTS = ["results.jsonl", "results.csv", "results.db"]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def home(request, tmp_path, monkeypatch):
    """Copy the fixtures. The copy is the working folder, and it holds the store and llm's user folder."""
    home = Path(shutil.copytree(request.param, tmp_path / "home"))
    for path in (home / "pictures").iterdir():
        os.utime(path, ns=(released.MTIME_NS,) * 2)
    monkeypatch.chdir(home)
    monkeypatch.setenv("LLM_USER_PATH", str(home / "user"))
    monkeypatch.setenv("LLM_LFM_CACHE", str(home / "store"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return home


@pytest.fixture
def no_inference(monkeypatch):
    for method in ("generate", "stream", "score"):
        monkeypatch.setattr(OnnxEngine, method, lambda *arguments: pytest.fail("The model was asked again."))


def stored(name):
    return json.loads(Path(f"{name}.json").read_text(encoding="utf-8"))


def still_accepts(old, new):
    """Whether every call that fitted the old parameters fits the new ones."""
    # A parameter that was required may have gained a default. One that had a default must keep it.
    required = {item for item in old if len(item.split()) == 2}
    new = [bare if (bare := " ".join(item.split()[:2])) in required else item for item in new]
    by_position = [item for item in old if "POSITIONAL" in item.split()[1]]
    added = [item.split() for item in new if item not in old]
    all_optional = all(len(words) > 2 or words[1].startswith("VAR_") for words in added)
    return new[: len(by_position)] == by_position and set(old) <= set(new) and all_optional


def test_every_public_name_takes_the_same_arguments():
    today, interface = released.public_names(), stored("interface")
    assert interface["names"].keys() <= today.keys()
    assert [name for name, old in interface["names"].items() if old and not still_accepts(old, today[name])] == []
    for name, bases in interface["errors"].items():
        assert set(bases) <= set(released.error_bases()[name])


def test_objects_keep_their_attributes():
    today = released.sample_objects()
    for kind, names in stored("interface")["attributes"].items():
        assert [name for name in names if not hasattr(today[kind], name)] == [], kind


def test_every_flag_is_given_as_before():
    today = released.commands()
    for flag, old in stored("interface")["commands"].items():
        assert set(old.pop("choices", ())) <= set(today[flag].get("choices", ())), flag
        assert old.items() <= today[flag].items(), flag


def test_llm_and_langchain_find_the_same_names_and_the_log_keeps_its_keys():
    today, interface = released.registered_names(), stored("interface")
    for kind, names in interface["registered"].items():
        assert names and set(names) <= set(today[kind]), kind
    llm_command("-m", "shipped", "Hi", "-o", "choices", "a,b", "-o", "logprobs", "true")
    assert set(interface["log"]) <= json.loads(llm_command("logs", "--json"))[0]["response_json"].keys()


def test_job_hashes_are_unchanged():
    assert released.job_hashes() == stored("job_hashes")


def assert_has_the_released_rows(name, ignoring=()):
    rows = {(row["file"], row["page"], row["task"]): row for row in read_results(name)}
    assert len(rows) == len(stored("rows")[name]) == 14
    for old in stored("rows")[name]:
        row = rows[old["file"], old["page"], old["task"]]
        keys = old.keys() - {"format", *ignoring}
        assert {key: row[key] for key in keys} == {key: old[key] for key in keys}


@pytest.mark.parametrize("name", RESULTS)
def test_results_open_whole_and_make_a_report_and_sidecars(name):
    assert_has_the_released_rows(name)
    point_at_this_folder(name)
    llm_command("lfm", "report", name, "--out", "report.html")
    assert Path("report.html").read_text(encoding="utf-8").count('id="picture-') == 5
    assert "would add tag" in llm_command("lfm", "xmp", name, "--dry-run")


@pytest.mark.parametrize("name", RESULTS)
def test_results_resume_where_they_were_written_with_no_inference(name, no_inference):
    point_at_this_folder(name)
    printed = llm_command("lfm", "run", *released.RUN, "--out", name, code=1)  # One of the files is broken.
    assert "Rows: 0 answered. Files: 6 already done" in printed
    assert_has_the_released_rows(name, ignoring=["uri"])


@pytest.mark.parametrize("name", RESULTS)
def test_results_that_moved_with_their_pictures_resume_with_no_inference(name, no_inference):
    assert "Rows: 0 answered" in llm_command("lfm", "run", *released.RUN, "--out", name, code=1)
    assert_has_the_released_rows(name, ignoring=["uri", "copy_of", "seconds", "usage", "job"])


def test_rows_of_a_later_format_are_refused():
    Path("results.jsonl").write_bytes(Path("results.jsonl").read_bytes().replace(b'"format": 1', b'"format": 99'))
    with pytest.raises(OutputError, match="newer llm-lfm"):
        list(read_results("results.jsonl"))


def point_at_this_folder(name):
    """Rows hold absolute paths. This makes them look as if the release had written them here."""
    old, new = released.PICTURES_URI, Path("pictures").resolve().as_uri()
    if name.endswith(".db"):
        with closing(sqlite3.connect(name)) as database, database:
            database.execute("update results set llm_lfm_row = replace(llm_lfm_row, ?, ?)", [old, new])
    else:
        Path(name).write_bytes(Path(name).read_bytes().replace(old.encode(), new.encode()))


def test_the_roster_opens_whole_and_survives_a_change(home):
    before, folder = roster.roster_path().read_text(encoding="utf-8"), home / "user/lfm"
    llm_command("lfm", "add", "another", "shipped")
    assert roster.roster_path().read_text(encoding="utf-8").startswith(before)
    known = roster.read()
    assert not known.problems and not known.unreadable
    assert {name: roster.entry_from(known.models[name]) for name in ("stored", "merged", "gguf", "lfm-vl-onnx")} == {
        "stored": {
            **{"source": "fixtures/tiny-lfm", "strategy": "fields", "detail": "low", "sampling": {"top_k": 5}},
            **{"max_tiles": 4, "max_image_tokens": 900, "context_tokens": 4096},
            "tasks": {"receipt": {"detail": "high"}},
        },
        "merged": {
            **{"source": "LiquidAI/LFM2.5-VL-450M", "revision": "main", "precision": "int4"},
            "layers": {"0-1": "int8", "feed_forward.w2": "int8"},
            "lora": [
                {"source": "owner/receipts", "weight": 1.0},
                {"source": str(folder / "adapters/german"), "weight": 0.5},
            ],
            **{"calibration": str(folder / "samples"), "tokenizer": str(folder / "tokenizer.json")},
            **{"chat_template": str(folder / "template.jinja"), "cache": str(folder / "converted")},
        },
        "gguf": {
            **{"source": "LiquidAI/LFM2.5-VL-450M-GGUF", "text_only": True},
            **{"file": "model-Q8_0.gguf", "mmproj": "mmproj-F16.gguf"},
        },
        "lfm-vl-onnx": {
            **{"source": "LiquidAI/LFM2.5-VL-450M-ONNX", "device": "cuda:1"},
            **{"variant": "q4f16", "vision_variant": "fp16"},
        },
    }


@pytest.mark.parametrize("model", ["stored", "shipped"])
def test_a_converted_model_and_an_export_load_as_they_are_and_give_the_same_numbers(model, home, capsys):
    engine, expected = llm_lfm.load(model), stored("outputs")
    assert capsys.readouterr().err == "" and len(list((home / "store").iterdir())) == 1  # Nothing was converted.
    assert (engine.precision, engine.context_tokens) == ("int8", 4096)
    logits = engine.next_token_logits(Request([Message("user", [Image.open("pictures/a.png"), "What is this?"])]))
    # CPUs round a little differently, and 8-bit layers can amplify that.
    assert np.linalg.norm(logits - expected["logits"]) < 0.03 * np.linalg.norm(logits)
    assert engine.embed_image("pictures/a.png") @ np.array(expected["embed_image"]) > 0.999
