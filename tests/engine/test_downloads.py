"""Downloads from a hub on loopback that stalls, refuses, breaks off or is no hub at all."""

import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.utils import formatdate
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import constants

from lfm_tasks import ModelError
from llm_lfm import roster
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import hub as downloads, hub_errors, revisions
from llm_lfm.spec import Adapter, ModelSpec
from support import cli
from support.hub import REVISION, Quiet, hub, serving, stall, stall_halfway, use_in_this_process
from support.released import llm_command

SPEC = ModelSpec("remote", "owner/model", precision="fp32")
ADAPTER = "owner/adapter"
STAGES = ["listing", "lookup", "download"]
PORTAL = b"<html>Sign in to the hotel's network</html>"
NEWER = "b" * 40


@pytest.fixture
def server(tiny_folder, tmp_path, monkeypatch):
    (adapter := tmp_path / "adapter").mkdir()
    for name in downloads.ADAPTER_FILES:
        (adapter / name).write_bytes(name.encode() * 100)
    with hub({SPEC.source: tiny_folder, ADAPTER: adapter}) as server:
        use_in_this_process(server, tmp_path / "hub", monkeypatch)
        monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))
        monkeypatch.setattr(hub_errors, "_PAUSE_SECONDS", 0)
        roster.save(SPEC)
        yield server


@pytest.fixture
def short_deadlines(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.5)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)


@pytest.fixture
def weights(tiny_folder):
    return (tiny_folder / "model.safetensors").read_bytes()


@pytest.fixture
def command_env(server, tmp_path):
    return {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hub")}


def downloaded_weights(spec=SPEC):
    return (downloads.download(spec)[0] / "model.safetensors").read_bytes()


def failure(action=lambda: downloads.download(SPEC)):
    with pytest.raises(ModelError) as caught:
        action()
    assert "\n" not in str(caught.value)
    return str(caught.value)


def refusal(status, **headers):
    return lambda handler: handler.reply(status=status, **headers)


def in_turn(*faults):
    """Use each fault for one request, and then answer as usual."""
    remaining = list(faults)
    return lambda handler: remaining.pop(0)(handler) if remaining else handler.answer()


def recording_ranges(server):
    ranges = []
    server.faults["download"] = lambda handler: (ranges.append(handler.headers["Range"]), handler.answer())
    return ranges


@pytest.mark.parametrize("stage", STAGES)
def test_a_stall_names_its_deadline_and_is_not_repeated(server, short_deadlines, stage):
    stalls = []
    server.faults[stage] = lambda handler: (stalls.append(stage), stall(handler))
    variable = "HF_HUB_DOWNLOAD_TIMEOUT" if stage == "download" else "HF_HUB_ETAG_TIMEOUT"
    assert f"sent nothing for 0.5 s. Try again, or set {variable}" in failure()
    assert len(stalls) == 1


@pytest.mark.parametrize("stage", ["lookup", "download"])
def test_an_adapter_has_the_same_deadlines(server, short_deadlines, stage):
    server.faults[stage] = stall
    assert "sent nothing" in failure(lambda: downloads.adapter_folder(ADAPTER))


def test_a_slow_download_outlasts_the_deadline(server, short_deadlines, weights):
    def trickle(handler):
        handler.send_file(stop=0)
        for position in range(12):
            handler.wfile.write(handler.data[position : position + 1])
            time.sleep(0.1)
        handler.wfile.write(handler.data[12:])

    server.faults["download"] = in_turn(trickle, *[refusal(404)] * 2)
    assert downloaded_weights() == weights


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (refusal(401), "hf auth login"),
        (refusal(401, X_Error_Code="GatedRepo"), "accept its terms"),
        (refusal(403, X_Error_Code="GatedRepo"), "accept its terms"),
        (refusal(403, X_Error_Message="This token cannot read."), "It says: This token cannot read. Check which"),
        (refusal(403), "proxy or firewall"),
        (refusal(404), "Check the name and revision"),
        (refusal(407), "proxy or firewall"),
        (refusal(429), "Try again in a few minutes"),
        (refusal(429, Retry_After=3600), "Try again in 3600 s"),
        (refusal(429, RateLimit='"api";r=0;t=255'), "Try again in 255 s"),
        (refusal(429, Retry_After=formatdate(time.time() + 10**6, usegmt=True)), "Try again in 99"),
        (refusal(500, RateLimit='"api";r=400;t=255'), "fault is on its side"),
        (refusal(503, Retry_After=3600), "fault is on its side"),
        (refusal(511), "sign-in page"),
        (lambda handler: handler.reply(PORTAL, Content_Type="text/html"), "sign-in page"),
        (lambda handler: handler.reply(status=302, Location=handler.path), "sign-in page"),
        (lambda handler: None, "broke"),
    ],
)
def test_each_fault_gets_its_own_advice_and_leaves_no_model(server, stage, fault, advice):
    server.faults[stage] = fault
    message = failure()
    assert advice in message and "llm lfm add remote FOLDER" in message
    assert not downloads.is_downloaded(SPEC)


