from collections.abc import Sequence

import numpy as np

from tuner_service.records import Knobs

from .strategy import usable
from .table import Table

_MIN_TRIALS = 8
_SWEEPS = 12
_SHRINK = 2.0


def importance(points: Sequence[Knobs], times: Sequence[float | None]) -> dict[str, float]:
    """Each knob's share of the explained spread of log time, largest first.

    The effects are fitted together, so a knob gets little credit for merely having been tried
    along with one that matters. Failed trials are left out.
    """
    timed = [(point, time) for point, time in zip(points, times, strict=True) if usable(time)]
    if len(timed) < _MIN_TRIALS:
        return {}
    table = Table([point for point, _ in timed])
    residual = np.log(np.array([time for _, time in timed], dtype=float))
    residual -= residual.mean()
    effects = np.zeros(table.codes.shape)
    for _ in range(_SWEEPS):
        for effect, codes in zip(effects, table.codes, strict=True):
            residual += effect
            effect[:] = (np.bincount(codes, residual) / (np.bincount(codes) + _SHRINK))[codes]
            residual -= effect
    spread = effects.var(axis=1)
    if spread.sum() < 1e-12:
        return {}
    return {
        table.names[k]: float(spread[k] / spread.sum())
        for k in np.argsort(-spread, kind="stable")
        if len(table.levels[k]) > 1
    }
