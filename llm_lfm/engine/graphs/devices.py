"""Map device names to ONNX Runtime's execution providers, and say how to get one that is missing."""

import platform
import re
import shutil
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from lfm_tasks.errors import ModelError

OLDEST_RUNTIME = "1.32"
PLUGIN_PREFIX = "onnxruntime_ep_"  # A plugin is a package with a provider, which is added to the usual runtime.

# A platform is the system's name and the machine's, as Python gives them.
_X64 = ("Linux x86_64", "Windows AMD64")
# The two runtimes share their files. Installing comes first, so that a failure leaves the present runtime whole.
_GET_CUDA = (
    f'{{pip}} install "onnxruntime-gpu[cuda,cudnn]>={OLDEST_RUNTIME}" && {{pip}} uninstall -y onnxruntime && '
    "{pip} install --force-reinstall --no-deps onnxruntime-gpu"
)
_OLD_RUNTIMES = "onnxruntime-directml onnxruntime-openvino onnxruntime-webgpu"


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    name: str = "cpu"
    provider: str = "CPUExecutionProvider"
    index: int = 0
    memory: str = "cpu"  # The runtime's name for the memory where decoder state can stay.
    options: Mapping[str, str] = field(default_factory=dict)
    is_plugin: bool = False
    needs: str = "its hardware and driver"
    install: str = ""  # A command. It is shown only on `platforms`, where it finds a wheel.
    platforms: tuple[str, ...] = ()
    instead: str = "Use the device cpu."  # What is shown on other platforms.

    @property
    def requirement(self) -> str:
        return f"The device {self.name} needs {self.needs}."


CPU = Device()
KNOWN = {
    "cpu": CPU,
    "cuda": Device(
        provider="CUDAExecutionProvider",
        memory="cuda",
        options={"use_tf32": "0"},  # TF32 would round the operands of fp32 products to 10 bits.
        needs="an NVIDIA GPU, a driver for CUDA 13, and the libraries of onnxruntime-gpu[cuda,cudnn]",
        install=_GET_CUDA,
        platforms=(*_X64, "Linux aarch64"),
    ),
    "webgpu": Device(
        provider="WebGpuExecutionProvider",
        needs="a GPU and its driver, and on Linux the Vulkan loader (libvulkan.so.1)",
        instead="Its plugin, onnxruntime-ep-webgpu, gave wrong results where we could try it. Use another device.",
    ),
    "openvino": Device(
        provider="OpenVINOExecutionProvider",
        needs="an Intel CPU or GPU",
        install="{pip} install onnxruntime-ep-openvino",
        platforms=_X64,
    ),
    "coreml": Device(
        provider="CoreMLExecutionProvider",
        options={"ModelFormat": "MLProgram"},  # The default format has no fp16.
        instead="It comes with onnxruntime on macOS only. Use another device.",
    ),
    # pip's tensorrt is version 11, and the provider is linked with version 10.
    "tensorrt": Device(
        provider="TensorrtExecutionProvider",
        memory="cuda",
        needs="all that the device cuda needs, and TensorRT 10 on the library path",
        instead="Use the device cuda.",
    ),
    "directml": Device(
        provider="DmlExecutionProvider",
        memory="dml",
        instead="onnxruntime-directml is too old, and would break the CPU's models. Use cuda, openvino or cpu.",
    ),
}


def kind_of(name: str) -> str:
    """Return the plain name of a device or provider: cuda for both cuda:1 and CUDAExecutionProvider."""
    kind = re.sub(r":\d{1,3}\Z", "", name).lower().removesuffix("executionprovider")
    return "directml" if kind == "dml" else kind


def find_device(name: str, built_in: Collection[str], plugins: Mapping[str, str]) -> Device:
    """`name` is a device such as cuda or cuda:1, or an installed provider. `plugins` maps kinds to their providers."""
    kind = kind_of(name)
    # Azure's provider only calls remote endpoints, so our graphs would run on the CPU.
    others = {kind_of(provider): provider for provider in built_in if not provider.startswith("Azure")} | dict(plugins)
    devices = KNOWN | {other: Device(provider=provider) for other, provider in others.items() if other not in KNOWN}
    if kind not in devices:
        raise ModelError(f"Unknown device {name!r}. Use one of: {', '.join(devices)}.")
    device = replace(devices[kind], name=name, index=int(name.partition(":")[2] or 0), is_plugin=kind in plugins)
    if device.provider not in built_in and not device.is_plugin:
        raise ModelError(f"The device {name} needs {device.provider}, which is not installed. {_how_to_get(device)}")
    if device.index and (device.memory == "cpu" or device.is_plugin):
        raise ModelError(f"The device {kind} has no numbers. Write it as {kind}.")
    return device


def upgrade_advice(version: str) -> str | None:
    """Return advice if the runtime is too old. pip does not prevent that, because other packages overwrite it."""
    found, needed = ([int(number) for number in re.findall(r"\d+", text)[:2]] for text in (version, OLDEST_RUNTIME))
    if found >= needed:
        return None
    return (
        f"onnxruntime {version} is too old. Replace it with: {_pip()} uninstall -y onnxruntime onnxruntime-gpu "
        f'{_OLD_RUNTIMES} && {_pip()} install "onnxruntime>={OLDEST_RUNTIME}"'
    )


def _how_to_get(device: Device) -> str:
    if f"{platform.system()} {platform.machine()}" in device.platforms:
        return f"Get it with: {device.install.format(pip=_pip())}"
    return f"It is not made for this platform. {device.instead}" if device.install else device.instead


def _pip() -> str:
    """Under pipx or uv, the pip on the path belongs to another environment. llm depends on pip, so ours has one."""
    found = shutil.which("pip")
    if found and Path(found).parent == Path(sys.executable).parent:
        return "pip"
    return f'"{sys.executable}" -m pip' if " " in sys.executable else f"{sys.executable} -m pip"
