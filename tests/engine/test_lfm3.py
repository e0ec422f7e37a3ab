"""LFM3's sliding window, in each way that the decoder is used. tests/parity compares it with transformers."""

import itertools
import json
import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import llm_lfm
from lfm_tasks import Message, ModelError, Request, Sampling
from llm_lfm.engine.generation.scheduler import Scheduler
from llm_lfm.engine.generation.speculation import SpeculativeDecoder
from llm_lfm.engine.graphs.decoder import converted
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.engine.preparing import prepare
from llm_lfm.plugin.commands import lfm
from llm_lfm.spec import Adapter, ModelSpec
from support import ask, internals, picture, record
from support.random_lfm3 import LFM3_2B, TINY_LFM3, write_lfm3
from support.random_models import edit_weights

WINDOW = TINY_LFM3.window
TOKENS = np.random.default_rng(0).integers(501, 800, 1100).tolist()
QUESTION = "What is twelve and seven, and how do you know that it is?"
GREEDY = {"temperature": 0, "max_tokens": 2 * WINDOW, "max_reasoning_tokens": 0}
# Only fp16 has the portable graph on the CPU. The rule makes every layer of it fp32.
SETTINGS = {"int8": {}, "fp32": {"precision": "fp32"}, "portable": {"precision": "fp16", "layers": {"decoder": "fp32"}}}


def write(folder, text=None, **sizes):
    return write_lfm3(folder, replace(TINY_LFM3, **sizes), has_vision=False, text=text)


def load(folder, **settings):
    return llm_lfm.load(ModelSpec("mine", str(folder), **settings), threads=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("lfm3"), layers="scAcsc")


@pytest.fixture(scope="module")
def engines(folder):
    return {name: load(folder, **settings) for name, settings in SETTINGS.items()}


@pytest.fixture(scope="module")
def cold(folder):
    return llm_lfm.load(folder, threads=1, cache_mib=0)


@pytest.fixture(params=["int8", "fp32"])
def decoder(request, engines):
    return internals(engines[request.param]).decoder


def feed(decoder, state, tokens, **options):
    return decoder.step([StepInput(state, decoder.embed(tokens), range(len(tokens)), **options)])[0].logits


def read_all(decoder, tokens, chunk=2000):
    with closing(decoder.new_state(1)) as state:
        return np.concatenate([feed(decoder, state, tokens[n : n + chunk]) for n in range(0, len(tokens), chunk)])


def relative_error(engine, exact):
    logits, expected = (model.next_token_logits(ask(QUESTION)) for model in (engine, exact))
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["fp32", "portable"])
def test_a_token_is_seen_for_exactly_one_window(tmp_path, kind):
    decoder = internals(load(write(tmp_path, layers="s"), **SETTINGS[kind])).decoder
    one, other = (read_all(decoder, [*TOKENS[:20], token, *TOKENS[21:60]], 9) for token in (600, 601))
    assert np.flatnonzero((one != other).any(axis=1)).tolist() == list(range(20, 20 + WINDOW))


@pytest.mark.parametrize(("length", "chunk"), [(80, 1), (80, 3), (80, WINDOW), (80, WINDOW + 1), (80, 65), (1100, 170)])
def test_chunks_change_nothing_to_the_last_bit(decoder, length, chunk):
    np.testing.assert_array_equal(read_all(decoder, TOKENS[:length], chunk), read_all(decoder, TOKENS[:length]))


