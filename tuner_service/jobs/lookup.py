"""What the store knows of some problems, and how well it fits."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

import sqlalchemy as sa

from tuner_service.backends import isolated
from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Target
from tuner_service.schemas.winners import Lookup, LookupResult, Unmeasured, WinnerView
from tuner_service.store import neighbours, targets, winners
from tuner_service.store.database import Database

MAX_ADAPTED = 16
"""A request's share of the compiler, which takes a good part of a second for each."""
_CACHE_SIZE = 512


def stored(db: sa.Connection, target: Target, keys: Sequence[str]) -> dict[str, WinnerView]:
    """The exact winners, and stale ones where there is none."""
    found = winners.current(db, target.id, keys)
    if missing := [key for key in keys if key not in found]:
        others = targets.other_compilers(targets.known(db), target)
        found |= winners.first_current(db, others, missing)
    return found


class Finder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._adapted: OrderedDict[tuple[str, str, str], Candidate | None] = OrderedDict()
        self._compiler = threading.Lock()

    def find(
        self, name: str | None, convs: Sequence[Conv], *, nearest: bool, entries: bool
    ) -> Lookup:
        unique = {conv.key: conv for conv in convs}
        with self._database.read() as db:
            target = targets.resolve(db, name)
            found = stored(db, target, list(unique))
            if entries:
                winners.load_entries(db, found.values())
            missing = [conv for key, conv in unique.items() if nearest and key not in found]
            related = neighbours.having_family(db, target, missing)
            near = [(conv, neighbours.nearest(db, target, conv)) for conv in related[:MAX_ADAPTED]]
        warnings = []
        if len(related) > MAX_ADAPTED:
            warnings.append(
                f"{len(related) - MAX_ADAPTED} more misses have a neighbour, "
                f"but one request adapts only {MAX_ADAPTED}"
            )
        try:
            guesses = self._adapt(target, [(conv, winner) for conv, winner in near if winner])
        except TunerError as error:
            guesses = {}
            warnings.append(f"no neighbour's config could be adapted: {error}")

        def result(key: str) -> LookupResult:
            if winner := found.get(key):
                exact = winner.target == target.id
                return LookupResult(key=key, match="exact" if exact else "stale", winner=winner)
            if guess := guesses.get(key):
                guess.entries = guess.entries if entries else None
                return LookupResult(key=key, match="nearest", winner=guess)
            return LookupResult(key=key, match="none")

        return Lookup(target=target.id, results=[result(c.key) for c in convs], warnings=warnings)

    def _adapt(self, target: Target, pairs: list[tuple[Conv, WinnerView]]) -> dict[str, Unmeasured]:
        if not pairs:
            return {}
        wanted = {(target.id, conv.key, winner.id): (conv, winner) for conv, winner in pairs}
        if not self._compiler.acquire(timeout=10):
            raise TunerError("the compiler is busy with other lookups")
        try:
            if new := {k: (c, w.knobs) for k, (c, w) in wanted.items() if k not in self._adapted}:
                self._adapted.update(zip(new, isolated.adapt(target, [*new.values()]), strict=True))
            candidates = {place: self._adapted[place] for place in wanted}
            while len(self._adapted) > _CACHE_SIZE:
                self._adapted.popitem(last=False)
        finally:
            self._compiler.release()
        return {
            conv.key: Unmeasured(
                config=fit.config, knobs=fit.knobs, entries=list(fit.entries), neighbour=winner
            )
            for place, (conv, winner) in wanted.items()
            if (fit := candidates[place])
        }
