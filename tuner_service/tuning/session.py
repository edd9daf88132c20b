"""What one job's compiles and measurements share: the clock, the children and what was found."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from tuner_service.backends import build
from tuner_service.backends.devices import Device
from tuner_service.compiler.emit import emit
from tuner_service.problem import Conv
from tuner_service.process.cores import usable_cpus
from tuner_service.records import Candidate, Module, Trial
from tuner_service.runner.lock import claim
from tuner_service.runner.runner import Runner
from tuner_service.runner.trials import FINALISTS, run_trial

T = TypeVar("T")

_POLL_S = 0.1
_MAX_COMPILERS = 32


class Stopped(Exception):
    """The caller asked for it. Every finished trial has been reported."""


class Session:
    def __init__(
        self,
        conv: Conv,
        device: Device,
        scratch: Path,
        on_trial: Callable[[Trial], None],
        check_stop: Callable[[], None],
    ) -> None:
        self.conv, self.device, self.scratch = conv, device, scratch
        self.on_trial, self._check_stop = on_trial, check_stop
        self.started = time.monotonic()
        self.source = emit(conv, into_buffer=True)
        self.repeat = 1
        self.compilers = min(len(usable_cpus()), _MAX_COMPILERS)
        self.ending = threading.Event()
        self.runners = [
            Runner(each.uri, each.threads, conv, scratch, self.ending.is_set)
            for each in (device.found, *device.peers)
        ]
        self.compile_pool = ThreadPoolExecutor(self.compilers)
        self.run_pool = ThreadPoolExecutor(len(self.runners) + 1)
        self.leaders: list[tuple[float, Module]] = []
        self.run_timeout_s = math.inf
        self._compile_times: list[float] = []
        self._by_binary: dict[str, Trial] = {}

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    @property
    def best_us(self) -> float:
        return self.leaders[0][0] if self.leaders else math.inf

    @property
    def compile_timeout_s(self) -> float:
        """For a new candidate: one slow compile holds up all the timings behind it."""
        return max(8 * median(self._compile_times or [0]), 5)

    def compile(
        self, candidate: Candidate, timeout_s: float = 600, give_up_at_s: float = math.inf
    ) -> Future[Module | Trial]:
        def cancelled() -> bool:
            return self.ending.is_set() or self.elapsed_s > give_up_at_s

        options: dict[str, Any] = {"repeat": self.repeat, "scratch": self.scratch}
        job = partial(build, self.source, self.device.target, candidate, **options)
        return self.compile_pool.submit(job, timeout_s=timeout_s, cancelled=cancelled)

    def measure(self, runner: Runner, module: Module) -> Future[Trial]:
        return self.run_pool.submit(run_trial, runner, module, self.best_us, self.run_timeout_s)

    def twin(self, module: Module) -> Trial | None:
        """The earlier trial of the same kernels."""
        return self._by_binary.get(module.binary)

    def record(self, trial: Trial, module: Module | None = None) -> None:
        self.on_trial(trial)
        if module:
            self.remember(trial, module)

    def remember(self, trial: Trial, module: Module) -> None:
        self._compile_times.append(module.compile_s)
        self._by_binary.setdefault(module.binary, trial)
        if trial.timing and trial.status == "measured" and module.candidate.entries:
            ranked = sorted([*self.leaders, (trial.timing.median_us, module)], key=lambda p: p[0])
            self.leaders = ranked[:FINALISTS]

    def duplicate(self, module: Module, twin: Trial) -> Trial:
        cause = f"the same kernels as trial {twin.id}"
        return replace(module.trial("duplicate", cause), timing=twin.timing)

    def first_done(self, futures: list[Future[Any]]) -> set[Future[Any]]:
        """Only the calling thread talks to the caller, so it is also the one that polls."""
        while True:
            self._check_stop()
            if done := wait(futures, _POLL_S, FIRST_COMPLETED).done:
                return done

    def result(self, future: Future[T]) -> T:
        self.first_done([future])
        return future.result()

    def close(self) -> None:
        self.ending.set()
        self.compile_pool.shutdown(cancel_futures=True)
        self.run_pool.shutdown(cancel_futures=True)
        for runner in self.runners:
            runner.close()


@contextmanager
def open_session(
    conv: Conv, device: Device, on_trial: Callable[[Trial], None], should_stop: Callable[[], bool]
) -> Iterator[Session]:
    """The clock starts once the device is ours."""

    def check_stop() -> None:
        if should_stop():
            raise Stopped

    with ExitStack() as stack:
        scratch = stack.enter_context(claim([device.found, *device.peers], check_stop))
        session = Session(conv, device, scratch, on_trial, check_stop)
        stack.callback(session.close)
        yield session
