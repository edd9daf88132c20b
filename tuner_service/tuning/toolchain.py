"""Where a task's modules come from: the compiler in a job, and the archive in a bundle."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from math import prod
from typing import Any, Protocol

from tuner_service.backends import Space, backend_of, build, make_space
from tuner_service.compiler.emit import channels_first, emit_trial
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import BYTES
from tuner_service.records import CHANNELS_FIRST, DEFAULT, Candidate, Module, Pins, Target, Trial
from tuner_service.records.module import parameter_name

from .launches import PROBE, fitting_repeat, least_seconds


class Toolchain(Protocol):
    """For one problem and one target."""

    conv: Conv
    generator: int
    missing: str
    """What the best kernels need and is not installed, if anything."""
    defaults: Sequence[Candidate]
    """The faster of them is the baseline."""

    @property
    def space(self) -> Space: ...

    def build(self, candidate: Candidate, *, repeat: int, **limits: Any) -> Module | Trial:
        """`repeat` is a request: the module says how often it runs each dispatch."""

    def probe(self) -> Module | Trial | None:
        """`launches.PROBE` for a GPU, repeated."""


class Compiler:
    def __init__(self, conv: Conv, target: Target, pins: Pins = Pins()) -> None:
        self.conv, self._target, self._pins = conv, target, pins
        is_planned = (
            conv.constant_filter and not conv.blocks and channels_first(conv).key != conv.key
        )
        self.defaults: Sequence[Candidate] = [DEFAULT, *[CHANNELS_FIRST] * is_planned]
        self.generator = backend_of(target).generator
        self.missing = backend_of(target).missing(target)

    @cached_property
    def space(self) -> Space:
        return make_space(self.conv, self._target, self._pins)

    def build(self, candidate: Candidate, **options: Any) -> Module | Trial:
        built = build(
            emit_trial(self.conv, candidate=candidate), self._target, candidate, **options
        )
        if isinstance(built, Trial):
            return built
        return replace(built, parameters=parameters_of(self.conv, built.function))

    def probe(self) -> Module | Trial:
        return _probe(self._target)


@cache
def _probe(target: Target) -> Module | Trial:
    return Compiler(PROBE, target).build(DEFAULT, repeat=fitting_repeat(least_seconds(PROBE)))


def parameters_of(conv: Conv, function: str) -> dict[str, int]:
    sizes = [prod(shape) * BYTES[dtype] for shape, dtype in conv.arguments]
    return {parameter_name(function, place): sizes[place] for place in conv.constants}
