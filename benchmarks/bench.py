"""What the benchmarks share: the machine's description, random-weight models and pictures."""

import io
import os
import platform
import re
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from llm_lfm.engine import drawings, store
from llm_lfm.engine.cores import usable_cores
from support import random_models


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", facts)
    vectors = next(
        (label for flag, label in (("vnni", "VNNI"), ("avx2", "AVX2 only")) if flag in facts), platform.machine()
    )
    return f"{name[1] if name else platform.processor()} ({vectors}), {usable_cores()} threads"


def random_450m() -> Path:
    """LFM2.5-VL-450M's shapes with random weights, written once."""
    folder = store.root() / "benchmark" / "lfm-450m-random"
    if not (folder / "model.safetensors").exists():
        random_models.write_lfm(folder, random_models.LFM_450M)
    return folder


def photo(width: int, height: int, number: int = 0) -> bytes:
    """A JPEG file. Each number gives other pixels, so that no cache can answer for it."""
    picture = drawings.busy_scene().rotate(number * 5 + 1).resize((width, height))
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def memory_mib(field: str) -> float:
    """VmRSS is resident now; VmHWM is the peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
