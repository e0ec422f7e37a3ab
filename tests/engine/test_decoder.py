import numpy as np
import pytest

import llm_lfm
from llm_lfm.engine.graphs.decoder.base import StepInput
from support import internals

TOKENS = np.random.default_rng(0).integers(501, 800, 40).tolist()


@pytest.fixture(params=["int8", "fp32"])
def decoder(request, tiny_folder):
    return internals(llm_lfm.load(tiny_folder, precision=request.param)).decoder


def read_all(decoder, tokens, chunk):
    state = decoder.new_state(1)
    try:
        pieces = [tokens[start : start + chunk] for start in range(0, len(tokens), chunk)]
        return np.concatenate(
            [decoder.step([StepInput(state, decoder.embed(p), range(len(p)))])[0].logits for p in pieces]
        )
    finally:
        state.close()


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 33, 39])  # Attention splits 33 queries into 32 and a single one.
def test_chunked_prefill_equals_whole_prefill_to_the_last_bit(decoder, chunk):
    np.testing.assert_array_equal(read_all(decoder, TOKENS, chunk), read_all(decoder, TOKENS, 40))


def test_a_long_text_outgrows_its_buffers_and_keeps_its_results(decoder):
    tokens = TOKENS * 20
    np.testing.assert_array_equal(read_all(decoder, tokens, 90), read_all(decoder, tokens, 800))


def test_reading_few_positions_changes_neither_them_nor_what_follows(decoder):
    state = decoder.new_state(40)
    [nothing] = decoder.step([StepInput(state, decoder.embed(TOKENS[:15]), [])])
    [some] = decoder.step([StepInput(state, decoder.embed(TOKENS[15:35]), [12, 19], wants_hidden=True)])
    [last] = decoder.step([StepInput(state, decoder.embed(TOKENS[35:36]), [0])])
    state.close()
    assert nothing.logits.shape == (0, 1024)
    assert some.hidden.shape == (2, 64)
    np.testing.assert_array_equal([*some.logits, *last.logits], read_all(decoder, TOKENS, 40)[[27, 34, 35]])


def test_a_row_does_not_depend_on_its_neighbours(decoder):
    texts = [TOKENS[:20], TOKENS[5:9], TOKENS[10:40], TOKENS[3:30]]
    states = [decoder.new_state(40) for _ in texts]
    for state, text, fresh in zip(states, texts, (1, 3, 5, 2), strict=True):
        decoder.step([StepInput(state, decoder.embed(text[:-fresh]), [])])
    rows = [0, 1, 3]  # Row 2 is left out of the shared step, and runs alone afterwards.
    inputs = [
        StepInput(s, decoder.embed(t[s.length :]), [len(t) - s.length - 1]) for s, t in zip(states, texts, strict=True)
    ]
    outputs = [*decoder.step([inputs[row] for row in rows]), *decoder.step([inputs[2]])]
    for state in states:
        state.close()
    for row, output in zip([*rows, 2], outputs, strict=True):
        np.testing.assert_array_equal(output.logits[0], read_all(decoder, texts[row], 40)[-1])


def test_each_branch_of_a_tree_reads_as_it_would_alone(tiny_folder):
    decoder = internals(llm_lfm.load(tiny_folder, precision="fp32")).decoder
    state = decoder.new_state(40)
    decoder.step([StepInput(state, decoder.embed(TOKENS[:10]), [])])
    tokens, parents = [600, 601, 602, 603, 604, 605], [-1, 0, 0, -1, 2, 4]
    [output] = decoder.step([StepInput(state, decoder.embed(tokens), range(6), parents)])
    assert state.length == 10
    state.close()
    for node, path in {1: [600, 601], 3: [603], 5: [600, 602, 604, 605]}.items():
        np.testing.assert_allclose(output.logits[node], read_all(decoder, TOKENS[:10] + path, 40)[-1], atol=1e-4)
