"""The knobs of each kind of point. Outside the back ends they are plain data."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

from tuner_service.records import Knobs

Point = TypeVar("Point")
Promote = Literal["both", "lhs", "rhs", "direct", "none"]
"""The operands that go through shared memory. With `direct`, both do and pass no register."""
Order = Literal["rows", "columns"]
"""Of the workgroups, over the result."""


class MmaPoint(NamedTuple):
    pipeline: str
    method: str
    mma_kind: str
    tile_m: int
    tile_n: int
    tile_k: int
    inner_m: int
    inner_n: int
    subgroup_m_count: int
    subgroup_n_count: int
    threads: int
    promote: Promote = "both"
    pad_shared: int = 1
    prefetch_stages: int = 0
    waves_per_eu: int = 0
    order: Order = "rows"
    split_k: int = 1


class BlockPoint(NamedTuple):
    pipeline: str
    method: str
    tile_m: int
    tile_n: int
    tile_k: int
    thread_m: int
    thread_n: int
    threads: int
    promote: Promote = "none"
    split_k: int = 1


def typed(kind: Callable[..., Point], use: Callable[[Point], Any]) -> Callable[[Knobs], Any]:
    return lambda knobs: use(kind(**knobs))
