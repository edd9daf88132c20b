"""What IREE's description of a target lacks, or gets wrong."""

from dataclasses import dataclass
from typing import Literal

from tuner_service.problem.description import Direction

Lever = Literal["prefetch_stages", "waves_per_eu", "order", "direct_loads"]

USUAL_UNITS = 48


@dataclass(frozen=True, kw_only=True)
class Card:
    units: int
    """Compute units, or WGPs on RDNA."""
    shared_bytes: int | None = None
    """What a workgroup may have, if that is known apart from IREE."""
    registers: int = 512
    """Of one lane of a SIMD, shared by the subgroups that are resident on it."""
    thread_registers: int = 256
    im2col: bool = True
    """Whether IREE can lower a convolution as an implicit GEMM."""
    fuses_padding: bool = True
    """Whether its baseline flags do."""
    mma_types: tuple[str, ...] = ()
    """The operand types for which IREE takes a matrix unit."""
    mma_missing: bool = False
    """The card lacks the intrinsics that IREE gives it."""
    mma_sync: bool = False
    """Its intrinsics start from zeros alone, and IREE stores their transposed sums wrongly."""
    mma_blocks: bool = False
    """Some of its intrinsics multiply several groups at once."""
    skinny_crash: bool = False
    """IREE dies while it picks a sparse intrinsic for a product with few rows."""
    levers: tuple[Lever, ...] = ()
    """The knobs that IREE heeds only on some cards."""
    splits: tuple[Direction, ...] = ("wgrad",)
    """Where cutting the reduction is searched."""
