"""Measure the peak memory of converting and loading a model with random weights, and of answering about 12 MP photos.

python benchmarks/memory.py [--model lfm3-vl-2b] [--photos 0] [--keep]

Each measurement runs in its own process. The peak is that of its resident memory, mapped files included.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import bench

import llm_lfm
from lfm_tasks import TextTask, run
from llm_lfm import roster
from llm_lfm.engine.store import entries

MODELS = {"450m": bench.random_450m, "1.6b": bench.random_1_6b, "lfm3-vl-2b": bench.random_lfm3_2b}


def peak_mib(model: Path, photos: list[Path]) -> float:
    engine = llm_lfm.load(model)
    for path in photos:
        run(TextTask("What is this?"), engine, path, max_tokens=64)
    return bench.memory_mib("VmHWM")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="450m")
    parser.add_argument("--photos", type=int, default=3, help="0 measures only the conversion")
    parser.add_argument("--keep", action="store_true", help="store the converted model for the other benchmarks")
    arguments = parser.parse_args()
    model = MODELS[arguments.model]()
    stored = entries.entry_of(roster.resolve(str(model)))
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:  # The system's temporary folder may be in memory.
        os.environ["LLM_LFM_CACHE"] = folder
        photos = [Path(folder) / f"{number}.jpg" for number in range(arguments.photos)]
        for number, path in enumerate(photos):
            path.write_bytes(bench.photo(4032, 3024, number))
        for count in sorted({0, min(1, len(photos)), len(photos)}):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                peak = process.submit(peak_mib, model, photos[:count]).result()
            print(f"{f'{count} photos of 12 MP' if count else 'converting'}: {peak:,.0f} MiB")
        if arguments.keep:
            shutil.rmtree(stored, ignore_errors=True)
            (Path(folder) / stored.name).rename(stored)
