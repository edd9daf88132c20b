"""What a problem's size means for the host and for the timing."""

from pathlib import Path

import psutil

from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import Target
from tuner_service.runner.cases import memory_needed

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_FLOPS_PER_CALL = 10**11
_MAX_REPEAT = 100


def check_memory(conv: Conv) -> None:
    needed, available = memory_needed(conv), psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        available = min(available, int(limit))
    if needed > available:
        raise TunerError(
            f"this problem needs about {needed / 2**30:,.1f} GiB of memory to be checked, "
            f"and this worker has {available / 2**30:,.1f} GiB free"
        )


def dispatch_repeat(conv: Conv, target: Target, software: bool = False) -> int:
    """A GPU call costs tens of microseconds, so a short kernel runs many times in each."""
    if target.backend == "cpu" or software:
        return 1
    # Per byte moved, a GPU has time for some hundred operations.
    work = conv.flops + 100 * sum(operand.bytes for operand in conv.operands)
    return max(1, min(_FLOPS_PER_CALL // work, _MAX_REPEAT))
