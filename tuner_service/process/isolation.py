"""Calls functions in a child process, because they run native code that may crash or hang."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO, Any, Literal

from tuner_service.errors import TunerError

from . import children

_POLL_S = 0.05


class Lost(TunerError):
    """The call cost its child."""

    def __init__(self, status: Literal["crash", "timeout"], message: str) -> None:
        super().__init__(message)
        self.status = status


class Child:
    """It takes one call at a time. After a crash or a hang, the next call starts another."""

    def __init__(
        self, environment: Mapping[str, str] = {}, cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self._environment, self._cancelled = environment, cancelled
        self._running: tuple[subprocess.Popen[bytes], Connection, IO[bytes]] | None = None

    def start(self) -> None:
        """It lives no longer than the calling thread."""
        if self._running:
            return
        (ours, theirs), log = Pipe(), tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            process = children.spawn(
                [*children.python_command(__name__), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._environment},
            )
        self._running = process, ours, log

    def call(
        self, function: str, *arguments: object, doing: str, timeout_s: float = math.inf
    ) -> Any:
        """`function` is `module:name`, so the caller need not import it. `TunerError`s pass."""
        self.start()
        assert self._running
        (process, connection, log), deadline = self._running, time.monotonic() + timeout_s
        try:
            connection.send((function, arguments))
            while not connection.poll(min(_POLL_S, timeout_s)):
                if time.monotonic() > deadline or self._cancelled():
                    raise Lost("timeout", f"{doing} took more than {timeout_s:.3g} s")
            crashed, answer = connection.recv()
            if crashed:
                raise Lost("crash", f"{doing} failed: {answer}")
        except (EOFError, OSError):
            status = children.death(process.wait())
            log.seek(0)
            cause = log.read().decode(errors="replace").strip().rpartition("\n")[2][:400]
            self.close()
            raise Lost("crash", f"{doing} ended with {status}: {cause}") from None
        except BaseException:
            self.close()
            raise
        if isinstance(answer, TunerError):
            raise answer
        return answer

    def close(self) -> None:
        if self._running:
            (process, connection, log), self._running = self._running, None
            children.kill(process)
            connection.close()
            log.close()


def call(
    function: str,
    *arguments: object,
    doing: str,
    timeout_s: float = math.inf,
    environment: Mapping[str, str] = {},
) -> Any:
    """In a child of its own."""
    with closing(Child(environment)) as child:
        return child.call(function, *arguments, doing=doing, timeout_s=timeout_s)


def main() -> None:
    """Answers each request with whether it crashed, and its value."""
    parent = Connection(int(sys.argv[1]))
    while True:
        try:
            function, arguments = parent.recv()
            module, _, name = function.partition(":")
            parent.send((False, getattr(import_module(module), name)(*arguments)))
        except TunerError as error:
            parent.send((False, error))
        except Exception as error:
            parent.send((True, f"{type(error).__name__}: {error}"[:600]))
