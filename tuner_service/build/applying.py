"""Compiles a model with its winners, and counts the ops that they were applied to."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from tuner_service.backends import backend_of, make_spec
from tuner_service.backends.stand_ins import StandIn, exposed, faults_of, stand_ins
from tuner_service.cache import builds, file_digest, key_of
from tuner_service.compiler import proof
from tuner_service.compiler.inject import applying, definitions_of
from tuner_service.compiler.spec import Spec, best_entries
from tuner_service.errors import InputError, TunerError
from tuner_service.problem import Conv
from tuner_service.records import Entry, Fault, Target, Winner

from .flags import UserFlags
from .mlir import Mlir
from .report import Outcome, Status

if TYPE_CHECKING:
    from .guesses import Guess
    from .imported.survey import ModelOp

TRACES = "traces"
"""The folder of the compiler's dumps, beside a module of `build_model`."""
_PACKING_AT_LOAD = "--iree-opt-const-eval=false"
_ONE_THREAD = "--mlir-disable-threading"
"""IREE may deadlock as it verifies a tuning spec's sequences in parallel. Ours alone has one."""
_MOST_WEIGHT_BYTES = 24 * 2**20


@dataclass(frozen=True)
class _Attempt:
    module: Path | InputError
    stand_ins: dict[str, StandIn]
    missed: Counter["ModelOp"]
    """Ops that are not proved to have got their entries."""


def build_model(
    model: Mlir,
    layers: Sequence["ModelOp"],
    target: Target,
    flags: UserFlags,
    winners: Mapping[str, Winner],
    seen: Mapping[str, Fault] = {},
    guesses: Mapping[str, "Guess"] = {},
) -> tuple[Path, list[Outcome]]:
    """The module is in the model's scratch folder. No layer is left to a faulty default."""
    counts = Counter(layer.best_known(winners) for layer in layers)
    raced = {
        key: Fault(winner.default_status.replace("_", " "), [])
        for key, winner in winners.items()
        if winner.default_status != "ok"
    }
    faults = faults_of(target, (layer.conv for layer in counts), {**seen, **raced})
    guessed = {key: guess.candidate.entries for key, guess in guesses.items()}
    attempt = partial(_attempt, model, counts, target, flags, faults=faults)
    built, fences = attempt(winners, guessed), backend_of(target).fences
    # Only where it is needed, since a fence also keeps the model's epilogue out of the dispatch.
    # A build may fail on such an epilogue, and which layer's it was is not known.
    failed = isinstance(built.module, InputError)
    suspects = [x for x in counts if x.conv.key in {*winners, *guessed}] if failed else built.missed
    if apart := [entry for layer in suspects for entry in fences(layer.conv, target)]:
        attempt = partial(attempt, fences=apart)
        built = attempt(winners, guessed)
    if lost := {x.conv.key for x in built.missed if x.conv in faults} & {*winners, *guesses}:
        rest = {key: winner for key, winner in winners.items() if key not in lost}
        guessed = {key: entries for key, entries in guessed.items() if key not in lost}
        built = attempt(rest, guessed)
    if isinstance(built.module, InputError):
        raise built.module
    for conv in (layer.conv for layer in built.missed if layer.conv in faults):
        raise TunerError(f"{exposed(conv, faults[conv].cause)}; its stand-in did not match")
    outcomes = []
    for layer, count in counts.items():
        conv, key = layer.conv, layer.conv.key
        winner, guess, fault = winners.get(key), guesses.get(key), faults.get(conv)
        about = winner, fault.cause if fault else "", built.stand_ins.get(key)
        bare = Outcome(conv, count, "no_winner", *about, "none", layer.product)
        if not (chosen := winner or guess):
            outcomes.append(bare)
            continue
        missed = count if key in lost else built.missed[layer]
        status: Status = "applied" if chosen.candidate.entries else "default_wins"
        status, match = ("unmeasured", guess.match) if guess else (status, "exact")
        outcomes.append(replace(bare, count=count - missed, status=status, match=match))
        outcomes.append(replace(bare, count=missed, status="did_not_match", match=match))
    return built.module, [outcome for outcome in outcomes if outcome.count]


def build_untuned(
    model: Mlir, target: Target, flags: UserFlags, adapters: Sequence[Entry] = ()
) -> Path:
    module = Path(tempfile.mkdtemp(dir=model.scratch), "untuned.vmfb")
    given = _flags(module.parent, model, target, flags, make_spec(target, adapters))
    model.write(module, *model.build(given, module, keeping=False))
    return module