def test_a_proxy_that_refuses_a_secure_connection_is_named(server, monkeypatch):
    class Proxy(Quiet):
        do_CONNECT = refusal(403)

    with serving(Proxy) as proxy:
        monkeypatch.setattr(constants, "ENDPOINT", server.url.replace("http://", "https://me:secret@"))
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.delenv("NO_PROXY")
        monkeypatch.delenv("no_proxy", raising=False)
        huggingface_hub.close_session()  # The client reads the variables when it is made.
        try:
            message = failure()
        finally:
            huggingface_hub.close_session()
    assert "your proxy refused the connection (403" in message and "secret" not in message


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("fault", [refusal(502), refusal(429, Retry_After=0), lambda handler: None])
def test_a_brief_fault_is_announced_and_tried_once_more(server, weights, capsys, stage, fault):
    server.faults[stage] = in_turn(fault, fault)
    failure()
    assert capsys.readouterr().err.count("Trying again") == 1
    server.faults[stage] = in_turn(fault)
    assert downloaded_weights() == weights


def test_a_download_that_stalls_halfway_is_kept_but_never_used(server, short_deadlines, weights, monkeypatch):
    server.faults["download"] = stall_halfway
    assert "The part that arrived is kept" in failure()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        for spec in (SPEC, replace(SPEC, revision=REVISION)):
            assert "HF_HUB_OFFLINE is set" in failure(lambda spec=spec: downloads.download(spec))
    ranges = recording_ranges(server)
    assert downloaded_weights() == weights
    assert ranges == [f"bytes={len(weights) // 2}-"]


@pytest.mark.parametrize("seed", range(3))
def test_a_download_that_keeps_breaking_is_continued_while_it_advances(server, weights, seed):
    stops = sorted(random.Random(seed).sample(range(1, len(weights)), 8))
    server.faults["download"] = in_turn(*(lambda handler, stop=stop: handler.send_file(stop) for stop in stops))
    assert downloaded_weights() == weights


def test_a_server_that_ignores_ranges_is_not_asked_for_ever(server, weights):
    server.faults["download"] = lambda handler: handler.reply(handler.data[:5000], Content_Length=len(handler.data))
    assert "broke" in failure()
    server.faults["download"] = lambda handler: handler.reply(handler.data)
    assert downloaded_weights() == weights


def test_a_wrong_part_is_thrown_away(server, weights, tmp_path):
    server.faults["download"] = lambda handler: handler.reply(bytes(len(handler.data)))
    assert "damaged on its way here" in failure()
    server.faults["download"] = lambda handler: handler.reply(bytes(5000), Content_Length=len(handler.data))
    failure()
    ranges = recording_ranges(server)
    assert downloaded_weights() == weights
    assert ranges == ["bytes=5000-", None]


def test_remove_frees_a_partial_download(server, tmp_path):
    server.faults["download"] = lambda handler: handler.send_file(stop=5000)
    failure()
    llm_command("lfm", "remove", "remote")
    assert not list(tmp_path.glob("hub/*/blobs/*"))


def test_a_file_in_xet_storage_comes_by_its_redirect_with_a_deadline_and_no_token(
    server, short_deadlines, weights, monkeypatch
):
    def redirect(handler):
        xet = {"X_Xet_Hash": "c" * 64, "X_Xet_Refresh_Route": f"{storage.url}/xet-token"}
        linked = {"X_Linked_Etag": handler.about["ETag"], "X_Linked_Size": len(handler.data)}
        tokens.add(("hub", handler.headers["Authorization"]))
        handler.reply(status=302, Location=storage.url + handler.path, X_Repo_Commit=REVISION, **xet, **linked)

    tokens = set()
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    with hub(server.repos) as storage:
        server.faults = {"lookup": redirect, "download": redirect}
        storage.faults["download"] = stall_halfway
        assert "sent nothing" in failure()
        storage.faults["download"] = lambda it: (tokens.add(("storage", it.headers["Authorization"])), it.answer())
        assert downloaded_weights() == weights
    assert tokens == {("hub", "Bearer hf_test"), ("storage", None)}
    assert set(storage.requests) == {("GET", f"/owner/model/resolve/{REVISION}/model.safetensors")}


def test_names_from_the_hub_never_lead_out_of_the_cache(server):
    server.faults["lookup"] = lambda handler: handler.reply(ETag='"../../../out"', X_Repo_Commit=REVISION)
    assert "not a model hub" in failure()
    listing = b'[{"type": "file", "oid": "0", "size": 1, "path": "../../../out.gguf"}]'
    server.faults["listing"] = lambda handler: handler.reply(listing)
    assert "has neither" in failure()


