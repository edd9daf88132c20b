"""Lists candidates in a subprocess, for a process that must not load the compiler."""

import json
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Any

from tuner_service.backends import Space, backend_of, make_space, make_target
from tuner_service.cache import builds, key_of
from tuner_service.compiler.invoke import CompileError
from tuner_service.errors import InputError, TunerError
from tuner_service.problem import Conv
from tuner_service.process import isolation
from tuner_service.records import Candidate, Knobs, Pins, Target

_CALL: dict[str, Any] = {"doing": "listing the candidates", "timeout_s": 120}
_SHARE = 32
"""Problems per subprocess, to stay well within the timeout."""


def candidates(conv: Conv, arch: str, limit: int) -> list[Candidate]:
    """For display, without their spec entries."""
    return list(isolation.call(f"{__name__}:_list", conv, make_target(arch), limit, **_CALL))


def adapt(
    target: Target, wanted: Sequence[tuple[Conv, Knobs]], pins: Pins = Pins()
) -> list[Candidate | None]:
    """For each problem, its legal candidate that is closest to another problem's knobs."""
    return list(_kept("_adapt", target, wanted, pins))


def stand_ins(
    target: Target,
    wanted: Sequence[tuple[Conv, Sequence[Knobs]]],
    pins: Pins = Pins(),
    child: isolation.Child | None = None,
) -> list[Candidate | None]:
    """For each problem, its first candidate that has not failed."""
    return list(_kept("_stand_ins", target, wanted, pins, child))


def _kept(
    name: str,
    target: Target,
    wanted: Sequence[tuple[Conv, object]],
    pins: Pins,
    child: isolation.Child | None = None,
) -> Iterator[Candidate | None]:
    for part in (wanted[start : start + _SHARE] for start in range(0, len(wanted), _SHARE)):
        asked = [(conv.key, knobs) for conv, knobs in part]
        key = key_of(name, target, backend_of(target).missing(target), asked, pins)
        if not (kept := builds().get(key)):
            made = (child or isolation).call(f"{__name__}:{name}", target, part, pins, **_CALL)
            text = json.dumps([each and each.to_json() for each in made])
            builds().put(key, kept := {"made.json": text.encode()})
        yield from (each and Candidate.from_json(each) for each in json.loads(kept["made.json"]))


def _list(conv: Conv, target: Target, limit: int) -> list[Candidate]:
    try:
        space = make_space(conv, target)
    except CompileError as error:
        raise InputError(f"problem: IREE cannot compile it for {target.arch}: {error}") from None
    return [Candidate(knobs, config=space.config(knobs)) for knobs in space.points[:limit]]


def _adapt(target: Target, wanted: list[tuple[Conv, Knobs]], pins: Pins) -> list[Candidate | None]:
    # Imported here to keep NumPy out of the process that only asks.
    from tuner_service.search import nearest

    unconfirmed = backend_of(target).is_unconfirmed

    def closest(conv: Conv, knobs: Knobs) -> Candidate | None:
        if not (space := _space(conv, target, pins)) or not space.points:
            return None
        # The other problem's winner was checked on a card, which confirms what it uses.
        points = space.points if unconfirmed(knobs) else [*filterfalse(unconfirmed, space.points)]
        return space.candidate(points[nearest(points, knobs)])

    return [closest(conv, knobs) for conv, knobs in wanted]


def _stand_ins(
    target: Target, wanted: list[tuple[Conv, Sequence[Knobs]]], pins: Pins
) -> list[Candidate | None]:
    def first(conv: Conv, failed: Sequence[Knobs]) -> Candidate | None:
        if not (space := _space(conv, target, pins)):
            return None
        points = filterfalse(backend_of(target).is_unconfirmed, space.points)
        return next((space.candidate(knobs) for knobs in points if knobs not in failed), None)

    return [first(conv, failed) for conv, failed in wanted]


def _space(conv: Conv, target: Target, pins: Pins) -> Space | None:
    try:
        return make_space(conv, target, pins)
    except TunerError:
        return None
