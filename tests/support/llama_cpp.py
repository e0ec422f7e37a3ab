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
import runpy, sys
source, stand_in, *sys.argv[1:] = sys.argv[1:]
sys.path[:0] = [source, source + "/gguf-py"]
if stand_in == "True":
    from conversion.base import TextModel
    TextModel.get_vocab_base_pre = lambda self, tokenizer: "lfm2"
runpy.run_path(source + "/convert_hf_to_gguf.py", run_name="__main__")
"""


def convert(python, source, model, target, kind):
    """Convert a model to GGUF. If the target's name starts with mmproj, convert the vision encoder."""
    stand_in = "lfm2" in (model / "config.json").read_text()
    options = ["--outfile", target, "--outtype", kind, *["--mmproj"] * target.name.startswith("mmproj")]
    make(target, [python, "-c", CONVERT, source, str(stand_in), model, *options])


def make(target, command):
    if not target.exists() and (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        target.unlink(missing_ok=True)
        raise RuntimeError(f"Could not make {target}:\n{done.stderr[-2000:]}")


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
