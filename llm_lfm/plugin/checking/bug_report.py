"""The lines to paste into a bug report. They hold no path, and no name that the user chose."""

import hashlib
import os
import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np

from ...engine.onnx_engine import OnnxEngine
from ...engine.self_check import CheckResult
from ...spec import HUB_ID, ModelSpec, is_gguf, is_model_file
from .trials import Trial

PACKAGES = re.compile(r"llm|llm-lfm|llguidance|numpy|onnxruntime.*|pillow|rapidocr|tokenizers")
# These decide which kernels the runtime uses, and so its speed and rounding. The first line is x86, the second Arm.
CPU_FEATURES = re.compile(
    r"sse4_1|avx|avx2|fma|f16c|avx_vnni\w*|avx512(f|bw|vl|_vnni|_bf16|_fp16)|amx_\w+|"
    r"asimd|asimddp|asimdhp|i8mm|bf16|sve2?|sme2?"
)
SETTINGS = ("strategy", "detail", "max_tiles", "max_image_tokens", "context_tokens", "variant", "vision_variant")
FILE_SETTINGS = ("lora", "anymoe", "calibration", "tokenizer", "chat_template")  # Only their presence is reported.


def report_rows(engine: OnnxEngine, check: CheckResult, sets: Sequence[Sequence[Trial]]) -> Iterator[tuple[str, str]]:
    """Yield a heading and a text for each line. `sets` has the trials of each drawn set."""
    spec, traits = engine._spec, engine.traits
    yield "versions", _versions()
    yield "system", f"{platform.platform()}, Python {platform.python_version()}"
    yield "cpu", describe_cpu()
    yield "device", f"{spec.device or 'cpu'}, threads {traits.threads or 'default'}"
    yield "model", f"{_source(spec)}, revision {engine.revision}, {engine.precision}"
    yield "settings", ", ".join([f"input_forms {traits.input_forms}", *_settings(spec)])
    for line in check.drift_lines:
        yield "drift", line
    shuffling = f", shuffled features change {'them' if check.looks_at_pictures else 'NOTHING'}"
    yield "answers", f"{check.right} of {len(check.questions)} as expected{shuffling if traits.sees_pictures else ''}"
    yield "logits", ", ".join(f"{top.token} {top.logit:.3f}" for top in check.top_logits)
    yield "speed", check.speed
    for trials in sets:
        for trial in trials:
            yield trial.drawn.name, f"{trial.title}: {_score(trial)}"
    if sets:  # Another build of Pillow may shade the letters' edges differently, and this would show it.
        drawings = [drawing for trials in sets for drawing in trials[0].drawn.drawings]
        pixels = b"".join(picture.tobytes() for drawing in drawings for picture in drawing.pictures)
        yield "drawings", hashlib.sha256(pixels).hexdigest()[:12]


def describe_cpu(cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """Linux lists the name and features in `cpuinfo`. Elsewhere, the features are those that numpy found."""
    listed: dict[str, str] = {}
    with suppress(OSError):
        listed = dict(re.findall(r"^(.+?)\s*: (.+)$", cpuinfo.read_text(errors="replace"), re.M))
    features = list(filter(CPU_FEATURES.fullmatch, listed.get("flags", listed.get("Features", "")).split()))
    if not features:
        found = np.show_config(mode="dicts").get("SIMD Extensions", {})
        features = [*found.get("baseline", ()), *found.get("found", ())]
    name = listed.get("model name") or _mac_cpu_name() or platform.processor() or platform.machine()
    return f"{name}, {os.cpu_count()} logical cores, {' '.join(features) or 'features unknown'}"


def _mac_cpu_name() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True, timeout=5).strip()
    return ""


def _versions() -> str:
    installed = {(found.name or "").lower().replace("_", "-"): found for found in metadata.distributions()}
    return ", ".join(f"{name} {installed[name].version}" for name in sorted(installed) if PACKAGES.fullmatch(name))


def _source(spec: ModelSpec) -> str:
    if spec.is_local or not HUB_ID.fullmatch(spec.source):
        return (
            f"a local {'GGUF' if is_gguf(spec.source) else 'GGML'} file"
            if is_model_file(spec.source)
            else "a local folder"
        )
    return f"{spec.source} ({Path(spec.file).name})" if spec.file else spec.source


def _settings(spec: ModelSpec) -> list[str]:
    values = {key: getattr(spec, key) for key in SETTINGS} | {f"layers.{rule}": to for rule, to in spec.layers.items()}
    values |= {key: value for key, value in spec.sampling.items() if key != "stop"}
    shown = [f"{key} {value}" for key, value in values.items() if value is not None]
    return shown + [f"own {key}" for key in FILE_SETTINGS if getattr(spec, key)]


def _score(trial: Trial) -> str:
    if not trial.answered:
        return f"skipped, {trial.remarks}"
    right = " ".join(str(attempt.right) for attempt in trial.attempts)
    parts = [f"{trial.accuracy.right}/{trial.accuracy.count} ({right})", f"{trial.seconds:.1f} s each", trial.remarks]
    return ", ".join(filter(None, [*parts, "default" * trial.is_default]))
