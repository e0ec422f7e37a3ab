"""Check that each optimisation is used, and that it changes no answer. Speed is measured in benchmarks/."""

import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import llm_lfm
from langchain_lfm import ChatLFM
from llm_lfm import engines, roster
from llm_lfm.engine.generation.speculation import PromptLookup
from llm_lfm.engine.graphs import loader
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.engine.graphs.decoder.converted import ConvertedDecoder
from llm_lfm.engine.prompt import images
from support import ask, internals, picture, record

NOTE = 'Say "the twelve oak chairs come on Monday" three times.'


@pytest.mark.parametrize("right", range(4))
def test_guesses_can_be_taken_back_to_the_last_bit(uncached, right):
    decoder, tokens = internals(uncached).decoder, np.random.default_rng(1).integers(501, 800, 20).tolist()
    plain, guessing = decoder.new_state(20), decoder.new_state(20)
    [wanted] = decoder.step([StepInput(plain, decoder.embed(tokens), range(20))])
    fed = tokens[: 12 + right] + [700] * (3 - right)
    [output] = decoder.step([StepInput(guessing, decoder.embed(fed), range(11, 15), guesses=3)])
    guessing.rewind([*output.rewind_points, guessing.rewind_point()][right])
    [rest] = decoder.step([StepInput(guessing, decoder.embed(tokens[12 + right :]), range(8 - right))])
    plain.close(), guessing.close()
    np.testing.assert_array_equal([*output.logits[: right + 1], *rest.logits], wanted.logits[11:])


def test_a_short_question_shares_its_pictures_step_and_leaves_the_same_snapshot(fresh_engine, monkeypatch):
    engine, steps, step = fresh_engine(), [], ConvertedDecoder.step
    monkeypatch.setattr(ConvertedDecoder, "step", lambda self, batch: steps.append(1) or step(self, batch))

    def ask_twice():
        engine.clear_cache()
        steps.clear()
        logits = [engine.next_token_logits(ask(picture(), question)) for question in ("What?", "Where is it?")]
        return logits, len(steps)

    joined, joined_steps = ask_twice()
    assert engine.generate(ask(picture(), "Why?", max_tokens=1)).usage.cached_tokens
    monkeypatch.setattr(ConvertedDecoder, "max_guesses", 0)
    apart, apart_steps = ask_twice()
    assert (joined_steps, apart_steps) == (2, 3)
    np.testing.assert_array_equal(joined, apart)


def test_the_4_bit_output_layer_gives_the_likeliest_tokens_their_exact_logits(smolvlm):
    decoder, tokens = internals(smolvlm).decoder, smolvlm.tokenize(NOTE)
    states = [decoder.new_state(len(tokens)) for _ in range(2)]
    inputs = [
        StepInput(state, decoder.embed(tokens), range(len(tokens)), top_logits_only=state is states[0])
        for state in states
    ]
    quick, exact = (output.logits for output in decoder.step(inputs))
    for state in states:
        state.close()
    best = np.argsort(-exact)[:, :8]
    np.testing.assert_array_equal(np.argsort(-quick)[:, :8], best)
    np.testing.assert_array_equal(np.take_along_axis(quick, best, 1), np.take_along_axis(exact, best, 1))
    assert (quick != exact).mean() > 0.9


def test_a_longer_match_gives_a_longer_guess():
    assert PromptLookup([1, 2, 3, 4, 5, 6, 7, 9, 3]).propose(3) == []
    assert PromptLookup([1, 2, 3, 4, 5, 6, 7, 9, 2, 3]).propose(3) == [4]
    assert PromptLookup([0, 1, 2, 3, 4, 5, 6, 7, 9, 0, 1, 2, 3]).propose(3) == [4, 5, 6]


