"""One GGUF file: its settings, and its tensors by their GGUF names."""

from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lfm_tasks.errors import ModelError, first_line

from .checkpoint import Tensor

_FLOAT_TYPES: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class GgufFile:
    def __init__(self, path: Path) -> None:
        gguf = import_gguf(path)
        self.path = path
        try:
            self._reader = gguf.GGUFReader(path)
        except Exception as error:  # The reader does not validate the file, so damage can raise almost any error.
            raise ModelError(
                f"{path} is damaged, incomplete or not GGUF ({first_line(error, 100)}). Fetch it again."
            ) from None
        self.tensors = {
            tensor.name: Tensor(tuple(map(int, tensor.shape[::-1])), partial(self._read, tensor))
            for tensor in self._reader.tensors
        }
        if self.get("split.count", 1) > 1:
            raise ModelError(f"{path} is one part of several. Join them with llama-gguf-split --merge.")

    def get(self, key: str, default: Any = None) -> Any:
        field = self._reader.fields.get(key)
        return default if field is None else field.contents()

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise ModelError(f"{self.path} lacks the setting {key}. Convert it again with a recent llama.cpp.")
        return value

    def _read(self, tensor: Any) -> NDArray[Any]:
        # `tensor.data` is mapped from the file. If it were read, the pages of every tensor would pile up in memory.
        data = np.fromfile(self.path, tensor.data.dtype, tensor.data.size, offset=tensor.data_offset)
        return decoded(data.reshape(tensor.data.shape), tensor.tensor_type, f"{tensor.name} in {self.path}")


def import_gguf(path: Path) -> Any:
    try:
        import gguf
    except ImportError:
        raise ModelError(f"{path} is a llama.cpp file, which needs an extra: pip install 'llm-lfm[gguf]'") from None
    return gguf


def decoded(data: NDArray[Any], kind: Any, what: str) -> NDArray[Any]:
    """Turn a tensor's stored rows into numbers. `kind` is its `GGMLQuantizationType`."""
    import gguf

    if kind.name in _FLOAT_TYPES:
        return np.asarray(data.view(_FLOAT_TYPES[kind.name]))
    try:
        return np.asarray(gguf.dequantize(data, kind), np.float32)
    except NotImplementedError:
        raise ModelError(f"{what} is {kind.name}. Use a Q8_0 or F16 file.") from None
