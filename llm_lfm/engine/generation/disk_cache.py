"""Image features on disk, so that a new process need not encode a picture again."""

import hashlib
import os
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..arrays import Floats

BUDGET_BYTES = 64 * 2**20
CHECKSUM_BYTES = 4


class DiskFeatureCache:
    """It never raises. If a file is missing, damaged or cannot be written, the picture is simply encoded again."""

    def __init__(self, folder: Path, model: str, budget_bytes: int = BUDGET_BYTES) -> None:
        self._folder = folder
        self._model = model
        self._budget_bytes = budget_bytes
        self._room_bytes = 0  # How much more may be written before the folder must be measured again.

    def get(self, key: object, tokens: int) -> Floats | None:
        path = self._path(key)
        with suppress(OSError, ValueError):
            if data := verified(path.read_bytes()):
                os.utime(path)
                return np.frombuffer(data, np.float32).reshape(tokens, -1)
        return None

    def put(self, key: object, features: Floats) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(with_checksum(features.tobytes()))
            Path(file.name).replace(self._path(key))
            self._room_bytes -= features.nbytes
            if self._room_bytes < 0:
                self._trim()

    def _path(self, key: object) -> Path:
        return self._folder / hashlib.sha256(repr((self._model, key)).encode()).hexdigest()

    def _trim(self) -> None:
        """Listing thousands of files is slow, so this leaves room for a number of further ones."""
        self._room_bytes = self._budget_bytes // 32
        room = self._budget_bytes - self._room_bytes
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        for stat, path in sorted(files, key=lambda file: -file[0].st_mtime):
            if (room := room - stat.st_size) < 0:
                path.unlink(missing_ok=True)


def with_checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES) + data


def verified(stored: bytes) -> bytes | None:
    """Undo `with_checksum`. Returns None for damaged data."""
    data = stored[CHECKSUM_BYTES:]
    return data if data and with_checksum(data) == stored else None
