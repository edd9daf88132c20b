"""Turning problems into a batch's jobs: answered from the database, shared, or new."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa

from tuner_service.backends import backend_of
from tuner_service.problem import Conv
from tuner_service.records import Options, Target
from tuner_service.records.outcome import new_id
from tuner_service.schemas.jobs import Kind
from tuner_service.schemas.winners import WinnerView

from . import problems, targets, winners
from .sql import Row, now, rows_in
from .tables import LIVE_JOB, batch_jobs, jobs


@dataclass(frozen=True)
class JobRequest:
    conv: Conv
    options: Options
    count: int = 1
    retune: bool | None = None
    """Whether to search despite a stored winner. None: if the budget exceeds what was spent."""


@dataclass(frozen=True)
class BatchSettings:
    """What the jobs of a batch have in common."""

    target: Target
    kind: Kind = "tune"
    priority: int = 0
    on_queue: bool = True


@dataclass(frozen=True)
class Admitted:
    job_ids: list[str]
    """One for each request."""
    new: list[str]
    """The new jobs that have to run."""
    promoted: list[str]
    """Shared jobs that must be enqueued, or moved up."""


def merged(asks: Sequence[JobRequest]) -> list[JobRequest]:
    """One for each problem, in the order of their first mention."""
    found: dict[str, JobRequest] = {}
    for ask in asks:
        if first := found.get(ask.conv.key):
            options = _widest(first.options, ask.options)
            ask = replace(first, count=first.count + ask.count, options=options)
        found[ask.conv.key] = ask
    return list(found.values())


def admit(db: sa.Connection, terms: BatchSettings, asks: Sequence[JobRequest]) -> Admitted:
    """The requests must be `merged`."""
    problems.save(db, [ask.conv for ask in asks])
    answers = _answers(db, terms.target, asks) if terms.kind == "tune" else {}
    live = _live(db, terms.target, [ask.conv.key for ask in asks])
    admitted, rows, time = Admitted([], [], []), [], now(db)
    for ask in asks:
        winner_id = answers.get(ask.conv.key)
        if not winner_id and (job := live.get(ask.conv.key)):
            admitted.job_ids.append(job.id)
            if _join(db, job, terms, ask.options):
                admitted.promoted.append(job.id)
            continue
        rows.append(_row(terms, ask, winner_id, time))
        admitted.job_ids.append(rows[-1]["id"])
        if not winner_id:
            admitted.new.append(rows[-1]["id"])
    if rows:
        db.execute(jobs.insert(), rows)
    return admitted


def append(
    db: sa.Connection, batch_id: str, asks: Sequence[JobRequest], job_ids: Sequence[str]
) -> None:
    size = sa.select(sa.func.count()).where(batch_jobs.c.batch_id == batch_id)
    pairs = enumerate(zip(asks, job_ids, strict=True), db.execute(size).scalar_one())
    rows = [
        {"position": position, "job_id": job_id, "count": ask.count, "name": ask.conv.name}
        for position, (ask, job_id) in pairs
    ]
    if rows:
        db.execute(batch_jobs.insert().values(batch_id=batch_id), rows)


def substitute(db: sa.Connection, batch_id: str, old: Sequence[str], new: Sequence[str]) -> None:
    place = batch_jobs.c.batch_id == batch_id, batch_jobs.c.job_id == sa.bindparam("old")
    if rows := [{"old": a, "new": b} for a, b in zip(old, new, strict=True)]:
        db.execute(batch_jobs.update().where(*place).values(job_id=sa.bindparam("new")), rows)


def count_queued(db: sa.Connection) -> int:
    return db.execute(sa.select(sa.func.count()).where(jobs.c.state == "queued")).scalar_one()


def _row(
    terms: BatchSettings, ask: JobRequest, winner_id: str | None, time: float
) -> dict[str, Any]:
    return {
        "id": new_id(),
        "target_id": terms.target.id,
        "problem_key": ask.conv.key,
        "kind": terms.kind,
        "priority": terms.priority,
        "options": asdict(ask.options),
        "state": "succeeded" if winner_id else "queued",
        "cached": bool(winner_id),
        "winner_id": winner_id,
        "on_queue": terms.on_queue and not winner_id,
        "created_at": time,
        "finished_at": time if winner_id else None,
    }


def _live(db: sa.Connection, target: Target, keys: Sequence[str]) -> dict[str, Row]:
    query = jobs.select().where(LIVE_JOB, jobs.c.target_id == target.id)
    return {job.problem_key: job for job in rows_in(db, query, jobs.c.problem_key, keys)}


def _join(db: sa.Connection, job: Row, terms: BatchSettings, options: Options) -> bool:
    """Widens a queued job's options to cover the new request. True if it is promoted."""
    wanted = {
        "priority": max(job.priority, terms.priority),
        "on_queue": job.on_queue or terms.on_queue,
    }
    promoted = wanted["on_queue"] and (not job.on_queue or terms.priority > job.priority)
    # A running job rereads its options when it ends, in case Winograd was ruled out.
    stricter = job.options.get("winograd", True) and not options.winograd
    if terms.kind == "tune" and (job.state == "queued" or stricter):
        options = _widest(Options(**job.options), options) if job.kind == "tune" else options
        wanted |= {"kind": "tune", "options": asdict(options)}
    if any(getattr(job, name) != value for name, value in wanted.items()):
        db.execute(jobs.update().where(jobs.c.id == job.id).values(wanted))
    return bool(promoted and job.state == "queued")


