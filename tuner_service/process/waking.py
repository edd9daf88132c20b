"""How a thread wakes from waiting for others that use every core."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def without_preempting() -> Iterator[None]:
    """Meanwhile this thread does not take the core of a thread that wakes it.

    IREE's worker wakes the caller and then sets a flag, for which the caller spins. If it has
    taken that worker's core, it spins for a whole time slice.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    _set_policy(os.SCHED_BATCH)
    try:
        yield
    finally:
        _set_policy(os.SCHED_OTHER)


def _set_policy(policy: int) -> None:
    with suppress(OSError):  # A sandbox may refuse, which costs only time.
        os.sched_setscheduler(0, policy, os.sched_param(0))
