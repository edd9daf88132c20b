"""Bayesian optimisation, after an initial design that needs no model."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tuner_service.records import Knobs

from .features import TOP_RANKS, Features
from .model import Model
from .strategy import Strategy, usable
from .table import Rows, Table

_INITIAL_TRIALS, _MIN_TIMED = 10, 3  # Rows taken, and times known, before the model takes over.
_FROM_THE_TOP, _MAX_FAMILIES, _DRAWS = 4, 8, 4
# A shortlist: random rows, rows near the best and near the runners-up, the last list's best.
_SAMPLED, _NEAR_BEST, _RUNNERS_UP, _NEAR_OTHER, _KEPT = 500, 300, 4, 50, 100
_NEIGHBOURS, _CENTRES = 2000, 64  # How many neighbours are remembered, and of how many rows.
_TRUST = 15.0  # With this many trials told, a gain is divided by the row's rank; later by a root.
_WORTHWHILE = 0.98  # A smaller step is likely to be noise.
_PATIENCE = 10  # Trials without a gain, times the log of the space's size.


class SurrogateSearch(Strategy):
    """Bayesian optimisation over a shortlist of rows, drawn at random and round the best ones."""

    def __init__(
        self,
        points: Sequence[Knobs],
        *,
        seed: int = 0,
        ordered: bool = True,
        hints: Sequence[Knobs] = (),
    ) -> None:
        super().__init__(points, seed=seed, ordered=ordered, hints=hints)
        self._ordered = ordered
        self._table = Table(points)
        self._model = Model(Features(self._table, ordered))
        self._initial = _initial_design(self._table, self._free, self._rng, ordered, tuple(hints))
        self._neighbours: dict[int, Rows] = {}
        self._kept: Rows = np.empty(0, dtype=np.intp)
        self._to_beat = np.inf
        self._timed_asks = self._stalled = 0

    def tell(self, index: int, time: float | None) -> None:
        asked = index in self._pending
        super().tell(index, time)
        if time := usable(time):
            self._timed_asks += asked
            if time < self._to_beat:
                self._to_beat, self._stalled = time * _WORTHWHILE, 0
            elif asked:  # Stored trials come in any order, so they show no stall.
                self._stalled += 1

    @property
    def converged(self) -> bool:
        # A search that improved late runs at least as long again.
        patience = max(_PATIENCE * math.log1p(len(self._free)), self._timed_asks / 2)
        return super().converged or self._stalled >= patience

    def _choose(self) -> int:
        for row in self._initial:
            if self._free[row]:
                return row
        timed = {row: time for row, time in self._times.items() if time}
        taken = len(self._times) + len(self._pending)
        if taken < _INITIAL_TRIALS or len(timed) < _MIN_TIMED:
            return _diverse_row(self._table, self._free, self._rng, self._ordered)
        leaders = sorted(timed, key=timed.__getitem__)[: 1 + _RUNNERS_UP]
        rows = self._shortlist(leaders)
        gains = self._model.gains(self._times, self._pending, rows)
        if self._ordered:
            # The prior's weight decays with the trials, and is flat above the best row's rank.
            ranks = np.maximum(rows, leaders[0]) + float(TOP_RANKS)
            gains = gains * ranks ** (-_TRUST / max(len(self._times), _TRUST))
        self._kept = rows[np.argsort(-gains, kind="stable")[:_KEPT]]
        return int(self._kept[0])

    def _shortlist(self, leaders: list[int]) -> Rows:
        free = np.flatnonzero(self._free)
        parts = [self._rng.choice(free, _SAMPLED), self._kept]
        parts.append(self._near(leaders[0], _NEAR_BEST))
        parts += [self._near(int(row), _NEAR_OTHER) for row in (*leaders[1:], *self._kept[:1])]
        if self._ordered:  # Evenly over the logarithm of the rank.
            parts.append(free[(len(free) ** self._rng.random(_SAMPLED)).astype(int) - 1])
        rows: Rows = np.unique(np.concatenate(parts))
        return np.extract(self._free[rows], rows)

    def _near(self, row: int, count: int) -> Rows:
        """Free rows that differ from a row in the fewest knobs, ties broken at random."""
        if row not in self._neighbours:
            if len(self._neighbours) == _CENTRES:
                self._neighbours.clear()
            keys = self._table.changes(row) + self._rng.random(len(self._free))
            rows = np.argpartition(keys, min(_NEIGHBOURS, len(keys) - 1))[:_NEIGHBOURS]
            self._neighbours[row] = rows[np.argsort(keys[rows])]
        rows = self._neighbours[row]
        return np.extract(self._free[rows], rows)[:count]


def _initial_design(
    table: Table,
    free: NDArray[np.bool_],
    rng: np.random.Generator,
    ordered: bool,
    hints: Sequence[Knobs],
) -> Iterator[int]:
    """The hints, the prior's top, and a row of each untried family. `free` changes meanwhile."""
    for hint in hints:
        yield int(table.distances(hint).argmin())
    if ordered:
        yield 0
        while np.count_nonzero(~free) < _FROM_THE_TOP:
            yield _diverse_row(table, free, rng, ordered)
    families = (table.codes[knob] == code for knob, code in _families(table))
    untried = (np.flatnonzero(family) for family in families if free[family].all())
    for members in islice(untried, _MAX_FAMILIES):
        yield int(members[0] if ordered else rng.choice(members))


def _diverse_row(
    table: Table, free: NDArray[np.bool_], rng: np.random.Generator, ordered: bool
) -> int:
    """A free row unlike the taken ones. With a prior it is from the top, which widens each time."""
    rows, taken = np.flatnonzero(free), np.flatnonzero(~free)
    if ordered:
        rows = rows[: int(2 * 1.6 ** min(len(taken), 30))]
    drawn = np.sort(rng.choice(rows, _DRAWS))
    unlike = (table.codes[:, drawn, None] != table.codes[:, None, taken]).sum(axis=0)
    return int(drawn[unlike.min(axis=1, initial=len(table.names)).argmax()])


def _families(table: Table) -> list[tuple[int, int]]:
    """The named values, as (knob, code). Knobs that every point has come first."""
    knobs = sorted(range(len(table.names)), key=lambda k: None in table.levels[k])
    return [
        (knob, code)
        for knob in knobs
        for code, level in enumerate(table.levels[knob])
        if isinstance(level, str)
    ]
