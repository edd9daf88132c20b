"""Runs and races built modules. It runs in a child."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuner_service.runtime.arguments import TensorType, parameter_index
from tuner_service.runtime.drivers import Found
from tuner_service.runtime.estimate import is_settled
from tuner_service.runtime.machine import Machine, Program
from tuner_service.runtime.timing import Contestant, race

from .cases import Case
from .closeness import Array

_RACE_S = 2


class Site:
    """A device, with a model's external parameters."""

    def __init__(
        self,
        found: Found,
        parameters: dict[tuple[str, str], TensorType] | None = None,
        files: Sequence[tuple[str | None, Path]] = (),
    ) -> None:
        self._machine, rng = Machine(found.uri, found.threads), np.random.default_rng(1)
        self._providers = [
            parameter_index(rng, scope, parameters or {}, [*files]).create_provider(scope)
            for scope in dict(sorted(parameters or {}))
        ]

    def bound(self, module: Path, case: Case) -> Program:
        program = self._machine.load(module.read_bytes(), case.function, self._providers)
        program.bind(list(map(self._machine.argument, case.arguments)))
        return program

    def run(self, module: Path, case: Case) -> list[Array]:
        return list(map(self._machine.download, self.bound(module, case).call()))


def outputs(module: Path, cases: Sequence[Case], *where: Any) -> list[list[Array]]:
    site = Site(*where)
    return [site.run(module, case) for case in cases]


def races(modules: Mapping[str, Path], cases: Sequence[Case], *where: Any) -> list[dict[str, Any]]:
    """For each case, the fields of a `Comparison` that the modules are named after."""
    site, results = Site(*where), []
    for case in cases:
        field = [Contestant(site.bound(module, case).sample) for module in modules.values()]
        raced = dict(zip(modules, race(field, _RACE_S), strict=True))
        times = {name: series.timing() for name, series in raced.items()}
        results.append(times | {"settled": is_settled(raced["untuned"], raced["tuned"])})
    return results
