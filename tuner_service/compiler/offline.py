"""Candidates for a process that must not load the compiler: the work runs in a child."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from tuner_service import children
from tuner_service.errors import InputError, TunerError
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Knobs, Target

from .space import make_space
from .targets import make_target

TIMEOUT_S = 120


def candidates(conv: Conv, arch: str, limit: int) -> list[Candidate]:
    request = {"target": make_target(arch).to_json(), "problem": conv.to_json(), "limit": limit}
    return [Candidate.from_json(each) for each in _ask(request)]


def adapt(target: Target, wanted: Sequence[tuple[Conv, Knobs]]) -> list[Candidate | None]:
    """For each problem, its legal candidate that is closest to another problem's knobs."""
    pairs = [(conv.to_json(), knobs) for conv, knobs in wanted]
    found = _ask({"target": target.to_json(), "adapt": pairs}) if pairs else []
    return [each and Candidate.from_json(each) for each in found]


def _ask(request: dict[str, Any]) -> list[Any]:
    pipe = subprocess.PIPE
    child = children.spawn(children.python_command(__name__), stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        output, errors = child.communicate(json.dumps(request).encode(), TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise TunerError(f"the candidates were not listed within {TIMEOUT_S} s") from None
    finally:
        children.kill(child)
    if child.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise TunerError(
            f"listing candidates ended with {children.death(child.returncode)}: {cause}"
        )
    answer = json.loads(output)
    if isinstance(answer, str):
        raise InputError(answer)
    return list(answer)


def _adapted(conv: Conv, target: Target, knobs: Knobs) -> dict[str, Any] | None:
    # Imported here to keep NumPy out of the process that only asks.
    from tuner_service.search import nearest

    try:
        space = make_space(conv, target)
    except TunerError:
        return None
    if not space.points:
        return None
    return space.candidate(space.points[nearest(space.points, knobs)]).to_json()


def main() -> None:
    request = json.load(sys.stdin)
    target = Target.from_json(request["target"])
    answer: object
    try:
        if "adapt" in request:
            answer = [_adapted(Conv.from_json(p), target, knobs) for p, knobs in request["adapt"]]
        else:
            space = make_space(Conv.from_json(request["problem"]), target)
            answer = [space.candidate(k).to_json() for k in space.points[: request["limit"]]]
    except TunerError as error:
        answer = str(error)
    json.dump(answer, sys.stdout)
