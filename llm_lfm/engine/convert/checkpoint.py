"""Read a checkpoint's tensors one at a time, and check that every one of them is used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (adds bfloat16 to numpy)
import numpy as np
import safetensors
from numpy.typing import NDArray

from lfm_tasks.errors import ModelError, first_line

from ..arrays import Floats
from ..config_files import config_errors, read_json

INDEX_FILE = "model.safetensors.index.json"


@dataclass(frozen=True, slots=True)
class Tensor:
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]


class Checkpoint:
    """A model's weights, under transformers' names whatever the file format. `origin` is the path shown in errors."""

    def __init__(self, origin: Path, tensors: dict[str, Tensor]) -> None:
        self.origin = origin
        self.tensors = tensors
        self.originals = dict(tensors)  # Merging an adapter replaces entries of `tensors`, but not of this copy.
        self._unused = set(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self.tensors:
            raise ModelError(f"The checkpoint in {self.origin} lacks the tensor {name}. Fetch the whole model again.")
        return self.tensors[name].shape

    def take_raw(self, name: str, *shape: int | None) -> NDArray[Any]:
        """Read a tensor in its stored type, check its shape and count it as used. None in `shape` allows any size."""
        found = self.shape(name)
        if len(found) != len(shape) or any(size not in (None, got) for size, got in zip(shape, found, strict=True)):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise ModelError(f"{name} in {self.origin} has shape {list(found)}, but config.json implies [{wanted}].")
        self._unused.discard(name)
        return self.tensors[name].read()

    def take(self, name: str, *shape: int | None) -> Floats:
        tensor = self.take_raw(name, *shape).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ModelError(f"{name} in {self.origin} holds NaN or infinity. The checkpoint is damaged.")
        return tensor

    def skip(self, prefix: str) -> None:
        """Count the tensors with this prefix as used, because the architecture is known to ignore them."""
        self._unused = {name for name in self._unused if not name.startswith(prefix)}

    def require_all_used(self) -> None:
        if self._unused:
            raise ModelError(
                f"The checkpoint in {self.origin} has {len(self._unused)} tensors that its architecture does not use, "
                f"such as {min(self._unused)}. Check that config.json belongs to these weights."
            )


def open_safetensors(folder: Path) -> Checkpoint:
    tensors = {name: tensor for path in _weight_files(folder) for name, tensor in tensors_in(path).items()}
    return Checkpoint(folder, tensors)


def tensors_in(path: Path) -> dict[str, Tensor]:
    with _open(path) as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118 (not a dict)
    # Published checkpoints have the extra level "vision_model", and those saved by transformers 5 do not.
    return {
        name.replace("vision_tower.vision_model.", "vision_tower."): Tensor(shape, partial(_read, path, name))
        for name, shape in shapes.items()
    }


def _weight_files(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists() or not (folder / INDEX_FILE).exists():
        return [folder / "model.safetensors"]
    with config_errors(folder / INDEX_FILE):
        names = sorted(set(read_json(folder / INDEX_FILE)["weight_map"].values()))
        if outside := [name for name in names if Path(name).name != name or "\\" in name]:
            raise ModelError(f"{folder / INDEX_FILE} points outside its folder, to {outside[0]}. It is not followed.")
    return [folder / name for name in names]


def _read(path: Path, name: str) -> NDArray[Any]:
    # The file is opened for each tensor, so that the mapped pages of earlier ones do not pile up in memory.
    with _open(path) as file:
        if (kind := file.get_slice(name).get_dtype()) not in ("BF16", "F16", "F32"):
            raise ModelError(f"{name} in {path} is stored as {kind}. Use the model before it was quantised.")
        tensor: NDArray[Any] = file.get_tensor(name)
    return tensor


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Give the folder that holds the whole model.") from None
    except (safetensors.SafetensorError, OSError) as error:
        raise ModelError(f"{path} is damaged or incomplete ({first_line(error)}). Fetch it again.") from None
