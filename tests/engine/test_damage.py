"""Damaged weights are made again or named, and never run. The hub is a server on loopback."""

import json
import os
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest

from lfm_tasks import ModelError
from llm_lfm import roster
from llm_lfm.engine.generation.disk_cache import DiskFeatureCache
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import entries, exports, hub as downloads, manifests
from llm_lfm.engine.store.hub_cache import is_damaged
from llm_lfm.engine.store.hub_client import ListedFile
from llm_lfm.spec import Adapter, ModelSpec
from support import ask, picture
from support.hub import REVISION, hub, use_in_this_process
from support.published_export import write_export
from support.released import llm_command

SPEC = ModelSpec("remote", "owner/model", precision="fp32")


def overwrite(path, position, data=None, *, keep_time=True):
    """Write `data`, or else flip one bit. The file keeps its size."""
    stat = path.stat()
    with path.open("rb+") as file:
        file.seek(position)
        data = data or bytes([file.read(1)[0] ^ 1])
        file.seek(position)
        file.write(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns if keep_time else stat.st_mtime_ns + 10**10))


def as_released(folder):
    """Rewrite the manifest in format 2, as if the weights were too large for that format to give them checksums."""
    content = json.loads((folder / "manifest.json").read_bytes())
    del content["checksum"], content["hashed_late"], content["converter_version"]
    for name in content["files"]:
        data = (folder / name).read_bytes()
        content["files"][name] = str(len(data)) + ("" if name.endswith(".data") else f":{zlib.crc32(data):08x}")
    (folder / "manifest.json").write_text(json.dumps(content | {"format": 2}))


def weights(folder):
    return (folder / "decoder.data").read_bytes()


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "store"))


@pytest.fixture
def server(tiny_folder, tmp_path, monkeypatch):
    with hub({SPEC.source: tiny_folder}) as server:
        use_in_this_process(server, tmp_path / "hub", monkeypatch)
        roster.save(SPEC)
        yield server


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def snapshot(tmp_path):
    return tmp_path / "hub/models--owner--model/snapshots" / REVISION


@pytest.fixture
def export(tiny_folder, tmp_path):
    spec = ModelSpec("tiny", str(tiny_folder), precision="fp32")
    exports.write(spec, *prepare(spec), tmp_path / "export")
    return tmp_path / "export"


