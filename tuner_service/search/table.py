"""A space as columns of small codes, and the distance between its points."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tuner_service.records import Knobs

Floats = NDArray[np.floating]
Rows = NDArray[np.intp]
Value = int | str | None
"""None where a point lacks the knob."""

_OTHER_STRING = 16.0
_ABSENT = 2.0


def log_size(value: float) -> float:
    """log2, continued so that 0 lies one step below 1 and negative values below that."""
    return math.log2(value) if value >= 1 else -1 - math.log2(1 - value)


def _gap(a: Value, b: Value) -> float:
    if a == b:
        return 0.0
    if a is None or b is None:
        return _ABSENT
    if isinstance(a, str) or isinstance(b, str):
        return _OTHER_STRING
    return abs(log_size(a) - log_size(b))


class Table:
    """`levels[k][codes[k, row]]` is the value of the knob `names[k]` in a row."""

    def __init__(self, points: Sequence[Knobs]) -> None:
        self.names = sorted(set(chain.from_iterable(points)))
        self.levels: list[list[Value]] = []
        self.codes = np.empty((len(self.names), len(points)), dtype=np.int32)
        for name, codes in zip(self.names, self.codes, strict=True):
            column = [point.get(name) for point in points]
            code = {value: i for i, value in enumerate(dict.fromkeys(column))}
            codes[:] = np.fromiter(map(code.__getitem__, column), np.int32, len(column))
            self.levels.append(list(code))

    def distances(self, knobs: Knobs) -> Floats:
        """From every row to `knobs`, in doublings."""
        total = np.zeros(self.codes.shape[1])
        for name, levels, codes in zip(self.names, self.levels, self.codes, strict=True):
            total += np.array([_gap(level, knobs.get(name)) for level in levels])[codes]
        return total

    def changes(self, row: int) -> Rows:
        """In how many knobs every row differs from this one."""
        count: Rows = (self.codes != self.codes[:, [row]]).sum(axis=0, dtype=np.int16)
        return count


def nearest(points: Sequence[Knobs], knobs: Knobs) -> int:
    """The member closest to knobs from another space; of equals, the first."""
    if not points:
        raise ValueError("an empty space has no nearest point")
    return int(Table(points).distances(knobs).argmin())
