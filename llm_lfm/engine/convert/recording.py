"""Run a graph for the converter's measurements, in memory that does not grow with the model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..arrays import Floats
from ..graphs.cpu_count import usable_cores
from ..graphs.runtime import Binding, Session, TensorSpec
from . import stages
from .layers import RMS_PREFIX


class StageSession(Session):
    def inferred_outputs(self) -> dict[str, onnx.ValueInfoProto]:
        """Describe the outputs with their sizes' names, from which the runtime decides which operators to fuse."""
        found = {}
        for output in self._session.get_outputs():
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.outputs[output.name].dtype))
            shape = output.shape or None  # The runtime reports an unknown shape as an empty one.
            found[output.name] = onnx.helper.make_tensor_value_info(output.name, kind, shape)
        return found


class RecordingSession(Session):
    """Records the outputs whose names start with `prefix`. It saves no keys or values, so step each state once.

    A large graph is never loaded whole: each run loads, runs and drops one stage after another.
    """

    def __init__(self, path: Path, prefix: str = RMS_PREFIX, *, prepack: bool = False) -> None:
        self.path = path
        self._prepack = prepack
        model = onnx.load(path, load_external_data=False)
        self.inputs = {value.name: _tensor_spec(value) for value in model.graph.input}
        self.outputs = {value.name: _tensor_spec(value) for value in model.graph.output}
        is_large = path.with_suffix(".data").stat().st_size > stages.STAGE_BYTES
        self._stages = stages.split(model) if is_large else []
        self._whole = None if is_large else self._open()
        self._names = {name: name.removeprefix(prefix) for name in self.outputs if name.startswith(prefix)}
        self.recorded: dict[str, Floats] = {}

    def run(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        wanted = [*outputs, *self._names]
        results = self._whole.run(wanted, inputs) if self._whole else self._run_stages(wanted, inputs)
        self.recorded = dict(zip(self._names.values(), results[len(outputs) :], strict=True))
        return results[: len(outputs)]

    def run_with_state(
        self, outputs: Sequence[str], state: Sequence[str], inputs: Mapping[str, Any]
    ) -> tuple[list[NDArray[Any]], list[Any]]:
        results = self.run([*outputs, *state], inputs)
        return results[: len(outputs)], results[len(outputs) :]

    def bind_in_place(self, buffers: Mapping[tuple[str, str], NDArray[Any]], outputs: Sequence[str]) -> Binding:
        def run(inputs: Mapping[str, NDArray[Any]], results: Sequence[Floats]) -> None:
            pasts = {past: buffer for (past, _), buffer in buffers.items()}
            for result, values in zip(results, self.run(outputs, {**inputs, **pasts}), strict=True):
                result[...] = values

        return run

    def _run_stages(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        values = dict(inputs)
        earlier: dict[str, onnx.ValueInfoProto] = {}
        for stage in self._stages:
            session = self._open(stage.serialized(earlier))
            results = session.run(stage.outputs, {name: values[name] for name in stage.inputs})
            # The results point into the session's memory pool, and would keep all of it alive.
            values |= {name: result.copy() for name, result in zip(stage.outputs, results, strict=True)}
            earlier |= session.inferred_outputs()
            del session, results
        return [values[name] for name in outputs]

    def _open(self, stage: bytes | None = None) -> StageSession:
        return StageSession(self.path, usable_cores(), prepack=self._prepack, edited=stage)


def _tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = tuple(size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim)
    return TensorSpec(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape)
