import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import llm_lfm
from lfm_tasks import Choice, ContextOverflow, ImageError, Lark, Regex, RequestError, TaskError, TaskWarning
from lfm_tasks.image import Image
from llm_lfm.engine.graphs.decoder.converted import ConvertedDecoder
from support import ask, internals, picture, record
from support.random_models import Sizes, edit_json, write_lfm

WILD = {"temperature": 3, "min_p": 0, "max_tokens": 40}


@pytest.fixture
def steps(monkeypatch):
    """For each call of the decoder, the number of tokens in each of its inputs."""
    calls, step = [], ConvertedDecoder.step

    def counted(self, inputs):
        calls.append([len(item.embeddings) for item in inputs])
        return step(self, inputs)

    monkeypatch.setattr(ConvertedDecoder, "step", counted)
    return calls


def test_a_stream_adds_up_to_the_answer(engine):
    request = ask(picture(), "What is this?", seed=1, **WILD)
    stream = engine.stream(request)
    pieces = list(stream)
    assert len(pieces) > 3 and all(pieces)
    assert "".join(pieces) == stream.result.text == engine.generate(request).text


def test_a_result_says_what_it_cost_and_who_gave_it(uncached):
    result = uncached.generate(ask(picture(512, 512), "Hi", max_tokens=5, temperature=0))
    usage = result.usage
    assert (result.finish, usage.completion_tokens, usage.image_tokens) == ("length", 5, 256)
    assert usage.prompt_tokens > 258
    assert min(usage.vision_seconds, usage.prefill_seconds, usage.decode_seconds) > 0
    assert result.revision.startswith("local-") and result.model == uncached.name


def test_a_seed_repeats_an_answer_and_another_seed_does_not(engine):
    texts = [engine.generate(ask("Hi", seed=seed, **WILD)).text for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_stop_string_ends_the_text_before_it(engine):
    whole = engine.generate(ask("Hi", seed=3, **WILD)).text
    stop = whole[6:9]
    stream = engine.stream(ask("Hi", seed=3, stop=["never written", stop], **WILD))
    assert "".join(stream) == whole[: whole.index(stop)]
    assert stream.result.finish == "stop"


def test_pictures_and_their_order_change_the_logits(engine):
    one, two = picture(seed=1), picture(seed=2)
    logits = [engine.next_token_logits(ask(*images, "Hi")) for images in ([], [one], [two], [one, two], [two, one])]
    assert len({values.tobytes() for values in logits}) == 5


def test_next_token_logits_are_raw(engine):
    plain = engine.next_token_logits(ask("Hi"))
    assert plain.shape == (1024,)
    plain_again = engine.next_token_logits(ask("Hi", regex="a", temperature=2, repetition_penalty=5))
    np.testing.assert_array_equal(plain, plain_again)


def test_a_raw_prompt_skips_the_template(engine):
    spelled = "<|startoftext|><|im_start|>user\n<image>Hi<|im_end|>\n<|im_start|>assistant\n"
    raw = engine.next_token_logits(ask(spelled, picture(), raw=True))
    np.testing.assert_array_equal(raw, engine.next_token_logits(ask(picture(), "Hi")))
    with pytest.raises(RequestError, match="places for 1 of 0"):
        engine.generate(ask(spelled, raw=True))


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        (Regex(r"[A-C]{2}-[0-9]{3}"), r"[A-C]{2}-[0-9]{3}"),
        (Lark('start: "(" NAME ("," NAME)? ")"\nNAME: /[a-z]{1,4}/'), r"\([a-z]{1,4}(,[a-z]{1,4})?\)"),
        (Choice(["cat", "cat and dog", "<image>", '日本 "x"\\\n']), r'cat|cat and dog|<image>|日本 "x"\\\n'),
    ],
)
def test_answers_follow_their_grammar(engine, grammar, pattern):
    texts = {engine.generate(ask("Hi", schema=grammar, seed=seed, **WILD)).text for seed in range(12)}
    assert len(texts) > 1
    assert all(re.fullmatch(pattern, text) for text in texts)


