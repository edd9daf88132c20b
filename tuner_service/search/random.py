import numpy as np

from .strategy import Strategy


class RandomSearch(Strategy):
    """The baseline: uniform draws, blind to the prior, the hints and the times."""

    def _choose(self) -> int:
        return int(self._rng.choice(np.flatnonzero(self._free)))
