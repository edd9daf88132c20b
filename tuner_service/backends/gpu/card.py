"""What is known of a vendor's cards apart from IREE, and the flags that they are built with."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tuner_service.compiler.flags import ALLOWED, FUSE_PADDING, overridden, value_of
from tuner_service.compiler.invoke import compiler_version
from tuner_service.problem import Direction
from tuner_service.records import Backend, Target
from tuner_service.runtime.drivers import Found, Listed

USUAL_UNITS = 48
TURBINE_FLAGS = (
    "--iree-opt-level=O3",
    "--iree-dispatch-creation-enable-split-reduction",
    FUSE_PADDING,
)
DGRAD_FLAG = (
    "--iree-preprocessing-pass-pipeline="
    "builtin.module(iree-preprocessing-backward-data-conv-pipeline)"
)
"""Also from Turbine. It makes some filters channels-last before any spec sees them."""


@dataclass(frozen=True, kw_only=True)
class Card:
    """What IREE's description of a target lacks, or gets wrong."""

    units: int
    """Compute units, or WGPs on RDNA."""
    shared_bytes: int | None = None
    """A workgroup's limit, where IREE's is wrong."""
    registers: int = 512
    """Registers per SIMD lane, shared by the resident subgroups."""
    thread_registers: int = 256
    im2col: bool = True
    """Whether IREE can lower a convolution as an implicit GEMM."""
    fuses_padding: bool = True
    """Whether its baseline flags fuse padding into the convolution."""
    mma_types: tuple[str, ...] = ()
    """The operand types for which IREE uses a matrix unit."""
    mma_missing: bool = False
    """The card lacks the intrinsics that IREE gives it."""
    mma_sync: bool = False
    """Its intrinsics need zeroed accumulators, and IREE stores transposed results wrongly."""
    mma_blocks: bool = False
    """Some of its intrinsics multiply several groups at once."""
    skinny_crash: bool = False
    """IREE crashes while it picks a sparse intrinsic for a product with few rows."""
    extra_knobs: tuple[str, ...] = ()
    """The knobs that IREE applies only on some cards."""
    splits: tuple[Direction, ...] = ("wgrad",)
    """The directions in which split-K is searched."""


class Product(NamedTuple):
    arch: str
    units: int


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The flags of a vendor's targets, and so the default that a winner has to beat."""

    kind: Backend
    chip_flag: str
    flags: tuple[str, ...]
    cards: Mapping[str, Mapping[str, int]]
    """By architecture, the compute units of the products that IREE has a name for."""
    usual_units: Mapping[str, int]
    """Compute units of each architecture's best known card."""
    stand_ins: Mapping[str, str]
    """Architectures that IREE rejects, and the ones that they are built as."""

    @cached_property
    def products(self) -> dict[str, Product]:
        return {n: Product(arch, u) for arch, each in self.cards.items() for n, u in each.items()}

    def target(self, name: str, model: str, threads: int, flags: Sequence[str]) -> Target:
        """`name` is an architecture or a product."""
        arch = self.products[name].arch if name in self.products else name
        chip = self._product(arch, model) if model else name
        own = [f"{self.chip_flag}={self.stand_ins.get(chip, chip)}", *self.flags]
        own.append(f"--iree-hal-target-device={self.kind}")
        return Target(self.kind, arch, model, compiler_version(), overridden(own, flags))

    def units(self, target: Target) -> int:
        product = self._built_for(target)
        assumed = product.units if product else self.usual_units.get(target.arch, USUAL_UNITS)
        return _parts(target.model)[1] or assumed

    def succeeds(self, new: Target, old: Target) -> bool:
        """Older models lack the unit count. A bundle's target lacks the card's product."""
        if old.arch != new.arch or old.model not in (new.model, _parts(new.model)[0]):
            return False
        if old.device_id == new.device_id or (self._built_for(old) and not old.model):
            return False
        users = [flag for flag in old.flags if flag.partition("=")[0] in ALLOWED]
        return self.target(new.arch, new.model, 1, users).device_id == new.device_id

    def on_device(self, target: Target, found: Found) -> Target | None:
        product, units = self._built_for(target), _parts(found.model)[1]
        fits = found.arch == target.arch and target.model in ("", found.model)
        if not fits or (product and units not in (None, product.units)):
            return None
        return replace(target, model=found.model)

    def _product(self, arch: str, model: str) -> str:
        """Goes by unit count: a partition has the whole card's name, and some cards have none."""
        name, units = _parts(model)
        letters = re.sub(r"\W", "", name.lower())
        fitting = [n for n, count in self.cards.get(arch, {}).items() if units in (None, count)]
        named = sorted((each for each in fitting if each in letters), key=len, reverse=True)
        return [*named, *(fitting if units else ()), arch][0]

    def _built_for(self, target: Target) -> Product | None:
        return self.products.get(value_of(target.flags, self.chip_flag) or "")


def found(listed: Listed, arch: str, units: str) -> Found:
    """The unit count is part of the model: winners of a whole card do not suit a part of it."""
    model = f"{listed.name} ({units} units)" if units.strip("0") else listed.name
    integrated = listed.fact("memory-is-integrated-memory") == "1"
    return Found(listed.uri, listed.path, arch, model, integrated=integrated)


def _parts(model: str) -> tuple[str, int | None]:
    counted = re.fullmatch(r"(.*) \(([0-9]{1,6}) units\)", model)
    return (counted[1], int(counted[2])) if counted else (model, None)
