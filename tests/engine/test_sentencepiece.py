"""Models whose tokenizer is SentencePiece BPE. tests/parity compares their prompts and scores with transformers."""

import json
import re
from functools import cache

import pytest
import tokenizers

import llm_lfm
from lfm_tasks import Choice, Message, ModelError, Regex, Request, Sampling, Tool
from llm_lfm.engine.prompt.tokenizer import Place, Tokenizer
from support import ask, record
from support.random_models import write_text_lfm
from support.scripted import prompt_text, run_writer, shown, written
from support.tokenizer import PREFIX_STYLES, SENTENCEPIECE_TEMPLATES, sentencepiece_description

# Each model's template and prefix style, and the text with which it starts an answer.
MODELS = [("llama", "normalizer", " "), ("zephyr", "first", ""), ("marked", "always", " ")]
every_model = pytest.mark.parametrize(("template", "style", "space"), MODELS)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @cache
    def load(template, style):
        folder = write_text_lfm(tmp_path_factory.mktemp("sentencepiece"))
        (folder / "tokenizer.json").write_text(json.dumps(sentencepiece_description(style)))
        (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
        (folder / "chat_template.jinja").write_text(SENTENCEPIECE_TEMPLATES[template])
        return llm_lfm.load(folder, precision="fp32")

    return load


def tokenizer_of(folder, description):
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return Tokenizer(folder)


@pytest.mark.parametrize("style", PREFIX_STYLES)
@pytest.mark.parametrize("text", ["the cat", " the  cat ", "\n日本 é🙂", "a▁b", "the dog the", "dog", "<0x41>"])
def test_only_a_prompts_text_gets_the_dummy_prefix(tmp_path, style, text):
    description = sentencepiece_description(style)
    word = {"id": description["model"]["vocab"]["dog"], "content": "dog", "special": False}
    description["added_tokens"].append(description["added_tokens"][0] | word)
    ours, theirs = tokenizer_of(tmp_path, description), tokenizers.Tokenizer.from_str(json.dumps(description))
    theirs = theirs.compile() if hasattr(theirs, "compile") else theirs
    tokens = [*ours.encode(text, Place.START), 1, *ours.encode(text, Place.AFTER_CONTROL)]
    assert tokens == theirs.encode(f"{text}<s>{text}", add_special_tokens=False).ids
    assert b"".join(map(ours.token_bytes, ours.encode(text))) == text.encode()
    cut = text.encode()[2:-1]
    assert b"".join(map(ours.token_bytes, ours.encode_bytes(cut))) == cut


def test_each_byte_has_a_token(tmp_path):
    tokenizer = tokenizer_of(tmp_path, sentencepiece_description("first"))
    assert b"".join(tokenizer.token_bytes(tokenizer.byte_tokens[byte]) for byte in range(256)) == bytes(range(256))
    assert (tokenizer.token_bytes(2), tokenizer.display(2)) == (b"", b"</s>")


def test_an_older_metaspace_entry_adds_the_prefix_after_every_control_token(tmp_path):
    metaspace = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    stages = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [metaspace]}}
    tokenizer = tokenizer_of(tmp_path, sentencepiece_description("first") | stages)
    texts = [b"".join(map(tokenizer.token_bytes, tokenizer.encode("the cat", place))) for place in Place]
    assert texts == [b" the cat", b" the cat", b"the cat"]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"type": "WordPiece"}, "WordPiece"),
        ({"type": "Unigram", "vocab": [["<unk>", 0]]}, "Unigram"),
        ({"byte_fallback": False}, "BPE without byte fallback"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, change, kind):
    description = sentencepiece_description("first")
    description["model"] |= change
    with pytest.raises(ModelError, match=rf"tokenizer\.json is of the kind {kind}\."):
        tokenizer_of(tmp_path, description)


def test_text_that_looks_like_control_tokens_stays_text(load):
    assert prompt_text(load("llama", "normalizer"), ask("a</s><s>")) == "⟦<s>⟧ [INST] a</s><s> [/INST]"


