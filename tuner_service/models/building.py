"""Compiles a model with its winners, and reads from the compiler's dump which were applied."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tuner_service.backends import backend_of, make_spec
from tuner_service.compiler import proof
from tuner_service.compiler.spec import best_entries
from tuner_service.problem import Conv
from tuner_service.records import Entry, Target, Winner

from .loading import Model
from .stand_ins import StandIn, stand_ins
from .user_flags import UserFlags

if TYPE_CHECKING:
    from tuner_service.models.layers import Layer

Status = Literal["applied", "default_wins", "no_winner", "did_not_match"]


@dataclass(frozen=True)
class Outcome:
    conv: Conv
    count: int
    status: Status
    winner: Winner | None
    stand_in: StandIn | None
    caveat: str
    """How an applied winner differs from the direct method, if it does."""

    @property
    def speedup(self) -> float | None:
        """Of the convolution alone, when it was tuned."""
        return self.winner.speedup if self.winner else None

    @property
    def default_fault(self) -> str:
        """Why it runs on a stand-in, if it does."""
        return self.stand_in.fault if self.stand_in else ""


def build_model(
    model: Model,
    layers: Sequence["Layer"],
    target: Target,
    flags: UserFlags,
    winners: Mapping[str, Winner],
    faults: Mapping[str, str] = {},
) -> tuple[Path, list[Outcome]]:
    """The module is in the model's scratch folder. `faults` are as for `stand_ins`."""
    others = stand_ins(target, (x.conv for x in layers if x.conv.key not in winners), faults)
    chosen = chosen_entries(winners.values(), (e for s in others.values() for e in s.entries))
    own = {key: s.entries for key, s in others.items()}
    own |= {key: winner.candidate.entries for key, winner in winners.items()}
    needed = {
        layer: [layer.fit(chosen[e.stage, e.signature]) for e in own.get(layer.conv.key, ())]
        for layer in layers
    }
    wanted = Counter(entry for layer in layers for entry in needed[layer])
    entries = list(wanted)
    dump, module = model.scratch / "configs", model.scratch / "tuned.vmfb"
    model.compile([*_flags(model, target, flags, entries), *proof.flags(dump), f"-o={module}"])
    missing = set(wanted - proof.uses(entries, dump))

    def outcome(layer: "Layer", count: int) -> Outcome:
        winner, status = winners.get(layer.conv.key), "no_winner"
        if winner:
            status = "did_not_match" if missing.intersection(needed[layer]) else "applied"
            status = status if needed[layer] else "default_wins"
        caveat = backend_of(target).caveat(winner.candidate.knobs) if status == "applied" else ""
        return Outcome(layer.conv, count, status, winner, others.get(layer.conv.key), caveat)

    return module, [outcome(*each) for each in Counter(layers).items()]


def chosen_entries(
    winners: Iterable[Winner], others: Iterable[Entry]
) -> dict[tuple[str, str], Entry]:
    """By stage and signature. On a root op that they share, a winner goes first."""
    return {(e.stage, e.signature): e for e in (*others, *best_entries(winners))}


def build_untuned(model: Model, target: Target, flags: UserFlags) -> Path:
    module = model.scratch / "untuned.vmfb"
    model.compile([*_flags(model, target, flags, []), f"-o={module}"])
    return module


def _flags(model: Model, target: Target, flags: UserFlags, entries: list[Entry]) -> list[str]:
    spec = make_spec(target, entries)
    spec = spec.merged_with(flags.spec) if flags.spec else spec
    own = spec.write(model.scratch) if entries or flags.spec else target.flags
    return [*own, *flags.beside(target)]
