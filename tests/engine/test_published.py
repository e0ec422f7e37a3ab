import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import llm_lfm
from lfm_tasks import JsonTask, ModelError, classify, run, run_folder
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.engine.graphs.runtime import Session
from llm_lfm.engine.store import sources
from llm_lfm.spec import ModelSpec
from support import SHARED_CASES, ask, internals, needs_shared, picture, record
from support.published_export import LAYOUTS, write_export
from support.random_models import LFM_450M, Sizes


@pytest.fixture(scope="module")
def export_folder(tmp_path_factory):
    return write_export(tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def published(export_folder):
    return llm_lfm.load(export_folder, precision="fp32")


@pytest.fixture(scope="module")
def converted(tiny_folder):
    return llm_lfm.load(tiny_folder, precision="fp32")


def test_it_answers_as_the_converted_model_does(published, converted):
    request = ask(picture(1280, 720), picture(300, 300), "What is this?", temperature=0, max_tokens=12)
    np.testing.assert_allclose(published.next_token_logits(request), converted.next_token_logits(request), atol=1e-3)
    assert published.generate(request).text == converted.generate(request).text
    labels = ["cat", "cat and dog", "cat and the dog", "red"]
    assert published.score(request, labels) == pytest.approx(converted.score(request, labels), abs=1e-3)
    task = JsonTask(
        "Count.",
        record(n={"enum": [1, 22]}, tags={"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True}),
    )
    assert run(task, published, picture(300, 300)).value == run(task, converted, picture(300, 300)).value


def test_views_go_one_at_a_time_and_prefill_goes_in_chunks(export_folder, monkeypatch):
    shapes, run_graph = [], Session.run

    def noting(self, outputs, inputs):
        shapes.extend((name, inputs[name].shape) for name in ("pixel_values", "inputs_embeds") if name in inputs)
        return run_graph(self, outputs, inputs)

    monkeypatch.setattr(Session, "run", noting)
    llm_lfm.load(export_folder, precision="fp32", cache_mib=0).next_token_logits(ask(picture(1280, 720), "Hi"))
    assert [shape for name, shape in shapes if name == "pixel_values"] == [(1, 1024, 768)] * 2 + [(1, 1008, 768)]
    assert max(shape[1] for name, shape in shapes if name == "inputs_embeds") <= 128


def test_it_can_be_taught_by_its_projected_features(published):
    pictures = {"a": picture(seed=1), "b": picture(seed=2)}
    for label, example in pictures.items():
        alike = example.to_pil().point(lambda level: level // 4 * 4)
        assert classify(published, alike, examples=pictures).value == label


def test_hidden_states_are_refused_by_name(published):
    decoder = internals(published).decoder
    with pytest.raises(ModelError, match="no hidden states"):
        decoder.step([StepInput(decoder.new_state(1), decoder.embed([600]), [0], wants_hidden=True)])


def test_a_missing_variant_is_named_with_the_ones_present(export_folder):
    with pytest.raises(ModelError, match=r"has no q8 decoder graph. Choose precision fp32"):
        llm_lfm.load(export_folder, precision="int8")
    assert llm_lfm.load(export_folder).precision == "fp32"


@pytest.mark.parametrize("name", list(LAYOUTS)[1:])
def test_every_layout_answers_scores_and_reuses_as_the_converted_model_does(tmp_path, converted, name):
    published = llm_lfm.load(
        write_export(tmp_path, suffixes=("_q4f16",) * 3 if name == "C" else ("",) * 3, layout=LAYOUTS[name])
    )
    shown, close = [] if name == "T" else [picture(300, 300)], 0.02 if name == "C" else 1e-3
    request, labels = ask(*shown, "What is this? " * 40, temperature=0, max_tokens=6), ["cat", "cat and dog", "red"]
    np.testing.assert_allclose(published.next_token_logits(request), converted.next_token_logits(request), atol=close)
    assert published.score(request, labels) == pytest.approx(converted.score(request, labels), abs=5 * close)
    result = published.generate(request)
    assert result.text == converted.generate(request).text and result.usage.cached_tokens
    if shown:
        shown[0].to_pil().save(tmp_path / "a.png")
        assert run_folder(
            JsonTask("Red?", record(red={"type": "boolean"})), published, tmp_path / "a.png", out=tmp_path / "o.db"
        ).answered


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, ("decoder_q8", "embed_tokens_fp16", "embed_images_q8")),
        ({"precision": "int4"}, ("decoder_q4", "embed_tokens_fp16", "embed_images_q8")),
        ({"precision": "fp32"}, ("decoder", "embed_tokens", "embed_images")),
        ({"device": "cuda"}, ("decoder_fp16", "embed_tokens_fp16", "embed_images_fp16")),
        ({"variant": "q4f16", "vision_variant": "q4"}, ("decoder_q4f16", "embed_tokens_fp16", "embed_images_q4")),
    ],
)
def test_only_the_chosen_variant_and_its_data_files_are_needed(settings, wanted):
    stems = [stem + end for stem in ("decoder", "embed_images") for end in ("", "_fp16", "_q4", "_q4f16", "_q8")]
    names = [
        f"onnx/{stem}.onnx{end}"
        for stem in (*stems, "embed_tokens", "embed_tokens_fp16")
        for end in ("", "_data", "_data_1")
    ]
    files = sources.choose(ModelSpec("m", "a/b", **settings), names).files
    assert set(files) == {f"onnx/{stem}.onnx{end}" for stem in wanted for end in ("", "_data", "_data_1")}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_weights_outside_the_folder_are_not_followed(tmp_path, is_absolute):
    path = write_export(tmp_path / "model") / "onnx/decoder_model_merged.onnx"
    shutil.copyfile(path.with_suffix(".onnx_data"), tmp_path / "secret")
    model = onnx.load(path, load_external_data=False)
    for entry in (
        entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "location"
    ):
        entry.value = str(tmp_path / "secret") if is_absolute else "../../secret"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=r"Cannot load .*decoder_model_merged.onnx"):
        llm_lfm.load(tmp_path / "model")