@pytest.mark.slow
def test_speculation_and_the_4_bit_output_layer_change_no_answer(uncached, smolvlm, monkeypatch):
    words = {"type": "array", "items": {"type": "string", "pattern": "^[xyz]{12}$"}, "minItems": 3, "maxItems": 3}
    cases = [(smolvlm, ask(NOTE, max_tokens=60, repetition_penalty=1))]
    for seed in range(12):
        options = {"seed": seed, "temperature": seed % 2 / 8, "repetition_penalty": 1, "max_tokens": 90}
        cases += [
            (uncached, ask(picture(seed=seed), "a b a b", **options)),
            (uncached, ask("x", schema=record(a=words), **options)),
        ]
    drafted = [engine.generate(request) for engine, request in cases]
    monkeypatch.setattr(ConvertedDecoder, "max_guesses", 0)
    monkeypatch.setattr("llm_lfm.engine.sampling.MILD_PENALTY", 0)  # This turns off the 4-bit output layer too.
    plain = [engine.generate(request) for engine, request in cases]
    assert [(r.text, r.probabilities) for r in drafted] == [(r.text, r.probabilities) for r in plain]
    assert drafted[0].usage.drafted_tokens
    assert any(result.usage.drafted_tokens for result in drafted[2::2])
    assert not any(result.usage.drafted_tokens for result in plain)


def test_the_next_picture_is_decoded_while_the_model_works_and_no_further_one(uncached, monkeypatch):
    rendered, seen = [], []
    render, encode = images.render, loader.LazyVision.encode

    def slow_encode(self, patches):
        deadline = time.monotonic() + 30
        while (
            not seen
            and (len(rendered) < 2 or len(internals(uncached).waiting_requests) < 5)
            and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        seen.append(len(rendered))
        return encode(self, patches)

    requests = [ask(picture(seed=seed), max_tokens=4, temperature=0) for seed in range(6)]
    alone = [uncached.generate(request).text for request in requests]
    monkeypatch.setattr(images, "render", lambda *arguments: rendered.append(1) or render(*arguments))
    monkeypatch.setattr(loader.LazyVision, "encode", slow_encode)
    assert [result.text for result in uncached.generate_many(requests)] == alone
    assert (seen[0], len(rendered)) == (2, 6)


def test_a_text_prompt_loads_no_vision_graph(tiny_folder):
    engine = engines.load_for(ask("Hello"), roster.ModelSpec("text first", str(tiny_folder)))
    engine.generate(ask("Hello", max_tokens=2))
    assert internals(engine).vision.open.cache_info().currsize == 0
    assert engine.generate(ask(picture(), max_tokens=2)).usage.image_tokens


def test_the_thread_count_changes_no_result(tiny_folder):
    one, four = (llm_lfm.load(tiny_folder, threads=n).next_token_logits(ask(picture(), "Hello")) for n in (1, 4))
    np.testing.assert_array_equal(one, four)


def test_a_langchain_batch_fills_the_engines_steps(tiny_folder, monkeypatch):
    together, chunks = threading.Barrier(16, timeout=30), ChatLFM._chunks
    monkeypatch.setattr(ChatLFM, "_chunks", lambda *arguments: (together.wait(), chunks(*arguments))[1])
    chat = ChatLFM(model=tiny_folder, max_tokens=12)
    assert len(chat.batch(["Hello"] * 16)) == 16
    assert chat.with_structured_output({"const": 1}).batch(["Hello"] * 16) == [1] * 16


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_a_model_converted_here_gives_the_same_logits_on_a_cpu_without_avx(tiny_folder, engine, tmp_path):
    script = (
        "import sys, numpy, llm_lfm; from lfm_tasks import *; "
        "request = Request([Message('user', ['Hello there'])]); "
        "numpy.save(sys.argv[2], llm_lfm.load(sys.argv[1]).next_token_logits(request))"
    )
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script, tiny_folder, tmp_path / "logits.npy"]
    assert b"Converting" not in subprocess.run(command, capture_output=True, check=True).stderr
    here, there = engine.next_token_logits(ask("Hello there")), np.load(tmp_path / "logits.npy")
    assert np.linalg.norm(here - there) < 0.03 * np.linalg.norm(here)
