"""The settings of one model. docs/models.md explains each key."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from pathlib import Path
from typing import Any

from lfm_tasks.errors import ModelError, RequestError
from lfm_tasks.input_forms import INPUT_FORMS
from lfm_tasks.options import SAMPLING_OPTIONS, checked, refuse_unknown

PRECISIONS = ("int8", "int4", "fp32", "fp16")
LAYER_PRECISIONS = ("int8", "int8-blocks", "int8-weights", "int4", "fp32", "fp16")
PATH_KEYS = ("calibration", "tokenizer", "chat_template", "cache", "ordering")
HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
# Keys that other inference programs use in their config files, and the error message for each.
UNSUPPORTED_KEYS = {
    **dict.fromkeys(("xlora", "x_lora", "x-lora"), "Give an X-LoRA's folder under lora."),
    **dict.fromkeys(("adapter_mixture", "mixture", "moe"), "Give an X-LoRA under lora, or experts under anymoe."),
    **dict.fromkeys(("isq", "quantization"), "Quantising is chosen with precision."),
    "topology": "Per-layer precision is chosen with layers.",
    "trust_remote_code": "Code from a model is never run. Remove it.",
}


@dataclass(frozen=True, slots=True)
class Adapter:
    source: str
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.source, str) or type(self.weight) not in (int, float) or not math.isfinite(self.weight):
            raise ModelError(
                'An adapter is a folder or hub id, or a table such as { source = "./mine", weight = 0.5 }.'
            )


@dataclass(frozen=True, slots=True)
class AnyMoe:
    """`experts` and `gate` are absolute paths. With no `layers`, every layer that has a gate is mixed."""

    experts: Sequence[str]
    gate: str
    layers: Sequence[int] = ()

    def __post_init__(self) -> None:
        for key, kind, example in (("experts", str, '["./law", "./medicine"]'), ("layers", int, "[0, 1, 2]")):
            items = getattr(self, key)
            if not isinstance(items, list | tuple) or any(type(item) is not kind for item in items):
                raise ModelError(f"anymoe.{key} must be a list such as {example}.")
            object.__setattr__(self, key, tuple(items))
        if not self.experts or not self.gate or not isinstance(self.gate, str):
            raise ModelError("anymoe needs experts, and a gate that mistral.rs has trained for them. Name both.")


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """`source` is a hub id or an absolute path. A setting of None means its default."""

    name: str
    source: str
    precision: str | None = None
    revision: str | None = None
    strategy: str | None = None
    detail: str | None = None
    tasks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)  # The tuned options, by task.
    file: str | None = None
    mmproj: str | None = None
    variant: str | None = None
    vision_variant: str | None = None
    text_only: bool = False
    layers: Mapping[str, str] = field(default_factory=dict, hash=False)
    lora: Sequence[Adapter] = ()
    calibration: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    max_tiles: int | None = None
    max_image_tokens: int | None = None
    context_tokens: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict, hash=False)
    device: str | None = None
    cache: str | None = None
    input_forms: str | None = None
    ordering: str | None = None
    anymoe: AnyMoe | None = None
    # The order of the rules in `layers` matters. Dicts compare equal in any order, so this field records it.
    _rule_order: tuple[str, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "lora", tuple(self.lora))
        if self.precision not in (None, *PRECISIONS):
            raise ModelError(f"precision must be one of {', '.join(PRECISIONS)}; got {self.precision!r}.")
        if self.input_forms not in (None, *INPUT_FORMS):
            raise ModelError(f"input_forms must be one of {', '.join(INPUT_FORMS)}; got {self.input_forms!r}.")
        for key in ("source", "revision", "file", "mmproj", "variant", "vision_variant", "device", *PATH_KEYS):
            if not isinstance(getattr(self, key), str | None):
                raise ModelError(f"{key} must be a string.")
        for key in ("tasks", "layers", "sampling"):
            if not isinstance(getattr(self, key), Mapping):
                raise ModelError(f"{key} must be a table.")
        object.__setattr__(self, "_rule_order", tuple(self.layers))
        if not all(isinstance(options, Mapping) for options in self.tasks.values()):
            raise ModelError("tasks must hold a table of options for each task.")
        if not isinstance(self.text_only, bool):
            raise ModelError("text_only must be true or false.")
        if self.context_tokens is not None and (type(self.context_tokens) is not int or self.context_tokens < 16):
            raise ModelError(f"context_tokens must be a whole number of at least 16; got {self.context_tokens!r}.")
        for rule, precision in self.layers.items():
            if precision not in LAYER_PRECISIONS:
                raise ModelError(
                    f"layers gives {rule!r} the precision {precision!r}. Use one of {', '.join(LAYER_PRECISIONS)}, "
                    "and quote a pattern that has a dot in it."
                )
        self._check_options()
        if self.is_local and self.revision:
            raise ModelError("revision applies to a hub id, not to a folder. Remove it.")

    def _check_options(self) -> None:
        general = {name: getattr(self, name) for name in ("strategy", "detail", "max_tiles", "max_image_tokens")}
        try:
            refuse_unknown(self.sampling, SAMPLING_OPTIONS, "sampling option")
            for options in (general, self.sampling, *self.tasks.values()):
                refuse_unknown(options)
                for name, value in options.items():
                    if checked(name, value) is None and options is not general:
                        raise ModelError(f"{name} has no value. Give one, or remove it.")
        except RequestError as error:
            raise ModelError(str(error)) from None

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()

    @property
    def on_cpu(self) -> bool:
        return (self.device or "cpu").lower() in ("cpu", "cpuexecutionprovider")

    @property
    def wanted_precision(self) -> str:
        return self.precision or ("int8" if self.on_cpu else "fp16")

    def build_settings(self) -> dict[str, Any]:
        """The settings that change the stored files. Unset ones are left out."""
        keys = ("file", "mmproj", "variant", "vision_variant", "calibration", "ordering")
        found = {key: getattr(self, key) for key in keys} | {"layers": list(self.layers.items())}
        found["lora"] = [(adapter.source, float(adapter.weight)) for adapter in self.lora]
        found["anymoe"] = self.anymoe and astuple(self.anymoe)
        found["off_cpu"] = not self.on_cpu and self.wanted_precision != "fp16"
        return {key: value for key, value in found.items() if value}

    def answer_settings(self) -> str:
        """The settings that change answers but not the stored files, as text. Unset ones are left out."""
        keys = ("max_tiles", "max_image_tokens", "context_tokens", "input_forms")
        found = [(key, getattr(self, key)) for key in keys]
        found += sorted(self.sampling.items())
        return "".join(f" {key}={value}" for key, value in found if value is not None)


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_ggml(name: str) -> bool:
    """Whether a file in llama.cpp's format before GGUF might have this name."""
    return name.lower().endswith((".bin", ".ggml", ".ggjt"))


def is_model_file(path: str) -> bool:
    """Whether the path names one of llama.cpp's files. A folder or a hub id can end as a GGML file does."""
    return is_gguf(path) or (is_ggml(path) and Path(path).is_file())


KEYS = [key.name for key in fields(ModelSpec)[1:] if key.init]
