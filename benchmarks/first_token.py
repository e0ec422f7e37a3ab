"""First token for a 512 px photo, int8 against our own fp32, on the 450M's shapes. Each runs in its own process."""

import json
import statistics
import subprocess
import sys
import time

import bench

import llm_lfm
from lfm_tasks import Image, Message, Request, Sampling

ROUNDS = 7


def measure(precision: str) -> dict[str, float]:
    engine, seconds = llm_lfm.load(bench.random_450m(), precision=precision), []
    for data in [bench.photo(512, 512, number) for number in range(ROUNDS)]:
        started = time.perf_counter()
        request = Request([Message("user", [Image.open(data), "What is this?"])], sampling=Sampling(max_tokens=1))
        assert engine.generate(request).usage.cached_tokens == 0
        seconds.append(time.perf_counter() - started)
    return {
        "seconds": statistics.median(seconds),
        "resident": bench.memory_mib("VmRSS"),
        "peak": bench.memory_mib("VmHWM"),
    }


def in_process(precision: str) -> dict[str, float]:
    pull = [
        sys.executable,
        "-c",
        f"import llm_lfm; llm_lfm.load({str(bench.random_450m())!r}, precision={precision!r})",
    ]
    subprocess.run(pull, check=True)  # Converting is not part of the measurement.
    return json.loads(subprocess.run([sys.executable, __file__, precision], stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        found = {precision: in_process(precision) for precision in ("int8", "fp32")}
        print(bench.machine())
        for precision, row in found.items():
            print(
                f"{precision}: {row['seconds']:.2f} s, resident {row['resident']:.0f} MiB, peak {row['peak']:.0f} MiB"
            )
        print(f"int8 is {found['fp32']['seconds'] / found['int8']['seconds']:.2f} times as fast")