def test_any_mix_of_batches_guesses_rewinds_and_snapshots_changes_nothing_to_the_last_bit(decoder):
    random, texts = np.random.default_rng(1), [TOKENS[start : start + 600] for start in (0, 100, 200, 300)]
    expected = [read_all(decoder, text) for text in texts]
    with ExitStack() as stack:
        states = [stack.enter_context(closing(decoder.new_state(1))) for _ in texts]
        for state, text, length in zip(states, texts, (1, WINDOW - 2, 60, 480), strict=True):
            feed(decoder, state, text[:length])
        marks, spans = [state.rewind_point() for state in states], [[state.save(0)] for state in states]
        for _ in range(60):
            rows = random.permutation(4)[: random.integers(1, 5)]
            starts, counts = [states[row].length for row in rows], random.integers(1, 5, len(rows))
            fed = [
                [*texts[row][start:][:count], 900, 901] for row, start, count in zip(rows, starts, counts, strict=True)
            ]
            batch = [
                StepInput(states[row], decoder.embed(tokens), range(len(tokens)), guesses=2)
                for row, tokens in zip(rows, fed, strict=True)
            ]
            for row, start, output in zip(rows, starts, decoder.step(batch), strict=True):
                np.testing.assert_array_equal(output.logits[:-2], expected[row][start:][: len(output.logits) - 2])
                states[row].rewind(output.rewind_points[0])
            if (row := random.integers(20)) < 4:
                states[row].rewind(marks[row])
            elif (row := row - 4) < 4:  # Continue in a new state, whose slot holds NaN, from the chain of snapshots.
                spans[row].append(states[row].save(marks[row].length))
                states[row].close()
                states[row] = stack.enter_context(closing(decoder.new_state(1)))
                decoder._kv_cache.buffers[:, states[row].slot, :, : spans[row][-1].end.length] = np.nan
                for span in spans[row]:
                    states[row].append(span)
                marks[row] = states[row].rewind_point()
    assert min(map(len, spans)) > 1


@pytest.mark.parametrize("kind", ["fp32", "portable"])
@pytest.mark.parametrize("past", [3, 40])
def test_a_tree_counts_its_window_by_position_not_by_place(engines, kind, past):
    decoder, depth = internals(engines[kind]).decoder, WINDOW + 4
    chain = [-1, *range(depth - 1)]
    parents = [*chain, -1, *range(depth, 2 * depth - 1), 2]  # Two long branches, and a late child of the first.
    tokens, prompt = TOKENS[100 : 100 + len(parents)], TOKENS[:past]
    with closing(decoder.new_state(1)) as state:
        feed(decoder, state, prompt)
        logits = feed(decoder, state, tokens, parents=parents)
    for path in (range(depth), range(depth, 2 * depth), [0, 1, 2, 2 * depth]):
        alone = read_all(decoder, prompt + [tokens[node] for node in path])[past:]
        np.testing.assert_allclose(logits[list(path)], alone, atol=1e-4)


def test_the_portable_graph_gives_the_same_answers_scores_and_embeddings(engines, folder):
    exact, portable, labels = engines["fp32"], engines["portable"], ["a", QUESTION, "cat and dog"]
    assert internals(portable).decoder.max_batch == 1
    assert portable.generate(ask(QUESTION, **GREEDY)).text == exact.generate(ask(QUESTION, **GREEDY)).text
    assert portable.score(ask(QUESTION), labels) == pytest.approx(exact.score(ask(QUESTION), labels), abs=1e-3)
    np.testing.assert_allclose(portable.embed(QUESTION * 8), exact.embed(QUESTION * 8), atol=1e-5)
    assert 0 < relative_error(load(folder, precision="fp16"), exact) < 0.01


def test_int8_is_kept_and_is_close_to_fp32(engines):
    assert internals(engines["int8"]).manifest.schemes == {"decoder": "int8"}
    assert 0 < relative_error(engines["int8"], engines["fp32"]) < 0.1
    assert engines["int8"].embed(QUESTION) @ engines["fp32"].embed(QUESTION) > 0.99


def test_a_second_question_continues_from_the_snapshots_of_pictures(tmp_path):
    write_lfm3(tmp_path)
    warm, fresh = (llm_lfm.load(tmp_path, threads=1, cache_mib=size) for size in (8, 0))
    pictures = [picture(256, 256), picture(256, 256, seed=1)]
    warm.generate(ask(*pictures, "What is this?", **GREEDY))
    second = ask(*pictures, QUESTION, **GREEDY)
    reused = warm.generate(second)
    assert reused.usage.cached_tokens > reused.usage.image_tokens > 4 * WINDOW
    assert reused.text == fresh.generate(second).text
    np.testing.assert_array_equal(warm.next_token_logits(second), fresh.next_token_logits(second))


