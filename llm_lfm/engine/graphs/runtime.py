"""The only module that imports onnxruntime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported.

import importlib
import io
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfm_tasks.background import ProcessLock
from lfm_tasks.errors import ModelError, first_line

from . import forks
from .devices import CPU, PLUGIN_PREFIX, Device, find_device, kind_of, upgrade_advice

try:
    import onnxruntime
except ImportError as error:
    if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # It turns a Ctrl-C into an ImportError.
        raise KeyboardInterrupt from None
    raise

onnxruntime.disable_telemetry_events()

_ERRORS_ONLY = 3
_FATAL_ONLY = 4  # Errors reach the caller as exceptions, so the log would only repeat them.
_HARDWARE_ORDER = ("GPU", "CPU", "NPU")  # An NPU comes last, because the sizes of our inputs vary.

_plugins: dict[str, str] = {}  # The provider of each kind of plugin that was registered.
_registering = ProcessLock()

# Runs a graph on inputs, and writes its outputs into the given arrays. The runtime refuses arrays of the wrong shape.
Binding = Callable[[Mapping[str, NDArray[Any]], Sequence[NDArray[np.float32]]], None]


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """A graph's input or output. A size of None can vary, and the type "float" accepts float32 and float16."""

    dtype: str
    shape: tuple[int | None, ...]

    def matches(self, other: "TensorSpec") -> bool:
        dtypes = ("float32", "float16") if self.dtype == "float" else (self.dtype,)
        sizes_agree = all(None in pair or pair[0] == pair[1] for pair in zip(self.shape, other.shape, strict=False))
        return other.dtype in dtypes and len(self.shape) == len(other.shape) and sizes_agree

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


