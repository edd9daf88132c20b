"""The first trials, which are chosen before there is anything to learn from."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tuner_service.records import Knobs

from .table import Table

_FROM_THE_TOP = 4
_MAX_FAMILIES = 8
_DRAWS = 4


def opening(
    table: Table,
    free: NDArray[np.bool_],
    rng: np.random.Generator,
    ordered: bool,
    hints: Sequence[Knobs],
) -> Iterator[int]:
    """Rows that deserve a trial whatever the model says. `free` is read as it changes."""
    for hint in hints:
        yield int(table.distances(hint).argmin())
    if ordered:
        yield 0
        while np.count_nonzero(~free) < _FROM_THE_TOP:
            yield spread(table, free, rng, ordered)
    families = (table.codes[knob] == code for knob, code in _families(table))
    untried = (np.flatnonzero(family) for family in families if free[family].all())
    for members in islice(untried, _MAX_FAMILIES):
        yield int(members[0] if ordered else rng.choice(members))


def spread(table: Table, free: NDArray[np.bool_], rng: np.random.Generator, ordered: bool) -> int:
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
