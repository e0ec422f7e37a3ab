"""Refuse a conversion that cannot fit on the disk, before minutes are spent on it."""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path

from lfm_tasks import ModelError

from .checkpoint import Checkpoint


def needed_bytes(checkpoint: Checkpoint) -> int:
    """The size of the fp32 graphs and of a 16-bit embedding table. Each final graph overwrites its fp32 one."""
    counts = {name: math.prod(tensor.shape) for name, tensor in checkpoint.tensors.items()}
    table = sum(count for name, count in counts.items() if name.endswith("embed_tokens.weight"))
    in_graphs = sum(counts.values()) - (table if "lm_head.weight" in checkpoint else 0)
    return 4 * in_graphs + 2 * table


def calibration_bytes(input_widths: Iterable[int]) -> int:
    """The size of the layers' covariances. Their files are mapped, so a full disk would kill the process."""
    return sum(4 * width**2 for width in input_widths)


def require_disk_space(work: str, needed: int, target: Path) -> None:
    disk = shutil.disk_usage(target)
    if disk.total and disk.free < needed:  # Some network file systems report no size at all.
        raise ModelError(
            f"{work} this model needs {needed / 2**20:,.0f} MiB of disk space for a while, and {target.parent} has "
            f"{disk.free / 2**20:,.0f} MiB free. Free some space, or set LLM_LFM_CACHE to another folder."
        )
