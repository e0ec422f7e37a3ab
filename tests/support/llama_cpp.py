"""Run llama.cpp's converter, and its server on loopback."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

SLOT_TOKENS = 2304
# The converter recognises a tokenizer by a hash. The stand-in tokenizer has LFM's structure but a different
# vocabulary, so this script tells the converter that it is LFM's.
CONVERT = """
import json, runpy, sys
source, stand_in, runs = json.loads(sys.argv[1])
sys.path[:0] = [source, source + "/gguf-py"]
if stand_in:
    from conversion.base import TextModel
    TextModel.get_vocab_base_pre = lambda self, tokenizer: "lfm2"
for sys.argv[1:] in runs:
    runpy.run_path(source + "/convert_hf_to_gguf.py", run_name="__main__")
"""


def convert(python, source, model, kinds):
    """Write the GGUF files that `kinds` maps to their types, in one process because the converter is slow to start.

    A file whose name starts with mmproj gets the vision encoder.
    """
    stand_in = json.loads((model / "config.json").read_bytes())["model_type"].startswith("lfm")
    missing = [target for target in kinds if not target.exists()]
    runs = [
        [model, "--outfile", target, "--outtype", kinds[target], *["--mmproj"] * target.name.startswith("mmproj")]
        for target in missing
    ]
    make(missing, [python, "-c", CONVERT, json.dumps([source, stand_in, runs], default=str)])


def make(targets, command):
    """Run the command, unless all its targets exist."""
    if all(target.exists() for target in targets):
        return
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        for target in targets:
            target.unlink(missing_ok=True)
        raise RuntimeError(f"Could not make {', '.join(map(str, targets))}:\n{done.stderr[-2000:]}")


@contextmanager
def server(binaries, files, threads, slots):
    """Yields a function that posts a chat request. Every cache is off."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t {threads} -np {slots} -c {slots * SLOT_TOKENS}"
    options += " --offline --no-ui --cache-ram 0 --ctx-checkpoints 0"
    command = [binaries / "llama-server", "-m", files[0], "--mmproj", files[1], *options.split()]
    log, opener = files[0].with_suffix(".log"), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        with suppress(OSError):
            return opener.open(f"http://127.0.0.1:{port}/health", timeout=5).status == 200

    def post(body):
        data = json.dumps(body | {"cache_prompt": False}).encode()
        return json.load(opener.open(f"http://127.0.0.1:{port}/v1/chat/completions", data, timeout=3600))

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not is_ready():
                if process.poll() is not None:
                    raise RuntimeError(f"llama-server stopped. See {log}")
                time.sleep(0.2)
            yield post
        finally:
            process.terminate()
