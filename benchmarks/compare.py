"""Compare llm-lfm's speed with that of other engines, and write a table and a chart.

The engines take turns, with the same weights, pictures, token counts and number of threads.

python benchmarks/compare.py --source llama.cpp --binaries llama.cpp/build/bin --python .venv-parity/bin/python
"""

import argparse
import itertools
import json
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import bench
import ceilings
import chart
import contenders
from contenders import Contender, Question, Reply

from lfm_tasks import JsonSchema, TaskWarning
from lfm_tasks.answer.wording import describe
from lfm_tasks.presets import ImageAnalysis
from lfm_tasks.schema.reduce import shapes_of
from llm_lfm.engine.graphs.cpu_count import usable_cores
from llm_lfm.engine.store import entries
from support import internals, llama_cpp

OURS = "llm-lfm int8"
TASK = ImageAnalysis()
JSON_PROMPT = f"{TASK.prompt}\n{describe(shapes_of(JsonSchema(TASK.schema)))}"
STORY = (
    "A lighthouse keeper lives alone on a rocky island. One winter night a storm breaks the lamp, a fishing boat is "
    "still at sea, and the only help is a girl who was washed ashore that morning. Write this story in full detail."
)
SAMPLED = {"temperature": 1.0, "min_p": 0.15, "seed": 0}  # A greedy model with random weights only repeats itself.
_numbers = itertools.count()


@dataclass(frozen=True)
class Work:
    title: str
    size: tuple[int, int] | None
    prompt: str
    tokens: int
    schema: dict | None = None
    count: int = 1


@dataclass(frozen=True)
class Model:
    title: str
    folder: Callable[[], Path]
    sampling: dict
    rounds: dict[str, int]  # How many rounds to run, for each key of WORKS.
    detail: str = "auto"
    peers: tuple[str, ...] = ("transformers", "genai")  # The engines that run beside llama.cpp.
    also: tuple[str, ...] = ()  # Our precisions beside int8.


WORKS = {
    "first": Work("First token, 512 px photo", (512, 512), "What is this?", 1),
    "large": Work("First token, 12 MP JPEG", (4032, 3024), "What is this?", 1),
    "text": Work("Free text, per token", None, STORY, 128),
    "json": Work("One photo to JSON", (512, 512), JSON_PROMPT, 64, TASK.schema),
    "folder": Work("64 photos to JSON, per photo", (512, 512), JSON_PROMPT, 64, TASK.schema, 64),
}
SHORT = {"first": 3, "text": 3, "json": 1}
MODELS = {
    "450m": Model(
        "LFM2.5-VL-450M's shapes",
        bench.random_450m,
        SAMPLED,
        {"first": 5, "large": 1, "text": 7, "json": 3, "folder": 1},
        also=("int4",),
    ),
    "1.6b": Model("LFM2.5-VL-1.6B's shapes", bench.random_1_6b, SAMPLED, SHORT, peers=()),
    "lfm3-2b": Model("LFM3-VL-2B's shapes", bench.random_lfm3_2b, SAMPLED, SHORT, peers=()),
    "smolvlm": Model(
        "SmolVLM-256M, real weights, five views", bench.smolvlm_with_five_views, {"temperature": 0}, SHORT, "high"
    ),
}


def one_round(work: Work, model: Model, engines: dict[str, Contender]) -> dict[str, tuple[float, list[Reply]]]:
    """Give every engine the same new pictures. llm-lfm goes first, and the others write as many tokens as it did."""
    pictures = [work.size and bench.photo(*work.size, next(_numbers)) for _ in range(work.count)]
    questions = [
        Question(picture, work.prompt, work.tokens, work.schema, model.sampling, model.detail) for picture in pictures
    ]
    found = {}
    for name, engine in engines.items():
        if work.count > 1 and name.endswith(("int4", "Q4_0")):  # Each would add minutes to the run.
            continue
        time.sleep(0.5)  # Wait for the previous engine's threads to stop spinning.
        started = time.perf_counter()
        if replies := engine.ask(questions):
            seconds = (time.perf_counter() - started) / len(replies)
            found[name] = (seconds if work.size else replies[0].decode_seconds / (replies[0].new_tokens - 1), replies)
        if name == OURS:
            questions = [replace(q, tokens=max(1, r.new_tokens)) for q, r in zip(questions, replies, strict=True)]
    return found


def start_engines(model: Model, arguments: argparse.Namespace, stack: ExitStack) -> dict[str, Contender]:
    folder, threads, python = model.folder(), usable_cores(), arguments.python
    wanted = model.peers if arguments.peers is None else arguments.peers
    precisions = ("int8", *(model.also if arguments.also is None else arguments.also))
    engines: dict[str, Contender] = {f"llm-lfm {p}": contenders.Ours(folder, threads, p) for p in precisions}
    tokenizer = internals(engines[OURS].engine).processor.tokenizer
    spellings = map(tokenizer.token_bytes, range(tokenizer.size)) if "random" in folder.name else []
    banned = [token for token, spelled in enumerate(spellings) if not spelled.isascii()]
    for kind in ("Q8_0", "Q4_0"):
        files = contenders.gguf_files(folder, arguments.source, arguments.binaries, python, kind)
        post = stack.enter_context(llama_cpp.server(arguments.binaries, files, threads, contenders.SLOTS))
        engines[f"llama.cpp {kind}"] = contenders.LlamaServer(post, banned)
    peers = [("transformers", folder)] if "transformers" in wanted else []
    if "genai" in wanted:
        peers += [("genai", export) for p in ("int8", "int4") if (export := contenders.genai_export(folder, python, p))]
    for kind, files in peers:
        worker = stack.enter_context(contenders.worker(python, kind, files, threads))
        engines[worker.name] = worker
    return engines


