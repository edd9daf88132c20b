"""Candidates for layers that have no winner on a target, as far as the user accepts them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tuner_service.backends import isolated, warn_of_missing
from tuner_service.connection import connect
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.process.isolation import Child
from tuner_service.records import Candidate, Knobs, Pins, Target
from tuner_service.records.options import Accept
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.winners import Unmeasured, WinnerView

from .winners import Stored, look_up, results_of

_MOST_TARGETS = 4


@dataclass(frozen=True)
class Guess:
    """It has not been run on this target."""

    candidate: Candidate
    match: Accept


def guesses_for(
    target: Target,
    convs: Sequence[Conv],
    stored: Stored,
    accept: Accept,
    pins: Pins,
    listener: Listener,
    unfused: Mapping[str, Knobs] = {},
    child: Child | None = None,
) -> dict[str, Guess]:
    """By key. `unfused` has the knobs that won for a layer's convolution alone, on this target."""
    left = {conv.key: conv for conv in convs if conv.key not in stored.winners}
    found: dict[str, Guess] = {}

    def failed(key: str) -> Sequence[Knobs]:
        return stored.faults[key].failed if key in stored.faults else []

    def take(key: str, candidate: Candidate | None, match: Accept) -> None:
        if candidate and key in left and candidate.knobs not in failed(key):
            found[key] = Guess(candidate, match)
            del left[key]

    # That the store is down has been said already.
    with suppress(Unavailable):
        for each in (
            _stored(target, left, accept, pins, listener) if left and stored.is_open else ()
        ):
            take(*each)
    if left and accept == "predicted":
        warn_of_missing(target, listener.warn)
    wanted = [conv for key, conv in left.items() if accept == "predicted" or key in unfused]
    firsts = isolated.stand_ins(target, [(conv, failed(conv.key)) for conv in wanted], pins, child)
    predicted = {conv.key: first for conv, first in zip(wanted, firsts, strict=True) if first}
    # The knobs of one family say nothing about another's.
    pipelines = {key: knobs.get("pipeline") for key, knobs in unfused.items()}
    alike = [key for key, x in predicted.items() if x.knobs["pipeline"] == pipelines.get(key)]
    fits = isolated.adapt(target, [(left[key], unfused[key]) for key in alike], pins)
    for key, candidate in zip(alike, fits, strict=True):
        take(key, candidate, "nearest")
    for key, candidate in predicted.items():
        take(key, candidate, "predicted")
    return found


def _stored(
    target: Target, left: Mapping[str, Conv], accept: Accept, pins: Pins, listener: Listener
) -> Iterator[tuple[str, Candidate | None, Accept]]:
    """The closest first. `left` shrinks as they are taken."""
    adapts = accept in ("nearest", "predicted")
    with closing(connect(reading=True)) as connection:
        known = [view.to_record() for view in connection.targets()]
        is_known = any(other.id == target.id for other in known)
        for other in _near(known, target):
            won = look_up(connection, other, list(left.values()), pins.winograd).winners
            level: Accept = "stale" if other.device_id == target.device_id else "nearest"
            if level == "stale" and accept != "exact":
                yield from ((key, w.candidate, level) for key, w in won.items())
            elif adapts:
                tuned = {key: w.candidate.knobs for key, w in won.items() if w.status == "tuned"}
                fits = isolated.adapt(target, [(left[k], tuned[k]) for k in tuned], pins)
                yield from ((key, fit, level) for key, fit in zip(tuned, fits, strict=True))
            elif won:
                listener.note(
                    f"{len(won)} of the layers without a winner have one for {other.id}: "
                    f"--accept {'predicted' if level == 'nearest' else level} reuses them"
                )
                return
        if not is_known or accept == "exact":
            return
        for result in results_of(connection, target, [*left.values()], pins.winograd, adapts):
            if isinstance(view := result.winner, WinnerView):
                yield result.key, view.to_record().candidate, "stale"
            elif isinstance(view, Unmeasured) and view.keeps_pipeline:
                candidate = Candidate(view.knobs, tuple(view.entries or ()), view.config)
                yield result.key, candidate, "nearest"


def _near(known: Sequence[Target], target: Target) -> list[Target]:
    """Those with its vector extension, or for a GPU its architecture. The closest come first."""

    def kind(each: Target) -> tuple[str, str]:
        return each.backend, each.isa or each.arch

    def distance(other: Target) -> tuple[bool, bool, bool, float]:
        threads = abs(math.log((other.threads or 1) / (target.threads or 1)))
        device, model = other.device_id != target.device_id, other.model != target.model
        return device, other.arch != target.arch, model, threads

    near = (other for other in known if other.id != target.id and kind(other) == kind(target))
    return sorted(near, key=distance)[:_MOST_TARGETS]
