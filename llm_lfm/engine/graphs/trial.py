"""Try a device on a small attention graph, so that one which cannot start or computes wrongly fails early."""

from pathlib import Path

import numpy as np

from lfm_tasks import ModelError

from .devices import Device
from .runtime import Session

# WebGPU's plugin changes to another kernel at 32 patches, and on software adapters that one is off by 0.1 or more.
_PATCHES, _HEAD_SIZE = 64, 64
_TOLERANCE = 0.02  # A device that computes in fp16 stays far below this.
_INPUTS = ("queries", "keys", "values")


def try_device(device: Device) -> None:
    """Raise unless the device gives numpy's result for the attention that the vision encoders use."""
    queries, keys, values = inputs = np.random.default_rng(0).standard_normal((3, 1, _PATCHES, _HEAD_SIZE), np.float32)
    weights = np.exp(np.einsum("bqd,bkd->bqk", queries, keys) / _HEAD_SIZE**0.5)
    expected = np.einsum("bqk,bkd->bqd", weights / weights.sum(-1, keepdims=True), values)
    session = Session(Path("a trial graph"), 1, device, edited=_graph())
    [found] = session.run(["attended"], dict(zip(_INPUTS, inputs, strict=True)))
    if not (error := float(np.abs(found - expected).max())) <= _TOLERANCE:  # NaN fails too.
        raise ModelError(
            f"The device {device.name} computed attention wrongly in a trial (off by {error:.2f}), so its answers "
            "would be wrong. Update its driver and provider, or use the device cpu."
        )


def _graph() -> bytes:
    from onnx import TensorProto, helper

    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "patches", _HEAD_SIZE])
        for name in (*_INPUTS, "attended")
    )
    node = helper.make_node("MultiHeadAttention", _INPUTS, [output.name], domain="com.microsoft", num_heads=1)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph([node], "trial", inputs, [output]), opset_imports=opsets, ir_version=10)
    return bytes(model.SerializeToString())
