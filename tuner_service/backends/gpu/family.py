"""Candidates as columns of numbers, since a space has too many to make a dict of each at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tuner_service.records import Knobs

Column = NDArray[Any]
Columns = dict[str, Column]


@dataclass(frozen=True)
class Family:
    """The points of one way to lower an op, the cheapest first."""

    fixed: Knobs
    columns: Columns
    cost: Column
    """On a log scale."""
    info: Callable[[Knobs], Any]
    """Makes a point's `compilation_info`."""
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For the columns that hold positions in a list of names."""
    handicap: float = 0
    """Against other families. With each unit, its points lie e times further apart."""
    thinning: float = 1
    """Above 1, its points also grow rarer down the list."""

    def knobs(self, row: int) -> Knobs:
        values = {name: column.item(row) for name, column in self.columns.items()}
        return self.fixed | values | {k: names[values[k]] for k, names in self.labels.items()}

    def closest(self, knobs: Knobs, among: int = 2000) -> Knobs:
        """In doublings. Cost counts too, since what suits one shape may waste most of another."""
        gaps = self.cost[:among] / 2
        for name, column in self.columns.items():
            wanted = knobs.get(name)
            if isinstance(wanted, int):
                gaps += 2 * np.abs(np.log2((column[:among] + 1) / (wanted + 1)))
            elif wanted in self.labels.get(name, ()):
                gaps += 2 * (column[:among] != self.labels[name].index(wanted))
        return self.knobs(int(gaps.argmin()))


def table(names: str, rows: Sequence[Sequence[int]]) -> Columns:
    words = names.split()
    return dict(zip(words, np.array(rows, np.int64).reshape(-1, len(words)).T, strict=True))


def pick(columns: Columns, rows: Column | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def cross(left: Columns, right: Columns) -> Columns:
    ours, theirs = np.indices([len(next(iter(each.values()))) for each in (left, right)])
    return pick(left, ours.ravel()) | pick(right, theirs.ravel())


def stack(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def cheapest(columns: Columns, cost: Column, most: int | None = None) -> tuple[Columns, Column]:
    order = np.argsort(cost, kind="stable")[:most]
    return pick(columns, order), cost[order]


def repeats(cost: Column, *keys: Column) -> Column:
    """For each row, how many cheaper ones have the same keys."""
    order = np.lexsort((cost, *keys))
    places = np.arange(len(order))
    starts = np.any([np.diff(key[order], prepend=-1) != 0 for key in keys], axis=0)
    counts = np.empty_like(places)
    counts[order] = places - np.maximum.accumulate(np.where(starts, places, 0))
    return counts


class Points(Sequence[Knobs]):
    """Families take turns, so that the top of the list has some of each."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families
        places = [(1 + np.arange(len(f.cost))) ** f.thinning * np.exp(f.handicap) for f in families]
        self._starts = np.cumsum([0, *map(len, places)])
        self._order = np.argsort(np.concatenate([[], *places]), kind="stable")
        self._owners = np.searchsorted(self._starts, self._order, side="right") - 1

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> Knobs: ...
    @overload
    def __getitem__(self, index: slice) -> list[Knobs]: ...
    def __getitem__(self, index: int | slice) -> Knobs | list[Knobs]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        owner = int(self._owners[index])
        return self._families[owner].knobs(self._order[index] - self._starts[owner])

    def __iter__(self) -> Iterator[Knobs]:
        return iter(self._all)

    @cached_property
    def _all(self) -> list[Knobs]:
        return self[:]
