"""The back ends. Code outside their folders never branches on which one it has."""

from collections.abc import Callable, Sequence
from typing import Any

from tuner_service.compiler import build as building
from tuner_service.compiler.flags import check_flags
from tuner_service.compiler.spec import Spec
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Entry, Module, Pins, Target, Trial

from .amd import AMD
from .cpu import CPU
from .nvidia import NVIDIA
from .record import BackEnd, Space
from .vulkan import VULKAN

__all__ = [
    "BACKENDS",
    "BackEnd",
    "Space",
    "architecture_of",
    "architectures",
    "backend_of",
    "build",
    "make_space",
    "make_spec",
    "make_target",
    "warn_of_missing",
]

BACKENDS = [AMD, NVIDIA, VULKAN, CPU]
"""An earlier one's device is preferred."""


def architectures() -> list[str]:
    return [arch for backend in BACKENDS for arch in backend.architectures]


def architecture_of(name: str | None) -> str | None:
    """One of `architectures`, for its own name or a card's, in any case. Otherwise None."""
    plain = (name or "").lower()
    cards = (each for backend in BACKENDS for each in backend.cards.items())
    by_card = (arch for arch, names in cards if plain in names)
    return plain if plain in architectures() else next(by_card, None)


def backend_of(target: Target) -> BackEnd:
    """A stored target may have an architecture that none lists, such as a host's own CPU."""
    kin = (backend for backend in BACKENDS if backend.kind == target.backend)
    return max(kin, key=lambda backend: target.arch in backend.architectures)


def make_target(
    arch: str, model: str = "", *, threads: int = 1, flags: Sequence[str] = ()
) -> Target:
    check_flags(flags)
    arch = architecture_of(arch) or arch
    for backend in BACKENDS:
        if arch in backend.architectures:
            return backend.target(arch, model, threads, flags)
    known = ", ".join(architectures())
    raise InputError(f"target: unknown architecture {arch[:40]!r}; use {known}")


def warn_of_missing(target: Target, warn: Callable[[str], object]) -> None:
    if missing := backend_of(target).missing(target):
        warn(missing)


def make_space(conv: Conv, target: Target, pins: Pins = Pins()) -> Space:
    if pins.split_k is not None and conv.direction != "wgrad":
        raise InputError(f"split_k: only a wgrad can be split, and this is a {conv.direction}")
    return backend_of(target).space(conv, target, pins)


def make_spec(target: Target, entries: Sequence[Entry]) -> Spec:
    return Spec(target, entries, backend_of(target).spec_flag)


def build(source: str, target: Target, candidate: Candidate, **options: Any) -> Module | Trial:
    spec, resources = make_spec(target, candidate.entries), backend_of(target).resources
    return building.build(source, spec, candidate, resources, **options)
