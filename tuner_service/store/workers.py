"""Heartbeats. A worker is alive until its lease expires."""

from dataclasses import asdict, dataclass

import sqlalchemy as sa

from tuner_service.schemas.fleet import WorkerView

from .sql import Now, upsert
from .tables import jobs, workers

_ALIVE = workers.c.expires_at > Now()


@dataclass(frozen=True)
class Worker:
    id: str
    target_id: str
    device: str
    host: str
    machine: str
    pid: int
    local: bool


def beat(db: sa.Connection, worker: Worker, lease_s: float) -> None:
    """Also revives a worker that was presumed dead."""
    times = {"seen_at": Now(), "expires_at": Now() + lease_s}
    insert = upsert(db, workers).values(**asdict(worker), started_at=Now(), **times)
    db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=times))


def expire(db: sa.Connection, worker_id: str) -> None:
    db.execute(workers.update().where(workers.c.id == worker_id).values(expires_at=0))


def forget(db: sa.Connection, worker_id: str) -> None:
    """Unless it has renewed its lease."""
    db.execute(workers.delete().where(workers.c.id == worker_id, ~_ALIVE))


def leases(db: sa.Connection) -> list[tuple[Worker, bool]]:
    """Each worker, and whether its lease holds."""
    columns = [workers.c[name] for name in Worker.__dataclass_fields__]
    return [(Worker(*row[:-1]), row[-1]) for row in db.execute(sa.select(*columns, _ALIVE))]


def serving(db: sa.Connection) -> dict[str, int]:
    """How many live workers take jobs from each target's queue."""
    query = sa.select(workers.c.target_id, sa.func.count()).where(_ALIVE, ~workers.c.local)
    return dict(db.execute(query.group_by(workers.c.target_id)).all())


def views(db: sa.Connection) -> list[WorkerView]:
    running = (jobs.c.state == "running") & (jobs.c.worker_id == workers.c.id)
    job = sa.select(sa.func.min(jobs.c.id)).where(running).scalar_subquery()
    query = sa.select(
        workers, workers.c.target_id.label("target"), _ALIVE.label("alive"), job.label("job")
    )
    query = query.where(_ALIVE | ~workers.c.local)
    rows = db.execute(query.order_by(workers.c.started_at, workers.c.id)).mappings()
    return [WorkerView(**row) for row in rows]
