"""Candidates for layers that have no winner on a target, as far as the user accepts them."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tuner_service.backends import backend_of, isolated, warn_of_missing
from tuner_service.cache import key_of
from tuner_service.connection import Connection, connect
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.process.isolation import Child
from tuner_service.records import Candidate, Fault, Knobs, Pins, Target
from tuner_service.records.options import Accept
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.requests import MAX_PROBLEMS, LookupRequest
from tuner_service.schemas.winners import LookupResult, Unmeasured, WinnerView

from .kept import builds

_MOST_TARGETS = 4
_ADAPTED = 16
"""The neighbours that one lookup fits to their problems."""


@dataclass(frozen=True)
class Guess:
    """It has not been run on this target."""

    candidate: Candidate
    match: Accept


def guesses_for(
    target: Target,
    convs: Sequence[Conv],
    accept: Accept,
    pins: Pins,
    faults: Mapping[str, Fault],
    listener: Listener,
    unfused: Mapping[str, Knobs] = {},
    child: Child | None = None,
) -> dict[str, Guess]:
    """By key. `unfused` has the knobs that won for a layer's convolution alone, on this target."""
    left = {conv.key: conv for conv in convs}
    found: dict[str, Guess] = {}

    def failed(key: str) -> Sequence[Knobs]:
        return faults[key].failed if key in faults else []

    def take(key: str, candidate: Candidate | None, match: Accept) -> None:
        if candidate and key in left and candidate.knobs not in failed(key):
            found[key] = Guess(candidate, match)
            del left[key]

    # That the store is down has been said already.
    with suppress(Unavailable):
        for each in _stored(target, left, accept, pins, listener) if left else ():
            take(*each)
    if accept == "predicted":
        warn_of_missing(target, listener.warn)
    wanted = [conv for key, conv in left.items() if accept == "predicted" or key in unfused]
    firsts = _predicted(target, [(conv, failed(conv.key)) for conv in wanted], pins, child)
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


def _predicted(
    target: Target, wanted: list[tuple[Conv, Sequence[Knobs]]], pins: Pins, child: Child | None
) -> list[Candidate | None]:
    asked = [(conv.key, failed) for conv, failed in wanted]
    key = key_of(target, backend_of(target).missing(target), asked, pins)
    if kept := builds().get(key):
        return [each and Candidate.from_json(each) for each in json.loads(kept["firsts.json"])]
    if firsts := isolated.stand_ins(target, wanted, pins, child):
        text = json.dumps([each and each.to_json() for each in firsts])
        builds().put(key, {"firsts.json": text.encode()})
    return firsts


def _stored(
    target: Target, left: Mapping[str, Conv], accept: Accept, pins: Pins, listener: Listener
) -> Iterator[tuple[str, Candidate | None, Accept]]:
    """The closest first. `left` shrinks as they are taken."""
    adapts = accept in ("nearest", "predicted")
    with closing(connect(reading=True)) as connection:
        known = [view.to_record() for view in connection.targets()]
        is_known = any(other.id == target.id for other in known)
        for other in _near(known, target):
            won = _winners(connection, other, list(left.values()), pins)
            level: Accept = "stale" if other.device_id == target.device_id else "nearest"
            if level == "stale" and accept != "exact":
                yield from ((key, w.to_record().candidate, level) for key, w in won.items())
            elif adapts:
                tuned = {key: w.knobs for key, w in won.items() if w.status == "tuned"}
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
        for result in _results(connection, target, list(left.values()), pins, adapts):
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


def _winners(
    connection: Connection, target: Target, convs: Sequence[Conv], pins: Pins
) -> dict[str, WinnerView]:
    results = _results(connection, target, convs, pins, nearest=False)
    exact = {result.key: result.winner for result in results if result.match == "exact"}
    return {key: winner for key, winner in exact.items() if isinstance(winner, WinnerView)}


def _results(
    connection: Connection, target: Target, convs: Sequence[Conv], pins: Pins, nearest: bool
) -> Iterator[LookupResult]:
    options = {"target": target.id, "nearest": nearest, "entries": True, "winograd": pins.winograd}
    asked, share = LookupRequest(problems=[]), _ADAPTED if nearest else MAX_PROBLEMS
    for start in range(0, len(convs), share):
        part = {"problems": list(convs[start : start + share])}
        yield from connection.lookup(asked.model_copy(update=options | part)).results
