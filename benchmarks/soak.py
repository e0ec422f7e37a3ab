"""Check that memory stays flat over thousands of mixed requests from eight threads, on a tiny random model."""

import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bench

import llm_lfm
from lfm_tasks import Choice, Regex
from llm_lfm.spec import ModelSpec
from support import ask, picture, record
from support.random_models import write_lfm

ROUNDS, REQUESTS = 6, 500

if __name__ == "__main__":
    chance, pictures = random.Random(0), [picture(64 + 40 * n, 64, seed=n) for n in range(6)]
    schemas = [None, Regex("[a-z]{1,6}"), Choice(["cat", "dog"]), record(ok={"type": "boolean"}, n={"enum": [1, 20]})]
    kinds = [
        ask(
            *chance.sample(pictures, chance.randint(0, 2)),
            f"Question {n}",
            schema=chance.choice(schemas),
            max_tokens=24,
        )
        for n in range(100)
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
        engine = llm_lfm.load(ModelSpec("tiny", str(write_lfm(Path(folder, "tiny"))), cache=folder), cache_mib=64)
        for done in range(1, ROUNDS + 1):
            list(pool.map(engine.generate, chance.choices(kinds, k=REQUESTS)))
            print(f"after {done * REQUESTS:,} requests: {bench.memory_mib('VmRSS'):.0f} MiB", flush=True)
