"""The best available kernel for each problem: a stored winner, or an unmeasured candidate."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from tuner_service.backends import architecture_of, isolated, make_target, warn_of_missing
from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Fault, Knobs, Pins, Target
from tuner_service.schemas.errors import NotFound, Unavailable
from tuner_service.schemas.requests import MAX_ADAPTED
from tuner_service.schemas.winners import Accept, Lookup, LookupResult, Unmeasured, WinnerView
from tuner_service.store import neighbours, targets, trials, winners
from tuner_service.store.database import Database

MAX_PREDICTED = 512
"""Per request. Each takes the compiler a good part of a second."""
_WAIT_S = 30


def target_of(db: sa.Connection, name: str | None, accept: Accept) -> Target:
    """A prediction needs no device, so any architecture will do."""
    try:
        return targets.resolve(db, name)
    except NotFound:
        if accept != "predicted" or not (name and architecture_of(name)):
            raise
        return make_target(name)


def sources(db: sa.Connection, target: Target, accept: Accept) -> list[Target]:
    """The targets whose winners are accepted, the best first."""
    return [target, *([] if accept == "exact" else targets.predecessors(targets.known(db), target))]


def stored(
    db: sa.Connection,
    target: Target,
    keys: Sequence[str],
    winograd: bool = True,
    accept: Accept = "stale",
) -> dict[str, WinnerView]:
    """The exact winners, and stale ones where there is none."""
    found = winners.first_serving(db, [target], keys, winograd)
    if missing := [key for key in keys if key not in found]:
        found |= winners.first_serving(db, sources(db, target, accept)[1:], missing, winograd)
    return found


class Finder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._compiler = threading.Lock()

    def find(
        self, name: str | None, convs: Sequence[Conv], accept: Accept, pins: Pins, *, entries: bool
    ) -> Lookup:
        unique = {conv.key: conv for conv in convs}
        with self._database.read() as db:
            target = target_of(db, name, accept)
            found = stored(db, target, list(unique), pins.winograd, accept)
            exact = {key for key, winner in found.items() if winner.target == target.id}
            if entries:
                winners.load_entries(db, found.values())
            faulty = trials.default_faults(
                db, target, [unique[k] for k in unique if k not in exact]
            )
        missing = [conv for key, conv in unique.items() if key not in found]
        guesses, warnings = self.unmeasured(target, missing, accept, pins, faulty)

        def result(key: str) -> LookupResult:
            fault = faulty.get(key) or Fault("", [])
            answer = partial(LookupResult, key=key, default_fault=fault.cause, failed=fault.failed)
            if winner := found.get(key):
                return answer(match="exact" if key in exact else "stale", winner=winner)
            if guess := guesses.get(key):
                guess.entries = guess.entries if entries else None
                return answer(match="nearest" if guess.neighbour else "predicted", winner=guess)
            return answer(match="none")

        return Lookup(target=target.id, results=[result(c.key) for c in convs], warnings=warnings)

    def unmeasured(
        self,
        target: Target,
        convs: Sequence[Conv],
        accept: Accept,
        pins: Pins,
        faulty: Mapping[str, Fault],
    ) -> tuple[dict[str, Unmeasured], list[str]]:
        """By key, the accepted candidates of problems that have no winner. Then the warnings."""
        warnings: list[str] = []
        if accept in ("exact", "stale") or not convs:
            return {}, warnings
        most = MAX_PREDICTED if accept == "predicted" else MAX_ADAPTED
        if accept == "nearest":
            with self._database.read() as db:
                convs = neighbours.having_family(db, target, convs)
        if len(convs) > most:
            warnings.append(
                f"{len(convs) - most} more misses get no kernel: one request makes only {most}"
            )
        failed = {c: faulty[c.key].failed if c.key in faulty else [] for c in convs[:most]}
        try:
            found = self._adapted(target, failed, pins)
        except TunerError as error:
            found = {}
            warnings.append(f"no neighbour's config could be adapted: {error}")
        if accept == "predicted":
            warn_of_missing(target, warnings.append)
            found = {key: each for key, each in found.items() if each.keeps_pipeline}
            rest = [(conv, knobs) for conv, knobs in failed.items() if conv.key not in found]
            with self.compiler(needed=bool(rest)):
                pairs = zip(rest, isolated.stand_ins(target, rest, pins), strict=True)
            found |= {conv.key: _unmeasured(first) for (conv, _), first in pairs if first}
        return found, warnings

    @contextmanager
    def compiler(self, needed: bool) -> Iterator[None]:
        """One child process at a time. Its results are cached, so a repeated request resumes."""
        if needed and not self._compiler.acquire(timeout=_WAIT_S):
            raise Unavailable("the compiler is busy with other lookups")
        try:
            yield
        finally:
            if needed:
                self._compiler.release()

    def _adapted(
        self, target: Target, failed: Mapping[Conv, list[Knobs]], pins: Pins
    ) -> dict[str, Unmeasured]:
        with self._database.read() as db:
            related = neighbours.having_family(db, target, list(failed))
            near = {conv: won for conv in related if (won := neighbours.nearest(db, target, conv))}
        with self.compiler(needed=bool(near)):
            fits = isolated.adapt(target, [(c, w.knobs) for c, w in near.items()], pins)
        return {
            conv.key: _unmeasured(fit, winner)
            for (conv, winner), fit in zip(near.items(), fits, strict=True)
            if fit and fit.knobs not in failed[conv]
        }


def _unmeasured(candidate: Candidate, neighbour: WinnerView | None = None) -> Unmeasured:
    return Unmeasured(
        config=candidate.config,
        knobs=candidate.knobs,
        entries=list(candidate.entries),
        neighbour=neighbour,
    )
