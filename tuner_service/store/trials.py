"""Trials, and what they show about IREE's defaults."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from tuner_service.backends import backend_of
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Fault, Target, Timing, Trial
from tuner_service.schemas.base import Page
from tuner_service.schemas.jobs import TrialView

from . import paging
from .sql import Row, Select, rows_in
from .tables import jobs, trials

MAX_MESSAGE = 8000
MAX_HISTORY = 20_000
_FAULTS = {"wrong_result": "it gave a wrong result", "compile_error": "it did not compile"}


def row_of(trial: Trial, job_id: str, number: int, elapsed_s: float) -> dict[str, Any]:
    data = {name: value for name, value in vars(trial).items() if name != "timing"}
    timing = vars(trial.timing) if trial.timing else dict.fromkeys(Timing.__dataclass_fields__)
    place = {"job_id": job_id, "number": number, "elapsed_s": elapsed_s}
    return data | timing | place | {"message": trial.message[:MAX_MESSAGE]}


def record_of(row: Row) -> Trial:
    timing = None if row.median_us is None else Timing(row.median_us, row.spread_us, row.samples)
    rest = row.message, row.compile_s, row.run_s, row.binary, row.resources, row.id
    return Trial(row.knobs, row.status, timing, *rest, row.generator)


def add(db: sa.Connection, job_id: str, trial: Trial, elapsed_s: float) -> None:
    """Idempotent. Also updates the job's progress."""
    this = jobs.c.id == job_id
    job = db.execute(sa.select(jobs.c.trials, jobs.c.best_us).where(this).with_for_update()).one()
    if db.scalar(sa.select(trials.c.id).where(trials.c.id == trial.id)):
        return
    db.execute(trials.insert(), row_of(trial, job_id, job.trials + 1, elapsed_s))
    progress: dict[str, Any] = {"trials": job.trials + 1, "spent_s": elapsed_s}
    if trial.status == "measured" and trial.timing:
        time = trial.timing.median_us
        progress["best_us"] = min(time, job.best_us or time)
        if trial.knobs == DEFAULT.knobs:
            progress |= {"default_us": time, "default_status": "ok"}
    elif trial.knobs == DEFAULT.knobs and trial.status in _FAULTS:
        progress |= {"default_us": None, "default_status": trial.status}
    db.execute(jobs.update().where(this).values(progress))


def history(db: sa.Connection, target_id: str, key: str) -> list[tuple[str, Trial]]:
    """The latest trials of a problem on a target, each with its job, the oldest first."""
    query = sa.select(trials).join(jobs).where(jobs.c.problem_key == key)
    query = query.where(jobs.c.target_id == target_id).limit(MAX_HISTORY)
    rows = db.execute(query.order_by(jobs.c.created_at.desc(), trials.c.number.desc())).all()
    return [(row.job_id, record_of(row)) for row in reversed(rows)]


def page(
    db: sa.Connection, job_id: str, limit: int, cursor: str | None = None, after: int = 0
) -> Page[TrialView]:
    query = sa.select(trials).where(trials.c.job_id == job_id, trials.c.number > after)
    rows, more = paging.page(db, query, [trials.c.number], limit, cursor)
    return Page[TrialView](items=[TrialView(**row._mapping) for row in rows], next=more)


def _ended_before(time: float) -> Select:
    return sa.select(trials.c.id).join(jobs).where(jobs.c.finished_at < time)


def count_older(db: sa.Connection, time: float) -> int:
    return db.execute(
        _ended_before(time).with_only_columns(sa.func.count(trials.c.id))
    ).scalar_one()


def delete_older(db: sa.Connection, time: float, limit: int) -> int:
    """Only of jobs that have ended."""
    chosen = _ended_before(time).limit(limit).correlate(None)
    return db.execute(trials.delete().where(trials.c.id.in_(chosen))).rowcount


def default_faults(db: sa.Connection, target: Target, convs: Sequence[Conv]) -> dict[str, Fault]:
    """By key, for the problems whose default is wrong or does not compile."""
    backend, failures, found = backend_of(target), _failures(db, target, convs), {}
    for conv in convs:
        rows = failures[conv.key]
        seen = [_FAULTS[r.status] for r in rows if r.knobs == DEFAULT.knobs and r.status in _FAULTS]
        if cause := backend.default_fault(conv, target) or next(iter(seen), ""):
            failed = [row.knobs for row in rows if row.generator == backend.generator]
            found[conv.key] = Fault(cause, failed)
    return found


def _failures(db: sa.Connection, target: Target, convs: Sequence[Conv]) -> dict[str, list[Row]]:
    query = sa.select(jobs.c.problem_key, trials.c.knobs, trials.c.status, trials.c.generator)
    query = query.join_from(jobs, trials).where(jobs.c.target_id == target.id)
    query = query.where(trials.c.median_us.is_(None)).order_by(trials.c.status.desc())
    found = defaultdict(list)
    for row in rows_in(db, query, jobs.c.problem_key, [conv.key for conv in convs]):
        found[row.problem_key].append(row)
    return found
