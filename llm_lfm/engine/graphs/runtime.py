"""The only module that imports onnxruntime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.

import io
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfm_tasks.errors import ModelError, first_line

from .devices import CPU, Device, find_device

try:
    import onnxruntime
except ImportError as error:
    if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # Its C++ start-up wraps a Ctrl-C.
        raise KeyboardInterrupt from None
    raise

onnxruntime.disable_telemetry_events()

_ERRORS_ONLY = 3
_FATAL_ONLY = 4  # Errors reach the caller as exceptions; the log would repeat them.

# Runs a graph on inputs, and writes its outputs into the given arrays. The runtime refuses arrays of the wrong shape.
Binding = Callable[[Mapping[str, NDArray[Any]], Sequence[NDArray[np.float32]]], None]


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """A graph's input or output. None stands for a size that varies, and the type "float" for either width."""

    dtype: str
    shape: tuple[int | None, ...]

    def admits(self, other: "TensorSpec") -> bool:
        sizes_agree = all(None in pair or pair[0] == pair[1] for pair in zip(self.shape, other.shape, strict=False))
        return (
            other.dtype in (("float32", "float16") if self.dtype == "float" else (self.dtype,))
            and len(self.shape) == len(other.shape)
            and sizes_agree
        )

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


class Session:
    """One loaded graph. With `packed` off its weights stay on disk: slower, but light on memory."""

    def __init__(self, path: Path, threads: int, device: Device = CPU, *, packed: bool = True) -> None:
        self.path = path
        self._device = device
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.enable_mem_pattern = False  # It would keep a memory plan for every input size ever seen.
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Leave the cores to the next graph.
        options.add_session_config_entry("session.disable_prepacking", "0" if packed else "1")
        options.add_session_config_entry("session.prepack.enable_parallel", "1" if threads > 2 else "0")
        settings = {} if device.memory == "cpu" else {"device_id": device.index}
        # Left on, CUDA would round fp32's products to 10 bits.
        provider = (device.provider, settings | ({"use_tf32": 0} if device.provider.startswith("CUDA") else {}))
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, [provider], enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            advice = "Fetch the model again." if device.provider == CPU.provider else f"Check the device {device.name}."
            if "NOT_IMPLEMENTED" in str(error):
                advice = "This CPU has no kernel for it: use the int8 or fp32 variant."
            raise ModelError(f"Cannot load {path}: {first_line(error)} {advice}") from error
        if device.provider not in self._session.get_providers():  # The runtime would go on with the CPU.
            raise ModelError(
                f"{device.provider} is installed but did not start. Check the driver of the device {device.name}, "
                f"and its libraries: {device.install or 'see its own manual'}"
            )
        self.inputs = _ports(self._session.get_inputs())
        self.outputs = _ports(self._session.get_outputs())

    def require(self, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]) -> None:
        """Refuse a graph that has other inputs than these, or lacks one of these outputs."""
        for name in self.inputs.keys() - inputs.keys():
            raise ModelError(f"{self.path} takes an input that is not supported: {name}. Use the safetensors model.")
        for wanted, found in ((inputs, self.inputs), (outputs, self.outputs)):
            for name, port in wanted.items():
                if name not in found or not port.admits(found[name]):
                    raise ModelError(
                        f"{self.path} should have {name} as {port}, but has {found.get(name, 'none')}. "
                        "Check that the graph and config.json belong to the same model."
                    )

    def run(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return list(self._session.run(outputs, self._typed(inputs)))
        except Exception as error:
            raise self._failure(error) from error

    def run_keeping(
        self, outputs: Sequence[str], kept: Sequence[str], inputs: Mapping[str, Any]
    ) -> tuple[list[NDArray[Any]], list[Any]]:
        """Like `run`, but the `kept` outputs stay in the device's memory, to be inputs again."""
        if self._device.memory == "cpu":
            results = self.run([*outputs, *kept], inputs)
            return results[: len(outputs)], results[len(outputs) :]
        try:
            binding, typed = self._session.io_binding(), self._typed(inputs)
            for name, value in typed.items():
                (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
            for name in outputs:
                binding.bind_output(name)
            for name in kept:
                binding.bind_output(name, self._device.memory, self._device.index)
            self._session.run_with_iobinding(binding)
            values = binding.get_outputs()
            binding.clear_binding_inputs()  # The outputs keep the binding alive, and it must not keep the old state.
            return [value.numpy() for value in values[: len(outputs)]], values[len(outputs) :]
        except Exception as error:
            raise self._failure(error) from error

    def _typed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Graphs differ in the type of their floats."""
        return {
            name: np.asarray(value, self.inputs[name].dtype, order="C") if isinstance(value, np.ndarray) else value
            for name, value in inputs.items()
        }

    def bind_in_place(self, buffers: Mapping[tuple[str, str], NDArray[Any]], outputs: Sequence[str]) -> Binding:
        """Each buffer serves as an input and as an output, so the graph updates it without a copy. Keep them alive."""
        binding = self._session.io_binding()
        values = {names: onnxruntime.OrtValue.ortvalue_from_numpy(buffer) for names, buffer in buffers.items()}
        for (source, target), value in values.items():
            binding.bind_ortvalue_input(source, value)
            binding.bind_ortvalue_output(target, value)

        bound: dict[str, NDArray[Any]] = {}  # Bound by address, so an array that comes again needs no more work.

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
        return ModelError(f"{self.path} failed to run: {first_line(error)}")


def open_device(name: str | None) -> Device:
    device = find_device(name or "cpu", onnxruntime.get_available_providers())
    if device.memory == "cuda":
        onnxruntime.set_default_logger_severity(_ERRORS_ONLY)  # It warns of a plugin that it does not need.
        with redirect_stdout(io.StringIO()):  # It prints each library that it looks for in vain.
            onnxruntime.preload_dlls()
    return device


def _dtype(kind: str) -> str:
    name = kind.removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name


def _ports(found: Sequence[Any]) -> dict[str, TensorSpec]:
    return {
        port.name: TensorSpec(_dtype(port.type), tuple(n if isinstance(n, int) else None for n in port.shape))
        for port in found
    }
