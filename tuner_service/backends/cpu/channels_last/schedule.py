"""Which tasks each layer of a chain runs in each band, and where its result lies meanwhile."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..microkernel import LINE
from .tasks import Footprint, Ints


class Schedule(NamedTuple):
    """By workgroup, band and layer. The last three lack the last layer, which has no window."""

    first: Ints
    end: Ints
    """Of the tasks."""
    base: Ints
    """The offset in the layer's result at which its window starts."""
    moved: Ints
    kept: Ints
    """Ahead of its tasks, so many elements slide by `moved` to the window's start."""
    windows: list[int]
    """Their sizes."""


def schedule(
    layers: Sequence[tuple[Footprint, Footprint]], workgroups: int, bands: int
) -> Schedule:
    """The last layer's tasks are shared evenly. Each other layer runs what the next one lacks.

    So a workgroup runs no task twice, and two run the same ones only at their edges.
    """
    cuts = np.arange(workgroups * bands + 1) * len(layers[-1][0].start) // (workgroups * bands)
    ranges = [(cuts[:-1].reshape(workgroups, bands), cuts[1:].reshape(workgroups, bands))]
    bases, tops = [], []
    for (_, written), (read, _) in zip(layers[-2::-1], layers[:0:-1], strict=True):
        first, end = ranges[-1]
        start, stop = _at(read.start, first), np.where(end > first, _at(read.end, end - 1), 0)
        first = np.searchsorted(written.end, start, "right")
        end = np.maximum.accumulate(np.searchsorted(written.start, stop).clip(first), axis=1)
        first = first.clip(_before(end, 0))
        base = np.minimum(start, _at(written.start, first)) // LINE * LINE
        ranges.append((first, end))
        bases.append(base)
        tops.append(_at(written.end, (end - 1).clip(0)).clip(base))
    first, end = (np.stack(each[::-1], -1) for each in zip(*ranges, strict=True))
    base, top = (np.stack(each[::-1], -1) for each in (bases, tops))
    # Whole vectors slide, so the last may reach past the end.
    windows = ((top - base).max((0, 1)) // LINE + 2) * LINE
    moved, kept = base - _before(base, base[:, :1]), (_before(top, 0) - base).clip(0)
    return Schedule(first, end, base, moved, kept * (moved > 0), windows.tolist())


def _at(offsets: Ints, tasks: Ints) -> Ints:
    return offsets.take(tasks, mode="clip")


def _before(values: Ints, at_first: Ints | int) -> Ints:
    """Those of the band before."""
    earlier = np.roll(values, 1, axis=1)
    earlier[:, :1] = at_first
    return earlier
