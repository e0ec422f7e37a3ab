"""Write an ONNX graph node by node. Weights go straight to disk, so the whole model is never in memory."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from ..arrays import Floats

Value = str
Dimension = int | str

OPSET, IR_VERSION = 21, 10
INLINE_BYTES = 1024
PAGE_BYTES = 4096  # The runtime can map page-aligned weights instead of reading them.


class Graph:
    def __init__(self, path: Path, data_suffix: str = ".data") -> None:
        self.folder = path.parent
        self.shares_weights = False  # Whether to look for equal large constants too, which means hashing each one.
        self._path = path
        self._data_path = path.with_suffix(data_suffix)
        self._data = self._data_path.open("wb")
        self._numbers = count()
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._weights: list[Any] = []
        self._shared: dict[tuple[str, tuple[int, ...], bytes], Value] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self._data.close()
        if failure is None:
            graph = helper.make_graph(self._nodes, self._path.stem, self._inputs, self._outputs, self._weights)
            opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
            model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="llm-lfm")
            self._path.write_bytes(model.SerializeToString())

    def input(self, name: str, dtype: type, *shape: Dimension) -> Value:
        self._inputs.append(_value_info(name, dtype, shape))
        return name

    def output(self, name: str, value: Value, *shape: Dimension, dtype: type = np.float32) -> None:
        if value != name:
            self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_value_info(name, dtype, shape))

    def constant(self, values: NDArray[Any]) -> Value:
        """Add a constant. Equal small ones are stored once, and large ones go to the data file."""
        name = f"w{next(self._numbers)}"
        if values.nbytes <= 16 * INLINE_BYTES or self.shares_weights:
            key = (values.dtype.str, values.shape, xxhash.xxh3_128_digest(values.tobytes()))
            if self._shared.setdefault(key, name) != name:
                return self._shared[key]
        if values.nbytes <= INLINE_BYTES:
            self._weights.append(numpy_helper.from_array(values, name))
            return name
        self._data.write(bytes(-self._data.tell() % PAGE_BYTES))
        tensor = TensorProto(name=name, dims=values.shape, data_type=helper.np_dtype_to_tensor_dtype(values.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": self._data_path.name, "offset": self._data.tell(), "length": values.nbytes}
        for key_name, value in place.items():
            tensor.external_data.add(key=key_name, value=str(value))
        self._data.write(np.ascontiguousarray(values).data)
        self._weights.append(tensor)
        return name

    def integers(self, values: int | Sequence[int]) -> Value:
        return self.constant(np.array(values, np.int64))

    def node(self, kind: str, inputs: Sequence[Value], outputs: Sequence[Value | None], **attrs: Any) -> list[Value]:
        """`kind` may start with a domain and a colon. An output given as None gets a generated name."""
        domain, _, operator = kind.rpartition(":")
        names = [f"v{next(self._numbers)}" if name is None else name for name in outputs]
        self._nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attrs))
        return names

    def op(self, kind: str, *inputs: Value, **attrs: Any) -> Value:
        return self.node(kind, inputs, [None], **attrs)[0]

    def add(self, left: Value, right: Value) -> Value:
        return self.op("Add", left, right)

    def mul(self, left: Value, right: Value) -> Value:
        return self.op("Mul", left, right)

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.op("Reshape", x, self.integers(shape))

    def rows(self, x: Value, indices: Value) -> Value:
        return self.op("Gather", x, indices, axis=0)

    def split(self, x: Value, *widths: int, axis: int = -1) -> list[Value]:
        return self.node("Split", [x, self.integers(widths)], [None] * len(widths), axis=axis)

    def silu(self, x: Value) -> Value:
        return self.op("com.microsoft:QuickGelu", x, alpha=1.0)

    def rms_norm(self, x: Value, weight: Floats, epsilon: float) -> Value:
        return self.op("SimplifiedLayerNormalization", x, self.constant(weight), axis=-1, epsilon=epsilon)

    def layer_norm(self, x: Value, weight: Floats, bias: Floats, epsilon: float) -> Value:
        return self.op("LayerNormalization", x, self.constant(weight), self.constant(bias), axis=-1, epsilon=epsilon)


def _value_info(name: str, dtype: type, shape: Sequence[Dimension]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
