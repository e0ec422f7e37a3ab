"""One GGUF file: its settings, and its tensors by their GGUF names."""

from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lfm_tasks.errors import ModelError, first_line

from .checkpoint import Tensor


class GgufFile:
    def __init__(self, path: Path) -> None:
        try:
            import gguf
        except ImportError:
            raise ModelError(f"{path} is a GGUF file, which needs an extra: pip install 'llm-lfm[gguf]'") from None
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
        import gguf

        # `tensor.data` is mapped from the file. If it were read, the pages of every tensor would pile up in memory.
        data = np.fromfile(self.path, tensor.data.dtype, tensor.data.size, offset=tensor.data_offset)
        data = data.reshape(tensor.data.shape)
        if (kind := tensor.tensor_type.name) in ("F32", "F16"):
            return data
        if kind == "BF16":
            return np.asarray(data.view(ml_dtypes.bfloat16))
        try:
            return np.asarray(gguf.dequantize(data, tensor.tensor_type), np.float32)
        except NotImplementedError:
            raise ModelError(f"{tensor.name} in {self.path} is {kind}. Use a Q8_0 or F16 file.") from None
