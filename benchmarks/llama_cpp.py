"""llama.cpp as a contender: its own converter, and its server with parallel slots."""

import base64
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from contenders import Question, Reply

from llm_lfm.engine import store

SLOTS = 16
SLOT_TOKENS = 2304
# llama.cpp's converter knows tokenizers by a hash, and the stand-in has LFM's structure but not its words.
CONVERT = """
import runpy, sys
source, stand_in, *sys.argv[1:] = sys.argv[1:]
sys.path[:0] = [source, source + "/gguf-py"]
if stand_in == "True":
    from conversion.base import TextModel
    TextModel.get_vocab_base_pre = lambda self, tokenizer: "lfm2"
runpy.run_path(source + "/convert_hf_to_gguf.py", run_name="__main__")
"""


class LlamaServer:
    def __init__(self, port: int, banned: list[int]) -> None:
        self._banned = banned
        self._url = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready(self) -> bool:
        try:
            return self._opener.open(f"{self._url}/health", timeout=5).status == 200
        except OSError:
            return False

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        with ThreadPoolExecutor(SLOTS) as pool:
            return list(pool.map(self._ask, questions))

    def _ask(self, question: Question) -> Reply:
        url = question.picture and f"data:image/jpeg;base64,{base64.b64encode(question.picture).decode()}"
        content = [
            *([{"type": "image_url", "image_url": {"url": url}}] if url else []),
            {"type": "text", "text": question.prompt},
        ]
        body = question.sampling | {
            "messages": [{"role": "user", "content": content}],
            "max_tokens": question.tokens,
            "cache_prompt": False,
            "logit_bias": [[token, False] for token in self._banned],
        }
        body |= {"json_schema": question.schema} if question.schema else {"ignore_eos": True}
        request = urllib.request.Request(f"{self._url}/v1/chat/completions", json.dumps(body).encode())
        timings = json.load(self._opener.open(request, timeout=3600))["timings"]
        assert timings["cache_n"] == 0
        return Reply(timings["prompt_n"], timings["predicted_n"], timings["predicted_ms"] / 1000)


def gguf_files(model: Path, source: Path, binaries: Path, python: str, kind: str) -> tuple[Path, Path]:
    """The decoder and the vision file. Q8_0 has Q8_0 vision and Q4_0 has f16, as they are published."""
    folder = store.root() / "benchmark" / f"{model.name}-gguf"
    folder.mkdir(parents=True, exist_ok=True)
    stand_in = "lfm2" in (model / "config.json").read_text()
    half, decoder = folder / "f16.gguf", folder / f"{kind}.gguf"
    vision_type = "q8_0" if kind == "Q8_0" else "f16"
    vision = folder / f"mmproj-{vision_type}.gguf"
    convert = [python, "-c", CONVERT, source, str(stand_in), model, "--outfile"]
    steps = {
        half: [*convert, half, "--outtype", "f16"],
        vision: [*convert, vision, "--outtype", vision_type, "--mmproj"],
        decoder: [binaries / "llama-quantize", half, decoder, kind],
    }
    for target, command in steps.items():
        if not target.exists() and (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            target.unlink(missing_ok=True)
            sys.exit(f"Could not make {target}:\n{done.stderr[-2000:]}")
    return decoder, vision


@contextmanager
def llama_server(binaries: Path, files: tuple[Path, Path], threads: int, banned: list[int]) -> Iterator[LlamaServer]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t {threads} -np {SLOTS} -c {SLOTS * SLOT_TOKENS}"
    options += " --offline --no-ui --cache-ram 0 --ctx-checkpoints 0"
    command = [binaries / "llama-server", "-m", files[0], "--mmproj", files[1], *options.split()]
    log = files[0].with_suffix(".log")
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            server = LlamaServer(port, banned)
            while not server.is_ready():
                if process.poll() is not None:
                    sys.exit(f"llama-server stopped. See {log}")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
