from collections.abc import Sequence

import numpy as np

from tuner_service.records import Knobs

from .features import Features
from .model import Model
from .opening import opening, spread
from .strategy import Strategy, usable
from .table import Rows, Table

_OPENING, _MIN_TIMED = 10, 3  # Rows taken, and times known, before the model takes over.
_LOCAL_EVERY = 4
# A shortlist: random rows, rows near the best and near the runners-up, the last list's best.
_SAMPLED, _NEAR_BEST, _RUNNERS_UP, _NEAR_OTHER, _KEPT = 500, 300, 4, 50, 100
_NEIGHBOURS = 2000
_TRUST = 15.0  # With this many trials told, a gain is divided by the row's rank; later by a root.
_PATIENCE, _WORTHWHILE = 70, 0.98


class SurrogateSearch(Strategy):
    """Bayesian optimisation over a shortlist of rows, mixed with moves round the best one."""

    def __init__(
        self, points: Sequence[Knobs], *, seed: int, ordered: bool, hints: Sequence[Knobs]
    ) -> None:
        super().__init__(points, seed=seed, ordered=ordered, hints=hints)
        self._ordered = ordered
        self._table = Table(points)
        self._model = Model(Features(self._table, ordered))
        self._opening = opening(self._table, self._free, self._rng, ordered, tuple(hints))
        self._neighbours: dict[int, tuple[Rows, Rows]] = {}
        self._kept: Rows = np.empty(0, dtype=np.intp)
        self._to_beat = np.inf
        self._fruitless = 0

    def tell(self, index: int, time: float | None) -> None:
        asked = index in self._pending
        super().tell(index, time)
        if time := usable(time):
            if time < self._to_beat:
                self._to_beat, self._fruitless = time * _WORTHWHILE, 0
            elif asked:  # Stored trials come in any order, so they show no stall.
                self._fruitless += 1

    @property
    def converged(self) -> bool:
        return super().converged or self._fruitless >= _PATIENCE

    def _choose(self) -> int:
        for row in self._opening:
            if self._free[row]:
                return row
        timed = {row: time for row, time in self._times.items() if time}
        taken = len(self._times) + len(self._pending)
        if taken < _OPENING or len(timed) < _MIN_TIMED:
            return spread(self._table, self._free, self._rng, self._ordered)
        leaders = sorted(timed, key=timed.__getitem__)[: 1 + _RUNNERS_UP]
        if taken % _LOCAL_EVERY == 0 and taken > 2 * _OPENING:
            rows, changes = self._near(leaders[0], _NEAR_BEST)
            if len(rows):
                return int(self._ranked(rows[changes == changes[0]])[0])
        self._kept = self._ranked(self._shortlist(leaders))[:_KEPT]
        return int(self._kept[0])

    def _shortlist(self, leaders: list[int]) -> Rows:
        free = np.flatnonzero(self._free)
        parts = [self._rng.choice(free, _SAMPLED), self._kept]
        parts.append(self._near(leaders[0], _NEAR_BEST)[0])
        parts += [self._near(int(row), _NEAR_OTHER)[0] for row in (*leaders[1:], *self._kept[:1])]
        if self._ordered:  # Evenly over the logarithm of the rank.
            parts.append(free[(len(free) ** self._rng.random(_SAMPLED)).astype(int) - 1])
        rows: Rows = np.unique(np.concatenate(parts))
        return np.extract(self._free[rows], rows)

    def _ranked(self, rows: Rows) -> Rows:
        """Most promising first. The prior's say fades as trials come in."""
        gains = self._model.gains(self._times, self._pending, rows)
        if self._ordered:
            gains = gains * (rows + 10.0) ** (-_TRUST / max(len(self._times), _TRUST))
        return rows[np.argsort(-gains, kind="stable")]

    def _near(self, row: int, count: int) -> tuple[Rows, Rows]:
        """Free rows that differ from a row in the fewest knobs, and in how many."""
        if row not in self._neighbours:
            changes = self._table.changes(row)
            keys = changes + self._rng.random(len(changes), dtype=np.float32) / 2
            rows = np.argpartition(keys, min(_NEIGHBOURS, len(keys) - 1))[:_NEIGHBOURS]
            rows = rows[np.argsort(keys[rows], kind="stable")]
            self._neighbours[row] = rows, changes[rows]
        rows, changes = self._neighbours[row]
        free = self._free[rows]
        return rows[free][:count], changes[free][:count]
