import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import llm_lfm
from lfm_tasks import JsonTask, ModelError, run
from llm_lfm.engine.decoder.base import Feed
from llm_lfm.engine.runtime import Session
from support import SHARED_CASES, ask, needs_shared, picture, record
from support.published_export import write_export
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


def test_hidden_states_are_refused_by_name(published):
    decoder = published._parts.decoder
    with pytest.raises(ModelError, match="no hidden states"):
        decoder.step([Feed(decoder.new_state(1), decoder.embed([600]), [0], wants_hidden=True)])


def test_a_missing_variant_is_named_with_the_ones_present(export_folder):
    with pytest.raises(ModelError, match=r"lacks onnx/vision_encoder_q8.onnx.*Choose precision fp32"):
        llm_lfm.load(export_folder)


def test_graphs_of_another_model_are_refused_at_load(tmp_path, export_folder):
    folder = write_export(tmp_path, Sizes(width=128))
    shutil.copyfile(export_folder / "config.json", folder / "config.json")
    with pytest.raises(
        ModelError, match=r"should have image_features as float32\[\?, 64\], but has float32\[\?, 128\]"
    ):
        llm_lfm.load(folder, precision="fp32")


def test_an_unknown_input_is_refused_at_load(tmp_path):
    path = write_export(tmp_path) / "onnx/decoder_model_merged.onnx"
    model = onnx.load(path, load_external_data=False)
    model.graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="not supported: use_cache_branch"):
        llm_lfm.load(tmp_path, precision="fp32")


@needs_shared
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
    assert outcome.value["red"] in (True, False)
    assert outcome.result.usage.image_tokens % 234 == 0
    shutil.rmtree(folder)
