"""Compare a device with the CPU at fp32, on LFM2.5-VL-450M with random weights.

It reports how well the two agree, how fast the device is, and where the graphs' nodes ran.

python benchmarks/device.py cuda
"""

import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import bench
import numpy as np
import onnxruntime

import llm_lfm
from lfm_tasks import Image, Message
from lfm_tasks.request import build_request
from llm_lfm.engine.sampling import log_softmax
from support import internals

LABELS = ["cat", "a red dog", "a red dog and a cat"]


def ask(number: int, size: tuple[int, int] = (512, 512), **options):
    return build_request([Message("user", [Image.open(bench.photo(*size, number)), "What is this?"])], **options)


def seconds(engine: llm_lfm.OnnxEngine, size: tuple[int, int]) -> float:
    times = []
    for request in [ask(number, size, max_tokens=1) for number in range(6)]:
        started = time.perf_counter()
        engine.generate(request)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def placement(model: Path, device: str) -> Counter:
    """Count the nodes that each provider ran. Nodes that copy between host and device are counted as "copies"."""
    options = onnxruntime.SessionOptions
    with tempfile.TemporaryDirectory() as folder:

        def profiled():
            made = options()
            made.enable_profiling, made.profile_file_prefix = True, f"{folder}/{time.perf_counter_ns()}"
            return made

        with mock.patch.object(onnxruntime, "SessionOptions", profiled):
            engine = llm_lfm.load(model, device=device, cache_mib=1)
        engine.generate(ask(0, max_tokens=3))
        sessions = internals(engine).onnx_sessions()
        events = [event for session in sessions for event in json.loads(Path(session.end_profiling()).read_text())]
    nodes = [event["args"] for event in events if event["cat"] == "Node" and "provider" in event["args"]]
    return Counter("copies" if node["op_name"].startswith("Memcpy") else node["provider"] for node in nodes)


if __name__ == "__main__":
    model, device = bench.random_450m(), sys.argv[1]
    exact, greedy = llm_lfm.load(model, precision="fp32"), ask(0, temperature=0, max_tokens=48)
    for precision in ("fp16", "fp32"):
        engine = llm_lfm.load(model, device=device, precision=precision, cache_mib=0)
        theirs, ours = (log_softmax(one.next_token_logits(greedy)) for one in (exact, engine))
        scores = np.subtract(*(one.score(greedy, LABELS) for one in (exact, engine)))
        print(
            f"{precision}: largest gap {np.abs(theirs - ours).max():.4f} in log-probabilities, "
            f"{np.abs(scores).max():.4f} in scores"
        )
        print(f"  same greedy answer: {exact.generate(greedy).text == engine.generate(greedy).text}")
        print(f"  first token {seconds(engine, (512, 512)):.3f} s; on 12 MP {seconds(engine, (4032, 3024)):.3f} s")
        usages = [engine.generate(ask(1, temperature=1, min_p=0.15, seed=0, max_tokens=128)).usage for _ in range(3)]
        step = statistics.median(usage.decode_seconds / (usage.completion_tokens - 1) for usage in usages)
        print(
            f"  {1000 * step:.1f} ms per token",
            flush=True,
        )
    print(dict(placement(model, device)))
