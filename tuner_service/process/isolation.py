"""Calls a function in a child process, because it runs native code that may crash or hang."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from tuner_service.errors import TunerError

from . import children


def call(
    function: str,
    *arguments: object,
    doing: str,
    timeout_s: float | None = None,
    environment: Mapping[str, str] = {},
) -> Any:
    """`function` is `module:name`, so that the caller need not import it. `TunerError`s pass."""
    with tempfile.TemporaryFile() as request:
        pickle.dump((function, arguments), request)
        request.seek(0)
        pipe, command = subprocess.PIPE, children.python_command(__name__)
        child = children.spawn(
            command, stdin=request, stdout=pipe, stderr=pipe, env={**os.environ, **environment}
        )
    try:
        output, log = child.communicate(timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise TunerError(f"{doing} took more than {timeout_s:g} s") from None
    finally:
        children.kill(child)
    if not output:
        cause = log.decode(errors="replace").strip().rpartition("\n")[2][:400]
        raise TunerError(f"{doing} ended with {children.death(child.returncode)}: {cause}")
    answer = pickle.loads(output)
    if isinstance(answer, TunerError):
        raise answer
    return answer


def main() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    # Whatever a library prints must not end up in the answer.
    with os.fdopen(os.dup(1), "wb") as parent:
        os.dup2(2, 1)
        module, _, name = function.partition(":")
        try:
            answer = getattr(import_module(module), name)(*arguments)
        except TunerError as error:
            answer = error
        parent.write(pickle.dumps(answer))
    # Tearing down a driver or the compiler is slow, and can crash.
    os._exit(0)
