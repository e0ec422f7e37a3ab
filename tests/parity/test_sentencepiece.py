"""SentencePiece trains a tokenizer, and transformers converts it and supplies the expected tokens and scores."""

import json
import random
import shutil

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

import llm_lfm
from lfm_tasks import Message, Request
from llm_lfm.engine.processor import Processor
from llm_lfm.engine.prompt.tokenizer import Place, Tokenizer
from llm_lfm.spec import ModelSpec
from support import ask
from support.tokenizer import PREFIX_STYLES, SENTENCEPIECE_TEMPLATES, WORDS, space_stages

TEXTS = ["the cat", " the  red dog ", "\nwhat is\t日本 é🙂?\n", "[INST] 12 <b>", "a▁b", " "]
OPTIONS = {"always": {"legacy": True}, "first": {"legacy": False}, "never": {"add_prefix_space": False}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A random Llama, with a SentencePiece model that has Llama 2's settings."""
    folder, chance = tmp_path_factory.mktemp("trained"), random.Random(0)
    words = [*WORDS.split(), "[INST]", "[/INST]", "<|user|>", "é", "12", " "]
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" ".join(chance.choices(words, k=8)) for _ in range(500)),
            model_writer=file,
            model_type="bpe",
            vocab_size=380,
            byte_fallback=True,
            split_digits=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            minloglevel=2,
        )
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=380, initializer_range=0.2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def converted(trained, folder, style, template):
    """Copy the model to `folder` with a tokenizer.json, and return transformers' tokenizer for it."""
    shutil.copytree(trained, folder, ignore=shutil.ignore_patterns("*.model"), dirs_exist_ok=True)
    theirs = transformers.LlamaTokenizer.from_pretrained(trained, **OPTIONS.get(style, {}))
    theirs.chat_template = SENTENCEPIECE_TEMPLATES[template]
    theirs.save_pretrained(folder)
    description = json.loads((path := folder / "tokenizer.json").read_bytes())
    if style != "normalizer":
        assert description["pre_tokenizer"]["prepend_scheme"] == style
        return theirs
    # LlamaTokenizer no longer writes or obeys this older form, but the general class follows the file.
    path.write_text(json.dumps(description | space_stages(style)))
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.mark.parametrize("style", PREFIX_STYLES)
@pytest.mark.parametrize("template", SENTENCEPIECE_TEMPLATES)
def test_prompts_have_the_tokens_of_transformers(trained, tmp_path, style, template):
    theirs = converted(trained, tmp_path, style, template)
    prompts = Processor(tmp_path, ModelSpec("llama", str(tmp_path))).prompts
    for text in TEXTS:
        for roles in (["user"], ["system", "user"], ["user", "assistant", "user"]):
            turns = [{"role": role, "content": text} for role in roles]
            expected = theirs.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
            assert prompts.build(Request([Message(role, [text]) for role in roles])).tokens.tolist() == expected


def test_the_older_form_has_the_tokens_and_texts_of_sentencepiece(trained, tmp_path):
    converted(trained, tmp_path, "normalizer", "llama")
    ours, theirs = Tokenizer(tmp_path), sentencepiece.SentencePieceProcessor(str(trained / "tokenizer.model"))
    for text in TEXTS:
        assert (tokens := ours.encode(text, Place.START)) == theirs.encode(text)
        assert b"".join(map(ours.token_bytes, tokens)).decode() == " " + theirs.decode(tokens)


@pytest.mark.parametrize(("template", "style"), [("llama", "normalizer"), ("zephyr", "first"), ("marked", "always")])
@torch.no_grad()
def test_scores_and_greedy_answers_are_those_of_transformers(trained, tmp_path, template, style):
    theirs = converted(trained, tmp_path, style, template)
    ours, model = llm_lfm.load(tmp_path, precision="fp32"), transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    question = {"role": "user", "content": "what is this"}
    prompt = theirs.apply_chat_template([question], add_generation_prompt=True)["input_ids"]
    candidates, expected = ["the cat", "日本 é", "12"], []
    for candidate in candidates:
        text = theirs.apply_chat_template([question, {"role": "assistant", "content": candidate}], tokenize=False)
        tokens = [*theirs.encode(text[: text.rindex(candidate)] + candidate, add_special_tokens=False), 2]
        assert tokens[: len(prompt)] == prompt
        logprobs = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
        expected.append(sum(logprobs[index - 1, tokens[index]].item() for index in range(len(prompt), len(tokens))))
    np.testing.assert_allclose(list(ours.score(ask("what is this"), candidates)), expected, atol=1e-3)

    answer = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)[0, len(prompt) :].tolist()
    text = sentencepiece.SentencePieceProcessor(str(trained / "tokenizer.model")).decode(answer)
    result = ours.generate(ask("what is this", temperature=0, repetition_penalty=1, max_tokens=12))
    # The two libraries write different numbers of replacement characters for a broken sequence of bytes.
    assert result.text.replace("\ufffd", "") == text.lstrip(" ").replace("\ufffd", "")
