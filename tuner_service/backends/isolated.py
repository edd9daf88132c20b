"""Candidates for a process that must not load the compiler: the work runs in a child."""

from collections.abc import Sequence

from tuner_service.backends import make_space, make_target
from tuner_service.compiler.invoke import CompileError
from tuner_service.errors import InputError, TunerError
from tuner_service.problem import Conv
from tuner_service.process import isolation
from tuner_service.records import Candidate, Knobs, Target

TIMEOUT_S = 120


def candidates(conv: Conv, arch: str, limit: int) -> list[Candidate]:
    return list(_in_child("_list", conv, make_target(arch), limit))


def adapt(target: Target, wanted: Sequence[tuple[Conv, Knobs]]) -> list[Candidate | None]:
    """For each problem, its legal candidate that is closest to another problem's knobs."""
    return list(_in_child("_adapt", target, list(wanted))) if wanted else []


def _in_child(name: str, *arguments: object) -> list[Candidate]:
    doing = "listing the candidates"
    return list(isolation.call(f"{__name__}:{name}", *arguments, doing=doing, timeout_s=TIMEOUT_S))


def _list(conv: Conv, target: Target, limit: int) -> list[Candidate]:
    try:
        space = make_space(conv, target)
    except CompileError as error:
        raise InputError(f"problem: IREE cannot compile it for {target.arch}: {error}") from None
    return [space.candidate(knobs) for knobs in space.points[:limit]]


def _adapt(target: Target, wanted: list[tuple[Conv, Knobs]]) -> list[Candidate | None]:
    # Imported here to keep NumPy out of the process that only asks.
    from tuner_service.search import nearest

    def closest(conv: Conv, knobs: Knobs) -> Candidate | None:
        try:
            space = make_space(conv, target)
        except TunerError:
            return None
        return space.candidate(space.points[nearest(space.points, knobs)]) if space.points else None

    return [closest(conv, knobs) for conv, knobs in wanted]
