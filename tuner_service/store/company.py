"""The jobs of a batch with a total budget, which a worker runs together."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tuner_service.problem import Conv

from .sql import Now
from .tables import batch_jobs, batches, jobs, problems, workers


@dataclass(frozen=True)
class Member:
    job_id: str
    conv: Conv
    count: int
    is_free: bool
    """Queued, and no other batch wants it with a budget of its own."""


def of_job(db: sa.Connection, job_id: str) -> tuple[float, Sequence[Member]] | None:
    """The total budget that a job shares, and all that it is for. None if it has its own."""
    holding = sa.select(batches).join(batch_jobs).where(~batches.c.cancelled)
    found = db.execute(holding.where(batch_jobs.c.job_id == job_id).order_by(batches.c.created_at))
    if not (rows := found.all()) or any(row.total_budget_s is None for row in rows):
        return None
    other = batch_jobs.alias()
    apart = sa.select(other).join(batches).where(other.c.job_id == jobs.c.id, ~batches.c.cancelled)
    free = (jobs.c.state == "queued") & ~apart.where(batches.c.total_budget_s.is_(None)).exists()
    query = sa.select(jobs.c.id, problems.c.problem, batch_jobs.c["count"], free)
    query = query.join_from(batch_jobs, jobs).join(problems)
    listed = db.execute(query.where(batch_jobs.c.batch_id == rows[0].id, ~jobs.c.cached))
    members = [Member(id_, Conv.from_json(data), count, free) for id_, data, count, free in listed]
    return rows[0].total_budget_s, members


def idle_workers(db: sa.Connection, target_id: str) -> int:
    """The live ones that take this target's jobs, and have none."""
    busy = sa.select(jobs).where(jobs.c.state == "running", jobs.c.worker_id == workers.c.id)
    live = workers.c.target_id == target_id, workers.c.expires_at > Now(), ~workers.c.local
    return db.execute(sa.select(sa.func.count()).where(*live, ~busy.exists())).scalar_one()
