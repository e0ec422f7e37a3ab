"""Sampling and free text, on logits that the tests make up."""

from collections import Counter

import numpy as np
import pytest

from lfm_tasks import Sampling
from llm_lfm.engine.generation.text_writer import TextWriter
from llm_lfm.engine.repetition import first_repeat_end
from llm_lfm.engine.sampling import Sampler
from support import internals

CHANCES = np.array([0.05, 0.5, 0.3, 0.15], np.float32)


def drawn(**settings):
    sampler = Sampler(Sampling(seed=0, **settings), [])
    counts = Counter(sampler.pick(np.log(CHANCES)) for _ in range(4000))
    return [counts[token] / 4000 for token in range(4)]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 1, "top_k": 2}, [0, 5, 3, 0]),
        ({"temperature": 1, "top_p": 0.9}, [0, 50, 30, 15]),
        ({"temperature": 1, "top_p": 0}, [0, 1, 0, 0]),
        ({"temperature": 1, "min_p": 0.5}, [0, 5, 3, 0]),
        ({"temperature": 1, "min_p": 1}, [0, 1, 0, 0]),
        ({"temperature": 1, "min_p": 0.5, "top_p": 0.6}, [0, 5, 3, 0]),
    ],
)
def test_tokens_are_drawn_in_the_right_proportions(settings, weights):
    expected = np.array(weights) / np.sum(weights)
    assert drawn(**settings) == pytest.approx(expected, abs=0.025)
    assert [share == 0 for share in drawn(**settings)] == list(expected == 0)


def test_the_penalty_covers_the_prompt_and_the_answer():
    sampler = Sampler(Sampling(repetition_penalty=2), [0, 1])
    assert sampler.penalised(np.array([4, -4, 4, 4], np.float32), [2]).tolist() == [2, -8, 2, 4]


def test_presence_and_frequency_penalties_count_only_the_answer():
    sampler = Sampler(Sampling(presence_penalty=1, frequency_penalty=0.5), [0])
    assert sampler.penalised(np.full(4, 4, np.float32), [1, 2, 2]).tolist() == [4, 2.5, 2, 4]


def write(processor, tokens, stop=(), budget=1000):
    writer, pieces = TextWriter(processor, Sampler(Sampling(), []), budget, stop, ""), []
    for token in [*tokens, 7]:
        if writer.finish is None:
            logits = np.zeros(1024, np.float32)
            logits[token], logits[-1] = 1, 2  # The last logit has no token.
            pieces.append(writer.advance(logits))
    return writer, pieces


def test_characters_are_never_split_between_pieces(engine):
    processor = internals(engine).processor
    writer, pieces = write(processor, [processor.tokenizer.byte_tokens[byte] for byte in "é日本🙂!".encode()])
    assert list(filter(None, pieces)) == list("é日本🙂!")
    assert writer.finish == "stop"


def test_control_tokens_stay_out_of_the_text(engine):
    processor = internals(engine).processor
    assert write(processor, [396, 10, *processor.tokenizer.encode("a python"), 6])[0].text == "a python"


@pytest.mark.parametrize(("text", "expected"), [("one EN two END three", "one EN two "), ("ends in EN", "ends in EN")])
def test_text_that_may_become_a_stop_string_is_held_back(engine, text, expected):
    writer, pieces = write(internals(engine).processor, engine.tokenize(text), stop=["END"])
    assert "".join(pieces) == writer.text == expected


def test_a_looping_model_is_stopped(engine):
    writer, _ = write(internals(engine).processor, engine.tokenize("Well: " + "the cat is red and " * 100))
    assert writer.finish == "repetition"
    assert len(writer.tokens) < 100


def test_near_repeats_are_no_loop():
    table = [token for row in range(200) for token in (1, 2, 3, 100 + row, 4)]
    assert not any(first_repeat_end(table[:length]) for length in range(len(table)))
    assert first_repeat_end([9, 8, *[1, 2, 3] * 30]) == 5
