"""The knobs of the CPU's two families. Outside this back end they are plain data."""

from dataclasses import dataclass
from typing import Any, Literal

from tuner_service.records import Knobs

PIPELINE = "RegisterTiled"


@dataclass(frozen=True)
class TiledKnobs:
    pipeline: str
    algorithm: Literal["direct", "winograd"]
    vector_axis: str
    im2col: int
    panels: int
    row_axis: str
    rows: int
    vectors: int
    outermost: str
    unroll: int
    reduction_blocks: int
    split_k: int | None = None
    """None where it is no knob."""


@dataclass(frozen=True)
class NativeKnobs:
    pipeline: str
    pixel_tile: int
    channel_tile: int
    reduction_tile: int
    workgroup_channels: int
    split_k: int | None = None


def plain(knobs: TiledKnobs | NativeKnobs) -> Knobs:
    return {name: value for name, value in vars(knobs).items() if value is not None}


def typed(knobs: Knobs) -> TiledKnobs | NativeKnobs:
    values: dict[str, Any] = knobs
    return TiledKnobs(**values) if knobs["pipeline"] == PIPELINE else NativeKnobs(**values)
