"""The processors that this process may run on."""

import os
import sys
from pathlib import Path


def usable_cpus() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def physical_cores() -> int:
    return len(set(map(_siblings, usable_cpus())))


def _siblings(cpu: int) -> str:
    listed = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return listed.read_text() if listed.exists() else str(cpu)
