"""What the current winners gained, as the dashboard lists and counts it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import sqlalchemy as sa

from tuner_service.schemas.winners import WinnerSort

from .listing import SORT, WinnerFilter, conditions
from .sql import Row
from .tables import problems, targets, winners
from .winners import CURRENT

BEST_US = winners.c.detail["best", "median_us"].as_float()


@dataclass(frozen=True)
class Spread:
    total: int
    median: float
    counts: list[int]
    """Of speedups below the first edge, between each two, and from the last one up."""


def spread(db: sa.Connection, edges: Sequence[float]) -> Spread | None:
    """Of gains over IREE's default. Each query reads only a range of the index of speedups."""
    speedup, counted = winners.c.speedup, CURRENT & (winners.c.default_status == "ok")
    count = sa.select(sa.func.count()).where(counted)
    counts = [
        db.execute(count.where(speedup >= low, speedup < high)).scalar_one()
        for low, high in pairwise([0, *edges, sys.float_info.max])
    ]
    if not (total := sum(counts)):
        return None
    ordered = sa.select(speedup).where(counted).order_by(speedup)
    middle = db.scalars(ordered.offset((total - 1) // 2).limit(2 - total % 2)).all()
    return Spread(total, fmean(middle), counts)


def per_target(db: sa.Connection, wanted: WinnerFilter) -> dict[str, int]:
    query = sa.select(winners.c.target_id, sa.func.count()).where(*_where(db, wanted))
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
    # The sum hides the sort's own index, from which a filter would have to look up every row.
    by = SORT[sort] if wanted == WinnerFilter() else SORT[sort] + 0
    order = [column.desc() if descending else column for column in (by, winners.c.id)]
    query = sa.select(winners.c.id).where(*_where(db, wanted)).order_by(*order)
    return db.scalars(query.offset(offset).limit(limit)).all()


def keys(db: sa.Connection, wanted: WinnerFilter) -> Sequence[str]:
    return db.scalars(sa.select(winners.c.problem_key).where(*_where(db, wanted))).all()


def rows(db: sa.Connection, chosen: Sequence[str]) -> list[Row]:
    """In the order of the ids, of which there may be a thousand."""
    own = "id", "target_id", "status", "speedup", "saved_us", "flops", "created_at"
    query = sa.select(
        *(winners.c[name] for name in (*own, "default_status", "settled", "generator")),
        winners.c.detail["baseline", "median_us"].as_float().label("baseline_us"),
        BEST_US.label("best_us"),
        winners.c.detail["knobs"].label("knobs"),
        problems,
    )
    query = query.join_from(winners, problems).where(winners.c.id.in_(chosen))
    found = {row.id: row for row in db.execute(query)}
    return [found[each] for each in chosen]


def _where(db: sa.Connection, wanted: WinnerFilter) -> list[sa.ColumnElement[bool]]:
    # True of every row, but it leads SQLite to the index that holds all that is filtered.
    anywhere = (
        [winners.c.target_id.in_(sa.select(targets.c.id))] if wanted != WinnerFilter() else []
    )
    return [*conditions(db, wanted), *anywhere]
