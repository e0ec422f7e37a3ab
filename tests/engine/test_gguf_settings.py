"""Test the settings that are read from GGUF headers. tests/parity/test_gguf.py runs whole files."""

import random

import gguf
import ml_dtypes
import numpy as np
import PIL.Image
import pytest
import regex

from lfm_tasks import ModelError, Sampling
from llm_lfm.engine.config_files import read_json
from llm_lfm.engine.convert.gguf_checkpoint import check_gguf, open_gguf
from llm_lfm.engine.convert.gguf_file import GgufFile
from llm_lfm.engine.families.base import View
from llm_lfm.engine.processor import Processor
from llm_lfm.spec import ModelSpec
from support import ask, tokenizer

BILINEAR, BICUBIC = PIL.Image.Resampling.BILINEAR, PIL.Image.Resampling.BICUBIC
SMALL_SAMPLING = Sampling(temperature=0.1, min_p=0.15, repetition_penalty=1.05)
LARGE_VOCABULARY = 128_000
SPEC = ModelSpec("gguf", "unused")
# The pattern in the tokenizer.json of LFM2.5-VL-3B (Liquid4All/onnx-export, src/liquidonnx/lfm2_vl/export.py).
LARGE_SPLIT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s"
)


def write_gguf(path, architecture, settings, tensors, kind=None):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in settings.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_headers(folder, *, vocabulary=65_536, has_norm=False, text=None, vision=None):
    """Files with the keys of Liquid's published ones, which state neither sampling nor resizing, and few tensors."""
    model = tokenizer.description()["model"]
    controls = len(tokenizer.control_names())
    decoder = {"block_count": 2, "context_length": 128_000, "embedding_length": 2, "shortconv.l_cache": 3}
    decoder |= {"attention.head_count": 1, "attention.head_count_kv": [0, 1], "attention.layer_norm_rms_epsilon": 1e-5}
    words = {"model": "gpt2", "pre": "lfm2", "bos_token_id": 1, "eos_token_id": 7, "tokens": list(model["vocab"])}
    words["token_type"] = [3] * controls + [1] * (len(model["vocab"]) - controls)
    words["merges"] = list(map(" ".join, model["merges"]))
    settings = {f"lfm2.{key}": value for key, value in decoder.items()}
    settings |= {f"tokenizer.ggml.{key}": value for key, value in words.items()}
    settings |= {"tokenizer.chat_template": tokenizer.TEMPLATE} | (text or {})
    tower = {"image_size": 256, "patch_size": 16, "embedding_length": 2, "block_count": 1, "projection_dim": 2}
    tower |= {"attention.head_count": 1, "attention.layer_norm_epsilon": 1e-6, "projector.scale_factor": 2}
    clip = {f"clip.vision.{key}": value for key, value in tower.items()} | {"clip.projector_type": "lfm2"}
    names = ["v.blk.0.ffn_up.weight", *["mm.input_norm.weight"] * has_norm]
    return (
        write_gguf(folder / "model.gguf", "lfm2", settings, {"token_embd.weight": np.ones((vocabulary, 2), "f2")}),
        write_gguf(folder / "mmproj.gguf", "clip", clip | (vision or {}), dict.fromkeys(names, np.ones((4, 2), "f2"))),
    )


def processor_of(folder, **headers):
    open_gguf(SPEC, folder, *write_headers(folder, **headers))
    return Processor(folder, ModelSpec("gguf", str(folder)))


def count_views(processor):
    """This picture is barely large enough to be tiled, so it becomes one tile if min_tiles allows that."""
    return sum(isinstance(item, View) for item in processor.family.layout((722, 722), ask("What?")))


@pytest.mark.parametrize(
    ("headers", "resample", "views", "sampling"),
    [
        pytest.param({}, BILINEAR, 5, SMALL_SAMPLING, id="LFM2.5-VL-450M and 1.6B"),
        pytest.param({"has_norm": True}, BICUBIC, 5, SMALL_SAMPLING, id="LFM2-VL"),
        pytest.param(
            {"vocabulary": LARGE_VOCABULARY}, BICUBIC, 1, Sampling(temperature=0.2, top_k=50), id="LFM2.5-VL-3B"
        ),
    ],
)
def test_a_file_that_states_no_settings_gets_those_of_its_model(tmp_path, headers, resample, views, sampling):
    processor = processor_of(tmp_path, **headers)
    assert processor.family.patch_config.resample == resample
    assert count_views(processor) == views
    assert processor.free_text_sampling == sampling


@pytest.mark.parametrize(("stated", "top_k"), [(20, 20), (0, None), (-1, None)])
def test_a_files_own_settings_come_first(tmp_path, stated, top_k):
    sampling = {"temp": 0.3, "top_k": stated, "top_p": 0.9, "min_p": 0.05, "penalty_repeat": 1.1}
    processor = processor_of(
        tmp_path,
        vocabulary=LARGE_VOCABULARY,
        text={f"general.sampling.{key}": value for key, value in sampling.items()},
        vision={"clip.vision.image_resize_algo": "bilinear", "clip.vision.preproc_min_tiles": 2},
    )
    assert processor.family.patch_config.resample == BILINEAR
    assert count_views(processor) == 5
    assert processor.free_text_sampling == Sampling(
        temperature=0.3, top_k=top_k, top_p=0.9, min_p=0.05, repetition_penalty=1.1
    )


def test_the_larger_tokenizers_text_is_split_in_the_same_places(tmp_path):
    open_gguf(SPEC, tmp_path, *write_headers(tmp_path, vocabulary=LARGE_VOCABULARY))
    [split, _] = read_json(tmp_path / "tokenizer.json")["pre_tokenizer"]["pretokenizers"]
    pieces = [*" \t\r\n\n\u00a0\u2003'.!aé日7", "  ", "'s", "'LL", "'Ve", "'d", "word", "12345"]
    chance = random.Random(0)
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=12))
        assert regex.findall(split["pattern"]["Regex"], text) == regex.findall(LARGE_SPLIT, text)


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"text": {"lfm2.attention.causal": False}}, "model.gguf holds a model that reads text both ways"),
        ({"vision": {"clip.has_audio_encoder": True}}, "mmproj.gguf holds an audio encoder"),
        ({"vision": {"clip.projector_type": "lfm3vl"}}, "mmproj.gguf is not the mmproj file of model.gguf"),
    ],
)
def test_files_of_other_kinds_of_model_are_refused_by_name(tmp_path, headers, message):
    with pytest.raises(ModelError, match=message):
        check_gguf(SPEC, *write_headers(tmp_path, **headers))


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", "Q8_0", "Q4_0"])
def test_tensors_are_read_as_llama_cpps_library_unpacks_them(tmp_path, name):
    kind, chance = gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    packed = {f"t{rows}": gguf.quantize(chance.standard_normal((rows, 64), np.float32), kind) for rows in (3, 5)}
    file = GgufFile(write_gguf(tmp_path / "model.gguf", "lfm2", {}, packed, kind))
    for key, tensor in packed.items():
        np.testing.assert_array_equal(file.tensors[key].read().astype(np.float32), gguf.dequantize(tensor, kind))
    assert (file.tensors["t3"].read().dtype == ml_dtypes.bfloat16) == (name == "BF16")
