"""What loading adds to a new `llm` process: our imports and a stored model, on top of llm's own start-up."""

import os
import statistics
import subprocess
import sys

import bench

ROUNDS = 7
SCRIPT = """
import sys, time, llm.cli
started = time.perf_counter()
import llm_lfm
llm_lfm.load(sys.argv[1])
print(time.perf_counter() - started)
"""

if __name__ == "__main__":
    print(bench.machine())
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for name, model in {"the 450M": str(bench.random_450m()), "smolvlm": "smolvlm"}.items():
        command = [sys.executable, "-c", SCRIPT, model]
        runs = [subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True) for _ in range(ROUNDS)]
        print(f"{name}: {statistics.median(float(run.stdout) for run in runs):.2f} s")