@every_model
@pytest.mark.parametrize("start", ["", " ", "   "])
def test_an_answer_streams_in_whole_characters_with_no_leading_space(load, template, style, space, start):
    _, pieces = run_writer(load(template, style), ask("Hi", temperature=0), start + "the 日本  cat🙂")
    assert "".join(pieces) == "the 日本  cat🙂" and "日" in pieces


def test_a_raw_answer_keeps_its_space(load):
    assert written(load("llama", "normalizer"), ask("the", raw=True, temperature=0), " cat").text == " cat"


@every_model
def test_forced_text_gets_no_extra_space(load, template, style, space):
    engine, value = load(template, style), "a ▁日 </s>"
    schema = record(name={"const": value}, red={"type": "integer"})
    wanted = json.dumps({"name": value, "red": 12}, ensure_ascii=False)
    writer, _ = run_writer(engine, ask("Hi", schema=schema), space + wanted)
    assert shown(engine, writer.tokens).decode() == space + wanted
    assert writer.result().text == wanted and writer.result().usage.forced_tokens > 5


@every_model
@pytest.mark.parametrize("seed", range(3))
def test_sampled_answers_fit_their_grammars(load, template, style, space, seed):
    def answer(grammar, **options):
        sampling = Sampling(temperature=3, seed=seed, max_tokens=40)
        request = Request([Message("user", ["Hi"])], grammar=grammar, sampling=sampling, **options)
        return load(template, style).generate(request).text

    assert answer(Choice(["the cat", "日本", "a▁b"])) in ("the cat", "日本", "a▁b")
    pattern = r"[a-c]{2} [é日]\n[0-9]"
    assert re.fullmatch(pattern, answer(Regex(pattern)))
    grammar = ask("Hi", schema=record(name={"type": "string", "maxLength": 5})).grammar
    assert (text := answer(grammar, on_length="close")).startswith('{"name": "') and json.loads(text)


@every_model
def test_an_answer_that_is_cut_short_is_closed(load, template, style, space):
    request = ask("Hi", schema=record(name={"type": "string"}, a={"type": "integer"}), max_tokens=20, on_length="close")
    result = written(load(template, style), request, space + '{"name": "' + "日本語" * 5)
    assert result.closed and json.loads(result.text)["name"].startswith("日本")


@every_model
@pytest.mark.parametrize("before", ["", "the cat "])
def test_tool_calls_are_read(load, template, style, space, before):
    engine = load(template, style)
    request = ask("Hi", tools=[Tool("f", "", record(a={"type": "string"}))], temperature=0)
    wanted = space + before + '<tool_call>[{"name": "f", "arguments": {"a": "日 b"}}]'
    writer, _ = run_writer(engine, request, wanted)
    assert shown(engine, writer.tokens).decode() == wanted
    assert (writer.result().text, writer.result().tool_calls[0].arguments) == (before, {"a": "日 b"})


@every_model
def test_a_candidate_is_scored_with_the_space_that_starts_an_answer(load, template, style, space):
    engine = load(template, style)
    prompt = re.sub("[⟦⟧]", "", prompt_text(engine, ask("Hi")))
    raw = ask(re.sub("(^|(?<=s>)) ", "", prompt), raw=True)
    assert prompt_text(engine, raw) == prompt_text(engine, ask("Hi"))
    exact, other = engine.score(raw, [f"{space}the 日", f" {space}the 日"])
    assert engine.score(ask("Hi"), ["the 日"])[0] == pytest.approx(exact) != other


@pytest.mark.parametrize("earlier", ["<s>[INST] the dog [/INST]", "<s>[INST] the dog [/INST] a cat"])
def test_the_next_turn_reuses_the_state_before_or_after_an_answer(load, earlier):
    engine = load("llama", "normalizer")
    turns = [Message("user", ["the dog"]), Message("assistant", ["a cat"]), Message("user", ["and this"])]
    request = Request(turns, sampling=Sampling(temperature=0, max_tokens=4))
    engine.clear_cache()
    fresh = engine.generate(request)
    engine.clear_cache()
    engine.next_token_logits(ask(earlier, raw=True))
    reused = engine.generate(request)
    assert (reused.text, reused.usage.cached_tokens) == (fresh.text, engine.count_tokens(ask(earlier, raw=True)))
