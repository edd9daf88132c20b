"""Times calls, and notices when the system gave the processor to someone else meanwhile."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_WAITING_SHARE = 0.1
_WAKE_UP_S = 30e-6
"""What a thread waits for its processor in each call, even on an idle host."""


class Sample(NamedTuple):
    seconds: float
    """Of one call."""
    disturbed: bool = False
    waited_s: float = 0
    """For a processor, in that call."""


Sampler = Callable[[int], Sample]
"""Makes so many calls."""


def on_this_thread(call: Callable[[], object]) -> Sampler:
    """For work that never leaves the caller's thread: that thread's clock stops while it is out."""

    def sample(calls: int) -> Sample:
        started = time.thread_time()
        wall_s = _seconds(call, calls)
        own_s = min(wall_s, time.thread_time() - started or wall_s)
        return Sample(own_s / calls, waited_s=(wall_s - own_s) / calls)

    return sample


def on_the_wall(call: Callable[[], object]) -> Sampler:
    """For work that waits for other threads or a GPU. Lost time cannot be taken out of it."""

    def sample(calls: int) -> Sample:
        before = _waits()
        wall_s = _seconds(call, calls)
        waited_s = max((s - before.get(thread, 0) for thread, s in _waits().items()), default=0)
        return Sample(wall_s / calls, waited_s > _WAITING_SHARE * wall_s + _WAKE_UP_S * calls)

    return sample


def _seconds(call: Callable[[], object], calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        call()
    return time.perf_counter() - started


def _waits() -> dict[Path, float]:
    """How long each thread has been ready to run, but without a processor."""
    waits = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            waits[path] = int(path.read_bytes().split()[1]) / 1e9
    return waits
