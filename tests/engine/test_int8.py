"""The 8-bit layers: rounding with error feedback, and the quick scheme for vision."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import llm_lfm
from llm_lfm.engine.convert import drift, int8
from llm_lfm.engine.convert.graph import Graph
from llm_lfm.engine.convert.rotation import rotated_weight
from llm_lfm.engine.graphs.runtime import Session
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import manifests
from llm_lfm.spec import ModelSpec
from support import internals, picture
from support.random_models import Sizes, write_lfm

SMALL = Sizes(layers="cA", vision_layers=1)


def run_layer(folder, linear, x, weight, *more):
    with Graph(folder / "layer.onnx") as graph:
        [y] = linear(graph, graph.input("x", np.float32, "tokens", x.shape[1]), [weight], *more)
        graph.output("y", y, "tokens", len(weight))
    return Session(folder / "layer.onnx", 2).run(["y"], {"x": x})[0]


def alike_rows(random, count, width):
    """Rows that lie near a few directions, as a real layer's inputs do."""
    rows = random.standard_normal((count, 12)) @ random.standard_normal((12, width))
    return (rows + 0.3 * random.standard_normal((count, width))).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_error_feedback_helps_on_rows_like_the_samples_and_costs_little_on_others(seed):
    random = np.random.default_rng(seed)
    weight = random.standard_normal((300, 1000), np.float32)
    samples, alike = np.split(alike_rows(random, 200, 1000), 2)
    feedback = int8.ErrorFeedback(rotated_weight(samples))

    def ratio(rows):
        both = (int8.Int8Weight.of(weight, feedback=feedback), int8.Int8Weight.of(weight))
        results = (rotated_weight(rows) @ (w.levels * w.scales[:, None]).T for w in both)
        return np.divide(*(np.linalg.norm(result - rows @ weight.T) for result in results))

    assert ratio(alike) < 0.4
    assert ratio(random.standard_normal((100, 1000), np.float32)) < 1.15


@pytest.mark.parametrize("seed", range(3))
def test_no_pair_of_weights_can_saturate_a_16_bit_sum(seed):
    """Every pair starts at the limit, so the feedback pushes many of them past it."""
    random = np.random.default_rng(seed)
    rows = np.repeat(random.choice([-63.5, 63.5], (64, 128)), 2, axis=1).astype(np.float32)
    levels = int8.ErrorFeedback(alike_rows(random, 100, 256)).round(rows)
    assert 255 * np.abs(levels[:, 0::2] + levels[:, 1::2]).max() < 2**15
    assert np.abs(levels - rows).max() < 5


@pytest.mark.parametrize("linear", [int8.rotated_int8, int8.quick_int8])
@pytest.mark.parametrize("width", [16, 72, 200])
def test_each_token_is_rounded_to_its_own_scale(tmp_path, linear, width):
    random = np.random.default_rng(width)
    weight, x = random.standard_normal((50, width), np.float32), random.standard_normal((6, width), np.float32)
    x *= np.float32([1e-6, 1, 1e6, 0, 1, 1])[:, None]
    errors = np.linalg.norm(run_layer(tmp_path, linear, x, weight) - x @ weight.T, axis=1)
    assert (errors <= 0.025 * np.linalg.norm(x @ weight.T, axis=1)).all()


def test_the_samples_bring_a_decoder_closer_to_fp32(tmp_path, monkeypatch):
    folder = write_lfm(tmp_path / "model", SMALL)
    _, with_samples = prepare(ModelSpec("mine", str(folder)))
    monkeypatch.setattr(drift.DriftProbe, "samples", lambda self, folder: {})
    _, without = prepare(ModelSpec("mine", str(folder), cache=str(tmp_path / "other")))
    assert with_samples.drift["decoder"]["error"] < without.drift["decoder"]["error"]


def test_the_quick_scheme_is_kept_only_if_image_vectors_stay_comparable(tmp_path, monkeypatch, capsys):
    folder = write_lfm(tmp_path / "model", SMALL)
    quick, usual = llm_lfm.load(folder), llm_lfm.load(ModelSpec("usual", str(folder), layers={"vision": "int8"}))
    manifest = internals(quick).manifest
    assert manifest.schemes["vision"] == "int8-quick"
    for seed in range(4):
        assert 0.999 < quick.embed_image(picture(seed=seed)) @ usual.embed_image(picture(seed=seed)) < 1 - 1e-6
    monkeypatch.setitem(drift.QUICK_BOUNDS, "embedding_error", 0.9 * manifest.drift["vision"]["embedding_error"])
    _, refused = prepare(ModelSpec("mine", str(folder), cache=str(tmp_path / "other")))
    assert "as int8-quick (embedding error" in capsys.readouterr().err
    assert refused.files["vision.data"] == internals(usual).manifest.files["vision.data"]


def test_an_earlier_converters_model_loads_as_it_is_until_it_is_pulled(tmp_path, monkeypatch, capsys):
    spec = ModelSpec("mine", str(write_lfm(tmp_path, SMALL)))
    path = prepare(spec)[0] / manifests.MANIFEST_FILE
    content = json.loads(path.read_bytes()) | {"format": 3}
    del content["converter_version"], content["checksum"]
    path.write_text(json.dumps(content | {"checksum": manifests._own_checksum(content)}))
    assert prepare(spec)[1].is_outdated
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=1, free=0))
        assert prepare(spec, strict=True)[1].is_outdated
    assert "is kept, because it could not be made again" in capsys.readouterr().err
    assert not prepare(spec, strict=True)[1].is_outdated
    assert "An earlier llm-lfm converted mine, so it is being made again" in capsys.readouterr().err