def test_guesses_and_the_writers_rewinds_change_no_answer(cold, monkeypatch):
    words = {"type": "array", "items": {"type": "string", "pattern": "^[ab]x{20}[yz]x{20}$"}, "minItems": 4}
    request = ask(QUESTION, schema=record(a=words | {"uniqueItems": True}), max_reasoning_tokens=WINDOW + 4)
    checked, logits_after = [], SpeculativeDecoder.logits_after

    def record_logits(self, answer):
        logits = yield from logits_after(self, answer)
        checked.append((list(answer), logits.copy()))
        return logits

    monkeypatch.setattr(SpeculativeDecoder, "logits_after", record_logits)
    usage = cold.generate(request).usage
    assert usage.drafted_tokens and usage.reasoning_tokens > WINDOW
    assert any(later[: len(earlier)] != earlier for (earlier, _), (later, _) in itertools.pairwise(checked))
    prompt = internals(cold).prompt(request).tokens.tolist()
    for answer, logits in checked:
        np.testing.assert_array_equal(logits, read_all(internals(cold).decoder, prompt + answer)[-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ({"attention_bias": True}, "attention_bias as True"),
        ({"is_causal": False}, "is_causal as False"),
        ({"layer_types": ["conv", "chunked_attention"]}, "type 'chunked_attention'"),
        ({"layer_types": ["conv"]}, "no attention layer"),
        ({"sliding_window": None}, "sliding_window must be at least 1, not None"),
        ({"rope_parameters": {"rope_theta": 1e4}}, "rope_parameters have no entry"),
        ({"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}}, "'yarn' rotary scaling"),
        ({"rope_parameters": {"sliding_attention": {"partial_rotary_factor": 2}}}, "partial_rotary_factor as 2"),
    ],
)
def test_unsupported_settings_are_refused_by_name(tmp_path, text, message):
    with pytest.raises(ModelError, match=message):
        load(write(tmp_path, text, layers="cs"), precision="fp32")


def test_a_model_without_a_window_stores_no_setting_for_one(tiny_folder, engine):
    """Earlier releases refuse a decoder.json with keys that they do not know."""
    stored, _ = prepare(internals(engine).spec)
    assert not [key for key in json.loads((stored / "decoder.json").read_text()) if "sliding" in key or "window" in key]


def test_an_adapter_may_name_the_gate_as_transformers_does(tmp_path, engines):
    down, up = (np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32) for shape in ((2, 64), (4, 2)))
    tensors = {
        f"base_model.model.model.layers.2.self_attn.g_proj.lora_{n}.weight": t for n, t in (("A", down), ("B", up))
    }
    (tmp_path / "adapter").mkdir()
    save_file(tensors, tmp_path / "adapter" / "adapter_model.safetensors")
    (tmp_path / "adapter" / "adapter_config.json").write_text(json.dumps({"r": 2, "lora_alpha": 2}))
    base, name = write(tmp_path / "base", layers="scAcsc"), "model.layers.2.self_attn.gate_proj.weight"
    tuned = load(base, precision="fp32", lora=[Adapter(str(tmp_path / "adapter"))])
    merged = edit_weights(shutil.copytree(base, tmp_path / "merged"), lambda w: w.update({name: w[name] + up @ down}))
    assert relative_error(tuned, load(merged, precision="fp32")) < 1e-5
    assert relative_error(tuned, engines["fp32"]) > 1e-3


def test_an_export_loads_elsewhere(tmp_path, folder, engines, monkeypatch):
    for arguments in (["add", "mine", str(folder)], ["export", "mine", str(tmp_path / "out")]):
        result = CliRunner().invoke(lfm, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "empty"))
    assert relative_error(llm_lfm.load(tmp_path / "out"), engines["int8"]) == 0


def test_layer_rules_can_single_out_the_gate(folder, engines):
    mixed = load(folder, layers={"gate_proj": "fp32", "0": "int8-blocks"})
    graph = onnx.load(prepare(internals(mixed).spec)[0] / "decoder.onnx", load_external_data=False).graph
    shapes = {weight.name: list(weight.dims) for weight in graph.initializer}
    assert sum(node.op_type == "MatMul" and shapes.get(node.input[1]) == [64, 4] for node in graph.node) == 2
    assert 0 < relative_error(mixed, engines["fp32"]) < 0.1


@pytest.mark.slow
def test_int4_is_kept_and_batches_without_changing_an_answer(tmp_path, monkeypatch):
    folder = write(tmp_path / "model", layers="sAc", logit_spread=LFM3_2B.logit_spread)
    small = load(folder, precision="int4")
    assert internals(small).manifest.schemes == {"decoder": "int4"}
    monkeypatch.setattr("llm_lfm.engine.convert.gptq._error_feedback", np.zeros_like)
    _, uncalibrated = prepare(ModelSpec("plain", str(folder), precision="int4", cache=str(tmp_path / "other")))
    assert 0.01 < internals(small).manifest.drift["decoder"]["error"] < uncalibrated.drift["decoder"]["error"]
    requests = [ask(QUESTION[:length], **GREEDY) for length in (1, 20, 60)]
    assert [result.text for result in small.generate_many(requests)] == [small.generate(r).text for r in requests]


