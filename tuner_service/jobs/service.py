"""The operations behind the routes, also used by commands that open the database directly."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import sqlalchemy as sa

from tuner_service.errors import InputError
from tuner_service.importers import Reading
from tuner_service.records import Choice, Pins, Target
from tuner_service.schemas.base import Page
from tuner_service.schemas.errors import NotFound, QueueFull
from tuner_service.schemas.fleet import TargetView, WorkerView
from tuner_service.schemas.jobs import BatchSummary, BatchView, JobView, State
from tuner_service.schemas.requests import (
    BatchRequest,
    LookupRequest,
    ModelResultRequest,
    RevalidationRequest,
    SpecRequest,
    WinnersRequest,
    validated,
)
from tuner_service.schemas.winners import Lookup, SpecView, WinnerView
from tuner_service.settings import Settings
from tuner_service.store import (
    admission,
    batches,
    choices,
    export,
    jobs,
    model_results,
    similarity,
    sql,
    targets,
    transitions,
    trials,
    winners,
    workers,
)
from tuner_service.store.admission import BatchSettings
from tuner_service.store.database import Database

from . import specs, submission
from .lookup import Finder
from .queue import Queue
from .reading import read_batch, read_problems

_PRUNE_STEP = 10_000  # Trials per transaction, so that workers are not blocked for long.


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database.open(settings)
        self.queue = Queue(self.database)
        self._finder = Finder(self.database)

    def submit(
        self, request: BatchRequest, idempotency_key: str | None = None, text: Reading | None = None
    ) -> BatchView:
        """`text` is the request's, if it has been read already."""
        read = read_batch(request, text)
        # At their defaults, later fields are left out, so that stored digests still match.
        unset: list[object] = [("winograd", None), ("winograd", True), ("total_budget_s", None)]
        unset += [("models", []), ("left_out", 0)]
        given = {name: value for name, value in request if (name, value) not in unset}
        body = json.dumps(given, sort_keys=True, default=repr) if idempotency_key else ""
        digest = similarity.digest(body)
        with self._admitting() as db:
            batch_id = idempotency_key and batches.repeated(db, idempotency_key, digest)
            if not batch_id:
                target = targets.resolve_or_await(db, request.target)
                terms = BatchSettings(target, priority=request.priority)
                once = {"idempotency_key": idempotency_key or None, "request_digest": digest}
                batch_id = submission.create(
                    db, self.queue, terms, read.asks, **read.columns | once
                )
        batch = self.batch(batch_id)
        batch.skipped, batch.warnings = read.skipped, read.warnings
        if batch.waiting_for_worker and not (bare := self.target(batch.target)).model:
            batch.warnings.append(
                f"no worker for {bare.arch} has started yet: the batch waits for the first"
            )
        return batch

    def revalidate(self, request: RevalidationRequest) -> BatchView:
        with self._admitting() as db:
            target = targets.resolve(db, request.target)
            terms = BatchSettings(target, "revalidate", request.priority)
            asks = submission.to_revalidate(db, target, request)
            batch_id = submission.create(db, self.queue, terms, asks, name="revalidation")
        return self.batch(batch_id)

    def retry(self, batch_id: str, *, cancelled: bool = False) -> BatchView:
        with self._admitting() as db:
            submission.retry(db, self.queue, batch_id, cancelled=cancelled)
        return self.batch(batch_id)

    def cancel_batch(self, batch_id: str) -> BatchView:
        with self.database.write() as db:
            waiting = transitions.cancel_batch(db, batch_id)
        self.queue.withdraw(waiting)
        return self.batch(batch_id)

    def cancel_job(self, job_id: str) -> JobView:
        with self.database.write() as db:
            waiting = transitions.cancel(db, [job_id])
        self.queue.withdraw(waiting)
        return self.job(job_id)

    def store_model_result(self, request: ModelResultRequest) -> BatchSummary:
        with self.database.write() as db:
            target = targets.resolve(db, request.target)
            return batches.summary(db, model_results.save(db, target.id, request))

    def store_choice(self, target: Target, choice: Choice) -> None:
        with self.database.write() as db:
            targets.save(db, target)
            choices.save(db, target.id, choice)

    def lookup(self, request: LookupRequest) -> Lookup:
        convs, pins = read_problems(request.problems), Pins(winograd=request.winograd)
        # Queueing must answer at once, so it does not wait for the compiler unless told to.
        told = "nearest" in request.model_fields_set or not request.tune_missing
        accept = request.accept or ("nearest" if request.nearest and told else "stale")
        if convs:
            self._await_target(request)
        found = self._finder.find(request.target, convs, accept, pins, entries=request.entries)
        if request.subgraphs:
            with self.database.read() as db:
                found.choices = choices.by_key(db, found.target, request.subgraphs)
        misses = [i for i, result in enumerate(found.results) if result.match != "exact"]
        problems = [request.problems[i] for i in misses]
        if batch := self._tune_missing(request, found.target, problems):
            found.batch, job_ids = batch.id, {job.key: job.id for job in batch.jobs}
            for i in misses:
                found.results[i].job = job_ids[convs[i].key]
        return found

    def spec(self, request: SpecRequest) -> SpecView:
        if request.winner:
            return specs.of_winner(self.database, self.winner(request.winner), request)
        if request.problems:
            self._await_target(request)
        view, misses = specs.build(self.database, self._finder, request)
        if batch := self._tune_missing(request, view.target, misses):
            view.batch = batch.id
        return view

    def winner(self, winner_id: str) -> WinnerView:
        with self.database.read() as db:
            found = winners.by_id(db, [winner_id])
            winners.load_entries(db, found.values())
        if not found:
            raise NotFound(f"no winner has the id {winner_id[:80]!r}")
        return found[winner_id]

    def batch(self, batch_id: str, *, only: State | None = None) -> BatchView:
        with self.database.read() as db:
            return batches.get(db, batch_id, only)

    def batches(self, limit: int = 100, cursor: str | None = None) -> Page[BatchSummary]:
        with self.database.read() as db:
            return batches.page(db, limit, cursor)

    def job(self, job_id: str) -> JobView:
        with self.database.read() as db:
            return jobs.get(db, job_id)

    def targets(self) -> list[TargetView]:
        with self.database.read() as db:
            return targets.views(db)

    def target(self, name: str | None = None) -> TargetView:
        with self.database.read() as db:
            chosen = targets.resolve(db, name)
            return next(view for view in targets.views(db) if view.id == chosen.id)

    def workers(self) -> list[WorkerView]:
        with self.database.read() as db:
            return workers.views(db)

    def export(self, stream: BinaryIO, *, with_trials: bool) -> None:
        with self.database.snapshot() as db:
            stream.writelines(line.encode() for line in export.lines(db, trials=with_trials))

    def prune(self, days: float, *, dry_run: bool) -> int:
        """Deletes and counts the trials of jobs that ended at least this long ago."""
        if not 0 <= days <= 100_000:
            raise InputError("--older-than: must be from 0 to 100000 days")
        with self.database.read() as db:
            before = sql.now(db) - days * 86_400
            if dry_run:
                return trials.count_older(db, before)
        total, deleted = 0, _PRUNE_STEP
        while deleted == _PRUNE_STEP:
            with self.database.write(exclusive=False) as db:
                deleted = trials.delete_older(db, before, _PRUNE_STEP)
            total += deleted
        self.queue.prune(before)
        return total

    def _await_target(self, request: WinnersRequest) -> None:
        """Stores a GPU architecture that no worker has yet, so that jobs can wait for it."""
        if request.tune_missing and request.target and targets.can_await(request.target):
            with self.database.write() as db:
                targets.resolve_or_await(db, request.target)

    def _tune_missing(
        self, request: WinnersRequest, target_id: str, misses: list[Any]
    ) -> BatchView | None:
        if not (request.tune_missing and misses):
            return None
        shared = request.model_dump(include={"budget_s", "priority", "winograd"})
        own = {"target": target_id, "name": "missed in a lookup", "retune": False}
        return self.submit(validated(BatchRequest, problems=misses, **shared, **own))

    @contextmanager
    def _admitting(self) -> Iterator[sa.Connection]:
        """A transaction that may add jobs, and is rolled back if they overfill the queue."""
        self.queue.prepare()
        with self.database.write() as db:
            before = admission.count_queued(db)
            yield db
            after, limit = admission.count_queued(db), self.settings.max_queued
            if after > max(before, limit):
                raise QueueFull(
                    f"the queue holds {before} jobs, and {after - before} more "
                    f"would pass its limit of {limit} (TUNER_MAX_QUEUED)"
                )
