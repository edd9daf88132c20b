"""Tilings without matrix units: each thread sums a small block of the result."""

from dataclasses import dataclass
from typing import Any

from tuner_service.compiler.dispatches import Dispatch

from .attributes import Builder
from .blocks import KNOBS, Blocks
from .family import Family, cheapest, cross, pick, table
from .gemm import Gemm, as_written, implicit
from .hardware import Gpu
from .knobs import BlockPoint, typed
from .tiles import divisors

_MAX_LANES = 512
_HANDICAP = {"shared": 3.3, "threads": 4.0}


@dataclass(frozen=True)
class ThreadTilings:
    method: str
    """`threads` reads global memory. `shared` stages the tiles of a product in shared memory."""
    igemm: bool
    gemm: Gemm
    gpu: Gpu
    builder: Builder

    def family(self, split_k: int, most: int) -> Family | None:
        gemm, gpu, staged = self.gemm, self.gpu, self.method == "shared"
        blocks = Blocks(gemm)
        rows = blocks.rows(_MAX_LANES, exact=staged)
        rows["threads"] = -(-rows["lanes"] // gpu.subgroup_size) * gpu.subgroup_size
        depth = gemm.bounds[gemm.k[-1]] if gemm.k else 1
        rows = cross(rows, table("tile_k", [[k] for k in divisors(depth, 32 if staged else 8)]))
        fits = rows["thread_m"] * rows["thread_n"] * rows["tile_k"] <= 1024
        if staged:
            fits &= 2 * rows["tile_m"] * rows["tile_k"] * gemm.item_bytes <= gpu.shared_bytes // 2
            fits &= rows["tile_n"] * rows["tile_k"] * gemm.item_bytes <= gpu.shared_bytes // 4
        if not fits.any():
            return None
        rows = pick(rows, fits)
        cost = blocks.cost(gpu, rows, split_k)
        rows, cost = cheapest({name: rows[name] for name in KNOBS}, cost, most)
        promote = "both" if staged else "none"
        fixed = {"pipeline": "TileAndFuse", "method": self.method, "promote": promote}
        return Family(
            dict(fixed), rows, cost, typed(BlockPoint, self.info), handicap=_HANDICAP[self.method]
        )

    def info(self, point: BlockPoint) -> Any:
        gemm = self.gemm
        workgroup, thread = Blocks(gemm).tiles(point)
        lowering = {"workgroup": workgroup, "thread": thread}
        if gemm.k:
            lowering["reduction"] = gemm.depth(point.tile_k)
        return self.builder.info(point, lowering, self.igemm)


def thread_tilings(dispatch: Dispatch, gpu: Gpu, builder: Builder) -> list[ThreadTilings]:
    plain = as_written(dispatch)
    if not plain.output:
        return []
    found = [ThreadTilings("threads", False, plain, gpu, builder)]
    staged = plain if dispatch.kind == "contraction" else implicit(dispatch)
    if staged and staged.is_matrix_product and not staged.copies_taps:
        found.append(ThreadTilings("shared", staged is not plain, staged, gpu, builder))
    return found
