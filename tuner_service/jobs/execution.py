"""Running one job on a device, for a worker or for a local command."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa

from tuner_service.backends.devices import Device
from tuner_service.errors import TunerError
from tuner_service.records import Options, Trial, Winner
from tuner_service.schemas.errors import Unavailable
from tuner_service.store import transitions, trials
from tuner_service.store.intake import Ask
from tuner_service.store.sql import Row
from tuner_service.store.winners import DIRECT
from tuner_service.store.workers import Worker
from tuner_service.tuning import compiling, loop

from . import history, standing, submission
from .logs import log
from .service import Service

T = TypeVar("T")
_POLL_S = 0.5
_LOCAL_ATTEMPTS = 3


class Executor:
    def __init__(self, service: Service, device: Device, worker: Worker) -> None:
        self.service, self.device, self.worker = service, device, worker
        self.stopping = threading.Event()
        """Once set, a running job is left as it is, for `liveness.sign_off` to hand back."""

    def run(self, job_id: str) -> None:
        """Does nothing unless the job is there to be claimed."""
        try:
            while job := self.write(lambda db: self._claim(db, job_id)):
                log("job started", job_id=job_id, key=job.problem_key, worker_id=self.worker.id)
                (run := _Run(self, job)).to_the_end()
                if not run.again:
                    return
        except loop.Stopped:
            log("job stopped", job_id=job_id)

    def _claim(self, db: sa.Connection, job_id: str) -> Row | None:
        # A job that has moved to another target leaves its old ticket behind.
        target = transitions.target_of(db, job_id)
        ours = target and target.id == self.device.target.id
        return transitions.claim(db, job_id, self.worker.id) if ours else None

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


class _Run:
    def __init__(self, executor: Executor, job: Row) -> None:
        self._executor, self._job = executor, job
        self._target, self._worker_id = executor.device.target, executor.worker.id
        self.again = False
        """A request joined meanwhile that rules out what won."""
        self._began: float | None = None
        self._polled = time.monotonic()
        self._held = True
        self._seen: list[Trial] = []

    def to_the_end(self) -> None:
        executor, start = self._executor, None
        try:
            start = executor.write(
                lambda db: history.load(db, self._target, self._job), alone=False
            )
            winner = compiling.tune(
                start.conv,
                executor.device,
                start.options,
                history.for_loop(start, revalidating=self._job.kind == "revalidate"),
                on_trial=self._record,
                should_stop=self._should_stop,
            )
            if self._job.kind == "revalidate":
                executor.service.queue.prepare()
            if executor.write(lambda db: self._succeed(db, start, winner)):
                log(
                    "job succeeded",
                    job_id=self._job.id,
                    winner_id=winner.id,
                    speedup=winner.speedup,
                )
        except (loop.Stopped, Unavailable):
            raise
        except Exception as error:
            if executor.stopping.is_set():
                raise loop.Stopped from error
            expected = isinstance(error, TunerError | OSError)
            reason = str(error) if expected else f"internal error: {error!r}"
            log("job failed", logging.ERROR, trace=not expected, job_id=self._job.id, error=reason)
            executor.write(lambda db: self._fail(db, start, reason))

    @property
    def _spent_s(self) -> float:
        return float(self._job.spent_s) + (time.monotonic() - self._began if self._began else 0)

    def _record(self, trial: Trial) -> None:
        # The signal that stops this process may have hit its children too: no fault of the config.
        if trial.status == "crash" and self._executor.stopping.is_set():
            return
        self._seen.append(trial)
        # From the start of the first trial: waiting for the device is not spent on the problem.
        self._began = self._began or time.monotonic() - trial.compile_s - trial.run_s
        job_id, spent_s = self._job.id, self._spent_s
        self._executor.write(lambda db: trials.add(db, job_id, trial, spent_s), alone=False)
        time_us = trial.timing and trial.timing.median_us
        log("trial", job_id=job_id, trial_id=trial.id, status=trial.status, median_us=time_us)

    def _should_stop(self) -> bool:
        if self._held and time.monotonic() - self._polled > _POLL_S:
            try:
                with self._executor.service.database.read() as db:
                    self._held = bool(transitions.held(db, self._job.id, self._worker_id))
            except Unavailable:
                pass  # The search can go on without the database until its next trial.
            self._polled = time.monotonic()
        return not self._held or self._executor.stopping.is_set()

    def _succeed(self, db: sa.Connection, start: history.Start, winner: Winner) -> bool:
        if not (job := transitions.held(db, self._job.id, self._worker_id)):
            return False
        standing.store(db, start, self._seen, winner, job.id)
        kept = standing.kept(start, self._seen, winner)
        knobs = kept.knobs if kept else winner.candidate.knobs
        if start.options.winograd and not (Options(**job.options).winograd or DIRECT.admits(knobs)):
            transitions.restart(db, job.id)
            self.again = True
            return False
        verdict = standing.verdict(start, self._seen, winner) if job.kind == "revalidate" else None
        outcome = {"winner_id": (kept or winner).id, "unsettled_id": winner.id if kept else None}
        ended = {"verdict": verdict, "spent_s": self._spent_s}
        transitions.end(db, job.id, self._worker_id, "succeeded", **outcome, **ended)
        if verdict in ("broken", "overtaken"):
            ask = Ask(start.conv, Options(job.options["budget_s"]), retune=True)
            submission.follow_up(db, self._executor.service.queue, job.id, self._target, ask)
        return True

    def _fail(self, db: sa.Connection, start: history.Start | None, reason: str) -> None:
        outcome = {"error": reason[: trials.MAX_MESSAGE], "spent_s": self._spent_s}
        if transitions.end(db, self._job.id, self._worker_id, "failed", **outcome) and start:
            standing.drop_broken(db, start, self._seen)
