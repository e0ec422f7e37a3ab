"""Measure the time to the first token for a first question about a picture, a second one, and a chat's next turn."""

import statistics
import sys
import time

import bench

import llm_lfm
from lfm_tasks import Image, Message, Request, Sampling

ROUNDS = 5


def first_token(engine: llm_lfm.OnnxEngine, messages: list[Message]) -> tuple[float, str]:
    started = time.perf_counter()
    with engine.stream(Request(messages, sampling=Sampling(max_tokens=24, temperature=0))) as stream:
        next(stream)
        return time.perf_counter() - started, stream.result.text


if __name__ == "__main__":
    engine = llm_lfm.load(sys.argv[1] if sys.argv[1:] else "smolvlm")
    rounds = []
    for number in range(ROUNDS):
        picture = Image.open(bench.photo(512, 512, number))
        opening = Message("user", [picture, "What is this?"])
        cold, answer = first_token(engine, [opening])
        second, _ = first_token(engine, [Message("user", [picture, "What colors are there?"])])
        turn, _ = first_token(engine, [opening, Message("assistant", [answer]), Message("user", ["Are you sure?"])])
        rounds.append((cold, second, turn))
    cold, second, turn = map(statistics.median, zip(*rounds, strict=True))
    print(f"{bench.machine()}\nfirst question {cold:.3f} s, second {second:.3f} s, next turn {turn:.3f} s")
