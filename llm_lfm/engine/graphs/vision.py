"""Vision encoders turn one view into its tokens' features. Views are never batched, so none can affect another."""

from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from lfm_tasks import ModelError

from ..arrays import Floats
from ..families.base import Family
from .runtime import Session, TensorSpec

PATCH_FEATURES = "patch_features"
# The last layers shape the features for the decoder's words, and lose some of what tells look-alike things apart.
PATCH_FEATURES_DEPTH = 5 / 6


class Vision(Protocol):
    def encode(self, patches: Floats) -> Floats:
        """[rows, columns, patch values] -> [tokens, text width]"""

    def encode_for_teaching(self, patches: Floats) -> tuple[Floats, Floats]:
        """Return what `encode` does, and a grid of features that describe the view: [rows, columns, width]."""


def with_patch_features(path: Path) -> bytes | None:
    """Return a SigLIP graph with one more output: the normalised input of a late layer. Its file is not changed.

    Return None for a graph that already has that output.
    """
    import onnx

    model = onnx.load(path, load_external_data=False)
    if any(output.name == PATCH_FEATURES for output in model.graph.output):
        return None
    norms = [node for node in model.graph.node if node.op_type == "LayerNormalization"]
    layers = (len(norms) - 1) // 2  # Each layer has two. One more follows the last, and perhaps one in the projector.
    source = norms[2 * round(layers * PATCH_FEATURES_DEPTH)].output[0]
    model.graph.node.append(onnx.helper.make_node("Identity", [source], [PATCH_FEATURES]))
    model.graph.output.append(onnx.helper.make_tensor_value_info(PATCH_FEATURES, onnx.TensorProto.FLOAT, [None, None]))
    return bytes(model.SerializeToString())


class ConvertedVision:
    def __init__(self, session: Session, family: Family) -> None:
        self._session = session
        self._family = family
        inputs = {
            "patches": TensorSpec("float32", (None, 3 * family.patch_config.patch**2)),
            "merge_order": TensorSpec("int64", (None,)),
        }
        if "positions" in session.inputs:
            inputs["positions"] = TensorSpec("float32", (None, None, 2))
        else:
            inputs |= dict.fromkeys(("row_weights", "column_weights"), TensorSpec("float32", (None, None)))
        session.require(inputs, {"features": TensorSpec("float32", (None, family.width))})

    def encode(self, patches: Floats) -> Floats:
        return self._run(patches, [])[0]

    def encode_for_teaching(self, patches: Floats) -> tuple[Floats, Floats]:
        """The session must have been loaded from `with_patch_features`."""
        features, grid = self._run(patches, [PATCH_FEATURES])
        return features, grid.reshape(*patches.shape[:2], -1)

    def _run(self, patches: Floats, more_outputs: list[str]) -> list[Floats]:
        rows, columns, _ = patches.shape
        merge = self._family.patch_config.merge
        blocks = np.arange(rows * columns, dtype=np.int64).reshape(rows // merge, merge, columns // merge, merge)
        inputs = {"patches": patches.reshape(rows * columns, -1), "merge_order": blocks.swapaxes(1, 2).ravel()}
        features, *more = self._session.run(["features", *more_outputs], inputs | self._positions(rows, columns))
        return [self._session.checked("features", features, (rows * columns // merge**2, self._family.width)), *more]

    def _positions(self, rows: int, columns: int) -> dict[str, Floats]:
        """A graph takes either each patch's row and column, or the weights that resize its table of positions."""
        if "positions" in self._session.inputs:
            return {"positions": np.moveaxis(np.indices((rows, columns), np.float32), 0, -1)}
        side = self._session.inputs["row_weights"].shape[1]
        return {"row_weights": resize_weights(side, rows), "column_weights": resize_weights(side, columns)}


class PublishedVision:
    """A published export. It resizes its position table once per batch, so views of mixed shapes can't be batched."""

    def __init__(self, session: Session, family: Family) -> None:
        self._session = session
        self._family = family
        if "spatial_h" in session.inputs:
            raise ModelError(f"{session.path} is an old conv2d export, which is not supported. Use a newer export.")
        self._output = next(iter(session.outputs))  # Early exports call it image_embeddings, and keep a batch axis.
        leading = (None, None) if len(session.outputs[self._output].shape) == 3 else (None,)
        inputs = {
            "pixel_values": TensorSpec("float", (None, None, 3 * family.patch_config.patch**2)),
            "pixel_attention_mask": TensorSpec("int64", (None, None)),
            "spatial_shapes": TensorSpec("int64", (None, 2)),
        }
        session.require(inputs, {self._output: TensorSpec("float", (*leading, family.width))})

    def encode(self, patches: Floats) -> Floats:
        rows, columns, _ = patches.shape
        inputs = {
            "pixel_values": patches.reshape(1, rows * columns, -1),
            "pixel_attention_mask": np.ones((1, rows * columns), np.int64),
            "spatial_shapes": np.array([[rows, columns]], np.int64),
        }
        [features] = self._session.run([self._output], inputs)
        shape = (rows * columns // self._family.patch_config.merge**2, self._family.width)
        return self._session.checked(self._output, features.reshape(-1, features.shape[-1]), shape)

    def encode_for_teaching(self, patches: Floats) -> tuple[Floats, Floats]:
        """The inside of another's graph is unknown, so the grid is that of its tokens."""
        features, merge = self.encode(patches), self._family.patch_config.merge
        return features, features.reshape(patches.shape[0] // merge, patches.shape[1] // merge, -1)


@lru_cache(maxsize=256)
def resize_weights(source: int, target: int) -> Floats:
    """Return the [target, source] matrix that resizes one axis of the position table, bilinearly with antialiasing."""
    scale = source / target
    centres = (np.arange(target) + 0.5) * scale - 0.5
    weights = np.maximum(0, 1 - np.abs(np.arange(source) - centres[:, None]) / max(scale, 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
