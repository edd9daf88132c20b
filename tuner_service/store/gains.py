"""What the current winners gained, as the dashboard lists and counts it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import sqlalchemy as sa

from tuner_service.schemas.winners import WinnerSort

from .listing import SORT, WinnerFilter, conditions
from .sql import Row
from .tables import problems, winners
from .winners import CURRENT

BASELINE_US = winners.c.detail["baseline", "median_us"].as_float()
BEST_US = winners.c.detail["best", "median_us"].as_float()


@dataclass(frozen=True)
class Spread:
    total: int
    median: float
    best: float
    counts: list[int]
    """Of speedups below the first edge, between each two, and from the last one up."""


def spread(db: sa.Connection, edges: Sequence[float]) -> Spread | None:
    """Reads only the index of speedups."""
    speedup = winners.c.speedup
    values = db.scalars(sa.select(speedup).where(CURRENT).order_by(speedup)).all()
    if not values:
        return None
    size = len(values)
    cuts = [0, *(bisect_left(values, edge) for edge in edges), size]
    median = (values[size // 2] + values[(size - 1) // 2]) / 2
    return Spread(size, median, values[-1], [high - low for low, high in pairwise(cuts)])


def per_target(db: sa.Connection, wanted: WinnerFilter) -> dict[str, int]:
    query = sa.select(winners.c.target_id, sa.func.count()).where(*conditions(db, wanted))
    return dict(db.execute(query.group_by(winners.c.target_id)).all())


def ids(
    db: sa.Connection,
    wanted: WinnerFilter,
    sort: WinnerSort,
    *,
    descending: bool = True,
    offset: int = 0,
    limit: int | None = None,
) -> Sequence[str]:
    order = [column.desc() if descending else column for column in (SORT[sort], winners.c.id)]
    query = sa.select(winners.c.id).where(*conditions(db, wanted)).order_by(*order)
    return db.scalars(query.offset(offset).limit(limit)).all()


def keys(db: sa.Connection, wanted: WinnerFilter) -> Sequence[str]:
    return db.scalars(sa.select(winners.c.problem_key).where(*conditions(db, wanted))).all()


def rows(db: sa.Connection, chosen: Sequence[str]) -> list[Row]:
    """In the order of the ids, of which there may be a thousand."""
    own = "id", "target_id", "status", "speedup", "saved_us", "flops", "created_at"
    query = sa.select(
        *(winners.c[name] for name in own),
        BASELINE_US.label("baseline_us"),
        BEST_US.label("best_us"),
        winners.c.detail["knobs"].label("knobs"),
        problems,
    )
    query = query.join_from(winners, problems).where(winners.c.id.in_(chosen))
    found = {row.id: row for row in db.execute(query)}
    return [found[each] for each in chosen]
