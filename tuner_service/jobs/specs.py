"""One spec from stored winners."""

from dataclasses import replace

import sqlalchemy as sa

from tuner_service.backends import spec_for
from tuner_service.errors import InputError
from tuner_service.records import Candidate, Target, Winner
from tuner_service.schemas.requests import SpecRequest
from tuner_service.schemas.winners import SpecView, Unmeasured, WinnerView
from tuner_service.store import batches, problems, targets, winners
from tuner_service.store.database import Database

from .lookup import Finder, stored
from .reading import read_problems

MAX_WINNERS = 20_000


def build(database: Database, finder: Finder, request: SpecRequest) -> SpecView:
    convs = read_problems(request.problems or [])
    with database.read() as db:
        named = request.target or (request.batch and batches.row(db, request.batch).target_id)
        target = targets.resolve(db, named)
        keys = sorted({*_keys(db, target, request), *(conv.key for conv in convs)})
        if len(keys) > MAX_WINNERS:
            raise InputError(
                f"a spec takes at most {MAX_WINNERS} winners, and there are {len(keys)}: "
                "ask for those of a batch or of some problems"
            )
        exact = request.accept == "exact"
        found = winners.current(db, target.id, keys) if exact else stored(db, target, keys)
        winners.load_entries(db, found.values())
        if request.accept == "nearest":
            given = {conv.key for conv in convs}
            convs += problems.load(db, [key for key in keys if key not in given]).values()
    chosen = [_record(winner, target) for winner in found.values()]
    if request.accept == "nearest":
        missing = {conv.key: conv for conv in convs if conv.key not in found}
        ordered = [missing[key] for key in sorted(missing)]
        results = finder.find(target.id, ordered, nearest=True, entries=True).results
        chosen += [_record(result.winner, target) for result in results if result.winner]
    spec = spec_for(target, chosen)
    whole = spec if request.merge is None else spec.merged_with(request.merge)
    return SpecView(
        target=target.id,
        digest=whole.digest,
        files=whole.files,
        flags=whole.flags(),
        winners=len(chosen),
        entries=list(spec.entries) if request.entries else None,
    )


def _keys(db: sa.Connection, target: Target, request: SpecRequest) -> list[str]:
    if request.batch or request.keys is not None or request.problems is not None:
        return [*(request.keys or ()), *(batches.keys(db, request.batch) if request.batch else ())]
    others = [] if request.accept == "exact" else targets.other_compilers(targets.known(db), target)
    return [key for each in (target, *others) for key in winners.current_keys(db, each.id)]


def _record(view: WinnerView | Unmeasured, target: Target) -> Winner:
    if isinstance(view, Unmeasured):
        candidate = Candidate(view.knobs, tuple(view.entries or ()), view.config)
        winner = replace(
            view.neighbour.model_copy(update={"entries": []}).to_record(), candidate=candidate
        )
    elif view.target == target.id:
        return view.to_record()
    else:
        winner = view.to_record()
    # Nothing was gained here, as far as is known: on a shared root op an exact winner goes first.
    return replace(winner, best=winner.baseline)
