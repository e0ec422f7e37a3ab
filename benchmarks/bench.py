"""What the benchmarks share: the machine's description, random-weight models and pictures."""

import io
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from llm_lfm import roster
from llm_lfm.engine import drawings
from llm_lfm.engine.graphs.cpu_count import usable_cores
from llm_lfm.engine.store import entries, hub
from support import random_lfm3, random_models


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", facts)
    vectors = next(
        (label for flag, label in (("vnni", "VNNI"), ("avx2", "AVX2 only")) if flag in facts), platform.machine()
    )
    return f"{name[1] if name else platform.processor()} ({vectors}), {usable_cores()} threads"


def random_450m() -> Path:
    return _random("lfm-450m-random", random_models.write_lfm, random_models.LFM_450M)


def random_1_6b() -> Path:
    wider = {"width": 2048, "inner": 8192, "heads": 32}
    tower = {"vision_width": 1152, "vision_inner": 4304, "vision_layers": 27, "vision_heads": 16}
    return _random("lfm-1.6b-random", random_models.write_lfm, replace(random_models.LFM_450M, **wider, **tower))


def random_lfm3_2b() -> Path:
    return _random("lfm3-vl-2b-random", random_lfm3.write_lfm3, random_lfm3.LFM3_2B)


def _random(name: str, write: Callable[..., Path], sizes: object) -> Path:
    """A model of a published architecture and size, with random weights. It is written on first use."""
    folder = entries.root() / "benchmark" / name
    if not folder.exists():  # It gets its name only when it is whole, in case the writing is interrupted.
        write(folder.with_name(f"{name}.partial"), sizes).rename(folder)
    return folder


def smolvlm_with_five_views() -> Path:
    """Real SmolVLM weights, set to make five views of a photo.

    With the published settings, every engine would enlarge a photo to 17 views. llama.cpp cannot use just one view.
    """
    folder = entries.root() / "benchmark" / "smolvlm-five-views"
    if not folder.exists():
        shutil.copytree(hub.download(roster.BUILT_IN["smolvlm"])[0], folder)
        settings = {"size": {"longest_edge": 1024}}
        random_models.edit_json(folder / "preprocessor_config.json", lambda content: content.update(settings))
    return folder


def photo(width: int, height: int, number: int = 0) -> bytes:
    """A JPEG file. Each `number` gives different pixels, so the picture is never found in a cache."""
    picture = drawings.busy_scene().rotate(number * 1.7 + 1).resize((width, height))
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def memory_mib(field: str) -> float:
    """This process's resident memory: `field` is "VmRSS" for the current size, or "VmHWM" for the peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
