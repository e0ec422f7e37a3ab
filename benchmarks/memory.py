"""Measure the peak memory of converting LFM2.5-VL-450M (random weights), and of answering about a 12 MP photo.

Each of the two runs in its own process.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import bench

import llm_lfm
from lfm_tasks import TextTask, run

if __name__ == "__main__":
    if sys.argv[1:]:
        engine = llm_lfm.load(sys.argv[1])
        for path in sys.argv[2:]:
            run(TextTask("What is this?"), engine, path, max_tokens=64)
        what = f"{len(sys.argv) - 2} photos of 12 MP" if sys.argv[2:] else "converting"
        print(f"{what}: {bench.memory_mib('VmHWM'):,.0f} MiB")
    else:
        with tempfile.TemporaryDirectory() as folder:
            photos = [Path(folder) / f"{number}.jpg" for number in range(3)]
            for number, path in enumerate(photos):
                path.write_bytes(bench.photo(4032, 3024, number))
            for paths in ([], photos[:1], photos):
                command = [sys.executable, __file__, bench.random_450m(), *paths]
                subprocess.run(command, env=os.environ | {"LLM_LFM_CACHE": folder}, check=True)
