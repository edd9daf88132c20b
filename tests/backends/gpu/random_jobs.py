"""A real job on an emulated GPU over a problem's first candidates, and then a stock build."""

import math
import os
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

from tests.backends.gpu.running import emulation, mismatches
from tests.support import spec_for
from tuner_service.backends import backend_of, make_target
from tuner_service.backends.devices import attach
from tuner_service.backends.nvidia.space import FAMILIES
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.errors import TunerError
from tuner_service.records import DEFAULT, Options, Pins
from tuner_service.runtime.runner import Runner
from tuner_service.tuning import scheduler
from tuner_service.tuning.task import Task
from tuner_service.tuning.toolchain import Compiler

_FAILURES = ("wrong_result", "crash", "timeout")
_UNBUILT = ("compile_error", "not_applied")
_devices = {}


@dataclass
class _Top:
    space: object
    points: list

    def __getattr__(self, name):
        return getattr(self.space, name)


class _TopCompiler(Compiler):
    """Emulated times mean nothing, so no dispatch is repeated."""

    def __init__(self, conv, target, count):
        super().__init__(conv, target, Pins())
        self._count, self.points = count, []

    @cached_property
    def space(self):
        whole = super().space
        self.points = whole.points[: self._count]
        # Where generated kernels fill the top, IREE's best point is tried as well.
        if all(knobs["pipeline"] in FAMILIES for knobs in self.points):
            self.points += [k for k in whole.points[:16] if k["pipeline"] not in FAMILIES][:1]
        return _Top(whole, self.points)

    def build(self, candidate, **options):
        return super().build(candidate, **options | {"repeat": 1, "timeout_s": 600})


def run_job(arch, conv, count=10):
    """What became of it. `misses` is empty if all is well."""
    trials, call = [], Runner.run

    def patiently(runner, *arguments, timeout_s):
        return call(runner, *arguments, timeout_s=max(timeout_s, 600))

    with (
        emulation(arch) as environment,
        # Each process has an emulated card of its own, so none waits for another.
        tempfile.TemporaryDirectory() as locks,
        mock.patch.dict(os.environ, environment | {"TUNER_LOCK_DIR": locks}),
        mock.patch.object(Runner, "run", patiently),
        mock.patch.multiple(scheduler, _SHORT_RACE_S=0, _LONG_RACE_S=0),
    ):
        if arch not in _devices:
            _devices[arch] = attach(backend_of(make_target(arch)).drivers[0])
        target = _devices[arch].target
        compiler = _TopCompiler(conv, target, count)
        options = Options(budget_s=3600, strategy="random")
        try:
            winner = scheduler.tune(Task(compiler, options, trials.append), _devices[arch])
        except TunerError as error:
            return {"misses": [f"the job failed: {error}"]}
    ours = [trial for trial in trials if trial.knobs != DEFAULT.knobs]
    misses = [_words(trial) for trial in ours if trial.status in _FAILURES]
    tried = [trial.knobs for trial in ours]
    misses += [f"{knobs} was not tried" for knobs in compiler.points if knobs not in tried]
    fault = backend_of(target).default_fault(conv, target)
    if winner.default_status != "ok" and not fault:
        misses.append(f"the default's fault is not known: {_words(trials[0])}")
    if wrong := _stock_mismatch(arch, conv, target, winner):
        misses.append(f"the stock build of {winner.candidate.knobs}: {wrong}")
    return {
        "default": winner.default_status,
        "fault": fault,
        "candidates": len(compiler.points),
        "duplicates": sum(trial.status == "duplicate" for trial in ours),
        "unbuilt": [_words(trial) for trial in ours if trial.status in _UNBUILT],
        "misses": misses,
    }


def _stock_mismatch(arch, conv, target, winner):
    with tempfile.TemporaryDirectory() as folder:
        flags, module = spec_for(target, [winner]).write(Path(folder)), Path(folder, "module.vmfb")
        try:
            run_compiler([*flags, f"-o={module}"], source=emit(conv), timeout_s=math.inf)
        except TunerError as error:
            return str(error)
        return mismatches(arch, conv, module.read_bytes())[0]


def _words(trial):
    return f"{trial.knobs}: {trial.status}: {trial.message[:300]}"
