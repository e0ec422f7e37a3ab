"""Measure a new `llm` process's loading time: the time of its first request, minus that of a similar second one."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import bench

from llm_lfm import roster

ROUNDS = 5
SCRIPT = """
import sys, time, llm.cli
model, kind, *photos = llm.get_model("measured"), *sys.argv[1:]
seconds = []
for number, photo in enumerate(photos):
    attachments = [] if kind == "text" else [llm.Attachment(path=photo)]
    schema = {"enum": ["cat", "dog"]} if "schema" in kind else None
    options = {"max_tokens": 8 if schema else 1, "strategy": "plain", "detail": "low", "max_image_tokens": 64}
    started = time.perf_counter()
    model.prompt(f"Question {number}?", attachments=attachments, schema=schema, options=options).text()
    seconds.append(time.perf_counter() - started)
print(seconds[0] - seconds[1])
"""

if __name__ == "__main__":
    print(bench.machine())
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "LLM_USER_PATH": folder}
        photos = [Path(folder) / f"{number}.jpg" for number in range(2)]
        for number, path in enumerate(photos):
            path.write_bytes(bench.photo(512, 512, number))
        for name, source in {"the 450M": str(bench.random_450m()), "smolvlm": roster.resolve("smolvlm").source}.items():
            roster.save(roster.ModelSpec("measured", source))
            for kind in ("text", "photo", "photo and schema"):
                command = [sys.executable, "-c", SCRIPT, kind, *photos]
                runs = [subprocess.run(command, stdout=subprocess.PIPE, check=True) for _ in range(ROUNDS)]
                print(f"{name}, {kind}: {statistics.median(float(run.stdout) for run in runs):.2f} s")
