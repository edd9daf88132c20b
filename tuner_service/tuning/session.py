"""What one job's compiles and measurements share: the clock, the children and what was found."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from tuner_service.backends import Space
from tuner_service.backends.devices import Device
from tuner_service.problem import Conv
from tuner_service.process.cores import usable_cpus
from tuner_service.records import DEFAULT, Candidate, Module, Trial
from tuner_service.runner.lock import claim
from tuner_service.runner.preloading import Preloaders
from tuner_service.runner.runner import Runner
from tuner_service.runner.trials import run_trial, verify

from .repeats import can_repeat, fitting_repeat, least_seconds
from .toolchain import Toolchain

T = TypeVar("T")

FINALISTS = 4
_POLL_S = 0.1
_MAX_COMPILERS = 32
_PATIENCE_S = 600
_LIKELY_GAIN = 8


class Stopped(Exception):
    """The caller asked for it. Every finished trial has been reported."""


class Session:
    def __init__(
        self,
        conv: Conv,
        device: Device,
        toolchain: Toolchain,
        scratch: Path,
        on_trial: Callable[[Trial], None],
        check_stop: Callable[[], None],
    ) -> None:
        self.conv, self.device, self.toolchain, self._scratch = conv, device, toolchain, scratch
        self._on_trial, self._check_stop = on_trial, check_stop
        self._started = time.monotonic()
        self._ending = threading.Event()
        self.runners = [
            Runner(each, scratch, self._ending.is_set) for each in (device.found, *device.peers)
        ]
        # Beside a GPU the compilers run during the timing, and leave each runner a core.
        spared = 0 if device.found.uses_cpu else len(self.runners)
        self.compilers = min(max(len(usable_cpus()) - spared, 1), _MAX_COMPILERS)
        self._compile_pool = ThreadPoolExecutor(self.compilers)
        self.run_pool = ThreadPoolExecutor(len(self.runners) + 1)
        self._preloaders = Preloaders(device.found, scratch, self._ending.is_set)
        self.leaders: list[tuple[float, Module]] = []
        self.run_timeout_s: float = _PATIENCE_S
        self._repeating = not device.found.uses_cpu and can_repeat(conv)
        self._expected_s = least_seconds(conv)
        self._unrepeatable: set[str] = set()
        self._compile_times: list[float] = []
        self._by_binary: dict[str, Trial] = {}

    @cached_property
    def space(self) -> Space:
        return self.toolchain.space()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def best_us(self) -> float:
        return self.leaders[0][0] if self.leaders else math.inf

    @property
    def compile_timeout_s(self) -> float:
        """For a new candidate: one slow compile holds up all the timings behind it."""
        return max(8 * median(self._compile_times or [0]), 5)

    def start(self) -> Module | Trial:
        """Builds the default while the devices are opened."""
        starting = [self.run_pool.submit(runner.prepare, self.conv) for runner in self.runners]
        default = self.compile(DEFAULT)
        for each in starting:
            self.result(each)
        self._preloaders.open()
        return self.result(default)

    def compile(
        self,
        candidate: Candidate,
        timeout_s: float = _PATIENCE_S,
        give_up_at_s: float = math.inf,
        repeat: int | None = None,
    ) -> Future[Module | Trial]:
        def cancelled() -> bool:
            return self._ending.is_set() or self.elapsed_s > give_up_at_s

        def job() -> Module | Trial:
            count = repeat or (fitting_repeat(self._expected_s) if self._repeating else 1)
            built = self.toolchain.build(
                candidate,
                repeat=count,
                scratch=self._scratch,
                timeout_s=timeout_s,
                cancelled=cancelled,
            )
            if isinstance(built, Module):
                self._preloaders.load(built)
            return built

        return self._compile_pool.submit(job)

    def measure(self, runner: Runner, module: Module) -> Future[tuple[Trial, Module]]:
        """With the module that was timed: one that adds to its own output cannot be repeated."""
        limits = {"best_us": self.best_us, "timeout_s": self.run_timeout_s}
        timed = partial(run_trial, runner, conv=self.conv, **limits)

        def job() -> tuple[Trial, Module]:
            trial = timed(module)
            if trial.status == "wrong_result" and module.repeat > 1:
                once = self.compile(module.candidate, repeat=1).result()
                if isinstance(once, Module) and once.repeat == 1:
                    self._unrepeatable.add(once.binary)
                    return timed(once), once
            return trial, module

        return self.run_pool.submit(job)

    def verify(self, module: Module) -> float | Trial:
        """Its largest error on real-valued data, or the trial that says what is wrong."""
        return self.result(
            self.run_pool.submit(verify, self.runners[0], module, self.conv, self.run_timeout_s)
        )

    def call(self, method: str, *arguments: object, timeout_s: float) -> Any:
        call = partial(self.runners[0].call, method, *arguments, timeout_s=timeout_s)
        return self.result(self.run_pool.submit(call))

    def repeats(self, module: Module) -> bool:
        return self._repeating and module.binary not in self._unrepeatable

    def stop_repeating(self) -> None:
        """So that a call's own cost weighs on all alike."""
        self._repeating = False

    def twin(self, module: Module) -> Trial | None:
        """The earlier trial of the same kernels."""
        return self._by_binary.get(module.binary)

    def record(self, trial: Trial, module: Module | None = None) -> None:
        self._on_trial(replace(trial, generator=self.toolchain.generator))
        if module:
            self.remember(trial, module)

    def remember(self, trial: Trial, module: Module) -> None:
        self._compile_times.append(module.compile_s)
        self._by_binary.setdefault(module.binary, trial)
        if not trial.timing or trial.status != "measured":
            return
        if module.candidate.entries:
            ranked = sorted([*self.leaders, (trial.timing.median_us, module)], key=lambda p: p[0])
            self.leaders, self._expected_s = ranked[:FINALISTS], ranked[0][0] / 1e6
        else:
            self._expected_s = max(self._expected_s, trial.timing.median_us / 1e6 / _LIKELY_GAIN)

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
        self._ending.set()
        self._compile_pool.shutdown(cancel_futures=True)
        self.run_pool.shutdown(cancel_futures=True)
        self._preloaders.close()
        for runner in self.runners:
            runner.close()


@contextmanager
def open_session(
    conv: Conv,
    device: Device,
    toolchain: Toolchain,
    on_trial: Callable[[Trial], None],
    should_stop: Callable[[], bool],
) -> Iterator[Session]:
    """The clock starts once the device is ours."""

    def check_stop() -> None:
        if should_stop():
            raise Stopped

    with ExitStack() as stack:
        scratch = stack.enter_context(claim([device.found, *device.peers], check_stop))
        session = Session(conv, device, toolchain, scratch, on_trial, check_stop)
        stack.callback(session.close)
        yield session