def compare(model: Model, arguments: argparse.Namespace, say: Callable[[str], None]) -> dict[str, dict[str, float]]:
    folder, table, shares = model.folder(), {}, []
    with ExitStack() as stack:
        engines = start_engines(model, arguments, stack)
        ours = engines[OURS].engine
        one_round(replace(WORKS["first"], size=(256, 256), tokens=4), model, engines)  # Warm the engines up.
        say(f"\n### {model.title}\n")
        say(f"| Work | {' | '.join(engines)} | Mean tokens in, out |\n{'|---' * (len(engines) + 2)}|")
        for key in arguments.works or model.rounds:
            work = WORKS[key]
            rounds = [one_round(work, model, engines) for _ in range(arguments.rounds or model.rounds.get(key, 1))]
            row = table[work.title] = {name: statistics.median(r[name][0] for r in rounds) for name in rounds[0]}
            replies = {name: [reply for r in rounds for reply in r[name][1]] for name in row}
            say(f"| {work.title} | {' | '.join(_cell(name, row) for name in engines)} | {_counts(replies)} |")
            if key == "first":
                views = 5 if model.detail == "high" else 1
                rate = ceilings.first_token_operations(folder, views, replies[OURS][0].prompt_tokens) / row[OURS]
                shares.append(f"the first token runs at {rate / arguments.peak:.0%} of the GEMM peak")
            elif key == "text":
                rate = ceilings.step_bytes(entries.entry_of(internals(ours).spec)) / row[OURS]
                shares.append(f"decoding reads weights at {rate / arguments.bandwidth:.0%} of the bandwidth")
    drift = internals(ours).manifest.drift["decoder"]["kl"]
    say(f"\nAt int8 the decoder's KL from fp32 on the converter's probe is {drift:.2g}; {'; '.join(shares)}.")
    return table


def _cell(name: str, row: dict[str, float]) -> str:
    if name not in row:
        return "-"
    shown = f"{row[name]:.2f} s" if row[name] > 0.5 else f"{1000 * row[name]:.1f} ms"
    return shown if name == OURS else f"{shown} ({row[name] / row[OURS]:.2f}x)"


def _counts(replies: dict[str, list[Reply]]) -> str:
    """llm-lfm's mean token counts, followed by those of any engine whose counts differ."""
    means = {
        name: ", ".join(
            f"{statistics.mean(getattr(r, key) for r in own):.0f}" for key in ("prompt_tokens", "new_tokens")
        )
        for name, own in replies.items()
    }
    forced = sum(r.forced_tokens for r in replies[OURS]) / max(1, sum(r.new_tokens for r in replies[OURS]))
    others = [f"{name}: {counts}" for name, counts in means.items() if counts != means[OURS]]
    return "; ".join([means[OURS] + (f" ({forced:.0%} forced)" if forced else ""), *others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="llama.cpp's source tree, for its converter")
    parser.add_argument("--binaries", type=Path, required=True, help="the folder of llama-server and llama-quantize")
    parser.add_argument("--python", required=True, help="a Python that has the parity extra")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--works", nargs="+", choices=WORKS, help="default: all for the 450M, else the short ones")
    parser.add_argument("--peers", nargs="*", choices=("transformers", "genai"), help="default: depends on the model")
    parser.add_argument("--also", nargs="*", metavar="PRECISION", help="ours beside int8; default: int4 for the 450M")
    parser.add_argument("--rounds", type=int, help="default: more for the quicker works")
    parser.add_argument("--out", type=Path, default=Path("comparison"), help="gets the endings .md, .json and .svg")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TaskWarning)
    arguments.peak = ceilings.int8_operations_per_second(usable_cores())
    arguments.bandwidth = ceilings.bytes_per_second(usable_cores())

    with arguments.out.with_suffix(".md").open("w", encoding="utf-8") as page:

        def say(text: str) -> None:
            print(text, flush=True)
            print(text, file=page, flush=True)

        say(bench.machine())
        say(f"int8 GEMM peak {arguments.peak / 1e9:.0f} GOPS, memory bandwidth {arguments.bandwidth / 1e9:.0f} GB/s")
        results = {MODELS[name].title: compare(MODELS[name], arguments, say) for name in arguments.models}
    arguments.out.with_suffix(".json").write_text(json.dumps(results, indent=1))
    chart.draw(results, arguments.out.with_suffix(".svg"))


if __name__ == "__main__":
    main()
