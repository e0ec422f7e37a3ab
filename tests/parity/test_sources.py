"""Compare each kind of model source with the library that makes it."""

import os
import subprocess
import sys

import numpy as np
import peft
import pytest
import torch
import transformers

import llm_lfm
from lfm_tasks import Image
from llm_lfm import roster
from llm_lfm.engine.store import hub
from llm_lfm.spec import Adapter, ModelSpec
from support import ask, noise
from support.random_models import Sizes, write_lfm, write_text_lfm

PICTURE = noise(512, 512)


def inputs_for(folder, with_picture):
    if not with_picture:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return tokenizer.apply_chat_template(
            [{"role": "user", "content": "What is 12 + 7?"}], add_generation_prompt=True, return_tensors="pt"
        )
    processor = transformers.AutoProcessor.from_pretrained(folder)
    content = [{"type": "image"}, {"type": "text", "text": "What is 12 + 7?"}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    return processor(text=text, images=[[PICTURE]], add_special_tokens=False, return_tensors="pt")


def request(with_picture):
    return ask(
        *[Image.open(PICTURE)] * with_picture, "What is 12 + 7?", temperature=0, repetition_penalty=1, max_tokens=8
    )


def reference(folder, with_picture):
    kind = transformers.AutoModelForImageTextToText if with_picture else transformers.AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.float32).eval()


@torch.no_grad()
def assert_same_logits(ours, model, folder, with_picture):
    theirs = model(**inputs_for(folder, with_picture)).logits[0, -1].numpy()
    np.testing.assert_allclose(ours.next_token_logits(request(with_picture)), theirs, atol=1e-3)


@pytest.mark.parametrize("name", ["random sharded LFM2", "real SmolLM2"])
def test_text_models(tmp_path, name):
    folder = write_text_lfm(tmp_path, shards=2) if "LFM" in name else hub.download(roster.BUILT_IN["smollm"])[0]
    assert_same_logits(llm_lfm.load(folder, precision="fp32"), reference(folder, False), folder, False)


@pytest.mark.parametrize("with_picture", [False, True])
@torch.no_grad()
def test_embeddings_are_the_mean_final_hidden_state_and_the_mean_image_features(tiny_folder, with_picture):
    ours, model = llm_lfm.load(tiny_folder, precision="fp32"), reference(tiny_folder, True)
    found = model.model(**inputs_for(tiny_folder, with_picture))
    pairs = [(ours.embed(*request(with_picture).messages[0].parts), found.last_hidden_state[0])]
    pairs += (
        [(ours.embed_image(PICTURE), torch.cat(list(found.image_hidden_states)).reshape(-1, 64))]
        if with_picture
        else []
    )
    for vector, rows in pairs:
        np.testing.assert_allclose(vector, torch.nn.functional.normalize(rows.mean(0), dim=0).numpy(), atol=1e-4)


def test_several_weighted_adapters_on_text_vision_and_projector_equal_peft(tmp_path, tiny_folder):
    torch.manual_seed(0)
    first = {
        "target_modules": ["w1", "w2", "q_proj", "out_proj", "in_proj", "fc1", "linear_1", "linear_2"],
        "r": 4,
        "lora_alpha": 2,
    }
    second = {"target_modules": ["v_proj", "in_proj", "fc2"], "use_rslora": True, "r": 2, "lora_alpha": 1}
    second |= {"rank_pattern": {"fc2": 3}, "alpha_pattern": {"layers.1.conv.in_proj": 3}}
    model = peft.get_peft_model(
        reference(tiny_folder, True), peft.LoraConfig(**first, init_lora_weights=False), "first"
    )
    model.add_adapter("second", peft.LoraConfig(**second, init_lora_weights=False))
    model.save_pretrained(tmp_path)
    model.base_model.set_adapter(["first", "second"])
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("second", 0.5)
    adapters = [Adapter(str(tmp_path / "first")), Adapter(str(tmp_path / "second"), 0.5)]
    ours = llm_lfm.load(ModelSpec("tuned", str(tiny_folder), "fp32", lora=adapters))
    assert_same_logits(ours, model.eval(), tiny_folder, True)
    assert (
        np.abs(
            ours.next_token_logits(request(True))
            - llm_lfm.load(tiny_folder, precision="fp32").next_token_logits(request(True))
        ).max()
        > 0.1
    )


def test_a_projector_that_was_trained_whole_equals_peft(tmp_path, tiny_folder):
    config = peft.LoraConfig(target_modules=["w3"], modules_to_save=["multi_modal_projector"], init_lora_weights=False)
    model = peft.get_peft_model(reference(tiny_folder, True), config)
    for name, parameter in model.named_parameters():
        if "modules_to_save" in name:
            parameter.data *= 1.5
    model.save_pretrained(tmp_path)
    assert_same_logits(
        llm_lfm.load(ModelSpec("tuned", str(tiny_folder), "fp32", lora=[Adapter(str(tmp_path))])),
        model.eval(),
        tiny_folder,
        True,
    )


def test_a_decoder_from_onnxruntime_genais_builder(tmp_path):
    source = write_lfm(tmp_path / "source", Sizes(width=128, heads=2, key_value_heads=1))
    command = [
        sys.executable,
        "-m",
        "onnxruntime_genai.models.builder",
        "-i",
        source,
        "-o",
        tmp_path / "out",
        "-c",
        tmp_path / "work",
    ]
    command += ["-p", "fp32", "-e", "cpu", "--extra_options", "exclude_embeds=false", "hf_token=false"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    ours, converted = llm_lfm.load(tmp_path / "out"), llm_lfm.load(source, precision="fp32")
    assert_same_logits(ours, reference(source, True), source, False)
    assert ours.generate(request(False)).text == converted.generate(request(False)).text
    assert ours.score(request(False), ["a cat", "a dog"]) == pytest.approx(
        converted.score(request(False), ["a cat", "a dog"]), abs=1e-2
    )
