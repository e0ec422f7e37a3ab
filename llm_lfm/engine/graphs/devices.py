"""Map device names to ONNX Runtime's execution providers."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from lfm_tasks.errors import ModelError

_REINSTALL = "pip uninstall -y onnxruntime && pip install --force-reinstall "
# Each row has the provider, how to install it, and the runtime's name for the memory where decoder state can stay.
KNOWN = {
    "cpu": ("CPUExecutionProvider", "pip install onnxruntime", "cpu"),
    "cuda": ("CUDAExecutionProvider", _REINSTALL + "'onnxruntime-gpu[cuda,cudnn]'", "cuda"),
    "tensorrt": ("TensorrtExecutionProvider", _REINSTALL + "'onnxruntime-gpu[cuda,cudnn]' tensorrt", "cuda"),
    "directml": ("DmlExecutionProvider", _REINSTALL + "onnxruntime-directml (on Windows)", "dml"),
    "coreml": ("CoreMLExecutionProvider", "pip install onnxruntime (on macOS)", "cpu"),
    "openvino": ("OpenVINOExecutionProvider", _REINSTALL + "onnxruntime-openvino", "cpu"),
    "webgpu": ("WebGpuExecutionProvider", _REINSTALL + "onnxruntime-webgpu", "cpu"),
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
    """`name` is a device such as cuda or cuda:1, or the name of an installed provider."""
    kind, number = found.groups() if (found := re.fullmatch(r"(.*):(\d{1,3})", name)) else (name, "0")
    kind = kind.lower().removesuffix("executionprovider")
    # Azure's provider only calls remote endpoints, so our graphs would run on the CPU.
    local = [provider for provider in installed if not provider.startswith("Azure")]
    others = {provider.lower().removesuffix("executionprovider"): (provider, "", "cpu") for provider in local}
    if not (row := (others | KNOWN | {"dml": KNOWN["directml"]}).get(kind)):
        raise ModelError(f"Unknown device {name!r}. Use one of: {', '.join(KNOWN | others)}.")
    device = Device(name, *row, int(number))
    if device.provider not in installed:
        raise ModelError(
            f"The device {name} needs {device.provider}, which is not installed. Get it with: {device.install}"
        )
    if device.index and device.memory == "cpu":
        raise ModelError(f"The device {kind} has no numbers. Write it as {kind}.")
    return device