class Session:
    """One loaded graph. With `prepack` off its weights stay on disk, which is slower but needs less memory.

    `edited` is a changed copy of the file, to load in its place. It finds its weights beside `path`.
    """

    def __init__(
        self, path: Path, threads: int, device: Device = CPU, *, prepack: bool = True, edited: bytes | None = None
    ) -> None:
        self.path = path
        self._device = device
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.enable_mem_pattern = False  # It would keep a memory plan for every input size ever seen.
        if device.provider == CPU.provider:
            options.enable_mem_reuse = False  # It would keep each buffer until a later tensor of its shape needs it.
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Free the cores for the next graph.
        options.add_session_config_entry("session.disable_prepacking", "0" if prepack else "1")
        options.add_session_config_entry("session.prepack.enable_parallel", "1" if threads > 1 else "0")
        if edited:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        try:
            providers = _providers(device, options)
            self._session = onnxruntime.InferenceSession(edited or str(path), options, providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors have no common base class of their own.
            advice = "Fetch the model again." if device.provider == CPU.provider else device.requirement
            if "NOT_IMPLEMENTED" in str(error):
                advice = "This CPU has no kernel for it: use the int8 or fp32 variant."
            advice = upgrade_advice(onnxruntime.__version__) or advice
            raise ModelError(f"Cannot load {path}: {first_line(error)} {advice}") from error
        forks.track(self, device)
        if device.provider not in self._session.get_providers():  # The runtime would silently use the CPU instead.
            raise ModelError(f"{device.provider} is installed but did not start. {device.requirement}")
        self.inputs = {argument.name: _tensor_spec(argument) for argument in self._session.get_inputs()}
        self.outputs = {argument.name: _tensor_spec(argument) for argument in self._session.get_outputs()}

    def require(self, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]) -> None:
        """Raise an error unless the graph has exactly these inputs, and at least these outputs."""
        for name in self.inputs.keys() - inputs.keys():
            raise ModelError(f"{self.path} takes an input that is not supported: {name}. Use the safetensors model.")
        for wanted, found in ((inputs, self.inputs), (outputs, self.outputs)):
            for name, expected in wanted.items():
                if name not in found or not expected.matches(found[name]):
                    raise ModelError(
                        f"{self.path} should have {name} as {expected}, but has {found.get(name, 'none')}. "
                        "Check that the graph and config.json belong to the same model."
                    )

    def run(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return list(self._session.run(outputs, self._typed(inputs)))
        except Exception as error:
            raise self._failure(error) from error

    def run_with_state(
        self, outputs: Sequence[str], state: Sequence[str], inputs: Mapping[str, Any]
    ) -> tuple[list[NDArray[Any]], list[Any]]:
        """Like `run`, but the outputs named in `state` stay in the device's memory, to be the next call's inputs."""
        if self._device.memory == "cpu":
            results = self.run([*outputs, *state], inputs)
            return results[: len(outputs)], results[len(outputs) :]
        try:
            binding, typed = self._session.io_binding(), self._typed(inputs)
            for name, value in typed.items():
                (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
            for name in outputs:
                binding.bind_output(name)
            for name in state:
                binding.bind_output(name, self._device.memory, self._device.index)
            self._session.run_with_iobinding(binding)
            values = binding.get_outputs()
            binding.clear_binding_inputs()  # The outputs keep the binding alive, which would keep the old state alive.
            return [value.numpy() for value in values[: len(outputs)]], values[len(outputs) :]
        except Exception as error:
            raise self._failure(error) from error

    def _typed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Cast arrays to the types that the graph declares, because some graphs take float16."""
        return {
            name: np.asarray(value, self.inputs[name].dtype, order="C") if isinstance(value, np.ndarray) else value
            for name, value in inputs.items()
        }

    def bind_in_place(self, buffers: Mapping[tuple[str, str], NDArray[Any]], outputs: Sequence[str]) -> Binding:
        """Bind each buffer as an input and an output, so it is updated in place. The caller must keep it alive."""
        binding = self._session.io_binding()
        values = {names: onnxruntime.OrtValue.ortvalue_from_numpy(buffer) for names, buffer in buffers.items()}
        for (source, target), value in values.items():
            binding.bind_ortvalue_input(source, value)
            binding.bind_ortvalue_output(target, value)
        bound: dict[str, NDArray[Any]] = {}  # Arrays are bound by address, so the same array is bound only once.

        def run(inputs: Mapping[str, NDArray[Any]], results: Sequence[NDArray[np.float32]]) -> None:
            try:
                for name, array in inputs.items():
                    if bound.get(name) is not array:
                        binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
                        bound[name] = array
                for name, result in zip(outputs, results, strict=True):
                    if bound.get(name) is not result:
                        binding.bind_output(name, "cpu", 0, np.float32, result.shape, result.ctypes.data)
                        bound[name] = result
                self._session.run_with_iobinding(binding)
            except Exception as error:
                raise self._failure(error) from error

        return run

    def checked(self, name: str, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Return an output as float32, after checking its shape and that it is finite."""
        if values.shape != shape:
            raise ModelError(
                f"{self.path} gave {name} of shape {values.shape}, not {shape}. It does not fit its config."
            )
        if values.size and not math.isfinite(float(values.max()) - float(values.min())):
            raise ModelError(f"{self.path} gave NaN or infinity in {name}. Fetch the model again, or try fp32.")
        return values.astype(np.float32, copy=False)

    def _failure(self, error: Exception) -> ModelError:
        if isinstance(error, MemoryError) or "alloc" in str(error):
            return ModelError("There is not enough memory for this request. Send less, or lower detail.")
        if "requires f16" in str(error):
            return ModelError(f"The device {self._device.name} cannot compute in fp16. Use the precision fp32.")
        return ModelError(f"{self.path} failed to run: {first_line(error)}")


def open_device(name: str | None) -> Device:
    name, built_in = name or "cpu", onnxruntime.get_available_providers()
    plugins: dict[str, str] = {}
    # Looking for plugins reads every folder on the import path, so a provider that the runtime has does without it.
    if (kind := kind_of(name)) in _plugins or kind not in map(kind_of, built_in):
        modules = [module.name for module in pkgutil.iter_modules() if module.name.startswith(PLUGIN_PREFIX)]
        plugins = dict.fromkeys((module.removeprefix(PLUGIN_PREFIX) for module in modules), "")
        if kind in plugins:
            plugins[kind] = _register(kind)
    device = find_device(name, built_in, plugins)
    if device.is_plugin and not _hardware(device):
        raise ModelError(f"{device.provider} is installed but found nothing to run on. {device.requirement}")
    if device.memory == "cuda":
        onnxruntime.set_default_logger_severity(_ERRORS_ONLY)  # Hide its warning about a plugin that it does not need.
        with redirect_stdout(io.StringIO()):  # It prints the name of each library that it cannot find.
            onnxruntime.preload_dlls()
    return device


def _register(kind: str) -> str:
    """Add a plugin to the runtime, once, and return its provider's name."""
    with _registering:
        if kind not in _plugins:
            try:
                plugin = importlib.import_module(PLUGIN_PREFIX + kind)
                onnxruntime.register_execution_provider_library(plugin.__name__, plugin.get_library_path())
                _plugins[kind] = plugin.get_ep_name()
            except Exception as error:
                advice = upgrade_advice(onnxruntime.__version__) or "Install it again, or use another device."
                raise ModelError(f"Cannot load {PLUGIN_PREFIX}{kind}: {first_line(error)} {advice}") from error
        return _plugins[kind]


def _hardware(device: Device) -> list[Any]:
    """List what a plugin can run on, best first."""
    found = [offer for offer in onnxruntime.get_ep_devices() if offer.ep_name == device.provider]
    return [offer for kind in _HARDWARE_ORDER for offer in found if offer.device.type.name == kind]


def _providers(device: Device, options: Any) -> list[tuple[str, dict[str, str]]] | None:
    """Return a session's list of providers. A plugin is put into its `options` instead."""
    settings = dict(device.options)
    if device.is_plugin:
        options.add_provider_for_devices(_hardware(device)[:1], settings)
        return None
    return [(device.provider, settings | ({} if device.memory == "cpu" else {"device_id": str(device.index)}))]


def _tensor_spec(argument: Any) -> TensorSpec:
    dtype = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else None for size in argument.shape)
    return TensorSpec("float32" if dtype == "float" else dtype, shape)
