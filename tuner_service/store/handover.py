"""Moving queued jobs to the target of a worker that has just started."""

from collections.abc import Sequence

import sqlalchemy as sa

from tuner_service.records import Target

from .sql import Row, chunks
from .tables import LIVE_JOB, batch_jobs, batches, jobs, targets, winners, workers


def _waits(target: Target) -> sa.ColumnElement[bool]:
    return sa.and_(jobs.c.target_id == target.id, jobs.c.state == "queued", jobs.c.on_queue)


def queued(db: sa.Connection, target: Target) -> Sequence[Row]:
    """In the order that they were asked for."""
    query = jobs.select().join(batch_jobs).where(_waits(target)).group_by(jobs.c.id)
    return db.execute(query.order_by(jobs.c.created_at, sa.func.min(batch_jobs.c.position))).all()


def move(db: sa.Connection, old: Target, new: Target) -> Sequence[Row]:
    """Returns the jobs that moved. One whose problem is already live there stays behind."""
    live = sa.select(jobs.c.problem_key).where(LIVE_JOB, jobs.c.target_id == new.id)
    theirs = sa.select(batch_jobs.c.batch_id).join(jobs).where(_waits(old))
    db.execute(batches.update().where(batches.c.id.in_(theirs)).values(target_id=new.id))
    taken = set(db.scalars(live))
    moving = [job for job in queued(db, old) if job.problem_key not in taken]
    for chunk in chunks([job.id for job in moving]):
        db.execute(jobs.update().where(jobs.c.id.in_(chunk)).values(target_id=new.id))
    return moving


def dissolve(db: sa.Connection, bare: Target, into: Target) -> None:
    """Removes an architecture that only stood for its first worker's target."""
    for table in winners, workers:
        if db.execute(sa.select(table.c.id).where(table.c.target_id == bare.id).limit(1)).first():
            return
    for table in jobs, batches:
        db.execute(table.update().where(table.c.target_id == bare.id).values(target_id=into.id))
    db.execute(targets.delete().where(targets.c.id == bare.id))
