"""Tilings without matrix units: each thread sums a small block of the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..dispatches import Dispatch
from . import prior
from .attributes import Builder
from .family import Column, Columns, Family, cheapest, cross, pick, table
from .gemm import Gemm, as_written, implicit
from .hardware import Gpu
from .tiles import counts_for, covered, divisors, round_up, spread

_MAX_BLOCK = 8
_MAX_LANES = 512
_MMA_ADVANTAGE = 6
KNOBS = "tile_m tile_n tile_k thread_m thread_n threads"


@dataclass(frozen=True)
class Blocks:
    """N is the result's innermost axis and M all its others.

    A thread's block lies along N and along the one axis that reuses most of what N loads.
    """

    gemm: Gemm

    @property
    def inner(self) -> int:
        return self.gemm.output[-1]

    @property
    def outer(self) -> Sequence[int]:
        return self.gemm.output[:-1]

    @property
    def second(self) -> int | None:
        across = self.gemm.m if self.inner in self.gemm.n else self.gemm.n
        return next(reversed(across or self.outer), None)

    def rows(self, most_lanes: int, exact: bool) -> Columns:
        """Tiles overhang only where a thread has one element, and never if `exact`."""
        rows = cross(
            table("tile_m thread_m covered_m", list(self._along_m(most_lanes, exact))),
            table("tile_n thread_n covered_n", list(self._along_n(most_lanes, exact))),
        )
        block = rows["thread_m"] * rows["thread_n"]
        rows["lanes"] = rows["tile_m"] * rows["tile_n"] // block
        whole = rows["covered_m"] * rows["covered_n"] == self.gemm.size(self.gemm.output)
        return pick(rows, (rows["lanes"] <= most_lanes) & (whole | (block == 1)))

    def _along_n(self, most: int, exact: bool) -> Iterator[tuple[int, int, int]]:
        size = self.gemm.bounds[self.inner]
        for block in divisors(size, _MAX_BLOCK):
            lanes = (divisors if exact else counts_for)(size // block, most)
            yield from ((n * block, block, round_up(size, n * block)) for n in lanes)

    def _along_m(self, most: int, exact: bool) -> Iterator[tuple[int, int, int]]:
        for block in divisors(
            1 if self.second is None else self.gemm.bounds[self.second], _MAX_BLOCK
        ):
            steps = self._steps(block)
            for lanes in (divisors if exact else counts_for)(prod(steps), most):
                if (shape := spread(lanes, steps)) is not None:
                    yield lanes * block, block, covered(steps, shape) * block

    def _steps(self, block: int) -> tuple[int, ...]:
        bounds = self.gemm.bounds
        return tuple(bounds[loop] // (block if loop == self.second else 1) for loop in self.outer)

    def tiles(self, knobs: Any) -> tuple[list[int], list[int]]:
        """Of the workgroup and of a thread, for each loop."""
        gemm, block = self.gemm, knobs["thread_m"]
        lanes = spread(knobs["tile_m"] // block, self._steps(block))
        assert lanes is not None
        thread = [block if loop == self.second else 1 for loop in self.outer]
        workgroup = [count * size for count, size in zip(lanes, thread, strict=True)]
        return (
            gemm.per_loop((gemm.output, [*workgroup, knobs["tile_n"]])),
            gemm.per_loop((gemm.output, [*thread, knobs["thread_n"]])),
        )

    def cost(self, gpu: Gpu, rows: Columns, split_k: int) -> Column:
        """On the scale of `prior.mma_cost`, with weights that were chosen and not fitted."""
        gemm, block = self.gemm, rows["thread_m"] * rows["thread_n"]
        area = rows["covered_m"] * 1.0 * rows["covered_n"]
        workgroups = area / (rows["tile_m"] * rows["tile_n"]) * split_k
        ratios = [
            (3, area / gemm.size(gemm.output) * rows["threads"] / rows["lanes"]),
            (2, 1 + 256 * gpu.units / (workgroups * rows["threads"])),
            (1, 1 + gpu.units / workgroups),
            (2, 1 + 1 / rows["thread_m"] + 1 / rows["thread_n"]),
            (1, 1 + 64 / (rows["tile_n"] * gemm.item_bytes)),
            (1, 1 + 16 / rows["tile_m"]),
            (1, 1 + (block / 48) ** 2 + (block * rows["tile_k"] / 512) ** 2),
            (1, 1 + 2 / rows["tile_k"]),
            (1, 1 + (rows["threads"] / 512) ** 2),
            (1, 1 + 0.3 * (rows["thread_n"] & (rows["thread_n"] - 1) > 0)),
        ]
        cost = np.sum([weight * np.log(ratio) for weight, ratio in ratios], axis=0)
        return prior.varied(cost, rows) + prior.split_cost(gemm, split_k)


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
        rows = pick(rows, fits)
        cost = blocks.cost(gpu, rows, split_k) + (0 if staged else 1)
        if gpu.mmas and gemm.is_matrix_product:
            cost += _MMA_ADVANTAGE
        rows, cost = cheapest({name: rows[name] for name in KNOBS.split()}, cost, most)
        promote = "both" if staged else "none"
        fixed = {"pipeline": "TileAndFuse", "method": self.method, "promote": promote}
        return Family(dict(fixed), rows, cost, self.info)

    def info(self, knobs: Any) -> Any:
        gemm = self.gemm
        workgroup, thread = Blocks(gemm).tiles(knobs)
        lowering = {"workgroup": workgroup, "thread": thread}
        if gemm.k:
            depth = [*[1] * (len(gemm.k) - 1), knobs["tile_k"]]
            lowering["reduction"] = gemm.per_loop((gemm.k, depth))
        return self.builder.info(knobs, lowering, self.igemm)


def thread_tilings(dispatch: Dispatch, gpu: Gpu, builder: Builder) -> list[ThreadTilings]:
    plain = as_written(dispatch)
    if not plain.output:
        return []
    found = [ThreadTilings("threads", False, plain, gpu, builder)]
    staged = plain if dispatch.kind == "contraction" else implicit(dispatch)
    if staged and staged.is_matrix_product:
        found.append(ThreadTilings("shared", staged is not plain, staged, gpu, builder))
    return found
