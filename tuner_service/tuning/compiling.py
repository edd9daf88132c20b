"""Tuning with the compiler at hand."""

from collections.abc import Callable
from typing import Any

from tuner_service.backends import Space, backend_of, build, make_space
from tuner_service.backends.devices import Device
from tuner_service.compiler.emit import emit
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Module, Options, Pins, Target, Trial, Winner

from .loop import History, run_loop
from .memory import check_memory


class Compiler:
    def __init__(self, conv: Conv, target: Target, pins: Pins) -> None:
        self._conv, self._target, self._pins = conv, target, pins
        self._source = emit(conv, into_buffer=True)
        self.generator = backend_of(target).generator

    def space(self) -> Space:
        return make_space(self._conv, self._target, self._pins)

    def build(self, candidate: Candidate, **options: Any) -> Module | Trial:
        return build(self._source, self._target, candidate, **options)


def tune(
    conv: Conv,
    device: Device,
    options: Options,
    history: History = History(),
    on_trial: Callable[[Trial], None] = lambda trial: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Winner:
    check_memory(conv)
    compiler = Compiler(conv, device.target, options.pins)
    return run_loop(conv, device, compiler, options, history, on_trial, should_stop)