def test_graphs_of_another_model_are_refused_at_load(tmp_path, export_folder):
    folder = write_export(tmp_path, Sizes(width=128))
    shutil.copyfile(export_folder / "config.json", folder / "config.json")
    with pytest.raises(ModelError, match=r"should have image_features as float\[\?, 64\], but has float32\[\?, 128\]"):
        llm_lfm.load(folder, precision="fp32")


def test_an_unknown_input_is_refused_at_load(tmp_path):
    path = write_export(tmp_path) / "onnx/decoder_model_merged.onnx"
    model = onnx.load(path, load_external_data=False)
    model.graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="not supported: use_cache_branch"):
        llm_lfm.load(tmp_path, precision="fp32")


@needs_shared
@pytest.mark.slow
def test_graphs_with_exactly_the_published_signature_run(tmp_path):
    real = SHARED_CASES / "lfm2.5-vl-450m"
    folder = write_export(tmp_path, replace(LFM_450M, inner=32, vision_width=48, vision_layers=1, projector=32))
    for name in (
        "config.json",
        "generation_config.json",
        "preprocessor_config.json",
        "processor_config.json",
        "tokenizer_config.json",
    ):
        shutil.copyfile(real / name, folder / name)
    (folder / "chat_template.jinja").unlink()
    contract = json.loads((real / "onnx_io_contract.json").read_text())
    for name in contract.keys() - {"_metadata"}:
        graph = onnx.load(folder / "onnx" / name, load_external_data=False).graph
        for ports, wanted in ((graph.input, contract[name]["inputs"]), (graph.output, contract[name]["outputs"])):
            tensors = [(port.name, port.type.tensor_type) for port in ports]
            found = [
                (name, kind.elem_type, [d.dim_param or d.dim_value for d in kind.shape.dim]) for name, kind in tensors
            ]
            assert found == [(port["name"], port["dtype_id"], port["shape"]) for port in wanted]
    engine = llm_lfm.load(folder, precision="fp32")
    outcome = run(JsonTask("Is it red?", record(red={"type": "boolean"})), engine, picture(640, 480))
    distribution = outcome.result.distributions["red"]
    assert all(0 < share < 1 for share in distribution.values()) and sum(distribution.values()) == pytest.approx(1)
    assert outcome.probabilities["red"] == distribution[json.dumps(outcome.value["red"])] >= 0.5
    assert outcome.result.usage.image_tokens % 234 == 0
    shutil.rmtree(folder)
