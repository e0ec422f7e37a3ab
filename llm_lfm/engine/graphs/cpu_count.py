"""Choose how many threads the runtime uses."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(system: Path = Path("/sys")) -> int:
    """Count the physical cores that this process may use, within its container's quota. 0 lets the runtime decide."""
    if not hasattr(os, "sched_getaffinity"):
        return 0
    cores = set()
    for cpu in os.sched_getaffinity(0):
        try:
            cores.add((system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text())
        except OSError:
            cores.add(str(cpu))
    return max(1, int(min(len(cores), _quota(system / "fs/cgroup"))))


def _quota(cgroup: Path) -> float:
    with suppress(OSError, ValueError):  # cgroup v2. Its "max" means no limit, and raises ValueError.
        allowed, period = (cgroup / "cpu.max").read_text().split()
        return int(allowed) / int(period)
    with suppress(OSError, ValueError):
        v1_allowed = int((cgroup / "cpu/cpu.cfs_quota_us").read_text())
        if v1_allowed > 0:
            return v1_allowed / int((cgroup / "cpu/cpu.cfs_period_us").read_text())
    return math.inf
