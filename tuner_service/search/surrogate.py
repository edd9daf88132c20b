import math
from collections.abc import Sequence

import numpy as np

from tuner_service.records import Knobs

from .features import TOP_RANKS, Features
from .model import Model
from .opening import opening, spread
from .strategy import Strategy, usable
from .table import Rows, Table

_OPENING, _MIN_TIMED = 10, 3  # Rows taken, and times known, before the model takes over.
# A shortlist: random rows, rows near the best and near the runners-up, the last list's best.
_SAMPLED, _NEAR_BEST, _RUNNERS_UP, _NEAR_OTHER, _KEPT = 500, 300, 4, 50, 100
_NEIGHBOURS, _CENTRES = 2000, 64  # How many neighbours are remembered, and of how many rows.
_TRUST = 15.0  # With this many trials told, a gain is divided by the row's rank; later by a root.
_WORTHWHILE = 0.98  # A smaller step is likely to be noise.
_PATIENCE = 10  # Fruitless trials for each factor of e in the size of the space.


class SurrogateSearch(Strategy):
    """Bayesian optimisation over a shortlist of rows, drawn at random and round the best ones."""

    def __init__(
        self, points: Sequence[Knobs], *, seed: int, ordered: bool, hints: Sequence[Knobs]
    ) -> None:
        super().__init__(points, seed=seed, ordered=ordered, hints=hints)
        self._ordered = ordered
        self._table = Table(points)
        self._model = Model(Features(self._table, ordered))
        self._opening = opening(self._table, self._free, self._rng, ordered, tuple(hints))
        self._neighbours: dict[int, Rows] = {}
        self._kept: Rows = np.empty(0, dtype=np.intp)
        self._to_beat = np.inf
        self._timed_asks = self._fruitless = 0

    def tell(self, index: int, time: float | None) -> None:
        asked = index in self._pending
        super().tell(index, time)
        if time := usable(time):
            self._timed_asks += asked
            if time < self._to_beat:
                self._to_beat, self._fruitless = time * _WORTHWHILE, 0
            elif asked:  # Stored trials come in any order, so they show no stall.
                self._fruitless += 1

    @property
    def converged(self) -> bool:
        # A search that was still gaining late gets as long again.
        patience = max(_PATIENCE * math.log1p(len(self._free)), self._timed_asks / 2)
        return super().converged or self._fruitless >= patience

    def _choose(self) -> int:
        for row in self._opening:
            if self._free[row]:
                return row
        timed = {row: time for row, time in self._times.items() if time}
        taken = len(self._times) + len(self._pending)
        if taken < _OPENING or len(timed) < _MIN_TIMED:
            return spread(self._table, self._free, self._rng, self._ordered)
        leaders = sorted(timed, key=timed.__getitem__)[: 1 + _RUNNERS_UP]
        rows = self._shortlist(leaders)
        gains = self._model.gains(self._times, self._pending, rows)
        if self._ordered:
            # The prior's say fades with the trials, and is void above the best row's rank.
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
