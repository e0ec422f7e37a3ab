import math

import numpy as np
import pytest

import llm_lfm
from lfm_tasks import ContextOverflow, Message, Request, RequestError, Sampling
from llm_lfm.engine.generation.disk_cache import DiskFeatureCache
from support import ask, internals, picture

GREEDY = {"temperature": 0, "max_tokens": 8}


def test_a_second_question_reuses_the_pictures_and_changes_nothing(fresh_engine, uncached):
    warm, pictures = fresh_engine(), [picture(1280, 720), picture(seed=1)]
    assert warm.generate(ask(*pictures, "What is this?", **GREEDY)).usage.cached_tokens == 0
    second = ask(*pictures, "What color is it?", **GREEDY)
    reused = warm.generate(second)
    assert reused.usage.cached_tokens > reused.usage.image_tokens and reused.usage.vision_seconds == 0
    assert reused.text == uncached.generate(second).text
    np.testing.assert_array_equal(warm.next_token_logits(second), uncached.next_token_logits(second))


def test_features_are_reused_behind_another_beginning(fresh_engine):
    warm = fresh_engine()
    warm.generate(ask(picture(), "Hi", **GREEDY))
    usage = warm.generate(ask("First some words.", picture(), "Hi", **GREEDY)).usage
    assert (usage.cached_tokens, usage.vision_seconds) == (0, 0)


def test_the_cache_goes_by_content_and_settings(fresh_engine, uncached):
    warm = fresh_engine()
    for options, seed in (({}, 0), ({}, 1), ({"detail": "low"}, 0), ({"max_tiles": 2}, 0), ({"detail": "high"}, 0)):
        request = ask(picture(1024, 1024, seed), "Hi", **options, **GREEDY)
        assert warm.generate(request).usage.cached_tokens == 0
        np.testing.assert_array_equal(warm.next_token_logits(request), uncached.next_token_logits(request))


def test_the_next_turn_of_a_chat_pays_only_for_its_new_tokens(smolvlm):
    turns = [Message("user", [picture(512, 512), "What color is it? Give a very brief answer."])]
    for question in ("Are you sure?", "Why?"):
        before = smolvlm.generate(Request(turns, sampling=Sampling(max_tokens=200)))
        turns += [Message("assistant", [before.text]), Message("user", [question])]
        usage = smolvlm.generate(Request(turns, sampling=Sampling(max_tokens=200))).usage
        assert usage.cached_tokens == before.usage.prompt_tokens + before.usage.completion_tokens
    reused = smolvlm.next_token_logits(Request(turns))
    smolvlm.clear_cache()
    np.testing.assert_array_equal(reused, smolvlm.next_token_logits(Request(turns)))


def test_a_long_system_prompt_is_shared_between_pictures(fresh_engine):
    warm, rules = fresh_engine(), Message("system", ["Mind these rules. " * 10])
    usages = [
        warm.generate(Request([rules, Message("user", [picture(seed=n), "Hi"])], None, Sampling(**GREEDY))).usage
        for n in (1, 2)
    ]
    assert usages[1].cached_tokens > 100 and usages[1].vision_seconds > 0


def test_the_cache_keeps_to_its_budget_and_to_recent_work(tiny_folder):
    small = llm_lfm.load(tiny_folder, cache_mib=1)
    for seed in range(40):
        small.generate(ask(picture(seed=seed), "Hi", **GREEDY))
        assert internals(small).cache.size_bytes <= 2**20
    assert small.generate(ask(picture(seed=39), "Again", **GREEDY)).usage.cached_tokens > 0
    assert small.generate(ask(picture(seed=0), "Again", **GREEDY)).usage.cached_tokens == 0


def test_scores_are_of_whole_answers_and_do_not_depend_on_each_other(tiny_folder):
    engine, request = llm_lfm.load(tiny_folder, precision="fp32"), ask(picture(), "Hi")
    labels = ["cat", "cat and dog", "", "<|im_end|>", *(f"label {n}" for n in range(1000))]
    scores = engine.score(request, labels)
    assert sum(map(math.exp, scores)) < 1
    for index in (0, 1, 2, 3, 500, 1003):
        assert engine.score(request, [labels[index]]) == pytest.approx([scores[index]], abs=1e-3)
    logits = engine.next_token_logits(request)[: internals(engine).processor.tokenizer.size]
    assert scores[2] == pytest.approx(logits[7] - np.logaddexp.reduce(logits), abs=1e-4)


def test_candidates_must_be_a_list_that_fits(engine):
    with pytest.raises(RequestError, match="list of strings"):
        engine.score(ask("Hi"), "cat")
    with pytest.raises(ContextOverflow):
        engine.score(ask("Hi"), ["1a" * 20_000])


def test_many_requests_answer_as_single_ones_and_a_bad_one_fails_alone(uncached):
    requests = [ask(picture(seed=n), f"Question {n}", **GREEDY) for n in range(40)]
    requests[7] = ask("Hi", max_tokens=99_999)
    results = uncached.generate_many(iter(requests))
    assert isinstance(results.pop(7), ContextOverflow)
    assert [result.text for result in results] == [uncached.generate(r).text for r in requests[:7] + requests[8:]]


def test_features_on_disk_keep_to_their_budget(tmp_path):
    cache, features = (
        DiskFeatureCache(tmp_path / "pictures", "model", budget_bytes=10_000),
        np.ones((4, 250), np.float32),
    )
    for key in range(5):
        cache.put(key, features)
    assert len(list(tmp_path.glob("pictures/*"))) == 2
    assert sum(np.array_equal(cache.get(key, 4), features) for key in range(5)) == 2
    assert all(DiskFeatureCache(tmp_path / "pictures", "another").get(key, 4) is None for key in range(5))
