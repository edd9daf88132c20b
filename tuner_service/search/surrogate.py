import numpy as np

from .strategy import Strategy
from .table import Table


class SurrogateSearch(Strategy):
    """Hints, then the prior, in turns with moves round the best point."""

    def _choose(self) -> int:
        free = np.flatnonzero(self._free)
        taken = len(self._free) - len(free)
        timed = {row: time for row, time in self._times.items() if time}
        if taken < len(self._hints):
            centre = self._hints[taken]
        elif taken >= 10 and taken % 2 and timed:
            centre = self._points[min(timed, key=timed.__getitem__)]
        else:
            return int(free[0] if self._ordered else self._rng.choice(free))
        return int(free[Table(self._points).distances(centre)[free].argmin()])
