"""Measure a decoding step's time outside ONNX Runtime, and the gain from speculative decoding on real SmolVLM.

python benchmarks/steps.py PICTURE...
"""

import statistics
import sys
import time
import warnings
from itertools import pairwise
from unittest import mock

import bench
import onnxruntime

import llm_lfm
from lfm_tasks import Image, Message, TaskWarning
from lfm_tasks.presets import ImageAnalysis
from lfm_tasks.request import build_request
from support import internals

NOTE = (
    "Repeat this note, changing Monday to Friday: The delivery of twelve oak chairs and three tables is planned for "
    "Monday morning. Please leave the side gate open, keep the dog indoors, and call the office if nobody is at home."
)


def python_milliseconds(engine: llm_lfm.OnnxEngine, request) -> float:
    """The median gap between one call of the runtime and the next."""
    calls, run = [], onnxruntime.InferenceSession.run_with_iobinding

    def timed(*arguments):
        started = time.perf_counter()
        run(*arguments)
        calls.append((started, time.perf_counter()))

    with mock.patch.object(onnxruntime.InferenceSession, "run_with_iobinding", timed):
        engine.generate(request)
    return 1000 * statistics.median(later[0] - earlier[1] for earlier, later in pairwise(calls))


def speculation(engine: llm_lfm.OnnxEngine, requests: list) -> str:
    plain, drafted = [], []
    for request in requests:
        with mock.patch.object(type(internals(engine).decoder), "max_guesses", 0):
            plain.append(engine.generate(request))
        drafted.append(engine.generate(request))
    assert [result.text for result in plain] == [result.text for result in drafted]
    before, after = (sum((result.usage for result in results[1:]), results[0].usage) for results in (plain, drafted))
    share = after.drafted_tokens / after.completion_tokens
    return (
        f"{share:.0%} of {after.completion_tokens} tokens drafted, {before.decode_seconds / after.decode_seconds:.2f}x"
    )


def ask(*parts, schema=None, **options):
    return build_request([Message("user", parts)], schema, detail="low", max_tokens=128, on_length="close", **options)


if __name__ == "__main__":
    warnings.simplefilter("ignore", TaskWarning)
    print(bench.machine())
    smolvlm, photo, task = llm_lfm.load("smolvlm"), Image.open(bench.photo(512, 512)), ImageAnalysis()
    for name, engine in {"smolvlm": smolvlm, "the 450M": llm_lfm.load(bench.random_450m())}.items():
        kinds = {
            "greedy": ask(photo, "Describe this image in detail.", temperature=0, repetition_penalty=1),
            "LFM's sampling": ask(
                photo, "Describe this image in detail.", temperature=0.1, min_p=0.15, repetition_penalty=1.05
            ),
            "JSON": ask(photo, task.prompt, schema=task.schema),
        }
        print(
            name + "".join(f"; {kind} {python_milliseconds(engine, request):.2f} ms" for kind, request in kinds.items())
        )
    pictures = [Image.open(path) for path in sys.argv[1:]] or [photo]
    print("describing:", speculation(smolvlm, [ask(picture, "Describe this image in detail.") for picture in pictures]))
    print("editing a note:", speculation(smolvlm, [ask(NOTE)] * 3))
