"""The parent's side of a `Bench`. A crash or a hang costs one call and a fresh child."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.process.isolation import Child, Lost

from .drivers import Found

# BLAS threads that spin after the reference is done would disturb the timings.
_ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "4"}


class Runner(Child):
    def __init__(
        self, found: Found, scratch: Path, cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        cache = {found.cache_variable: str(scratch / "kernels")} if found.cache_variable else {}
        super().__init__(_ENVIRONMENT | cache | dict(found.environment), cancelled)
        self._setup = found.uri, found.threads, scratch

    def prepare(self, conv: Conv | None = None, *, real: bool = False) -> None:
        """Opens the device and computes the reference, unless that was done. It has no deadline."""
        try:
            self._send("prepare", conv, real)
        except Lost as error:
            raise TunerError(f"{self._setup[0]} could not be prepared: {error}") from None

    def run(self, method: str, *arguments: object, timeout_s: float) -> Any:
        """A method of `Bench`."""
        if not self._running:
            self.prepare()
        return self._send(method, *arguments, timeout_s=timeout_s)

    def _send(self, *request: object, timeout_s: float = math.inf) -> Any:
        function = f"{__package__}.bench:serve"
        return self.call(function, self._setup, *request, doing="the run", timeout_s=timeout_s)