def test_a_whole_download_and_add_need_no_request(server):
    first = downloads.download(SPEC)
    server.requests.clear()
    assert downloads.download(replace(SPEC, precision="int8"))[0] == first[0]
    llm_command("lfm", "add", "other", "owner/other", "--lora", ADAPTER)
    assert not server.requests


def test_a_converted_model_needs_no_request_for_an_adapter_that_was_deleted(server, tmp_path):
    spec = replace(SPEC, lora=[Adapter(ADAPTER)])
    suffix = revisions.build_suffix(spec)
    shutil.rmtree(tmp_path / "hub")
    server.requests.clear()
    assert revisions.build_suffix(spec) == suffix and not server.requests
    downloads.adapter_folder(ADAPTER)
    assert all(REVISION in path for _, path in server.requests)


@pytest.mark.parametrize("stage", STAGES)
def test_a_failed_update_says_so_and_leaves_the_model_as_it_was(server, tiny_folder, tmp_path, stage):
    prepare(SPEC)
    server.repos[SPEC.source] = changed = shutil.copytree(tiny_folder, tmp_path / "changed")
    (changed / "model.safetensors").write_bytes(b"other weights")
    server.revision, server.faults[stage] = NEWER, refusal(429)
    assert "too many requests" in llm_command("lfm", "pull", "remote", "--update", code=1)
    server.requests.clear()
    assert prepare(SPEC)[1].revision == downloads.download(SPEC)[0].name == REVISION
    assert not server.requests


def test_a_failed_update_of_an_adapter_leaves_it_as_it_was(server):
    folder = downloads.adapter_folder(ADAPTER)
    server.revision, server.faults["lookup"] = NEWER, refusal(429)
    assert "too many requests" in failure(lambda: downloads.adapter_folder(ADAPTER, refresh=True))
    assert downloads.adapter_folder(ADAPTER) == folder
    server.faults.clear()
    assert downloads.adapter_folder(ADAPTER, refresh=True).name == downloads.adapter_commit(ADAPTER) == NEWER


def test_another_programs_download_is_used_if_the_hub_stalls_but_not_if_it_lacks_a_shard(server, short_deadlines):
    names = [path.name for path in server.repos[SPEC.source].iterdir()]
    [folder] = {Path(huggingface_hub.hf_hub_download(SPEC.source, name)).parent for name in names}
    server.faults["listing"] = stall
    assert downloads.download(SPEC)[0] == folder
    (folder / "model.safetensors").rename(folder / "model-00001-of-00002.safetensors")
    assert "sent nothing" in failure()


@pytest.mark.parametrize("has_links", [True, False])
def test_the_hubs_library_reads_our_download_and_keeps_its_settings(server, weights, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", mock.Mock(side_effect=OSError("A required privilege is not held")))
    client, before = huggingface_hub.get_session(), (dict(os.environ), dict(vars(constants)))
    timeout = client.timeout
    downloads.download(SPEC)
    assert (dict(os.environ), vars(constants)) == before
    assert huggingface_hub.get_session() is client and client.timeout == timeout
    path = Path(huggingface_hub.hf_hub_download(SPEC.source, "model.safetensors", local_files_only=True))
    assert path.read_bytes() == weights and path.is_symlink() == has_links
    cache = huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE)
    assert not cache.warnings and [set(repo.refs) for repo in cache.repos] == [{"main"}]


def test_two_downloads_at_once_fetch_the_weights_once(server, weights):
    fetches = []
    server.faults["download"] = lambda handler: (fetches.append(1), time.sleep(0.3), handler.answer())
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(downloaded_weights, [SPEC, SPEC])) == [weights, weights]
    assert len(fetches) == 1


def test_the_command_ends_with_advice_when_the_hub_stalls(server, command_env):
    server.faults["listing"] = stall
    out, err = cli.llm("-m", "remote", "Hi", code=1, env=command_env | {"HF_HUB_ETAG_TIMEOUT": "1"})
    assert not out and "Cannot download owner/model: the hub sent nothing for 1 s" in err


@pytest.mark.slow
def test_ctrl_c_ends_a_stall_at_once_and_the_next_run_continues(server, command_env, weights, tmp_path):
    server.faults["download"] = stall_halfway
    patient = command_env | {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    with cli.start("lfm", "pull", "remote", env=patient, stdin=subprocess.DEVNULL) as process:
        assert server.stalled.wait(120)
        while not any(path.stat().st_size for path in tmp_path.glob("hub/*/blobs/*.incomplete")):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 1 and b"Aborted" in err and b"Traceback" not in err
    ranges = recording_ranges(server)
    assert downloaded_weights() == weights
    assert len(ranges) == 1 and ranges[0].startswith("bytes=")