def test_a_request_waits_while_a_long_answer_takes_its_room(cold, monkeypatch):
    decoder, scheduler = internals(cold).decoder, Scheduler(internals(cold).decoder)
    monkeypatch.setattr("llm_lfm.engine.generation.scheduler.RUNNING_STATE_BYTES", 30 * decoder.bytes_per_token)
    finished = []

    def answer(length):
        with closing(decoder.new_state(10)) as state:
            for token in TOKENS[:length]:
                yield StepInput(state, decoder.embed([token]), [0])
                yield "text"
        finished.append(length)

    with closing(scheduler.stream(scheduler.submit(answer(40), 10))) as long:
        assert len(list(itertools.islice(long, 25))) == 25
        scheduler.wait(scheduler.submit(answer(2), 10))
    assert finished == [40, 2]


def largest_batch(engine, requests, monkeypatch):
    """Answer the requests once all of them are waiting. Return the results, and the most that shared a step."""
    sizes, run_batch, step = [], Scheduler._run_batch, Scheduler._step

    def step_once_all_wait(self):
        while len(internals(engine).waiting_requests) < len(requests):
            time.sleep(0.01)
        monkeypatch.setattr(Scheduler, "_step", step)
        step(self)

    monkeypatch.setattr(Scheduler, "_step", step_once_all_wait)
    monkeypatch.setattr(Scheduler, "_run_batch", lambda self, batch: sizes.append(len(batch)) or run_batch(self, batch))
    return engine.generate_many(requests), max(sizes)


def test_a_batch_of_unequal_lengths_answers_as_single_requests(cold, monkeypatch):
    requests = [ask((QUESTION * 4)[:length], **GREEDY) for length in (1, 9, 60, 200)]
    results, shared = largest_batch(cold, requests, monkeypatch)
    assert shared == 4 and max(result.usage.completion_tokens for result in results) > WINDOW
    assert [result.text for result in results] == [cold.generate(request).text for request in requests]


@pytest.mark.slow
def test_states_as_large_as_the_2bs_are_batched_and_reused(tmp_path, monkeypatch):
    shapes = {name: getattr(LFM3_2B, name) for name in ("layers", "key_value_heads", "head_size", "window")}
    engine = load(write(tmp_path, **shapes), precision="fp32")
    decoder, cache = internals(engine).decoder, internals(engine).cache
    assert decoder.bytes_per_token == 44 * 1024
    rules = Message("system", ["7" * 1050])  # It is as long as a picture at the default detail.
    sampling = Sampling(max_tokens=4, max_reasoning_tokens=0)
    requests = [Request([rules, Message("user", [f"Question {n}: {QUESTION}"])], None, sampling) for n in range(9)]
    results, shared = largest_batch(engine, requests, monkeypatch)
    assert shared == 7 and sum(result.usage.cached_tokens > 1050 for result in results) == 8
    # A picture at high detail has 4,096 tokens, and 32 MiB of features. A snapshot keeps only its last window.
    with closing(decoder.new_state(4200)) as state:
        state.rewind(replace(state.rewind_point(), length=4200))
        assert state.span_bytes(0) == sum(part.nbytes for part in state.save(0).attention) + state.recurrent.nbytes
        assert cache.has_room(None, state.span_bytes(0) + 32 * 2**20)
        assert not cache.has_room(None, 4200 * decoder.bytes_per_token + 32 * 2**20)


def test_cached_calls_keep_to_their_budget(cold, monkeypatch):
    decoder = internals(cold).decoder
    expected = read_all(decoder, TOKENS[:36])
    with closing(decoder.new_state(36)) as state:
        monkeypatch.setattr(converted, "CACHED_RECURRENT_BYTES", 3 * state.recurrent.nbytes)
        cuts = itertools.pairwise(itertools.accumulate(range(9)))
        logits = [feed(decoder, state, TOKENS[start:stop]) for start, stop in cuts]
        assert len(decoder._kv_cache.bindings) == 3
    np.testing.assert_array_equal(np.concatenate(logits), expected)
