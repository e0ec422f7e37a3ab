"""A GGML file against the same file after llama.cpp's convert_llama_ggml_to_gguf.py."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import llm_lfm
from llm_lfm.spec import ModelSpec
from support import ask, internals
from support.random_llama import HEADS, write_ggml, write_llama

pytestmark = pytest.mark.skipif("LLAMA_CPP" not in os.environ, reason="needs llama.cpp's source tree in LLAMA_CPP")
REQUEST = ask("What is twelve and seven?")
# The script gives its writer each tensor's shape in values, but today's writer expects one in bytes, and converts it.
# This runs the script with that conversion turned off.
CONVERT = """
import runpy, sys
from pathlib import Path
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).with_name("gguf-py")))
import gguf.gguf_writer
gguf.gguf_writer.quant_shape_from_byte_shape = lambda shape, kind: shape
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(("kind", "groups"), [("F32", 2), ("F16", 1), ("Q8_0", 4), ("Q4_0", 2), ("Q5_1", 1)])
def test_it_equals_its_gguf_conversion(tmp_path, kind, groups):
    source = write_llama(tmp_path / "source", HEADS // groups)
    ggml, gguf = write_ggml(tmp_path / "llama.ggmlv3.bin", source, kind), tmp_path / "llama.gguf"
    script = Path(os.environ["LLAMA_CPP"], "convert_llama_ggml_to_gguf.py")
    subprocess.run([sys.executable, "-c", CONVERT, script, "-i", ggml, "-o", gguf, "--gqa", str(groups)], check=True)
    settings = {"tokenizer": str(source), "chat_template": str(source / "chat_template.jinja")}
    ours, theirs = (llm_lfm.load(ModelSpec("llama", str(path), "fp32", **settings)) for path in (ggml, gguf))
    np.testing.assert_array_equal(ours.next_token_logits(REQUEST), theirs.next_token_logits(REQUEST))
    if kind == "F32":
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        original = model(torch.tensor(internals(ours).prompt(REQUEST).tokens[None])).logits[0, -1].detach().numpy()
        np.testing.assert_allclose(ours.next_token_logits(REQUEST), original, atol=1e-4)
