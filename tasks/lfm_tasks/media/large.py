"""Decode large pictures one at a time, so that memory does not grow with the number of threads.

They all run on one thread. A lock would not do, because malloc keeps what each thread has freed for that thread.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_executors: dict[int, ThreadPoolExecutor] = {}  # By process, because a forked child inherits no threads.


def one_at_a_time(decode: Callable[[], T]) -> T:
    executor = _executors.setdefault(os.getpid(), ThreadPoolExecutor(1, "llm-lfm-decode"))
    return executor.submit(decode).result()
