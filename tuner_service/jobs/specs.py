"""One spec from stored winners."""

from collections.abc import Iterable

from tuner_service.backends import make_spec
from tuner_service.backends.stand_ins import stand_ins
from tuner_service.compiler.spec import best_entries
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import Entry, Pins, Target
from tuner_service.schemas.requests import SpecRequest
from tuner_service.schemas.winners import Accept, SpecView, WinnerView
from tuner_service.store import batches, problems, targets, trials, winners
from tuner_service.store.database import Database

from .lookup import Finder, sources, target_of
from .reading import read_problems

MAX_WINNERS = 20_000
MAX_STAND_INS = 256


def build(database: Database, finder: Finder, request: SpecRequest) -> tuple[SpecView, list[Conv]]:
    """And, for `tune_missing`, the problems that have no exact winner."""
    given = {conv.key: conv for conv in read_problems(request.problems or [])}
    with database.read() as db:
        named = request.target or (request.batch and batches.row(db, request.batch).target_id)
        target = target_of(db, named, request.accept)
        among = sources(db, target, request.accept)
        in_batch = batches.options_by_key(db, request.batch) if request.batch else {}
        if request.selects:
            keys = sorted({*in_batch, *(request.keys or ()), *given})
        else:
            keys = sorted({key for each in among for key in winners.current_keys(db, each.id)})
        if len(keys) > MAX_WINNERS:
            raise InputError(
                f"a spec takes at most {MAX_WINNERS} winners, and there are {len(keys)}: "
                "ask for those of a batch or of some problems"
            )
        direct = {key for key, options in in_batch.items() if not options.winograd}
        others = [key for key in keys if key not in direct]
        found = winners.first_serving(db, among, others, request.winograd)
        found |= winners.first_serving(db, among, sorted(direct), winograd=False)
        winners.load_entries(db, found.values())
        exact = {key: won for key, won in found.items() if won.target == target.id}
        stale = {key: won for key, won in found.items() if key not in exact}
        needs_all = request.tune_missing or request.accept in ("nearest", "predicted")
        load = problems.load if needs_all else problems.among
        given |= load(db, [key for key in keys if key not in exact and key not in given])
        inexact = [given[key] for key in keys if key in given and key not in exact]
        faulty = trials.default_faults(db, target, inexact)
    pins = Pins(winograd=request.winograd and not direct)
    missing = [conv for conv in inexact if conv.key not in stale]
    guesses, warnings = finder.unmeasured(target, missing, request.accept, pins, faulty)
    # That the default won on another target says nothing of it here.
    covered = {*guesses, *(key for key, won in stale.items() if won.status == "tuned")}
    exposed = {given[key]: fault for key, fault in faulty.items() if key not in covered}
    if len(exposed) > MAX_STAND_INS:
        raise InputError(
            f"a spec takes at most {MAX_STAND_INS} problems that have no winner and a faulty "
            f"default, and there are {len(exposed)}: tune them first"
        )
    with finder.compiler(needed=bool(exposed)):
        standing = stand_ins(target, exposed).values()
    entries = [entry for each in standing for entry in each.entries]
    entries += [entry for key in sorted(guesses) for entry in guesses[key].entries or ()]
    entries += [*_entries(stale.values()), *_entries(exact.values())]
    matches: dict[str, Accept] = dict.fromkeys(stale, "stale")
    matches |= {key: "nearest" if each.neighbour else "predicted" for key, each in guesses.items()}
    view = _view(target, entries, request, len(found) + len(guesses))
    view.unmeasured = matches
    view.warnings = [each.warning for each in standing] + warnings
    return view, inexact


def of_winner(database: Database, winner: WinnerView, request: SpecRequest) -> SpecView:
    """Whether or not it is the one that is served."""
    if request.selects:
        raise InputError("winner: give either that, or a batch, keys or problems")
    if winner.unsafe:
        raise InputError("winner: it is an unsafe Winograd kernel; `tuner revalidate` replaces it")
    if not Pins(winograd=request.winograd).admits(winner.knobs):
        raise InputError("winner: it is a Winograd kernel, which the request rules out")
    with database.read() as db:
        target = targets.resolve(db, request.target or winner.target)
    if target.id != winner.target:
        raise InputError(f"winner: it is for {winner.target}, not for {target.id}")
    return _view(target, _entries([winner]), request, 1)


def _entries(views: Iterable[WinnerView]) -> list[Entry]:
    return best_entries(view.to_record() for view in views)


def _view(target: Target, entries: list[Entry], request: SpecRequest, count: int) -> SpecView:
    """Of several entries for one root op, the last is used."""
    by_op = {(entry.stage, entry.signature): entry for entry in entries}
    spec = make_spec(target, [by_op[op] for op in sorted(by_op)])
    whole = spec if request.merge is None else spec.merged_with(request.merge)
    return SpecView(
        target=target.id,
        digest=whole.digest,
        files=whole.files,
        flags=whole.flags(),
        winners=count,
        entries=list(spec.entries) if request.entries else None,
    )
