"""Gives a layer's call the caches that it finds in a model."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .stopwatch import Sample, Sampler

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_USUAL_BYTES, _MOST_BYTES = 32 * 2**20, 96 * 2**20
_LINE_WORDS = 8


def with_cold_filter(sampler: Sampler, activations: Sequence[Any]) -> Sampler:
    """The other layers have evicted the filter, and have just written or read these buffers."""
    arrays = [x.map().asarray([x.byte_length()], np.dtype(np.uint8)) for x in activations]

    def sample(calls: int) -> Sample:
        _other_weights()[::_LINE_WORDS].max()
        for array in arrays:
            array.max()
        return sampler(1)

    return sample


@cache
def _other_weights() -> Any:
    """Half as much again as the largest cache holds."""
    sizes = (1024 * int(x.read_text().strip().rstrip("K")) for x in _CACHES.glob("index*/size"))
    return np.ones(min(max(sizes, default=_USUAL_BYTES) * 3 // 2, _MOST_BYTES) // 8, np.int64)
