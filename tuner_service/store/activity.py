"""Narrow rows about many jobs or trials, for pages that sum or plot them."""

from collections.abc import Sequence

import sqlalchemy as sa

from .gains import BEST_US
from .sql import Row
from .tables import batch_jobs, jobs, trials, winners

# From two columns where they determine it: parsing 10,000 documents would be most of the query.
_BEST_US = sa.case(
    (winners.c.speedup > 1.01, winners.c.saved_us / (winners.c.speedup - 1)), else_=BEST_US
)


def layers(db: sa.Connection, batch_id: str) -> Sequence[Row]:
    """Each job of a batch with the times of its final race, if it has had one."""
    query = sa.select(
        batch_jobs.c.position,
        batch_jobs.c["count"].label("occurs"),
        jobs.c.state,
        winners.c.saved_us,
        winners.c.speedup,
        _BEST_US.label("best_us"),
    )
    query = query.join_from(batch_jobs, jobs).outerjoin(winners, winners.c.id == jobs.c.winner_id)
    query = query.where(batch_jobs.c.batch_id == batch_id)
    return db.execute(query.order_by(batch_jobs.c.position)).all()


def trials_of(db: sa.Connection, job_id: str) -> Sequence[Row]:
    names = "number", "status", "knobs", "median_us", "spread_us", "message", "compile_s"
    query = sa.select(*(trials.c[name] for name in names), trials.c.resources)
    return db.execute(query.where(trials.c.job_id == job_id).order_by(trials.c.number)).all()
