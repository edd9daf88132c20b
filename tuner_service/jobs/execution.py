"""Running jobs on a device, for a worker or for a local command."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from tuner_service.backends.devices import Device
from tuner_service.records import Winner
from tuner_service.schemas.errors import Unavailable
from tuner_service.store import transitions
from tuner_service.store.sql import Row
from tuner_service.store.workers import Worker
from tuner_service.tuning import compiling, loop
from tuner_service.tuning.sweep import Task, sweep

from . import sharing
from .logs import log
from .run import Run
from .service import Service

T = TypeVar("T")
_POLL_S = 0.5
_LOCAL_ATTEMPTS = 3
_STORING_S = 0.02
"""What a job takes after its sweep."""


class Executor:
    def __init__(self, service: Service, device: Device, worker: Worker) -> None:
        self.service, self.device, self.worker = service, device, worker
        self.stopping = threading.Event()
        """Once set, a running job is left as it is, for `liveness.sign_off` to hand back."""
        self._held: set[str] = set()
        self._polled = 0.0

    def run(self, job_id: str) -> None:
        """Does nothing unless the job is there to be claimed. It may take others along."""
        pending = [job_id]
        try:
            while pending:
                budget_s, claimed = self.write(partial(self._claim, job_id=pending.pop()))
                self._held, self._polled = {job.id for job, _ in claimed}, time.monotonic()
                runs = [Run(self, job, count, shared=bool(budget_s)) for job, count in claimed]
                if budget_s:
                    self._together(runs, budget_s)
                elif runs:
                    self._alone(runs[0])
                pending += [run.job.id for run in runs if run.again]
        except loop.Stopped:
            log("job stopped", job_id=job_id)

    def write(self, change: Callable[[sa.Connection], T], *, alone: bool = True) -> T:
        """A worker outwaits the database's troubles; a person at a terminal is told of them.

        The change must be safe to repeat.
        """
        attempts = 0
        while True:
            try:
                with self.service.database.write(alone=alone) as db:
                    return change(db)
            except Unavailable as error:
                attempts += 1
                if self.worker.local and attempts >= _LOCAL_ATTEMPTS:
                    raise
                log("waiting for the database", logging.ERROR, error=str(error))
            if self.stopping.wait(min(0.5 * attempts, 3)):
                raise loop.Stopped

    def _claim(self, db: sa.Connection, job_id: str) -> tuple[float, list[tuple[Row, int]]]:
        """The budget that the jobs share, or 0, and each job with its count."""
        # A job that has moved to another target leaves its old ticket behind.
        target = transitions.target_of(db, job_id)
        ours = target and target.id == self.device.target.id
        if not ours or not (job := transitions.claim(db, job_id, self.worker.id)):
            return 0, []
        return sharing.claim_company(db, job, self.worker) or (0, [(job, 1)])

    def _alone(self, run: Run) -> None:
        with run.failing():
            start, should_stop = run.load(), partial(self._should_stop, [run])
            winner = compiling.tune(
                start.conv, self.device, start.options, run.history(), run.record, should_stop
            )
            run.succeed(winner)

    def _together(self, runs: list[Run], budget_s: float) -> None:
        """Even a stop keeps the winners so far."""
        ending, tasks = time.monotonic() + budget_s - _STORING_S * len(runs), {}
        for run in runs:
            with run.failing():
                start, wanted = run.load(), partial(self._holds, run)
                tasks[run] = Task(
                    start.conv, start.options, run.count, run.history, run.record, wanted
                )
        left_s, should_stop = ending - time.monotonic(), partial(self._should_stop, runs)
        outcomes: Sequence[Winner | Exception | None]
        try:
            outcomes = sweep(list(tasks.values()), self.device, left_s, should_stop)
        except Unavailable:
            raise
        except Exception as error:
            outcomes = [error] * len(tasks)
        for run, outcome in zip(tasks, outcomes, strict=True):
            if isinstance(outcome, Winner):
                with run.failing():
                    run.succeed(outcome)
            elif not self.stopping.is_set():
                run.fail(outcome) if outcome else run.leave_out()

    def _holds(self, run: Run) -> bool:
        return run.job.id in self._held

    def _should_stop(self, runs: list[Run]) -> bool:
        if self._held and time.monotonic() - self._polled > _POLL_S:
            try:
                with self.service.database.read() as db:
                    self._held = {job.id for job in transitions.held_by(db, self.worker.id)}
            except Unavailable:
                pass  # The search can go on without the database until its next trial.
            self._polled = time.monotonic()
        return not any(map(self._holds, runs)) or self.stopping.is_set()
