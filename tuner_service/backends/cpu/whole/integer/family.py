"""The kernels that are worth trying for an 8-bit layer."""

from dataclasses import replace
from math import prod

from tuner_service.problem import Conv
from tuner_service.problem.dtypes import INTEGER_RANGE
from tuner_service.records import Knobs, Pins, Target

from ...host import VECTORS, features_of
from ..depthwise import Depthwise
from ..designs import ranked
from ..entries import Design
from ..prior import Prior
from . import schemes
from .dots import best_dot
from .words import Words, words_of

_FEW_PIXELS = 64
"""With fewer, packing a filter in every call may cost more than the instructions save."""


def words_for(conv: Conv, target: Target) -> Words | None:
    return words_of(conv, best_dot(conv, features_of(target), VECTORS[target.isa].lanes))


def designs(words: Words, target: Target, prior: Prior, pins: Pins) -> list[Design]:
    """The most promising first."""
    cpu, dot = VECTORS[target.isa], words.dot
    if dot and not dot.accumulates:
        # Each product needs a register. Where there are many, one more spares LLVM a spill.
        cpu = replace(cpu, fused=False, registers=cpu.registers - cpu.registers // 32)
    exact = schemes.GAIN * words.largest_sum <= INTEGER_RANGE["i32"][1]
    tiles = [schemes.OUTPUTS] if pins.winograd and exact and not words.bytewise else []
    found = ranked(words.view, cpu, prior, target.threads or 1, tiles, words.is_read_as_it_is)
    return found if not dot or dot.accumulates else list(map(_half_as_unrolled, found))


def _half_as_unrolled(design: Design) -> Design:
    """A step has twice the instructions."""
    if isinstance(design, Depthwise):
        return design
    return replace(design, unroll=max(design.unroll // 2, 1))


def repays_packing(conv: Conv) -> bool:
    return conv.constant_filter or conv.batch * prod(conv.output_size) >= _FEW_PIXELS


def knobs(words: Words) -> Knobs:
    return {"instruction": words.dot.name if words.dot else "fma"}
