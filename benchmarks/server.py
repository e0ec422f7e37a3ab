"""Measure `llm lfm serve`: the time that it adds, its rate with 16 clients, and its memory.

python benchmarks/server.py [overhead] [rate] [memory] [unloading]
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bench
import httpx
import psutil

import llm_lfm
from lfm_tasks import Image, run_folder
from lfm_tasks.answer import answer
from lfm_tasks.presets import Caption
from llm_lfm import roster
from support import ask, record
from support.random_models import write_lfm
from support.serving import data_url, head, in_base64, serving

CLIENTS, PHOTOS = 16, 64
OVERHEAD_ROUNDS = 101
MEMORY_ROUNDS, MEMORY_REQUESTS = 8, 500


def bodies(model: str, text: str, photos: list[bytes], **options: object) -> dict[str, dict]:
    """The same question for each route."""
    chat = [{"type": "image_url", "image_url": {"url": data_url(photo)}} for photo in photos]
    item = [{"type": "input_image", "image_url": data_url(photo)} for photo in photos]
    turn = {"role": "user", "content": text, "images": list(map(in_base64, photos))}
    return {
        "/v1/chat/completions": {
            "model": model,
            "messages": [{"role": "user", "content": [*chat, {"type": "text", "text": text}]}],
            **options,
        },
        "/v1/responses": {
            "model": model,
            "input": [{"content": [*item, {"type": "input_text", "text": text}]}],
            **options,
        },
        "/api/chat": {"model": model, "messages": [turn], "options": options, "stream": False},
    }


def timed(work, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def overhead() -> None:
    """Both sides find the prompt in their caches, so that little but the server's own work is left."""
    engine = llm_lfm.load("tiny")

    def call(photos: list[bytes]) -> None:
        answer(engine, ask(*map(Image.open, photos), "What is this?", max_tokens=1))

    with serving() as server:

        def post(path: str, content: bytes) -> None:
            server.http.post(path, content=content).raise_for_status()

        small, large = bench.photo(512, 512), bench.photo(4032, 3024)
        large += random.Random(0).randbytes(3 * 2**20 - len(large))  # A drawing compresses far better than a photo.
        for title, photos in {"text": [], "a 512 px photo": [small], "a 12 MP photo of 3 MiB": [large]}.items():
            for path, body in bodies("tiny", "What is this?", photos, max_tokens=1).items():
                content = json.dumps(body).encode()
                added = [timed(post, path, content) - timed(call, photos) for _ in range(OVERHEAD_ROUNDS)]
                print(f"{title}, {path}: {1000 * statistics.median(added):.1f} ms more than a call")


def rate() -> None:
    """Each run gets photos of its own, so no cache helps it."""
    engine, task = llm_lfm.load("smolvlm"), Caption()
    photos = iter([bench.photo(512, 512, number) for number in range(6 * PHOTOS)])
    with serving() as server, ThreadPoolExecutor(CLIENTS) as pool:

        def job(batch: list[bytes]) -> None:
            with tempfile.TemporaryDirectory() as folder:
                for number, photo in enumerate(batch):
                    Path(folder, f"{number}.jpg").write_bytes(photo)
                assert run_folder(task, engine, folder, out=Path(folder, "rows.jsonl")).answered == len(batch)

        def chat(photo: bytes) -> httpx.Response:
            path = "/v1/chat/completions"
            return server.post(path, **bodies("smolvlm", task.prompt, [photo], **task.options)[path]).raise_for_status()

        def upload(photo: bytes) -> httpx.Response:
            reply = server.http.post("/v1/tasks/caption", files={"file": photo}, data={"model": "smolvlm"})
            return reply.raise_for_status()

        server.post("/api/generate", model="smolvlm")
        runs = {
            "a folder job": job,
            "chat completions": lambda batch: list(pool.map(chat, batch)),
            "the task route": lambda batch: list(pool.map(upload, batch)),
        }
        seconds = Counter()
        for title in [*runs, *reversed(runs)]:
            seconds[title] += timed(runs[title], [next(photos) for _ in range(PHOTOS)])
        for title, total in seconds.items():
            print(
                f"{title}: {total / PHOTOS / 2:.2f} s a photo, {seconds['a folder job'] / total:.0%} of the job's rate"
            )


def memory() -> None:
    """The cache is small, so that it is full after the first round."""
    photos = [bench.photo(200 + 40 * number, 200, number) for number in range(12)]

    def send(number: int) -> str:
        chance = random.Random(number)
        chosen = chance.sample(photos, chance.randint(0, 2))
        path, body = chance.choice(list(bodies("tiny", f"Question {number}", chosen, max_tokens=24).items()))
        kind = chance.choice(
            ["whole", "streamed", "schema", "task", "embedding", "hang-up", "half a body", "bad input"]
        )
        if kind == "hang-up":
            with server.send(path, **body | {"stream": True}):
                time.sleep(chance.random() / 10)
        elif kind == "half a body":
            server.connect(f"{head(path, 10**6)}{' ' * 500_000}".encode()).close()
        elif kind == "bad input":
            wrong = [
                {"images": [in_base64(photos[0][:900])]},
                {"format": {"type": "?"}},
                {"options": {f"o{number}": 1}},
            ]
            assert server.post("/api/generate", model="tiny", prompt="Hi", **chance.choice(wrong)).status_code == 400
        elif kind == "schema":
            schema = record(ok={"type": "boolean"}, n={"enum": [1, number]})
            server.post("/api/chat", **bodies("tiny", "Hi", chosen)["/api/chat"], format=schema).raise_for_status()
        elif kind == "task":
            fields = {"model": "tiny", "labels": "cat,dog"}
            server.http.post(
                "/v1/tasks/classify", files={"file": chance.choice(photos)}, data=fields
            ).raise_for_status()
        elif kind == "embedding":
            server.post("/v1/embeddings", model="tiny", input=f"Text {number}").raise_for_status()
        else:
            server.post(path, **body | {"stream": kind == "streamed"}).raise_for_status()
        return kind

    with serving("--cache", 4) as server, ThreadPoolExecutor(8) as pool:
        process, kinds = psutil.Process(server.process.pid), Counter()
        for done in range(MEMORY_REQUESTS, (MEMORY_ROUNDS + 1) * MEMORY_REQUESTS, MEMORY_REQUESTS):
            kinds.update(pool.map(send, range(done - MEMORY_REQUESTS, done)))
            time.sleep(0.5)
            held = f"{process.memory_info().rss >> 20} MiB, {process.num_threads()} threads, {process.num_fds()} files"
            print(f"after {done:,} requests: {held}", flush=True)
        print(dict(kinds))


def unloading() -> None:
    roster.save(roster.ModelSpec("450m", str(bench.random_450m())))
    with serving("--keep-alive", 1) as server:
        process = psutil.Process(server.process.pid)
        for number in range(4):
            body = bodies("450m", "What is this?", [bench.photo(512, 512, number)], max_tokens=8)["/api/chat"]
            server.post("/api/chat", **body).raise_for_status()
            loaded = process.memory_info().rss >> 20
            time.sleep(4)
            print(f"the 450M: {loaded} MiB loaded, {process.memory_info().rss >> 20} MiB unloaded")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, rate, memory, unloading)}
    print(bench.machine())
    with tempfile.TemporaryDirectory() as user_folder:
        os.environ["LLM_USER_PATH"] = user_folder
        roster.save(roster.ModelSpec("tiny", str(write_lfm(Path(user_folder, "tiny"))), cache=user_folder))
        for name in sys.argv[1:] or parts:
            parts[name]()
