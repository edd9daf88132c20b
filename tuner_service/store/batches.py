"""Batches. Several can share one job, so a batch's state is derived from its jobs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tuner_service.problem import Conv
from tuner_service.records import Options
from tuner_service.records.outcome import new_id
from tuner_service.schemas.base import Page
from tuner_service.schemas.errors import Conflict, NotFound
from tuner_service.schemas.jobs import LIVE, BatchProgress, BatchSummary, BatchView, Kind, State

from . import jobs as job_queries
from . import paging, workers
from .sql import Now, Row
from .tables import batch_jobs, batches, jobs, problems


@dataclass(frozen=True)
class Member:
    job_id: str
    conv: Conv
    count: int
    is_free: bool
    """Queued, and no other batch wants it with a budget of its own."""


def create(db: sa.Connection, target_id: str, kind: Kind, priority: int, **rest: Any) -> str:
    row = {"id": new_id(), "target_id": target_id, "kind": kind, "priority": priority} | rest
    db.execute(batches.insert().values(created_at=Now(), **row))
    return str(row["id"])


def update(db: sa.Connection, batch_id: str, **values: Any) -> None:
    db.execute(batches.update().where(batches.c.id == batch_id).values(values))


def repeated(db: sa.Connection, idempotency_key: str, request_digest: str) -> str | None:
    """The batch that an earlier request with this key made."""
    row = db.execute(batches.select().where(batches.c.idempotency_key == idempotency_key)).first()
    if row and row.request_digest != request_digest:
        raise Conflict("Idempotency-Key: it was already used for a different request")
    return row.id if row else None


def row(db: sa.Connection, batch_id: str) -> Row:
    if found := db.execute(batches.select().where(batches.c.id == batch_id)).first():
        return found
    raise NotFound(f"no batch has the id {batch_id[:80]!r}")


def holding(db: sa.Connection, job_id: str) -> Sequence[Row]:
    """The batches that a job belongs to, the oldest first."""
    query = batches.select().join(batch_jobs).where(batch_jobs.c.job_id == job_id)
    return db.execute(query.order_by(batches.c.created_at)).all()


def options_by_key(db: sa.Connection, batch_id: str) -> dict[str, Options]:
    query = sa.select(jobs.c.problem_key, jobs.c.options).join(batch_jobs)
    found = db.execute(query.where(batch_jobs.c.batch_id == row(db, batch_id).id))
    return {key: Options(**options) for key, options in found}


def shared_budget(db: sa.Connection, job_id: str) -> tuple[float, Sequence[Member]] | None:
    """The total budget that a job shares, and all of its jobs. None if the job has its own."""
    rows = [batch for batch in holding(db, job_id) if not batch.cancelled]
    if not rows or any(batch.total_budget_s is None for batch in rows):
        return None
    other = batch_jobs.alias()
    apart = sa.select(other).join(batches).where(other.c.job_id == jobs.c.id, ~batches.c.cancelled)
    free = (jobs.c.state == "queued") & ~apart.where(batches.c.total_budget_s.is_(None)).exists()
    query = sa.select(jobs.c.id, problems.c.problem, batch_jobs.c["count"], free)
    query = query.join_from(batch_jobs, jobs).join(problems)
    listed = db.execute(query.where(batch_jobs.c.batch_id == rows[0].id, ~jobs.c.cached))
    members = [Member(id_, Conv.from_json(data), count, free) for id_, data, count, free in listed]
    return rows[0].total_budget_s, members


def owned_by(db: sa.Connection, worker_id: str) -> Sequence[str]:
    return db.scalars(sa.select(batches.c.id).where(batches.c.owner_id == worker_id)).all()


def summary(db: sa.Connection, batch_id: str) -> BatchSummary:
    return _summaries(db, [row(db, batch_id)])[0]


def get(db: sa.Connection, batch_id: str, only: State | None = None) -> BatchView:
    # The state is read first: if the batch has ended, its jobs have too.
    return BatchView(**dict(summary(db, batch_id)), jobs=job_queries.of_batch(db, batch_id, only))


def page(db: sa.Connection, limit: int = 100, cursor: str | None = None) -> Page[BatchSummary]:
    order = batches.c.created_at, batches.c.id
    rows, more = paging.page(db, batches.select(), order, limit, cursor, descending=True)
    return Page[BatchSummary](items=_summaries(db, rows), next=more)


def _counts(db: sa.Connection, ids: Sequence[str]) -> dict[str, dict[str, int]]:
    """Each batch's jobs by state. Most have succeeded, so only the others are looked up."""
    batch, count = batch_jobs.c.batch_id, sa.func.count()
    sizes = sa.select(batch, sa.literal("succeeded"), count).where(batch.in_(ids)).group_by(batch)
    # For a list, hiding the batches' index makes SQLite start from those few jobs.
    listed = (batch if len(ids) == 1 else batch + "").in_(ids)
    others = sa.select(batch, jobs.c.state, count).join_from(batch_jobs, jobs)
    others = others.where(listed, jobs.c.state.in_((*LIVE, "failed", "cancelled", "out_of_budget")))
    counts: dict[str, dict[str, int]] = {each: Counter() for each in ids}
    for batch_id, state, number in db.execute(
        sizes.union_all(others.group_by(batch, jobs.c.state))
    ):
        counts[batch_id][state] += number
        if state != "succeeded":
            counts[batch_id]["succeeded"] -= number
    return counts


def _summaries(db: sa.Connection, rows: Sequence[Row]) -> list[BatchSummary]:
    counts = _counts(db, [row.id for row in rows])
    served = workers.serving(db)
    found = []
    for row in rows:
        progress = BatchProgress(total=sum(counts[row.id].values()), **counts[row.id])
        state = "cancelled" if row.cancelled else _state(progress)
        unserved = not row.owner_id and row.target_id not in served
        found.append(
            BatchSummary(
                **{**row._mapping, "model_results": row.model_results or []},
                target=row.target_id,
                follow_up=row.follow_up_id,
                state=state,
                progress=progress,
                waiting_for_worker=unserved and progress.queued > 0 and not row.cancelled,
            )
        )
    return found


def _state(progress: BatchProgress) -> State:
    if progress.running or progress.queued:
        return "running" if progress.running or progress.queued < progress.total else "queued"
    if progress.failed or progress.cancelled:
        return "failed" if progress.failed else "cancelled"
    return "out_of_budget" if progress.out_of_budget else "succeeded"