def test_forced_text_is_fed_in_one_step(uncached, steps):
    schema = record(a_rather_long_name={"type": "boolean"}, another_long_name={"type": "boolean"})
    result = uncached.generate(ask("Hi", schema=schema))
    assert list(json.loads(result.text)) == list(schema["properties"])
    assert result.usage.forced_tokens > 25
    assert len(steps) <= result.usage.completion_tokens - result.usage.forced_tokens + 2


def test_structured_answers_are_greedy_and_free_text_uses_the_models_settings(tmp_path):
    folder = write_lfm(tmp_path)
    edit_json(folder / "generation_config.json", lambda config: config.update(do_sample=True, temperature=5.0))
    engine = llm_lfm.load(folder, precision="fp32")
    assert len({engine.generate(ask("Hi", max_tokens=8)).text for _ in range(4)}) > 1
    assert len({engine.generate(ask("Hi", regex="[a-z]{8}")).text for _ in range(4)}) == 1


def test_a_sampling_option_that_cannot_act_is_reported(engine):
    with pytest.warns(TaskWarning, match="top_k will have no effect"):
        engine.generate(ask("Hi", regex="a", top_k=5))


def test_the_budget_is_checked_against_the_context(tmp_path):
    engine = llm_lfm.load(write_lfm(tmp_path, Sizes(context=300)), precision="fp32")
    with pytest.raises(ContextOverflow, match=r"needs 1,\d\d\d tokens.*1,280 of pictures.*holds 300.*max_tiles"):
        engine.generate(ask(picture(1024, 1024), "Hi"))
    with pytest.raises(ContextOverflow, match="lower max_tokens"):
        engine.generate(ask("Hi", max_tokens=299))
    usage = engine.generate(ask(picture(512, 512), "Hi", temperature=9, min_p=0, seed=0)).usage
    assert usage.prompt_tokens + usage.completion_tokens == 300


def test_closing_a_stream_stops_its_work(uncached, steps):
    with uncached.stream(ask("Hi", seed=1, temperature=3, min_p=0, max_tokens=500)) as stream:
        next(stream)
    done = len(steps)
    assert done < 10
    uncached.generate(ask("Hi", max_tokens=1))
    assert [len(call) for call in steps[done:]] == [1]
    assert not internals(uncached).running_states()
    with pytest.raises(TaskError, match="closed"):
        _ = stream.result


def test_streams_left_unread_do_not_block_others(uncached):
    requests = [ask("Hi", seed=seed, **WILD) for seed in range(40)]
    streams = [uncached.stream(request) for request in requests]
    firsts = [next(stream) for stream in streams]
    assert firsts[0] + "".join(streams[0]) == uncached.generate(requests[0]).text
    for stream in streams:
        stream.close()


def test_a_request_that_fails_midway_leaves_the_engine_working(engine):
    before = engine.generate(ask("Hi", temperature=0, max_tokens=8)).text
    with pytest.raises(ImageError, match="not a picture"):
        engine.generate(ask(picture(), Image(b"not a picture", (64, 64), "lost.png"), "Hi"))
    assert engine.generate(ask("Hi", temperature=0, max_tokens=8)).text == before


def test_requests_from_eight_threads_match_one_thread(fresh_engine, uncached, steps):
    chance = random.Random(0)
    pictures = [picture(64 + 40 * n, 64, seed=n) for n in range(6)]
    shapes = [None, Regex("[a-z]{1,6}"), Choice(["cat", "dog"]), record(ok={"type": "boolean"}, n={"enum": [1, 20]})]
    kinds = [
        ask(
            *chance.sample(pictures, chance.randint(0, 2)),
            f"Question {n}",
            schema=chance.choice(shapes),
            temperature=0,
            max_tokens=24,
        )
        for n in range(50)
    ]
    expected = [uncached.generate(request).text for request in kinds]
    order = [chance.randrange(50) for _ in range(200)]
    shared = fresh_engine()
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda n: shared.generate(kinds[n]).text, order))
    assert texts == [expected[n] for n in order]
    assert max(map(len, steps)) > 1
