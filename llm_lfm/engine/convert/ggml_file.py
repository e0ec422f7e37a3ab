"""A Llama file in llama.cpp's last format before GGUF, GGJT version 3, with the settings and names of a GGUF file."""

import math
import os
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lfm_tasks.errors import ModelError

from .checkpoint import Tensor
from .gguf_file import GgufFile, decoded, import_gguf

MAGIC, VERSION = b"tjgg", 3
EARLIER_FORMATS = {b"lmgg": "unversioned GGML", b"fmgg": "GGMF"}
PICKLE_STARTS = (b"PK", b"\x80")
ALIGNMENT_BYTES = 32
MAX_LAYERS = 1024
# The file states none of these. The epsilon is the one that llama.cpp assumed, and the context is Llama 2's.
UNSTATED_SETTINGS = {
    "general.architecture": "llama",
    "llama.attention.layer_norm_rms_epsilon": 5e-6,
    "llama.context_length": 4096,
    "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>"],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
}


class GgmlFile(GgufFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._gguf = import_gguf(path)
        try:
            with path.open("rb") as file:
                self._check_format(file)
                # llama.cpp's conversion to GGUF does not use the stated rotary width, which is the sixth number.
                vocabulary, width, _, heads, layers, _, _ = self._unpack(file, "<7I")
                if not 0 < heads <= width or width % heads or layers > MAX_LAYERS:
                    raise self._not_llama()
                for _ in range(vocabulary):  # Each token is its length, its text and its score.
                    file.seek(self._unpack(file, "<I")[0] + 4, os.SEEK_CUR)
                self.tensors = dict(self._tensors(file, layers))
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        if len(self.tensors) != 3 + 9 * layers or "blk.0.attn_k.weight" not in self.tensors:
            raise self._cut_off()
        self._settings = UNSTATED_SETTINGS | {
            "llama.embedding_length": width,
            "llama.block_count": layers,
            "llama.attention.head_count": heads,
            # llama.cpp had to be told about grouped attention, but the shape of the keys' layer shows it.
            "llama.attention.head_count_kv": self.tensors["blk.0.attn_k.weight"].shape[0] // (width // heads),
        }

    def get(self, key: str, default: Any = None) -> Any:
        return self._settings.get(key, default)

    def _check_format(self, file: BinaryIO) -> None:
        if (magic := file.read(4)).startswith(PICKLE_STARTS):
            raise ModelError(f"{self.path} is a pickle, which can run code. Save it as safetensors.")
        if magic != MAGIC and magic not in EARLIER_FORMATS:
            raise ModelError(f"{self.path} is not a GGML file. If it is a GGUF file, end its name in .gguf.")
        name = EARLIER_FORMATS.get(magic) or f"GGJT version {self._unpack(file, '<I')[0]}"
        if name != f"GGJT version {VERSION}":
            raise ModelError(
                f"{self.path} is {name}, and only GGJT version {VERSION} is read. Use the model's GGUF file."
            )

    def _tensors(self, file: BinaryIO, layers: int) -> Iterator[tuple[str, Tensor]]:
        gguf, size = self._gguf, self.path.stat().st_size
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
        while file.tell() < size:
            rank, name_length, type_number = self._unpack(file, "<3I")
            if rank not in (1, 2) or name_length > 256 or type_number not in gguf.GGML_QUANT_SIZES:
                raise self._not_llama()
            *sizes, stored_name = self._unpack(file, f"<{rank}I{name_length}s")
            shape, kind = tuple(reversed(sizes)), gguf.GGMLQuantizationType(type_number)
            block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            if not (name := names.get_name(stored_name.decode("latin-1"), (".weight",))) or shape[-1] % block_values:
                raise self._not_llama()
            start, in_bytes = file.tell() + -file.tell() % ALIGNMENT_BYTES, shape[-1] // block_values * block_bytes
            if file.seek(start + math.prod(shape[:-1]) * in_bytes) > size:
                raise self._cut_off()
            yield name, Tensor(shape, partial(self._read_blocks, name, start, (*shape[:-1], in_bytes), kind))

    def _read_blocks(self, name: str, start: int, shape: tuple[int, ...], kind: Any) -> NDArray[Any]:
        data = np.fromfile(self.path, np.uint8, math.prod(shape), offset=start).reshape(shape)
        return decoded(data, kind, f"{name} in {self.path}")

    def _unpack(self, file: BinaryIO, layout: str) -> tuple[Any, ...]:
        try:
            return struct.unpack(layout, file.read(struct.calcsize(layout)))
        except struct.error:
            raise self._cut_off() from None

    def _cut_off(self) -> ModelError:
        return ModelError(f"{self.path} is cut off before its last tensor. Fetch it again.")

    def _not_llama(self) -> ModelError:
        return ModelError(f"{self.path} is damaged, or holds another model than Llama. Use the model's GGUF file.")
