"""Measure what an X-LoRA and an AnyMoE cost beside the plain model: LFM2.5-VL-450M at int8, all with random weights."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import bench

import llm_lfm
from lfm_tasks import Image
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import entries
from llm_lfm.spec import Adapter, AnyMoe, ModelSpec
from support import ask
from support.mixtures import linear_shapes, write_adapter, write_gate, write_xlora
from support.random_models import LFM_450M

ROUNDS, ANSWER_TOKENS = 7, 64
ADAPTERS, RANK, EXPERTS = 3, 8, 2
XLORA_WEIGHT = 0.2  # At 1, these random adapters magnify rounding so much that the converter falls back to fp32.


def specs() -> list[ModelSpec]:
    base = bench.random_450m()
    folder, shapes = base.with_name("mixtures"), linear_shapes(base)
    experts, gate = [folder / f"expert{number}" for number in range(EXPERTS)], folder / "gate.safetensors"
    if not gate.exists():
        write_xlora(folder / "xlora", shapes, LFM_450M.width, adapters=ADAPTERS, rank=RANK)
        for number, expert in enumerate(experts):
            write_adapter(expert, linear_shapes(base, r".*feed_forward\.w\d"), number, RANK, size=0.1)
        write_gate(gate, range(len(LFM_450M.layers)), EXPERTS, LFM_450M.width)
    return [
        ModelSpec("plain", str(base)),
        ModelSpec("X-LoRA", str(base), lora=[Adapter(str(folder / "xlora"), XLORA_WEIGHT)]),
        ModelSpec("AnyMoE", str(base), anymoe=AnyMoe(list(map(str, experts)), str(gate))),
    ]


def measure(spec: ModelSpec, number: int) -> tuple[float, float]:
    """Return the seconds to a photo's first token, and the milliseconds for each token of free text."""
    engine, photo = llm_lfm.load(spec, cache_mib=0), Image.open(bench.photo(512, 512, number))
    started = time.perf_counter()
    engine.generate(ask(photo, "What is this?", max_tokens=1))
    seconds = time.perf_counter() - started
    usage = engine.generate(ask("Tell a story.", max_tokens=ANSWER_TOKENS, temperature=1, top_k=50, seed=number)).usage
    return seconds, 1000 * usage.decode_seconds / usage.completion_tokens


def memory_mib(spec: ModelSpec) -> float:
    measure(spec, 0)
    return bench.memory_mib("VmRSS")


if __name__ == "__main__":
    print(bench.machine())
    stored = {spec: prepare(spec) for spec in specs()}
    rounds = [{spec: measure(spec, number) for spec in stored} for number in range(ROUNDS)]
    for spec, (folder, manifest) in stored.items():
        first, step = map(statistics.median, zip(*(times[spec] for times in rounds), strict=True))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            memory = process.submit(memory_mib, spec).result()
        print(
            f"{spec.name} ({manifest.schemes['decoder']}): first token {first:.2f} s, {step:.1f} ms a token, "
            f"{memory:,.0f} MiB in memory, {entries.size_of(folder) / 2**20:,.0f} MiB on disk"
        )
