"""How many processors this process may keep busy. torch counts the node's, whatever a container's quota."""

import math
import os
from pathlib import Path


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The processors that the process may run on, or fewer if its cgroup has a quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        try:
            quota, period = (int(word) for file in files for word in (cgroup / file).read_text().split())
        except (OSError, ValueError):  # no such cgroup, or a quota of "max"
            continue
        if quota > 0:
            return min(cpus, math.ceil(quota / period))
    return cpus


def follow_cpu_quota() -> int:
    """Keep torch's threads within the quota, and return their number. `OMP_NUM_THREADS` can lower it."""
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), available_cpus()))
    return torch.get_num_threads()
