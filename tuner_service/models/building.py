"""Compiles a model with its winners, and reads from the compiler's dump which were applied."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tuner_service.backends import make_spec, spec_for
from tuner_service.compiler.build import DUMP_CONFIGS, not_applied
from tuner_service.problem import Conv
from tuner_service.records import Entry, Target, Winner

from .loading import Model
from .user_flags import UserFlags

if TYPE_CHECKING:
    from tuner_service.compiler.layers import Layer

Status = Literal["applied", "default_wins", "no_winner", "did_not_match"]


@dataclass(frozen=True)
class Outcome:
    conv: Conv
    count: int
    status: Status
    speedup: float | None
    """Of the convolution alone, when it was tuned."""


def build_model(
    model: Model,
    layers: Sequence["Layer"],
    target: Target,
    flags: UserFlags,
    winners: Mapping[str, Winner],
) -> tuple[Path, list[Outcome]]:
    """The module is in the model's scratch folder."""
    chosen = {(e.stage, e.signature): e for e in spec_for(target, winners.values()).entries}
    needed: dict[Layer, list[Entry]] = {
        layer: [layer.fit(chosen[e.stage, e.signature]) for e in winner.candidate.entries]
        for layer in layers
        if (winner := winners.get(layer.conv.key))
    }
    entries = list(dict.fromkeys(entry for each in needed.values() for entry in each))
    dump, module = model.scratch / "configs", model.scratch / "tuned.vmfb"
    model.compile(
        [*_flags(model, target, flags, entries), f"{DUMP_CONFIGS}={dump}", f"-o={module}"]
    )
    missing = set(not_applied(entries, dump))

    def outcome(layer: "Layer", count: int) -> Outcome:
        if layer not in needed:
            return Outcome(layer.conv, count, "no_winner", None)
        status: Status = "did_not_match" if missing.intersection(needed[layer]) else "applied"
        speedup = winners[layer.conv.key].speedup
        return Outcome(layer.conv, count, status if needed[layer] else "default_wins", speedup)

    return module, [outcome(*each) for each in Counter(layers).items()]


def build_untuned(model: Model, target: Target, flags: UserFlags) -> Path:
    module = model.scratch / "untuned.vmfb"
    model.compile([*_flags(model, target, flags, []), f"-o={module}"])
    return module


def _flags(model: Model, target: Target, flags: UserFlags, entries: list[Entry]) -> list[str]:
    spec = make_spec(target, entries)
    spec = spec.merged_with(flags.spec) if flags.spec else spec
    own = spec.write(model.scratch) if entries or flags.spec else target.flags
    return [*own, *flags.beside(target)]
