"""Files in llama.cpp's format before GGUF. tests/parity compares them with llama.cpp's conversion."""

import random
import struct

import numpy as np
import pytest

import llm_lfm
from lfm_tasks import ModelError
from llm_lfm import roster
from llm_lfm.engine.convert.ggml_file import GgmlFile
from llm_lfm.engine.preparing import check
from llm_lfm.spec import Adapter, ModelSpec
from support import ask
from support.mixtures import linear_shapes, write_adapter, write_xlora
from support.random_llama import write_ggml, write_llama


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


def spec_of(path, source, **settings):
    template = str(source / "chat_template.jinja")
    return ModelSpec("old", str(path), "fp32", tokenizer=str(source), chat_template=template, **settings)


@pytest.mark.parametrize("addition", [None, "lora", "xlora"])
def test_it_equals_its_checkpoint(tmp_path, source, addition):
    writers = {"lora": lambda *given: write_adapter(*given, 0), "xlora": lambda *given: write_xlora(*given, 64)}
    lora = [Adapter(str(writers[addition](tmp_path / "added", linear_shapes(source))))] if addition else []
    path = write_ggml(tmp_path / "llama.bin", source)
    ours, original = (llm_lfm.load(spec_of(weights, source, lora=lora)) for weights in (path, source))
    np.testing.assert_array_equal(ours.next_token_logits(ask("Hello")), original.next_token_logits(ask("Hello")))


def test_it_is_found_by_a_relative_path_or_in_a_folder_and_needs_its_tokenizer(tmp_path, source):
    (tmp_path / "models").mkdir()
    path = write_ggml(tmp_path / "models" / "llama.ggmlv3.q4_0.bin", source, "Q4_0")
    assert roster.spec_from("old", {"source": "models/llama.ggmlv3.q4_0.bin"}, tmp_path).source == str(path)
    assert check(spec_of(path.parent, source))
    with pytest.raises(ModelError, match="--tokenizer and --chat-template"):
        llm_lfm.load(path)


def test_a_missing_file_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    assert roster.spec_from("old", {"source": "models/old.bin"}, tmp_path).is_local
    with pytest.raises(ModelError, match="nor a GGUF or GGML file"):
        roster.locate("models/old.bin")
    assert roster.locate("someone/old.bin") == "someone/old.bin"


@pytest.mark.parametrize("name", ["tokenizer.model", ""])
def test_sentencepieces_own_file_is_refused_when_the_model_is_added(tmp_path, source, name):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\xff")
    with pytest.raises(ModelError, match=r"tokenizer\.model is in SentencePiece's own format.*tokenizer\.json"):
        check(ModelSpec("old", str(source), tokenizer=str(tmp_path / name)))


def test_the_stated_rotary_width_is_ignored_as_by_llama_cpp(tmp_path, source):
    with (path := write_ggml(tmp_path / "old.bin", source)).open("r+b") as file:
        file.seek(28)
        file.write(struct.pack("<I", 64))
    assert GgmlFile(path).get("llama.attention.head_count_kv") == 2


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"tjgg\2\0\0\0", "is GGJT version 2"),
        (b"tjgg\1\0\0\0", "is GGJT version 1"),
        (b"fmgg", "is GGMF"),
        (b"lmgg", "is unversioned GGML"),
        (b"PK\3\4", "is a pickle"),
        (b"GGUF", "is not a GGML file"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, source, start, message):
    path = write_ggml(tmp_path / "old.bin", source)
    path.write_bytes(start + path.read_bytes()[len(start) :])
    with pytest.raises(ModelError, match=rf"old\.bin {message}"):
        llm_lfm.load(path)


def test_a_file_that_is_cut_off_anywhere_is_refused(tmp_path, source):
    whole = (path := write_ggml(tmp_path / "old.bin", source, "Q8_0")).read_bytes()
    between_tensors = whole.rindex(b"norm.weight") - 16
    for length in [4, 20, 100, between_tensors, len(whole) - 1, *random.Random(0).sample(range(4, len(whole)), 30)]:
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"old\.bin is cut off"):
            check(spec_of(path, source))
