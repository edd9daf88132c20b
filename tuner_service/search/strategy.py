"""The ask/tell interface, and random search as its simplest case."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tuner_service.records import Knobs


class Strategy(ABC):
    """Hands out each row of a space at most once. A subclass says which comes next."""

    def __init__(
        self,
        points: Sequence[Knobs],
        *,
        seed: int = 0,
        ordered: bool = True,
        hints: Sequence[Knobs] = (),
    ) -> None:
        """`ordered` points have the most promising first. `hints` won similar problems."""
        self._rng = np.random.default_rng(seed % 2**64)  # NumPy refuses a negative seed.
        self._free = np.ones(len(points), dtype=bool)
        self._pending: list[int] = []
        self._times: dict[int, float | None] = {}

    def ask(self) -> int | None:
        """A row that was never asked or told, or None when there is none left."""
        if not self._free.any():
            return None
        index = self._choose()
        self._free[index] = False
        self._pending.append(index)
        return index

    def tell(self, index: int, time: float | None) -> None:
        """Record a row's time, in any one unit, or None if it failed. It need not be asked."""
        if not 0 <= index < len(self._free):
            raise IndexError(f"row {index} is outside a space of {len(self._free)} points")
        if index in self._pending:
            self._pending.remove(index)
        self._free[index] = False
        self._times[index] = usable(time)

    @property
    def converged(self) -> bool:
        """Whether so little is left to gain that the caller may stop."""
        return len(self._times) == len(self._free)

    @abstractmethod
    def _choose(self) -> int:
        """A free row. There is at least one."""


def usable(time: float | None) -> float | None:
    """No kernel takes zero or endless time, so such a reading counts as a failure."""
    return time if time is not None and 0 < time < math.inf else None


class RandomSearch(Strategy):
    """The baseline: uniform draws, blind to the prior, the hints and the times."""

    def _choose(self) -> int:
        return int(self._rng.choice(np.flatnonzero(self._free)))
