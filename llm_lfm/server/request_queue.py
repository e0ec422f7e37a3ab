"""Count the requests that are running or waiting, and the memory that their bodies take."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .errors import HttpError
from .settings import MAX_HELD_BYTES


class RequestQueue:
    """It only admits requests. Their order and their batches are left to each engine's scheduler."""

    def __init__(self, max_requests: int) -> None:
        self._max_requests = max_requests
        self._lock = threading.Lock()
        self._held_bytes: dict[object, int] = {}

    def __len__(self) -> int:
        return len(self._held_bytes)

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Take a place, or raise. The result is a function that counts more bytes of this request's body."""
        key = object()

        def hold(size_bytes: int) -> None:
            with self._lock:
                if sum(self._held_bytes.values()) + size_bytes > MAX_HELD_BYTES:
                    message = f"The waiting requests fill the limit of {MAX_HELD_BYTES >> 20} MiB. Try again shortly."
                    raise HttpError(503, "queue_full", message)
                self._held_bytes[key] += size_bytes

        with self._lock:
            if len(self) >= self._max_requests:
                message = f"The server already has {len(self)} requests. Try again shortly, or raise --max-requests."
                raise HttpError(429, "queue_full", message)
            self._held_bytes[key] = 0
        try:
            yield hold
        finally:
            with self._lock:
                del self._held_bytes[key]