def test_a_flipped_bit_in_any_file_of_an_export_is_named(export, fresh_engine):
    for path in sorted(export.iterdir()):
        size = path.stat().st_size
        for position in (0, size // 2, size - 1):
            overwrite(path, position)
            with pytest.raises(ModelError, match=f"{path.name} is .*damaged"):
                fresh_engine(export)
            overwrite(path, position)
        path.rename(aside := export.with_name("aside"))
        with pytest.raises(ModelError, match=f"{path.name} is .*damaged"):
            fresh_engine(export)
        aside.rename(path)
    assert fresh_engine(export).generate(ask("Hi", max_tokens=2)).usage.completion_tokens


def test_no_flipped_bit_in_a_manifest_is_accepted(export):
    path = export / "manifest.json"
    for position in range(path.stat().st_size):
        overwrite(path, position)
        assert entries.read_entry(export) is None, position
        overwrite(path, position)
    assert entries.read_entry(export)


def test_a_flipped_bit_deep_in_a_large_file_is_noticed(tmp_path):
    (tmp_path / "decoder.data").write_bytes(np.random.default_rng(0).bytes(40 * 2**20))
    manifest = manifests.write(manifests.Manifest(source="", revision="", precision="", licence=""), tmp_path)
    assert manifests.damaged_file(tmp_path, manifest) is None
    overwrite(tmp_path / "decoder.data", 33 * 2**20 + 12_345)
    assert manifests.damaged_file(tmp_path, manifest) == tmp_path / "decoder.data"


@pytest.mark.parametrize("name", ["decoder.data", "vision.data", "embeddings.npy", "manifest.json"])
def test_a_damaged_model_is_made_again_before_it_runs(tiny_folder, fresh_engine, capsys, name):
    entry, _ = prepare(ModelSpec("tiny", str(tiny_folder), precision="fp32"))
    good = (entry / name).read_bytes()
    overwrite(entry / name, len(good) // 2)
    fresh_engine(precision="fp32")
    assert f"has a damaged {name}" in capsys.readouterr().err
    assert (entry / name).read_bytes() == good


def test_a_damaged_model_without_its_source_is_named(tiny_folder, tmp_path):
    spec = ModelSpec("tiny", str(shutil.copytree(tiny_folder, tmp_path / "source")), precision="fp32")
    entry, _ = prepare(spec)
    shutil.rmtree(spec.source)
    overwrite(entry / "vision.data", 5000)
    with pytest.raises(ModelError, match=r"vision\.data is damaged, and could not be made again.*Restore it"):
        prepare(spec)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_damaged_download_is_fetched_again_at_the_same_commit(server, snapshot, name):
    entry, _ = prepare(SPEC)
    good, source = weights(entry), (snapshot / name).read_bytes()
    overwrite(entry / "decoder.data", 5000)
    overwrite(snapshot / name, len(source) - 3)
    server.requests.clear()
    assert "is ready" in llm_command("lfm", "pull", "remote")
    assert (weights(entry), (snapshot / name).read_bytes()) == (good, source)
    assert all(REVISION in path for _, path in server.requests)
    assert [path.rpartition("/")[2] for verb, path in server.requests if verb == "GET" and "/resolve/" in path] == [
        name
    ]


def test_offline_a_damaged_download_is_named_and_never_converted(server, snapshot, go_offline):
    entry, _ = prepare(SPEC)
    overwrite(entry / "decoder.data", 5000)
    overwrite(snapshot / "model.safetensors", (snapshot / "model.safetensors").stat().st_size - 3)
    go_offline()
    for command in ("pull", "check"):
        assert "model.safetensors is damaged" in llm_command("lfm", command, "remote", code=1)


def test_the_hubs_listing_shows_damage_where_the_cache_has_no_links(server, snapshot, tmp_path):
    """That is the usual case on Windows. The ids here are from `git hash-object` and `sha256sum`."""
    (path := tmp_path / "file").write_bytes(b"hello\n")
    small = {"path": "file", "size": 6, "oid": "ce013625030ba8dba906f756967f9e9ca394464a"}
    sha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03"
    large = small | {"oid": "f" * 40, "lfs": {"oid": sha256, "size": 6, "pointerSize": 130}}
    listings = [ListedFile.parse(item) for item in (small, large)]
    assert [is_damaged(path, listed) for listed in listings] == [False, False]
    overwrite(path, 2)
    assert [is_damaged(path, listed) for listed in listings] == [True, True]


def test_a_published_export_that_shares_its_damage_with_the_download_is_fetched_again(server, tmp_path):
    (folder := tmp_path / "published").mkdir()
    write_export(folder)
    server.repos[SPEC.source] = folder
    entry, manifest = prepare(SPEC)
    name = manifest.graphs["decoder"] + "_data"
    overwrite(entry / name, 100)
    prepare(SPEC)
    assert (entry / name).read_bytes() == (folder / name).read_bytes()


def test_a_damaged_adapter_is_fetched_again_or_named(server, tmp_path, go_offline):
    from safetensors.numpy import load_file, save_file

    (folder := tmp_path / "adapter").mkdir()
    tensors = load_file(server.repos[SPEC.source] / "model.safetensors")
    name = next(name for name in tensors if name.endswith("ffn_norm.weight"))
    save_file({name: tensors[name] * 2}, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"r": 1, "lora_alpha": 1}')
    server.repos["owner/adapter"] = folder
    spec = replace(SPEC, lora=[Adapter("owner/adapter")])
    entry, manifest = prepare(spec)
    path = downloads.adapter_folder("owner/adapter") / "adapter_model.safetensors"

    def damage_both():
        overwrite(entry / "decoder.data", 5000)
        overwrite(path, path.stat().st_size - 2)

    damage_both()
    assert prepare(spec)[1].files == manifest.files
    damage_both()
    go_offline()
    with pytest.raises(ModelError, match=r"adapter_model\.safetensors is damaged"):
        prepare(spec)


def test_every_file_that_we_download_is_removed_and_no_other(server, snapshot):
    theirs = Path(huggingface_hub.hf_hub_download(SPEC.source, "tokenizer.json"))
    prepare(SPEC)
    assert snapshot / "config.json" in downloads.downloaded_files(SPEC.source)
    llm_command("lfm", "remove", "remote")
    assert list(snapshot.iterdir()) == [theirs]


def test_a_model_without_checksums_loads_as_it_is_and_gets_them(server, capsys):
    entry, _ = prepare(SPEC)
    good = weights(entry)
    as_released(entry)
    server.requests.clear()
    capsys.readouterr()
    prepare(SPEC)
    assert capsys.readouterr().err == "" and not server.requests
    overwrite(entry / "decoder.data", 5000)
    prepare(SPEC)
    assert weights(entry) == good


@pytest.mark.parametrize(
    ("data", "keep_time", "strict"),
    [(bytes(2**17), True, False), (None, False, False), (None, True, True)],
    ids=["zeros", "written later", "pull"],
)
def test_earlier_damage_to_a_model_without_checksums_is_mended(server, go_offline, data, keep_time, strict):
    entry, _ = prepare(SPEC)
    good = weights(entry)
    as_released(entry)
    overwrite(entry / "decoder.data", 5000, data, keep_time=keep_time)
    go_offline()
    assert not prepare(SPEC, strict=strict)[1].may_hide_damage
    assert weights(entry) == good


def test_pull_says_what_it_cannot_check_and_downloads_nothing_for_it(server, tmp_path, capsys):
    as_released(prepare(SPEC)[0])
    shutil.rmtree(tmp_path / "hub")
    server.requests.clear()
    for _ in range(2):  # Checksums that were added later do not prove the weights either.
        prepare(SPEC, strict=True)
        assert "cannot be checked in full" in capsys.readouterr().err
    assert not server.requests


def test_zeros_in_an_export_without_checksums_are_named(export):
    as_released(export)
    spec = ModelSpec("shipped", str(export))
    assert prepare(spec)[1].format == 2
    overwrite(export / "decoder.data", 5000, bytes(2**17))
    with pytest.raises(ModelError, match=r"decoder\.data is missing or damaged"):
        prepare(spec)


def test_damaged_image_features_are_never_used(tmp_path):
    cache, features = DiskFeatureCache(tmp_path / "pictures", "model"), np.ones((2, 8), np.float32)
    cache.put(key := picture().digest, features)
    [path] = (tmp_path / "pictures").iterdir()
    for position in range(path.stat().st_size):
        overwrite(path, position)
        assert cache.get(key, 2) is None
        overwrite(path, position)
    assert np.array_equal(cache.get(key, 2), features)
    overwrite(path, 0, bytes(path.stat().st_size))
    assert cache.get(key, 2) is None
