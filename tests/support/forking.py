"""Fork while other threads use an engine, and print what each child did. Usage: python -m support.forking MODEL CASE"""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import llm_lfm
from lfm_tasks import TaskError, classify
from lfm_tasks.background import map_in_threads
from support import ask, picture

MODEL = sys.argv[1]
HANG_SECONDS = 120


def load(**options):
    return llm_lfm.load(MODEL, threads=2, **options)  # With one thread, the runtime would start none of its own.


def answer(engine):
    schema = {"enum": ["cat", "dog"]}
    requests = [ask(picture(), "What is it?", schema=schema), ask("Hi", temperature=0, max_tokens=8)]
    return list(map_in_threads(lambda request: engine.generate(request).text, requests, 2))


def in_child(work):
    """Print the outcome of `work` in a forked child, which then exits as a program does, freeing all that it has."""
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    faulthandler.register(signal.SIGALRM, chain=True)  # A child that hangs prints where, and dies.
    signal.alarm(HANG_SECONDS)
    try:
        print(work(), flush=True)
    except TaskError as error:
        print(error, flush=True)
    gc.collect()
    sys.exit(0)


@contextmanager
def in_thread(work):
    """Repeat `work` in another thread. A child does not wait for that thread, and a failure there fails the program."""
    pid, stopped, started = os.getpid(), threading.Event(), threading.Event()

    def repeat():
        while not stopped.is_set():
            work()
            started.set()

    threading.excepthook = lambda failure: (sys.__excepthook__(*failure[:3]), os._exit(1))
    (thread := threading.Thread(target=repeat)).start()
    started.wait()
    try:
        yield
    finally:
        if os.getpid() == pid:
            stopped.set()
            thread.join()


@contextmanager
def paused(work):
    """Run `work(pause)` in another thread, and keep that thread inside `pause()`."""
    pid, reached, resume = os.getpid(), threading.Event(), threading.Event()

    def pause(*arguments):
        if os.getpid() == pid:
            reached.set()
            resume.wait()

    (thread := threading.Thread(target=work, args=[pause])).start()
    reached.wait()
    try:
        yield
    finally:
        if os.getpid() == pid:
            resume.set()
            thread.join()


def pause_in(owner, name, pause):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: pause() or original(*arguments, **options))


def is_right(_=None):
    return answer(engine) == expected


def generating():
    with in_thread(lambda: engine.generate(ask(picture(), "Go on", max_tokens=50))):
        for _ in range(int(os.environ.get("FORKS", 1))):
            in_child(is_right)
            in_child(lambda: answer(load()) == expected)
            in_child(lambda: True)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(all(pool.map_async(is_right, range(4)).get(HANG_SECONDS)), flush=True)


def unfinished_work():
    stream, results = engine.stream(ask("Hi", max_tokens=200, temperature=1, seed=1)), map_in_threads(str, range(9), 2)
    next(stream), next(results)
    in_child(lambda: stream.result)
    in_child(lambda: list(results))
    print(bool(stream.result.text) and len(list(results)) == 8, flush=True)


def building_grammars():
    from llm_lfm.engine.constraint import matcher

    other = load(cache_mib=1)
    with paused(lambda pause: (pause_in(matcher, "LLTokenizer", pause), answer(other))):
        in_child(is_right)


def holding_locks():
    from lfm_tasks.answer import label_scoring
    from lfm_tasks.media.picture import PicturePage
    from llm_lfm.engine.prompt.tokenizer import Tokenizer

    def label():
        return classify(engine, picture(seed=1), labels=["cat", "dog"]).value in ("cat", "dog")

    with paused(lambda pause: (pause_in(label_scoring, "Request", pause), label())):
        in_child(label)
    with paused(lambda pause: (pause_in(PicturePage, "digest", pause), picture(seed=2).digest)):
        in_child(is_right)
    tokenizer = Tokenizer(Path(MODEL))
    with paused(
        lambda pause: (pause_in(Tokenizer._names, "func", pause), tokenizer.token_bytes(tokenizer.encode("a")[0]))
    ):
        in_child(is_right)


def loading():
    from llm_lfm.engine.graphs.runtime import Session

    with paused(lambda pause: (pause_in(Session, "require", pause), load(cache_mib=2))):
        in_child(lambda: load(cache_mib=2))
    in_child(is_right)


def converting():
    from llm_lfm.engine.convert.rotation import rotated_weight

    weight = np.ones((4096, 1024), np.float32)  # It is large enough for OpenBLAS to use its threads.
    signal.alarm(HANG_SECONDS)
    with in_thread(lambda: rotated_weight(weight)):
        for _ in range(20):
            if not (pid := os.fork()):
                os._exit(0)
            os.waitpid(pid, 0)
            time.sleep(0.01)
    print(True, flush=True)


def importing():
    def slow_import(pause):
        from importlib.machinery import SourceFileLoader

        pause_in(SourceFileLoader, "exec_module", pause)
        import colorsys  # noqa: F401

    sys.modules.pop("colorsys", None)
    with paused(slow_import):
        in_child(is_right)


engine = load()
expected = answer(engine)
for case in sys.argv[2:]:
    globals()[case]()
