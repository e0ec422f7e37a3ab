"""Measure time and memory at ten times the usual text and pictures, on LFM2.5-VL-450M with random weights."""

import subprocess
import sys
import time
from pathlib import Path

import bench

import llm_lfm
from lfm_tasks import Image, Message, Request, Sampling

CASES = {"words": (300, 3000), "pictures": (1, 10)}


def measure(kind: str, count: int) -> None:
    engine = llm_lfm.load(bench.random_450m(), cache_mib=0)
    engine.generate(
        Request([Message("user", [Image.open(bench.photo(512, 512, 99))])], sampling=Sampling(max_tokens=1))
    )
    parts = [" cat" * count] if kind == "words" else [Image.open(bench.photo(512, 512, n)) for n in range(count)]
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak, which would otherwise be that of loading.
    started = time.perf_counter()
    usage = engine.generate(Request([Message("user", parts)], sampling=Sampling(max_tokens=1))).usage
    seconds = time.perf_counter() - started
    print(f"{count} {kind}: {usage.prompt_tokens} tokens, {seconds:.2f} s, peak {bench.memory_mib('VmHWM'):.0f} MiB")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        llm_lfm.load(bench.random_450m())
        print(bench.machine(), flush=True)
        for kind, counts in CASES.items():
            for count in counts:
                subprocess.run([sys.executable, __file__, kind, str(count)], check=True)
