"""A model's first use, and what can go wrong with it. The tests use the real llm command and a hub on loopback."""

import os
import resource
import shutil
import signal
import subprocess

import pytest

from support.cli import llm, start
from support.hub import hub, stall_halfway
from support.published_export import write_export
from support.random_models import write_lfm

ASK = ["-m", "lfm-vl", "Hi", "-o", "temperature", "0", "-o", "max_tokens", "6"]


@pytest.fixture(scope="module")
def repos(tmp_path_factory):
    model, export = write_lfm(tmp_path_factory.mktemp("repo")), tmp_path_factory.mktemp("export")
    (model / "README.md").write_text("---\nlicense: other\nlicense_name: lfm1.0\n---\n")
    (model / "training_state.bin").write_bytes(b"not needed")
    for suffixes in (("", "", ""), ("_q8", "_fp16", "_q8"), ("_q4", "_fp16", "_q4")):
        write_export(export, suffixes=suffixes)
    return {"LiquidAI/LFM2.5-VL-450M": model, "LiquidAI/LFM2.5-VL-450M-ONNX": export}


@pytest.fixture
def server(repos, tmp_path, monkeypatch):
    with hub(dict(repos)) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server


@pytest.fixture
def answer(engine):
    from support import ask

    return engine.generate(ask("Hi", temperature=0, max_tokens=6)).text + "\n"


def downloads(server):
    return {path.rpartition("/")[2] for method, path in server.requests if method == "GET" and "/resolve/" in path}


@pytest.mark.slow
def test_the_first_run_says_what_it_does_and_later_ones_are_offline(server, answer):
    out, err = llm(*ASK)
    assert out == answer
    assert "Downloading LiquidAI/LFM2.5-VL-450M: 1 MiB. Licence: LFM Open License" in err and "Converting" in err
    assert "training_state.bin" not in downloads(server)
    server.requests.clear()
    assert llm(*ASK) == (answer, "")
    assert not server.requests


@pytest.mark.slow
def test_only_the_chosen_variant_of_the_export_is_downloaded(server):
    llm("-m", "lfm-vl-onnx", "Hi", "-o", "max_tokens", "2")
    stems = ("vision_encoder_q8", "embed_tokens_fp16", "decoder_model_merged_q8")
    assert {name for name in downloads(server) if ".onnx" in name} == {
        s + e for s in stems for e in (".onnx", ".onnx_data")
    }


def test_a_refusal_names_the_ways_on(server):
    server.repos.clear()
    _, err = llm(*ASK, code=1)
    assert all(words in err for words in ("hub refused", "403", "llm lfm add lfm-vl FOLDER", "smolvlm"))


@pytest.mark.slow
def test_offline_it_says_so_or_converts_what_was_downloaded(server, answer):
    offline = {"HF_HUB_OFFLINE": "1"}
    assert "out of reach" in llm(*ASK, env=offline, code=1)[1]
    llm("lfm", "pull")
    shutil.rmtree(os.environ["LLM_LFM_CACHE"])
    assert llm(*ASK, env=offline)[0] == answer


@pytest.mark.slow
def test_an_update_brings_the_new_revision(server):
    llm("lfm", "pull")
    server.revision = "b" * 40
    assert "a" * 40 in llm("lfm", "pull")[0]
    assert "b" * 40 in llm("lfm", "pull", "--update")[0]


@pytest.mark.slow
def test_a_process_killed_while_downloading_spoils_nothing(server, answer):
    server.faults["download"] = stall_halfway
    with start(*ASK, stdin=subprocess.DEVNULL) as process:
        assert server.stalled.wait(120)
        process.kill()
    server.faults.clear()
    assert llm(*ASK)[0] == answer


@pytest.mark.slow
def test_a_process_killed_while_converting_spoils_nothing(server, answer, tmp_path):
    with start(*ASK, stdin=subprocess.DEVNULL) as process:
        next(line for line in process.stderr if b"quantising" in line)
        process.kill()
    assert list(tmp_path.glob("store/*.partial"))
    assert llm(*ASK)[0] == answer
    assert not list(tmp_path.glob("store/*.partial"))


@pytest.mark.slow
def test_two_first_runs_at_once_convert_once(server, answer, tmp_path):
    # Each process gets its own user folder, because llm fails if two processes create the same log database.
    folders = [{"LLM_USER_PATH": str(tmp_path / name)} for name in "ab"]
    processes = [start(*ASK, env=folder, stdin=subprocess.DEVNULL) for folder in folders]
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [out.decode() for out, _ in outputs] == [answer, answer]
    assert sum(err.count(b"Converting") for _, err in outputs) == 1


@pytest.mark.parametrize("stage", ["download", "conversion"])
@pytest.mark.slow
def test_a_disk_that_takes_no_more_gives_advice_and_spoils_nothing(server, answer, tmp_path, stage):
    if stage == "conversion":
        llm("lfm", "pull")
        shutil.rmtree(tmp_path / "store")
    _, err = llm(
        "lfm", "pull", code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    )
    assert "Free some space" in err
    assert not [path for path in (tmp_path / "store").iterdir() if path.is_dir()]
    assert llm(*ASK)[0] == answer


@pytest.mark.slow
def test_truncated_files_are_fetched_and_made_again(server, answer, tmp_path):
    llm("lfm", "pull")
    for path in (*tmp_path.glob("store/*/decoder.data"), *tmp_path.glob("hub/*/snapshots/*/model.safetensors")):
        path.write_bytes(path.read_bytes()[:5000])
    out, err = llm(*ASK)
    assert out == answer and "damaged" in err


def test_ctrl_c_ends_an_answer_cleanly(tiny):
    endless = ["-o", "temperature", "0.6", "-o", "min_p", "0", "-o", "repetition_penalty", "3", "-o", "seed", "1"]
    with start("-m", tiny, "Hi", *endless, "-o", "max_tokens", "30000", stdin=subprocess.DEVNULL) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 1 and b"Aborted" in err and b"Traceback" not in err
