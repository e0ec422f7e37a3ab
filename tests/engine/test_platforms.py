"""What Windows and macOS do differently, imitated on Linux."""

import errno
import shutil
import sys
import time
from pathlib import Path

import pytest

from lfm_tasks import ModelError
from llm_lfm.engine.convert.graph import Graph
from llm_lfm.engine.generation import scheduler
from llm_lfm.engine.graphs.decoder import kv_cache
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import entries, sources
from llm_lfm.spec import ModelSpec
from support import ask, internals

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def refusal():
    error = PermissionError(errno.EACCES, "Access is denied")
    error.winerror = 5
    return error


@pytest.fixture
def windows_files(tmp_path, monkeypatch):
    """A mapped file cannot be overwritten, and its folder cannot be moved."""
    rename, open_graph = Path.replace, Graph.__init__

    def refusing_rename(source, target):
        if is_mapped(f"{source}/"):
            raise refusal()
        return rename(source, target)

    def checked_graph(graph, path):
        assert not is_mapped(path.with_suffix(".data")) and not is_mapped(path.with_name("embeddings.npy"))
        open_graph(graph, path)

    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))
    monkeypatch.setattr(Path, "replace", refusing_rename)
    monkeypatch.setattr(Graph, "__init__", checked_graph)
    monkeypatch.setattr(entries, "IN_USE_PAUSES_SECONDS", (0, 0, 0))


@needs_proc
def test_a_loaded_model_is_neither_half_removed_nor_half_rebuilt(windows_files, tiny_folder, tmp_path, fresh_engine):
    source = shutil.copytree(tiny_folder, tmp_path / "source")
    spec = internals(fresh_engine(source, precision="fp32")).spec
    with pytest.raises(ModelError, match=r"is in use.*Close the programs"):
        entries.remove(spec, keep=[])
    (source / "model.safetensors").touch()
    with pytest.raises(ModelError, match="is in use"):
        prepare(spec)
    assert entries.read_entry(entries.entry_of(spec))
    assert [path for path in entries.root().iterdir() if path.is_dir()] == [entries.entry_of(spec)]


@needs_proc
@pytest.mark.parametrize("precision", ["int8", pytest.param("int4", marks=pytest.mark.slow)])
def test_conversion_unmaps_each_graph_before_it_writes_the_next(windows_files, tiny_folder, precision):
    assert entries.read_entry(prepare(ModelSpec("tiny", str(tiny_folder), precision))[0])


def test_a_move_waits_for_a_virus_scanner(windows_files, tmp_path, monkeypatch):
    rename, refusals = Path.replace, [refusal(), refusal()]

    def scanned(source, target):
        if refusals:
            raise refusals.pop()
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", scanned)
    (tmp_path / "a").mkdir()
    entries.move(tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "b").is_dir()


def test_what_a_killed_removal_left_is_removed(windows_files, tiny_folder):
    entry, _ = prepare(spec := ModelSpec("tiny", str(tiny_folder), "fp32"))
    entry.rename(entry.with_name(f"{entry.name}.old"))
    entries.remove(spec, keep=[])
    assert not [path for path in entries.root().iterdir() if path.is_dir()]


def test_no_entry_has_the_name_of_a_windows_device(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    names = [entries.entry_of(ModelSpec("m", source)).name for source in ("/m/AUX.gguf", "/m/auxiliary.gguf")]
    assert [name.partition(".")[0] for name in names] == ["_AUX", "auxiliary"]


def test_macos_metadata_files_are_not_taken_for_weights(tmp_path):
    for name in ("model-F16.gguf", "._model-F16.gguf", "mmproj-F16.gguf", "._mmproj-F16.gguf"):
        (tmp_path / name).touch()
    chosen = sources.choose(ModelSpec("m", str(tmp_path)), sources.list_folder(tmp_path))
    assert chosen.graphs == {"decoder": "model-F16.gguf", "vision": "mmproj-F16.gguf"}


def test_where_maps_are_committed_one_long_request_does_not_lengthen_every_slot(fresh_engine, monkeypatch):
    requests = [ask(f"Question {number}", max_tokens=12, temperature=0) for number in range(16)]
    requests[8] = ask("word " * 500, max_tokens=12, temperature=0)
    sizes, allocate, step = [], kv_cache._lazy_zeros, scheduler.Scheduler._step
    monkeypatch.setattr(kv_cache, "_lazy_zeros", lambda shape: sizes.append((made := allocate(shape)).nbytes) or made)

    def run(commits):
        engine = fresh_engine()
        budget = 4 * engine.count_tokens(requests[8]) * internals(engine).decoder.bytes_per_token
        sizes.clear()

        def step_once_all_wait(self):
            while len(internals(engine).waiting_requests) < len(requests):
                time.sleep(0.01)
            monkeypatch.setattr(scheduler.Scheduler, "_step", step)
            step(self)

        monkeypatch.setattr(scheduler.Scheduler, "_step", step_once_all_wait)
        monkeypatch.setattr(scheduler, "RUNNING_STATE_BYTES", budget)
        monkeypatch.setattr(scheduler, "COMMITS_UNUSED_PAGES", commits)
        return [result.text for result in engine.generate_many(requests)], max(sizes) / budget

    (texts, unbounded), (same_texts, bounded) = run(commits=False), run(commits=True)
    assert texts == same_texts
    assert bounded < 2 < unbounded
