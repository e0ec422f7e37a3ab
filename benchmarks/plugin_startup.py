"""Measure the time that the plugin adds to `llm models`.

It is timed inside the process, because Python's own start-up time varies by more than the plugin adds.
"""

import statistics
import subprocess
import sys

ROUNDS = 21
SCRIPT = """
import time, llm, llm.plugins
llm.plugins.load_plugins()
import llm.cli
llm.get_models_with_aliases()
started = time.perf_counter()
import llm_lfm.plugin
llm.plugins.pm.register(llm_lfm.plugin)
llm_lfm.plugin.register_commands(llm.cli.cli)
for _ in range(2):
    llm_lfm.plugin.register_models(lambda *models: None)
print(time.perf_counter() - started)
"""

if __name__ == "__main__":
    import os

    environment = os.environ | {"LLM_LOAD_PLUGINS": "", "PYTHONDONTWRITEBYTECODE": ""}
    runs = [
        subprocess.run([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, check=True)
        for _ in range(ROUNDS)
    ]
    print(f"the plugin adds {1000 * statistics.median(float(run.stdout) for run in runs):.0f} ms (median of {ROUNDS})")
