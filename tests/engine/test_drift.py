"""The converter's drift check: what it judges on, and what it does about a part that fails."""

import numpy as np
import onnx
import pytest

import llm_lfm
from lfm_tasks import ModelError
from llm_lfm import roster
from llm_lfm.engine.convert import drift, quantize
from llm_lfm.engine.convert.graph import Graph
from llm_lfm.engine.graphs.runtime import Session
from llm_lfm.engine.preparing import prepare
from llm_lfm.spec import ModelSpec
from support import ask, internals
from support.random_models import Sizes, edit_weights, write_lfm

TOWER = "model.vision_tower.vision_model"
MLP = f"{TOWER}.encoder.layers.0.mlp"
SMALL = Sizes(layers="cA", vision_layers=1)
PATCHES = np.random.default_rng(0).uniform(-1, 1, (8, 8, 768)).astype(np.float32)


def convert(folder, **settings):
    return prepare(ModelSpec("mine", str(folder), **settings))


def features(folder, **settings):
    return internals(llm_lfm.load(folder, **settings)).vision.encode(PATCHES)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def loud_activations(size):
    """Two huge activations that cancel out, in every block of 32. No weight is large, so only activations suffer."""

    def plant(weights):
        for first in range(0, len(weights[f"{MLP}.fc1.bias"]), 32):
            weights[f"{MLP}.fc1.weight"][first : first + 2] = 0
            weights[f"{MLP}.fc1.bias"][first : first + 2] = size
            weights[f"{MLP}.fc2.weight"][:, first + 1] = -weights[f"{MLP}.fc2.weight"][:, first]

    return plant


def test_activations_that_defeat_both_int8_schemes_get_int8_weights_only(tmp_path, capsys):
    sizes = Sizes(layers="cA", vision_layers=1, vision_width=96, vision_inner=4096)
    folder = edit_weights(write_lfm(tmp_path, sizes), loud_activations(1000))
    stored, manifest = convert(folder)
    assert manifest.schemes == {"vision": "int8-weights", "decoder": "int8"}
    said = capsys.readouterr().err
    assert "drifts from fp32 as int8 (" in said and "drifts from fp32 as int8-blocks (" in said
    assert relative_error(features(folder), features(folder, precision="fp32")) < 0.02

    nodes = onnx.load(stored / "vision.onnx", load_external_data=False).graph.node
    assert not [node.op_type for node in nodes if "Quantize" in node.op_type or "Integer" in node.op_type]
    products = [{a.name: a.i for a in node.attribute} for node in nodes if node.op_type == "MatMulNBits"]
    assert [(product["bits"], product["accuracy_level"]) for product in products] == [(8, 1)] * 8
    exact, _ = convert(folder, precision="fp32")
    embeddings = 4 * 96 * (768 + 256)  # The patch and position embeddings always stay in fp32.
    ours, whole = ((entry / "vision.data").stat().st_size - embeddings for entry in (stored, exact))
    assert 0.25 < ours / whole < 0.31


@pytest.mark.parametrize("tokens", [1, 40])
def test_the_runtime_rounds_no_activation_of_int8_weights(tmp_path, tokens):
    """The weights are whole steps of 8 bits, so any error comes from the activations."""
    random = np.random.default_rng(tokens)
    weight = random.integers(-127, 128, (48, 80)).astype(np.float32)
    weight[:, ::32] = 127
    x = random.standard_normal((tokens, 80), np.float32)
    with Graph(tmp_path / "layer.onnx") as graph:
        value = graph.input("x", np.float32, "tokens", 80)
        graph.output("weights", *quantize.weights_only_int8(graph, value, [weight]), "tokens", 48)
        graph.output("blocks", *quantize.blockwise_int8(graph, value, [weight]), "tokens", 48)
    weights_only, blocks = Session(tmp_path / "layer.onnx", 1).run(["weights", "blocks"], {"x": x})
    assert relative_error(weights_only, x @ weight.T) < 1e-5 < 1e-3 < relative_error(blocks, x @ weight.T)


def test_layers_can_ask_for_int8_weights_in_both_parts(tmp_path):
    rules = {"vision": "int8-weights", "decoder": "int8-weights"}
    stored, manifest = convert(write_lfm(tmp_path, SMALL), layers=rules)
    for part in rules:
        kinds = {node.op_type for node in onnx.load(stored / f"{part}.onnx", load_external_data=False).graph.node}
        assert "MatMulNBits" in kinds and "QuantizeLinear" not in kinds
        assert 0 < manifest.drift[part]["error"] < 0.03
    roster.save(ModelSpec("mine", str(tmp_path), layers=rules))
    ours, exact = llm_lfm.load("mine"), llm_lfm.load(tmp_path, precision="fp32")
    assert relative_error(*(engine.next_token_logits(ask("Hello")) for engine in (ours, exact))) < 0.03


def test_the_judged_inputs_change_the_drift_and_not_the_scales(tmp_path, monkeypatch):
    folder = write_lfm(tmp_path / "model", SMALL)
    _, usual = convert(folder)
    files = drift.probe_pictures.jpeg_files()
    monkeypatch.setattr(drift.probe_pictures, "jpeg_files", lambda: files[:1])
    monkeypatch.setattr(drift, "JUDGING", drift.JUDGING[:1])
    _, fewer = convert(folder, cache=str(tmp_path / "other"))
    assert fewer.files == usual.files
    assert all(fewer.drift[part]["error"] != usual.drift[part]["error"] for part in ("vision", "decoder"))


@pytest.mark.parametrize("part", ["vision", "decoder"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_a_value_that_overflowed_fails_the_bounds(part, value):
    expected = np.random.default_rng(0).standard_normal((500, 16), np.float32)
    actual = expected.copy()
    assert drift.exceeded_bound(part, drift.measure(part, actual, expected), has_int4=False) is None
    actual[7, 3] = value
    assert drift.exceeded_bound(part, drift.measure(part, actual, expected), has_int4=False)


def test_a_part_that_overflows_in_fp16_gets_fp32_or_is_refused(tmp_path, capsys):
    def plant(weights):
        weights[f"{MLP}.fc2.weight"][0, 0] = 1e6

    folder = edit_weights(write_lfm(tmp_path, SMALL), plant)
    assert convert(folder, precision="fp16")[1].schemes == {"vision": "fp32", "decoder": "fp16"}
    assert "as fp16 (error nan" in capsys.readouterr().err
    with pytest.raises(ModelError, match=r"vision part gives NaN or infinity.*layers"):
        convert(folder, layers={"fc2": "fp16"})


def test_drift_that_the_last_scheme_cannot_cure_is_reported(tmp_path, capsys):
    folder = edit_weights(write_lfm(tmp_path, SMALL), loud_activations(1000))
    _, manifest = convert(folder, layers={"fc2": "int8"})
    assert manifest.drift["vision"]["error"] > drift.BOUNDS["vision"]["error"]
    assert "Warning: the vision part still drifts too far from fp32 (error" in capsys.readouterr().err
