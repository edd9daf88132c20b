"""What runs inside the child process: problems' data on one device."""

import pickle
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from tuner_service.files import write_atomically
from tuner_service.problem import Conv
from tuner_service.problem.reference import Array
from tuner_service.records import CHANNELS_FIRST, Module, Timing
from tuner_service.records.module import PARAMETER_SCOPE, parameter_name

from .caches import with_cold_filter
from .cases import CASES, Case, encode, final_kinds
from .estimate import Series
from .machine import Machine, Program
from .timing import Contestant, Ration, Trials, race


@dataclass(frozen=True)
class _Data:
    conv: Conv
    case: Case
    arguments: list[Any]
    """On the device."""
    trials: Trials = field(default_factory=Trials)


class Bench:
    """A module's function takes the problem's arguments and then a buffer for the result."""

    def __init__(self, uri: str, threads: int | None, scratch: Path) -> None:
        self._machine, self._scratch = Machine(uri, threads, pooled=True), scratch
        self._latest: _Data | None = None

    def prepare(self, conv: Conv | None, real: bool) -> None:
        """Kept on disk, for the problem's next turn, and for the child that follows a crash."""
        if not conv:
            return
        for kind in final_kinds(conv) if real else ["integers"]:
            if not (path := self._path(conv, kind)).exists():
                write_atomically(path, pickle.dumps(CASES[kind](conv)))

    def load(self, module: Module) -> None:
        self._program(module, {})

    def measure(self, conv: Conv, module: Module, best_us: float) -> Timing | str:
        """Its time, or what is wrong with its result."""
        data = self._integers(conv)
        result = self._machine.upload(data.case.poison, conv.output_dtype)
        contestant = self._contestant(module, data, result)
        first = contestant.call()
        # That one has its axes in another order, and is never served.
        got = None if module.candidate == CHANNELS_FIRST else self._machine.download(result)
        if got is not None and (wrong := data.case.mismatch(got)):
            return wrong
        return data.trials.time(contestant, first, best_us / 1e6)

    def race(
        self,
        conv: Conv,
        modules: list[Module],
        least_s: float,
        most_s: float,
        ration: Ration | None,
    ) -> list[Series]:
        """The first is the baseline."""
        data = self._integers(conv)
        result = self._machine.upload(data.case.poison, conv.output_dtype)
        # Only a planned layer writes into memory that is kept. On a GPU a pool hides the cost.
        allocates = self._machine.is_host and not conv.constant_filter
        enter = self._allocating if allocates else self._contestant
        return race([enter(each, data, result) for each in modules], least_s, most_s, ration)

    def verify(self, conv: Conv, module: Module) -> float | str:
        """Its largest error on real-valued data, or what is wrong there or on outliers."""
        errors = []
        for kind in final_kinds(conv):
            data = self._data(conv, kind)
            result = self._machine.upload(data.case.poison, conv.output_dtype)
            self._bound(module, data, result).sample(1)
            if wrong := data.case.mismatch(got := self._machine.download(result)):
                return f"on {kind}: {wrong}"
            errors.append(data.case.error(got))
        return errors[0]

    def _contestant(self, module: Module, data: _Data, result: Any) -> Contestant:
        sampler, conv = self._bound(module, data, result).sample, data.conv
        if not (conv.constant_filter and self._machine.is_host):
            return Contestant(sampler, module.repeat)
        twin = self._bound(module, data, result).sample
        return Contestant(with_cold_filter(sampler, twin), cold=True)

    def _allocating(self, module: Module, data: _Data, result: Any) -> Contestant:
        """A user's build allocates and clears its result, which a fast kernel feels most."""
        program, size = self._bound(module, data, result), result.byte_length
        sampler = program.with_new(lambda: [*data.arguments, self._machine.allocate(size)])
        return Contestant(sampler, module.repeat)

    def _bound(self, module: Module, data: _Data, result: Any) -> Program:
        types, values = data.conv.arguments, data.case.arguments
        constants = {
            parameter_name(module.function, place): encode(values[place], types[place][1])
            for place in data.conv.constants
        }
        program = self._program(module, constants)
        program.bind([*data.arguments, result.get_buffer()])
        return program

    def _program(self, module: Module, constants: dict[str, Array]) -> Program:
        """The parameters of functions that will not be called are zeros."""
        self._machine.trim()
        index = rt.ParameterIndex()
        for name, size in module.parameters.items():
            data = constants.get(name, np.zeros(size, np.uint8))
            index.add_buffer(name, data.view(np.uint8))
        providers = [index.create_provider(PARAMETER_SCOPE)] if module.parameters else []
        return self._machine.load(module.vmfb, module.function, providers)

    def _integers(self, conv: Conv) -> _Data:
        if not self._latest or self._latest.conv.key != conv.key:
            self._latest = None  # Frees the device's memory first.
            self._latest = self._data(conv, "integers")
        return self._latest

    def _data(self, conv: Conv, kind: str) -> _Data:
        case: Case = pickle.loads(self._path(conv, kind).read_bytes())
        pairs = zip(case.arguments, conv.arguments, strict=True)
        return _Data(conv, case, [self._machine.upload(v, dtype) for v, (_, dtype) in pairs])

    def _path(self, conv: Conv, kind: str) -> Path:
        return self._scratch / f"{conv.key} {kind}.case"


_opened = cache(Bench)


def serve(setup: tuple[Any, ...], method: str, *arguments: object) -> Any:
    return getattr(_opened(*setup), method)(*arguments)