def _widest(a: Options, b: Options) -> Options:
    most = None if a.max_trials is None or b.max_trials is None else max(a.max_trials, b.max_trials)
    budget_s = max(a.budget_s, b.budget_s)
    split_k, winograd = a.split_k or b.split_k, a.winograd and b.winograd
    return replace(a, budget_s=budget_s, max_trials=most, split_k=split_k, winograd=winograd)


def _answers(db: sa.Connection, target: Target, asks: Sequence[JobRequest]) -> dict[str, str]:
    """By key, the stored winners that satisfy their requests."""
    stored: dict[str, WinnerView] = {}
    for winograd in True, False:
        keys = [ask.conv.key for ask in asks if not ask.retune and ask.options.winograd == winograd]
        stored |= winners.first_serving(db, [target], keys, winograd)
    past = _past_jobs(db, target, list(stored))
    undecided = winners.with_unsettled_rivals(db, target.id, list(stored))
    return {
        winner.key: winner.id
        for ask in asks
        if (winner := stored.get(ask.conv.key))
        and winner.key not in undecided
        and _suffices(winner, ask, past[winner.key], backend_of(target).generator)
    }


def _suffices(winner: WinnerView, ask: JobRequest, past: list[Row], generator: int) -> bool:
    counted = [job for job in past if job.generator == generator]
    # A search that stopped early has still had its budget.
    budgets = [j.options["budget_s"] for j in counted if (j.kind, j.state) == ("tune", "succeeded")]
    spent = max([sum(job.spent_s for job in counted), *budgets])
    larger = ask.retune is None and ask.options.budget_s > spent
    lost = any(job.id == winner.job and job.verdict not in (None, "kept") for job in past)
    usable = winner.settled and not winner.outdated and ask.options.pins.admits(winner.knobs)
    return usable and not (larger or lost)


def _past_jobs(db: sa.Connection, target: Target, keys: list[str]) -> dict[str, list[Row]]:
    """Also on the target's predecessors, so that a revalidated winner keeps its spent budget."""
    device = [target, *targets.predecessors(targets.known(db), target)]
    query = jobs.select().where(jobs.c.target_id.in_(t.id for t in device), ~jobs.c.cached)
    found: dict[str, list[Row]] = {key: [] for key in keys}
    for job in rows_in(db, query, jobs.c.problem_key, keys):
        found[job.problem_key].append(job)
    return found
