"""Us and a native llama.cpp in turns, on the 450M's shapes: the same weights, pictures, token counts and threads.

python benchmarks/compare.py --source llama.cpp --binaries llama.cpp/build/bin --python .venv-parity/bin/python
"""

import argparse
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import bench
import contenders

from lfm_tasks import JsonSchema, TaskWarning
from lfm_tasks.answer.wording import describe
from lfm_tasks.presets import ImageAnalysis
from lfm_tasks.schema.reduce import shapes_of
from llm_lfm.engine.cores import usable_cores

ANSWER_TOKENS = 64
TASK = ImageAnalysis()
JSON_PROMPT = f"{TASK.prompt}\n{describe(shapes_of(JsonSchema(TASK.schema)))}"

Work = Callable[[contenders.Ours | contenders.LlamaServer], tuple[float, contenders.Reply]]
_numbers = itertools.count()


def timed(size: tuple[int, int], prompt: str, tokens: int, schema: dict | None = None, count: int = 1) -> Work:
    """Seconds per picture, on new pictures that every contender then gets."""
    pictures = [bench.photo(*size, next(_numbers)) for _ in range(count)]

    def work(contender):
        with ThreadPoolExecutor(contenders.SLOTS) as pool:
            started = time.perf_counter()
            replies = list(pool.map(lambda picture: contender.ask(picture, prompt, tokens, schema), pictures))
            return (time.perf_counter() - started) / count, replies[0]

    return work


def decoding(contender):
    reply = contender.ask(None, "Tell me a long story. " * 20, 2 * ANSWER_TOKENS)
    return reply.decode_seconds / (reply.new_tokens - 1), reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="llama.cpp's source tree, for its converter")
    parser.add_argument("--binaries", type=Path, required=True, help="the folder of llama-server and llama-quantize")
    parser.add_argument("--python", required=True, help="a Python that has torch and transformers, for the converter")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=int, default=64, help="pictures in the folder case")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TaskWarning)
    model, threads, small = bench.random_450m(), usable_cores(), (512, 512)
    rows: dict[str, tuple[Callable[[], Work], int]] = {
        "First token, 512 px photo": (lambda: timed(small, "What is this?", 1), arguments.rounds),
        "First token, 12 MP JPEG": (lambda: timed((4032, 3024), "What is this?", 1), 1),
        "Free text, per token": (lambda: decoding, arguments.rounds),
        "One photo to 64 tokens of JSON": (
            lambda: timed(small, JSON_PROMPT, ANSWER_TOKENS, TASK.schema),
            arguments.rounds,
        ),
        f"{arguments.folder} photos to JSON, per photo": (
            lambda: timed(small, JSON_PROMPT, ANSWER_TOKENS, TASK.schema, arguments.folder),
            1,
        ),
    }
    with ExitStack() as stack:
        engines = {"llm-lfm int8": contenders.Ours(model, threads)}
        for kind in ("Q8_0", "Q4_0"):
            files = contenders.gguf_files(model, arguments.source, arguments.binaries, arguments.python, kind)
            engines[f"llama.cpp {kind}"] = stack.enter_context(
                contenders.llama_server(arguments.binaries, files, threads)
            )
        for engine in engines.values():
            timed(small, JSON_PROMPT, 32, TASK.schema)(engine)  # Warms it up.
        print(f"{bench.machine()}\n\n| Work | {' | '.join(engines)} | Tokens in, out |\n{'|---' * (len(engines) + 2)}|")
        for title, (make, rounds) in rows.items():
            works = [make() for _ in range(rounds)]
            runs = list(zip(*([work(engine) for engine in engines.values()] for work in works), strict=True))
            ours, *others = (statistics.median(seconds for seconds, _ in own) for own in runs)
            cells = [
                f"{ours * 1000:,.1f} ms",
                *(f"{seconds * 1000:,.1f} ms ({seconds / ours:.2f}x)" for seconds in others),
            ]
            replies = [own[0][1] for own in runs]
            counts = "; ".join(dict.fromkeys(f"{reply.prompt_tokens}, {reply.new_tokens}" for reply in replies))
            forced = f" ({replies[0].forced_tokens} of ours forced)" if replies[0].forced_tokens else ""
            print(f"| {title} | {' | '.join(cells)} | {counts}{forced} |", flush=True)


if __name__ == "__main__":
    main()
