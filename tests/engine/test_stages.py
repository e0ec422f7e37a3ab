"""Converting a large model: its graphs are measured in stages, and the disk space is checked first."""

import shutil
import weakref

import pytest

from lfm_tasks import ModelError
from llm_lfm.engine.convert import disk_space, recording, stages
from llm_lfm.engine.convert.checkpoint import open_safetensors
from llm_lfm.engine.preparing import prepare
from llm_lfm.spec import ModelSpec
from support.random_lfm3 import write_lfm3
from support.random_models import Sizes, write_lfm, write_text_lfm

# Products of more than 128 channels are summed in pieces, so their last bits show which operators were fused.
WIDE = Sizes(layers="cAc", inner=320, vision_inner=320, vision_layers=1)


@pytest.mark.parametrize(
    ("write", "precision"),
    [
        (lambda folder: write_lfm(folder, WIDE), "int8"),
        pytest.param(write_lfm3, "int8", marks=pytest.mark.slow),
        pytest.param(lambda folder: write_lfm(folder, WIDE), "fp16", marks=pytest.mark.slow),
    ],
)
def test_stages_change_no_file_and_only_one_is_in_memory(tmp_path, monkeypatch, write, precision):
    source = str(write(tmp_path / "model"))
    _, whole = prepare(ModelSpec("mine", source, precision, cache=str(tmp_path / "whole")))
    alive, counts = weakref.WeakSet(), []

    class Counted(recording.StageSession):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            alive.add(self)
            counts.append(len(alive))

    monkeypatch.setattr(recording, "StageSession", Counted)
    monkeypatch.setattr(stages, "STAGE_BYTES", 100_000)
    _, staged = prepare(ModelSpec("mine", source, precision, cache=str(tmp_path / "staged")))
    assert staged.files == whole.files
    # The CPU computes fp16 products in fp32, but a value that crosses a cut is really rounded.
    slack = 1e-3 if precision == "fp16" else 0
    assert staged.drift == {part: pytest.approx(drift, abs=slack) for part, drift in whole.drift.items()}
    assert len(counts) > 30 and max(counts) == 1


def test_a_disk_that_is_too_small_is_refused_before_anything_is_converted(tmp_path, tiny_folder, monkeypatch, capsys):
    spec = ModelSpec("mine", str(tiny_folder), "fp32", cache=str(tmp_path))
    needed, disk = disk_space.needed_bytes(open_safetensors(tiny_folder)), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk._replace(free=needed - 1))
    with pytest.raises(ModelError, match=r"needs 2 MiB of disk space.*Free some space, or set LLM_LFM_CACHE"):
        prepare(spec)
    assert "writing" not in capsys.readouterr().err
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk._replace(free=needed))
    folder, _ = prepare(spec)
    written = sum((folder / name).stat().st_size for name in ("vision.data", "decoder.data", "embeddings.npy"))
    assert 0.9 * written < needed < 1.02 * written


def test_a_disk_that_cannot_hold_the_covariances_is_refused_before_calibrating(tmp_path, monkeypatch, capsys):
    folder, disk = write_text_lfm(tmp_path / "model"), shutil.disk_usage(tmp_path)
    free = iter([2**30, 4 * 64**2])  # After the fp32 graph, there is room for only one layer's covariance.
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk._replace(free=next(free)))
    with pytest.raises(ModelError, match=r"Calibrating this model needs .* of disk space"):
        prepare(ModelSpec("mine", str(folder), "int4", cache=str(tmp_path / "cache")))
    assert "calibrating on" not in capsys.readouterr().err
