"""What the store knows of some problems, and how well it fits."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from tuner_service.backends import isolated
from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Fault, Pins, Target
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.winners import Lookup, LookupResult, Unmeasured, WinnerView
from tuner_service.store import faults, neighbours, targets, winners
from tuner_service.store.database import Database

MAX_ADAPTED = 16
"""A request's share of the compiler, which takes a good part of a second for each."""
_CACHE_SIZE = 512


def stored(
    db: sa.Connection, target: Target, keys: Sequence[str], winograd: bool = True
) -> dict[str, WinnerView]:
    """The exact winners, and stale ones where there is none."""
    found = winners.first_serving(db, [target], keys, winograd)
    if missing := [key for key in keys if key not in found]:
        others = targets.predecessors(targets.known(db), target)
        found |= winners.first_serving(db, others, missing, winograd)
    return found


class Finder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._made: OrderedDict[Hashable, Candidate | None] = OrderedDict()
        self._compiler = threading.Lock()

    def find(
        self,
        name: str | None,
        convs: Sequence[Conv],
        *,
        nearest: bool,
        entries: bool,
        winograd: bool,
    ) -> Lookup:
        unique = {conv.key: conv for conv in convs}
        with self._database.read() as db:
            target = targets.resolve(db, name)
            found = stored(db, target, list(unique), winograd)
            if entries:
                winners.load_entries(db, found.values())
            exact = {key for key, winner in found.items() if winner.target == target.id}
            inexact = [conv for key, conv in unique.items() if key not in exact]
            faulty = faults.of_defaults(db, target, inexact)
            missing = [conv for conv in inexact if nearest and conv.key not in found]
            related = neighbours.having_family(db, target, missing)
            near = [(conv, neighbours.nearest(db, target, conv)) for conv in related[:MAX_ADAPTED]]
        warnings = []
        if len(related) > MAX_ADAPTED:
            warnings.append(
                f"{len(related) - MAX_ADAPTED} more misses have a neighbour, "
                f"but one request adapts only {MAX_ADAPTED}"
            )
        pairs = [(conv, winner) for conv, winner in near if winner]
        try:
            guesses = self._adapt(target, pairs, Pins(winograd=winograd))
        except TunerError as error:
            guesses = {}
            warnings.append(f"no neighbour's config could be adapted: {error}")

        def result(key: str) -> LookupResult:
            fault = faulty.get(key) or Fault("", [])
            answer = partial(LookupResult, key=key, default_fault=fault.cause, failed=fault.failed)
            if winner := found.get(key):
                return answer(match="exact" if key in exact else "stale", winner=winner)
            if guess := guesses.get(key):
                guess.entries = guess.entries if entries else None
                return answer(match="nearest", winner=guess)
            return answer(match="none")

        return Lookup(target=target.id, results=[result(c.key) for c in convs], warnings=warnings)

    def stand_ins(
        self, target: Target, faulty: Sequence[tuple[Conv, Fault]], pins: Pins
    ) -> list[Candidate | None]:
        return self._make(isolated.stand_ins, target, [(c, f.failed) for c, f in faulty], pins)

    def _adapt(
        self, target: Target, pairs: list[tuple[Conv, WinnerView]], pins: Pins
    ) -> dict[str, Unmeasured]:
        fits = self._make(isolated.adapt, target, [(conv, w.knobs) for conv, w in pairs], pins)
        return {
            conv.key: Unmeasured(
                config=fit.config, knobs=fit.knobs, entries=list(fit.entries), neighbour=winner
            )
            for (conv, winner), fit in zip(pairs, fits, strict=True)
            if fit
        }

    def _make(
        self,
        how: Callable[[Target, list[tuple[Conv, Any]], Pins], list[Candidate | None]],
        target: Target,
        asked: list[tuple[Conv, Any]],
        pins: Pins,
    ) -> list[Candidate | None]:
        """One compiler at a time, and the latest answers are kept."""
        if not asked:
            return []
        places = [(how, target.id, conv.key, repr(knobs), pins) for conv, knobs in asked]
        if not self._compiler.acquire(timeout=10):
            raise Unavailable("the compiler is busy with other lookups")
        try:
            new = {p: each for p, each in zip(places, asked, strict=True) if p not in self._made}
            self._made.update(zip(new, how(target, [*new.values()], pins), strict=True))
            return [self._made[place] for place in places]
        finally:
            while len(self._made) > _CACHE_SIZE:
                self._made.popitem(last=False)
            self._compiler.release()
