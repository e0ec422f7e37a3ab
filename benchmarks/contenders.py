"""The engines that `compare.py` compares. Each has the same `ask` method, and none lets a model reason."""

import base64
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import llm_lfm
from lfm_tasks import Image, Message, Usage
from lfm_tasks.request import build_request
from llm_lfm.engine.store import entries
from support import llama_cpp

SLOTS = 16


@dataclass(frozen=True)
class Question:
    picture: bytes | None
    prompt: str
    tokens: int
    schema: dict | None
    sampling: dict
    detail: str


@dataclass(frozen=True)
class Reply:
    prompt_tokens: int
    new_tokens: int
    decode_seconds: float
    forced_tokens: int = 0


class Contender(Protocol):
    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        """Answer the questions, as many at once as suits this engine.

        An engine may answer only the first few, or none if it does not support them.
        """


class Ours:
    def __init__(self, model: Path, threads: int, precision: str) -> None:
        self.engine = llm_lfm.load(model, precision=precision, threads=threads, cache_mib=0)

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        usages = [result.usage for result in self.engine.generate_many(map(_request, questions))]
        assert not any(usage.cached_tokens for usage in usages)
        return list(map(_reply, usages))


def _reply(usage: Usage) -> Reply:
    """llm-lfm writes the </think> that skips reasoning, while the other engines have it in their prompts."""
    skipped = usage.reasoning_tokens
    return Reply(
        usage.prompt_tokens + skipped, usage.completion_tokens - skipped, usage.decode_seconds, usage.forced_tokens
    )


def _request(question: Question):
    message = Message("user", [*([Image.open(question.picture)] if question.picture else []), question.prompt])
    options = question.sampling | {"max_tokens": question.tokens, "on_length": "close", "repetition_penalty": 1}
    options["max_reasoning_tokens"] = 0
    return build_request([message], question.schema, detail=question.detail, **options)


class LlamaServer:
    """Asks llama-server, which fails any request whose answer is not valid UTF-8.

    Random weights would write such answers, so the tokens that could cause one are passed in as `banned`.
    """

    def __init__(self, post: Callable[[dict], dict], banned: list[int]) -> None:
        self._post = post
        self._banned = banned

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        with ThreadPoolExecutor(SLOTS) as pool:
            return list(pool.map(self._ask, questions))

    def _ask(self, question: Question) -> Reply:
        url = question.picture and f"data:image/jpeg;base64,{base64.b64encode(question.picture).decode()}"
        content = [
            *[{"type": "image_url", "image_url": {"url": url}}] * bool(url),
            {"type": "text", "text": question.prompt},
        ]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": question.tokens}
        body["chat_template_kwargs"] = {"enable_thinking": False}
        body |= {"json_schema": question.schema} if question.schema else {"ignore_eos": True}
        timings = self._post(body | question.sampling | {"logit_bias": [[token, False] for token in self._banned]})[
            "timings"
        ]
        assert timings["cache_n"] == 0
        return Reply(timings["prompt_n"], timings["predicted_n"], timings["predicted_ms"] / 1000)


def gguf_files(model: Path, source: Path, binaries: Path, python: str, kind: str) -> tuple[Path, Path]:
    """The decoder and vision files. As in published files, vision is Q8_0 for a Q8_0 decoder, and f16 for Q4_0."""
    folder = entries.root() / "benchmark" / f"{model.name}-gguf"
    folder.mkdir(parents=True, exist_ok=True)
    vision_type = "q8_0" if kind == "Q8_0" else "f16"
    half, decoder, vision = folder / "f16.gguf", folder / f"{kind}.gguf", folder / f"mmproj-{vision_type}.gguf"
    llama_cpp.convert(python, source, model, {half: "f16", vision: vision_type})
    llama_cpp.make([decoder], [binaries / "llama-quantize", half, decoder, kind])
    return decoder, vision


class Worker:
    """An engine that runs in another Python environment, through `worker.py`."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        self.name = self._read()

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        rows = [asdict(q) | {"picture": q.picture and base64.b64encode(q.picture).decode()} for q in questions]
        print(json.dumps(rows), file=self._process.stdin, flush=True)
        return [Reply(**reply) for reply in self._read()]

    def _read(self):
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self._process.args} stopped."))


@contextmanager
def worker(python: str, kind: str, model: Path, threads: int) -> Iterator[Worker]:
    command = [python, Path(__file__).with_name("worker.py"), kind, model, str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Worker(process)
        finally:
            process.terminate()


def genai_export(model: Path, python: str, precision: str) -> Path | None:
    """Export the decoder with onnxruntime-genai's builder, which supports neither vision graphs nor SmolVLM."""
    folder = entries.root() / "benchmark" / f"{model.name}-genai-{precision}"
    if not (folder / "genai_config.json").exists():
        command = [python, "-m", "onnxruntime_genai.models.builder", "-i", model, "-o", folder, "-c", folder / "work"]
        command += ["-p", precision, "-e", "cpu", "--extra_options", "exclude_embeds=false", "hf_token=false"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            print(f"onnxruntime-genai cannot export {model.name}: {done.stderr.strip().splitlines()[-1]}\n")
            return None
    return folder
