"""Some drivers compile a kernel when it is loaded. Children that time nothing fill their cache."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue

from tuner_service.errors import TunerError
from tuner_service.records import Module

from .drivers import Found
from .runner import Runner

_MOST = 4
"""Each holds a context, which takes some of the device's memory."""
_TIMEOUT_S = 60


class Preloaders:
    def __init__(self, found: Found, scratch: Path, cancelled: Callable[[], bool]) -> None:
        count = _MOST if found.cache_variable else 0
        self._all = [Runner(found, scratch, cancelled) for _ in range(count)]
        # The one that was used last is already started.
        self._idle: LifoQueue[Runner] = LifoQueue()
        self._usable = False

    def open(self) -> None:
        """Once the timing's own child has the device, which may admit only one process."""
        if self._idle.empty():
            for runner in self._all:
                self._idle.put(runner)
            self._usable = bool(self._all)

    def load(self, module: Module) -> None:
        """What fails here fails again in the trial, which reports it."""
        if not self._usable:
            return
        runner = self._idle.get()
        try:
            runner.prepare()
            with suppress(TunerError):
                runner.run("load", module, timeout_s=_TIMEOUT_S)
        except TunerError:
            self._usable = False
        finally:
            self._idle.put(runner)

    def close(self) -> None:
        for runner in self._all:
            runner.close()
