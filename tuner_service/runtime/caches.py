"""Gives a layer's call the caches that it finds in a model."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .stopwatch import Sample, Sampler

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_USUAL_BYTES, _MOST_BYTES = 32 * 2**20, 96 * 2**20
_LINE_WORDS = 8
_LONG_CALL_S = 0.02
"""Such a call loses next to nothing to the first reading of its filter."""


def with_cold_filter(sampler: Sampler, twin: Sampler) -> Sampler:
    """`twin` runs on the same tensors, but with another copy of the filter.

    So it leaves the activations and the runtime's own code where the layer before would.
    """
    last = Sample(0)

    def sample(calls: int) -> Sample:
        nonlocal last
        if last.seconds < _LONG_CALL_S:
            _other_weights()[::_LINE_WORDS].max()
            twin(1)
        return (last := sampler(1))

    return sample


@cache
def _other_weights() -> Any:
    """Half as much again as the largest cache holds."""
    sizes = (1024 * int(x.read_text().strip().rstrip("K")) for x in _CACHES.glob("index*/size"))
    return np.ones(min(max(sizes, default=_USUAL_BYTES) * 3 // 2, _MOST_BYTES) // 8, np.int64)
