"""Read a checkpoint's tensors one at a time, and account for every one of them."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
import safetensors
from numpy.typing import NDArray

from lfm_tasks.errors import ModelError, first_line

from ..arrays import Floats
from ..settings import read_json, reading

INDEX_FILE = "model.safetensors.index.json"


def weight_files(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists() or not (folder / INDEX_FILE).exists():
        return [folder / "model.safetensors"]
    with reading(folder / INDEX_FILE):
        names = sorted(set(read_json(folder / INDEX_FILE)["weight_map"].values()))
        if outside := [name for name in names if Path(name).name != name or "\\" in name]:
            raise ModelError(f"{folder / INDEX_FILE} points outside its folder, to {outside[0]}. It is not followed.")
    return [folder / name for name in names]


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._homes: dict[str, tuple[Path, str]] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        for path in weight_files(folder):
            with _open(path) as file:
                for stored in file.keys():  # noqa: SIM118 (not a dict)
                    # Published checkpoints have this level; those saved by transformers 5 do not.
                    name = stored.replace("vision_tower.vision_model.", "vision_tower.")
                    self._homes[name] = (path, stored)
                    self._shapes[name] = tuple(file.get_slice(stored).get_shape())
        self._unused = set(self._homes)

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self._shapes:
            raise ModelError(f"The checkpoint in {self.folder} lacks the tensor {name}. Fetch the whole model again.")
        return self._shapes[name]

    def stored(self, name: str, *shape: int | None) -> NDArray[Any]:
        """The tensor in its own type. None in `shape` admits any size."""
        found = self.shape(name)
        if len(found) != len(shape) or any(size not in (None, got) for size, got in zip(shape, found, strict=True)):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise ModelError(f"{name} in {self.folder} has shape {list(found)}, but config.json implies [{wanted}].")
        path, stored = self._homes[name]
        # Opened anew each time, so that the pages read so far do not pile up in memory.
        with _open(path) as file:
            if (kind := file.get_slice(stored).get_dtype()) not in ("BF16", "F16", "F32"):
                raise ModelError(f"{name} in {path} is stored as {kind}. Use the model before it was quantised.")
            tensor: NDArray[Any] = file.get_tensor(stored)
        self._unused.discard(name)
        return tensor

    def take(self, name: str, *shape: int | None) -> Floats:
        tensor = self.stored(name, *shape).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ModelError(f"{name} in {self.folder} holds NaN or infinity. The checkpoint is damaged.")
        return tensor

    def skip(self, prefix: str) -> None:
        """Declare tensors that the architecture is known to leave unused."""
        self._unused = {name for name in self._unused if not name.startswith(prefix)}

    def require_all_used(self) -> None:
        if self._unused:
            raise ModelError(
                f"The checkpoint in {self.folder} has {len(self._unused)} tensors that its architecture does not use, "
                f"such as {min(self._unused)}. Check that config.json belongs to these weights."
            )


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Give the folder that holds the whole model.") from None
    except (safetensors.SafetensorError, OSError) as error:
        raise ModelError(f"{path} is damaged or incomplete ({first_line(error)}). Fetch it again.") from None
