"""Vulkan's candidates: each invocation sums a small block of the result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner_service.compiler.dispatches import Dispatch
from tuner_service.compiler.flags import value_of
from tuner_service.problem import Conv
from tuner_service.records import Knobs, Target

from ..gpu import unbound
from ..gpu.blocks import KNOBS, Blocks
from ..gpu.card import USUAL_UNITS, Card
from ..gpu.family import Column, Family, cheapest, cross, pick, table
from ..gpu.gemm import Gemm, as_written, loops_of, scaled_loops
from ..gpu.hardware import Gpu
from ..gpu.knobs import BlockPoint, typed
from ..gpu.space import GpuSpace
from ..gpu.tiles import divisors

_CLEAN = ("canonicalize", "cse")
_FORWARD = "iree-codegen-optimize-vector-transfer"
_HOIST = "iree-codegen-optimize-tensor-insert-extract-slices"
# BaseVectorize leaves most convolutions scalar. Folded, a tile of one filter tap is a product.
_FOLDING_PASSES = (
    "iree-convert-accgemm-to-gemm",
    "iree-codegen-tile-and-distribute-to-workgroups-using-forall-op",
    "iree-codegen-fold-reshape-into-interface-tensor",
    "iree-codegen-bufferize-dispatch-tensor-load-store",
    *("iree-codegen-config-tracking-canonicalize", "cse"),
    "iree-codegen-fold-affinemin-in-distributed-loops",
    "resolve-shaped-type-result-dims",
    *("iree-codegen-config-tracking-canonicalize", "cse"),
    *("iree-codegen-gpu-tile", *_CLEAN),
    "linalg-fold-unit-extent-dims{use-rank-reducing-slices=true}",
    # Only for its clean-up, which merges slices of slices so that the sums stay in registers.
    *("iree-codegen-gpu-tile-and-convert-conv-to-matmul", *_CLEAN, _HOIST, *_CLEAN),
    *("iree-codegen-generic-vectorization", "iree-spirv-initial-vector-lowering", _HOIST),
    *("iree-spirv-final-vector-lowering", "iree-codegen-canonicalize-scf-for", *_CLEAN),
    *("iree-eliminate-empty-tensors", "empty-tensor-to-alloc-tensor"),
    *("iree-codegen-iree-comprehensive-bufferize", "resolve-shaped-type-result-dims"),
    *("iree-codegen-canonicalize", "cse", "iree-codegen-cleanup-buffer-alloc-view"),
    *("iree-codegen-gpu-distribute-scf-for", *_CLEAN),
    *("iree-codegen-memrefcopy-to-linalg", "convert-linalg-to-loops"),
    "iree-codegen-propagate-dispatch-size-bounds",
    *("iree-codegen-remove-single-iteration-loop", *_CLEAN),
    # With an epilogue, the first zeros pass through a buffer, which SPIR-V cannot allocate.
    *(_FORWARD, "fold-memref-alias-ops", *_CLEAN, _FORWARD),
    *("iree-codegen-erase-dead-alloc-and-stores", "canonicalize"),
)
PIPELINES = {
    "FoldAndVectorize": f'#iree_codegen.pass_pipeline<"{",".join(_FOLDING_PASSES)}">',
    "BaseVectorize": "#iree_gpu.spirv_pipeline<BaseVectorize>",
}
_MAX_LANES = 256
_VECTOR = 4
_STOCK_HANDICAP = 1.5


@dataclass(frozen=True)
class SpirvTilings:
    folds: bool
    dispatch: Dispatch
    gemm: Gemm
    gpu: Gpu

    @property
    def _blocks(self) -> Blocks:
        return Blocks(self.gemm, most_loops=3)

    def family(self, split_k: int, most: int) -> Family | None:
        blocks = self._blocks
        rows = blocks.rows(min(self.gpu.max_threads, _MAX_LANES), exact=True)
        rows["threads"] = rows["lanes"]
        rows = cross(rows, table("tile_k", [[depth] for depth in self._depths()]))
        # A block of one element folds to no axes at all, which crashes the compiler.
        allowed = rows["thread_m"] * rows["thread_n"] > int(self.folds)
        for side, loop in (("m", blocks.second), ("n", blocks.inner)):
            lanes = rows[f"tile_{side}"] // rows[f"thread_{side}"]
            allowed &= lanes <= min(self.gpu.max_sizes)
            if self.folds and loop in scaled_loops(self.dispatch):
                allowed &= rows[f"thread_{side}"] == 1
            if len(window := loops_of(self.dispatch.maps[0].results[-1])) > 1 and loop in window:
                allowed &= ~self._misaligned(rows[f"thread_{side}"])
        if not allowed.any():
            return None
        rows = pick(rows, allowed)
        cost = blocks.cost(self.gpu, rows, split_k)
        rows, cost = cheapest({name: rows[name] for name in KNOBS}, cost, most)
        pipeline, method = (
            ("FoldAndVectorize", "folded") if self.folds else ("BaseVectorize", "threads")
        )
        fixed: Knobs = {"pipeline": pipeline, "method": method}
        return Family(
            fixed,
            rows,
            cost,
            typed(BlockPoint, self.info),
            handicap=0 if self.folds else _STOCK_HANDICAP,
        )

    def _misaligned(self, block: Column) -> Column:
        """Where whole vectors fill a row, IREE reads each tap from a vector's start: wrongly."""
        width = np.gcd(block, _VECTOR)
        found: Column = (width > 1) & (self.dispatch.op.operands[0].type.shape[-1] % width == 0)
        return found

    def _depths(self) -> list[int]:
        """Only channels are summed several at once. Without a sum, a folded tile needs a buffer."""
        summed = self.dispatch.dims.get("input_channel", self.gemm.k)
        depths = divisors(self.gemm.bounds[summed[-1]] if summed else 1, _VECTOR)
        return depths[1:] if self.folds else depths

    def info(self, point: BlockPoint) -> Any:
        gemm, blocks = self.gemm, self._blocks
        workgroup, thread = blocks.tiles(point)
        # IREE gives x, y and z to the last three loops that have a thread tile.
        spread = sorted([*blocks.outer, blocks.inner], reverse=True)
        lanes = [*(workgroup[loop] // thread[loop] for loop in spread), 1, 1][:3]
        rank = max(gemm.output) + 1
        levels = [workgroup[:rank], [thread[i] if i in spread else 0 for i in range(rank)]]
        levels.append(gemm.depth(point.tile_k))
        if not self.folds and len(image := self.dispatch.dims.get("output_image", ())) == 2:
            levels.append([int(loop == min(image)) for loop in range(rank)])
        pipeline, context = PIPELINES[point.pipeline], self.dispatch.module.context
        return unbound.tiled_info(levels, pipeline, lanes, context)


def _methods(dispatch: Dispatch, gpu: Gpu) -> list[SpirvTilings]:
    gemm = as_written(dispatch)
    ways = (True, False) if dispatch.kind == "convolution" else (False,)
    return [SpirvTilings(folds, dispatch, gemm, gpu) for folds in ways if gemm.output]


def make_space(conv: Conv, target: Target, split_k: int | None = None) -> GpuSpace:
    software = value_of(target.flags, "--iree-vulkan-target") == "llvmpipe"
    card = Card(units=1 if software else USUAL_UNITS, im2col=False, fuses_padding=False)
    return GpuSpace(conv, target, card, split_k, _methods)
