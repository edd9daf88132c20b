"""Cuts a result into a tile for each workgroup, and a small block for each thread."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from . import prior
from .family import Column, Columns, cross, pick, table
from .gemm import Gemm
from .hardware import Gpu
from .knobs import BlockPoint
from .tiles import counts_for, covered, divisors, round_up, spread

KNOBS = ("tile_m", "tile_n", "tile_k", "thread_m", "thread_n", "threads")
_MAX_BLOCK = 8


@dataclass(frozen=True)
class Blocks:
    """N is the result's innermost axis and M all its others.

    A thread's block lies along N and along the one axis that reuses most of what N loads.
    """

    gemm: Gemm
    most_loops: int = 16
    """How many loops a workgroup may span."""

    @property
    def inner(self) -> int:
        return self.gemm.output[-1]

    @property
    def outer(self) -> Sequence[int]:
        """The loops of M that a workgroup spans."""
        loops = self.gemm.output[:-1]
        kept = sorted(loops, key=lambda loop: (loop != self.second, -loop))[: self.most_loops - 1]
        return [loop for loop in loops if loop in kept]

    @property
    def second(self) -> int | None:
        across = self.gemm.m if self.inner in self.gemm.n else self.gemm.n
        return next(reversed(across or self.gemm.output[:-1]), None)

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
        unspanned = self.gemm.size(self.gemm.output[:-1]) // self.gemm.size(self.outer)
        for block in divisors(
            1 if self.second is None else self.gemm.bounds[self.second], _MAX_BLOCK
        ):
            steps = self._steps(block)
            for lanes in (divisors if exact else counts_for)(prod(steps), most):
                if (shape := spread(lanes, steps)) is not None:
                    yield lanes * block, block, covered(steps, shape) * block * unspanned

    def _steps(self, block: int) -> tuple[int, ...]:
        bounds = self.gemm.bounds
        return tuple(bounds[loop] // (block if loop == self.second else 1) for loop in self.outer)

    def tiles(self, point: BlockPoint) -> tuple[list[int], list[int]]:
        """Of the workgroup and of a thread, for each loop."""
        gemm, block = self.gemm, point.thread_m
        lanes = spread(point.tile_m // block, self._steps(block))
        assert lanes is not None
        thread = [block if loop == self.second else 1 for loop in self.outer]
        workgroup = [count * size for count, size in zip(lanes, thread, strict=True)]
        loops, ones = [*self.outer, self.inner], (gemm.output, [1] * len(gemm.output))
        return (
            gemm.per_loop(ones, (loops, [*workgroup, point.tile_n])),
            gemm.per_loop(ones, (loops, [*thread, point.thread_n])),
        )

    def cost(self, gpu: Gpu, rows: Columns, split_k: int) -> Column:
        """Like `prior.mma_cost`, but with weights that were chosen and not fitted."""
        gemm, block = self.gemm, rows["thread_m"] * rows["thread_n"]
        area = rows["covered_m"] * 1.0 * rows["covered_n"]
        workgroups = area / (rows["tile_m"] * rows["tile_n"]) * split_k
        busy = np.ceil(rows["lanes"] / gpu.subgroup_size) * gpu.subgroup_size
        ratios = [
            (3, area / gemm.size(gemm.output) * busy / rows["lanes"]),
            (2, 1 + 128 * gpu.card.units / (workgroups * rows["threads"])),
            (1, 1 + gpu.card.units / workgroups),
            (2, 1 + 2 / rows["thread_m"] + 2 / rows["thread_n"]),
            (1, 1 + 64 / (rows["tile_n"] * gemm.item_bytes)),
            (1, 1 + 16 / rows["tile_m"]),
            (1, 1 + (block / 48) ** 2 + (block * rows["tile_k"] / 512) ** 2),
            (1, 1 + 2 / rows["tile_k"]),
            (1, 1 + (rows["threads"] / 512) ** 2),
            (1, 1 + 0.3 * (rows["thread_n"] & (rows["thread_n"] - 1) > 0)),
        ]
        cost = np.sum([weight * np.log(ratio) for weight, ratio in ratios], axis=0)
        return prior.varied(cost, rows) + prior.split_cost(gemm, split_k)
