"""What a back end gives the tuning loop: the candidates of one problem on one target."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol

from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import Candidate, Knobs, Target

BACKENDS = {"cpu": "cpu.space", "hip": "gpu.space", "cuda": "gpu.space", "vulkan": "vulkan"}
"""Modules with a function `make_space(conv, target, split_k)`."""


class Space(Protocol):
    @property
    def points(self) -> Sequence[Knobs]:
        """Most promising first. Each has a `pipeline`, and a `split_k` if it splits."""

    @property
    def default_config(self) -> dict[str, Any]:
        """What IREE chooses by itself, in the form of `Candidate.config`."""

    def candidate(self, knobs: Knobs) -> Candidate:
        """For a member of `points`. Root ops beside the main one get their nearest config."""


def make_space(conv: Conv, target: Target, split_k: int | None = None) -> Space:
    """`split_k` keeps only the points that split a wgrad's reduction that many ways."""
    if split_k is not None and conv.direction != "wgrad":
        raise InputError(f"split_k: only a wgrad can be split, and this is a {conv.direction}")
    module = import_module(f"{__package__}.{BACKENDS[target.backend]}")
    space: Space = module.make_space(conv, target, split_k)
    return space
