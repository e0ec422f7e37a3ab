"""The names of devices, and of ONNX Runtime's providers for them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from lfm_tasks.errors import ModelError

_SWAP = "pip uninstall -y onnxruntime && pip install --force-reinstall "
# Each device's provider, how to get it, and the runtime's name for its memory if state can stay there.
KNOWN = {
    "cpu": ("CPUExecutionProvider", "pip install onnxruntime", "cpu"),
    "cuda": ("CUDAExecutionProvider", _SWAP + "'onnxruntime-gpu[cuda,cudnn]'", "cuda"),
    "tensorrt": ("TensorrtExecutionProvider", _SWAP + "'onnxruntime-gpu[cuda,cudnn]' tensorrt", "cuda"),
    "directml": ("DmlExecutionProvider", _SWAP + "onnxruntime-directml (on Windows)", "dml"),
    "coreml": ("CoreMLExecutionProvider", "pip install onnxruntime (on macOS)", "cpu"),
    "openvino": ("OpenVINOExecutionProvider", _SWAP + "onnxruntime-openvino", "cpu"),
    "webgpu": ("WebGpuExecutionProvider", _SWAP + "onnxruntime-webgpu", "cpu"),
}


@dataclass(frozen=True, slots=True)
class Device:
    name: str = "cpu"
    provider: str = KNOWN["cpu"][0]
    install: str = ""
    memory: str = "cpu"
    index: int = 0


CPU = Device()


def find_device(name: str, installed: Collection[str]) -> Device:
    """`name` is such as cuda, cuda:1, or an installed provider's own."""
    kind, number = found.groups() if (found := re.fullmatch(r"(.*):(\d{1,3})", name)) else (name, "0")
    kind = kind.lower().removesuffix("executionprovider")
    # Azure's provider sends its work to a server, and would leave ours to the CPU.
    others = {
        p.lower().removesuffix("executionprovider"): (p, "", "cpu") for p in installed if not p.startswith("Azure")
    }
    if not (facts := (others | KNOWN | {"dml": KNOWN["directml"]}).get(kind)):
        raise ModelError(f"Unknown device {name!r}. Use one of: {', '.join(KNOWN | others)}.")
    device = Device(name, *facts, int(number))
    if device.provider not in installed:
        raise ModelError(
            f"The device {name} needs {device.provider}, which is not installed. Get it with: {device.install}"
        )
    if device.index and device.memory == "cpu":
        raise ModelError(f"The device {kind} has no numbers. Write it as {kind}.")
    return device
