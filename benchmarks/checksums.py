"""Measure how long it takes to compare SmolVLM's stored files with their checksums, as every load does."""

import statistics
import time

import bench

from llm_lfm import roster
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import entries

ROUNDS = 21

if __name__ == "__main__":
    print(bench.machine())
    entry, _ = prepare(roster.resolve("smolvlm"))
    elapsed, used = [], []
    for _ in range(ROUNDS):
        started, cpu_started = time.perf_counter(), time.process_time()
        assert entries.read_entry(entry)
        elapsed.append(time.perf_counter() - started)
        used.append(time.process_time() - cpu_started)
    print(f"{entries.size_of(entry) / 2**20:.0f} MiB: {1000 * statistics.median(elapsed):.0f} ms")
    print(f"CPU time: {1000 * statistics.median(used):.0f} ms")