def build_plain(model: Mlir, target: Target) -> Path:
    """A plan whose kernels need no spec."""
    module, _ = _compiled(model, make_spec(target, []), UserFlags([], [], ""), [])
    if isinstance(module, InputError):
        raise module
    return module


def chosen_entries(
    target: Target,
    winners: Mapping[str, Winner],
    guessed: Mapping[str, Sequence[Entry]],
    faults: Mapping[Conv, Fault],
) -> tuple[dict[tuple[str, str], Entry], dict[str, StandIn]]:
    """By stage and signature, and the stand-ins. On a shared root op, a winner goes first."""
    served = {*winners, *(key for key, entries in guessed.items() if entries)}
    others = stand_ins(target, {c: fault for c, fault in faults.items() if c.key not in served})
    own = *guessed.values(), *(x.entries for x in others.values()), best_entries(winners.values())
    return {(entry.stage, entry.signature): entry for entry in chain(*own)}, others


def _attempt(
    model: Mlir,
    counts: Counter["ModelOp"],
    target: Target,
    flags: UserFlags,
    winners: Mapping[str, Winner],
    guessed: Mapping[str, Sequence[Entry]],
    faults: Mapping[Conv, Fault],
    fences: Sequence[Entry] = (),
) -> _Attempt:
    chosen, others = chosen_entries(target, winners, guessed, faults)
    own = {**guessed, **{key: winner.candidate.entries for key, winner in winners.items()}}
    # A plan calls these kernels itself. It knows nothing of the stand-ins.
    own |= {key: [] for key in own if model.planned and definitions_of(own[key])}
    own |= {key: other.entries for key, other in others.items()}
    own = {key: applying(entries, anchored=model.planned) for key, entries in own.items()}
    needed = {
        layer: [chosen[e.stage, e.signature] for e in own.get(layer.conv.key, ())]
        for layer in counts
    }
    wanted = Counter(entry for layer in counts.elements() for entry in needed[layer])
    adapters = [layer.adapter for layer in counts if layer.adapter and needed[layer]]
    spec = make_spec(target, [*adapters, *fences, *wanted])
    module, uses = _compiled(model, spec, flags, [*wanted])
    # Which op an entry missed is not known, so each layer that shares the entry answers for it.
    short = wanted - uses
    missed = {
        layer: min(counts[layer], max((short[entry] for entry in entries), default=0))
        for layer, entries in needed.items()
    }
    return _Attempt(module, others, +Counter(missed))


def _compiled(
    model: Mlir, spec: Spec, flags: UserFlags, wanted: list[Entry]
) -> tuple[Path | InputError, Counter[Entry]]:
    """With the uses of the wanted entries. An error may be the default's, under one that missed."""
    module, target = Path(tempfile.mkdtemp(dir=model.scratch), "tuned.vmfb"), spec.target
    key = model.deferred and key_of(file_digest(model.path), spec.digest, model.deferred.digest)
    if key and (kept := builds().get(key)):
        gaps, counts = json.loads(kept["about.json"])
        model.write(module, kept["module"], gaps)
        return module, Counter(dict(zip(wanted, counts, strict=True)))
    given, traces = _flags(module.parent, model, target, flags, spec), module.with_name(TRACES)
    if wanted or not model.deferred:
        given += proof.flags(traces, products=any(entry.stage == "codegen" for entry in wanted))
    try:
        built, gaps = model.build(given, module, keeping=_keeps_memory(model, target))
    except InputError as error:
        return error, proof.uses(wanted, traces)
    uses = proof.uses(wanted, traces)
    if key:
        about = json.dumps([gaps, [uses[entry] for entry in wanted]])
        builds().put(key, {"module": built, "about.json": about.encode()})
    model.write(module, built, gaps)
    return module, uses


def _keeps_memory(model: Mlir, target: Target) -> bool:
    """On a GPU any allocation is dear. On the CPU it is not worth printing large weights."""
    backend = backend_of(target)
    if backend.pools_memory(target):
        return False
    if not backend.uses_cpu(target):
        return True
    return model.planned and model.path.stat().st_size <= _MOST_WEIGHT_BYTES


def _flags(folder: Path, model: Mlir, target: Target, flags: UserFlags, spec: Spec) -> list[str]:
    spec = spec.merged_with(flags.spec) if flags.spec else spec
    own = spec.write(folder) if spec.entries or flags.spec else target.flags
    extra = [_PACKING_AT_LOAD] * model.planned + [_ONE_THREAD] * bool(flags.spec)
    return [*own, *extra, *flags.beside(target)]
