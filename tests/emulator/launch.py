"""One launch: its limits, and its workgroups in batches."""

from math import prod
from typing import NamedTuple

import numpy as np

from .errors import INVALID_VALUE, Refusal
from .memory import GlobalMemory

# Enough to hide Python's cost for each instruction, and few enough for the CPU's caches.
THREADS_PER_BATCH = 16384


class Launch(NamedTuple):
    grid: list[int]
    block: list[int]
    dynamic_shared: int
    arguments: list[int]
    memory: GlobalMemory
    sample: int | None = None
    """Run only this many workgroups."""

    def check(self, kernel, max_dynamic_shared: int) -> None:
        for what, sizes, limits in (
            ("grid", self.grid, kernel.max_grid),
            ("block", self.block, kernel.max_block),
        ):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                raise Refusal(INVALID_VALUE, f"the {what} {sizes} is not within {limits}")
        if prod(self.block) > kernel.max_threads or kernel.required_block not in (None, self.block):
            raise Refusal(INVALID_VALUE, f"{kernel.name} was not built for the block {self.block}")
        if self.dynamic_shared > max_dynamic_shared:
            asked = f"{self.dynamic_shared} B of dynamic shared memory"
            raise Refusal(INVALID_VALUE, f"{asked}, where the limit is {max_dynamic_shared}")

    def batches(self) -> list[np.ndarray]:
        """The flat ids of the workgroups that run together."""
        ids = np.arange(prod(self.grid))
        if self.sample and self.sample < len(ids):
            # At random, since a stride can meet only the tiles at one edge.
            ids = np.sort(np.random.default_rng(0).choice(ids, self.sample, replace=False))
        size = THREADS_PER_BATCH // max(prod(self.block), 32)
        return np.array_split(ids, -(-len(ids) // size))


def coordinates(flat: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    x, y = sizes[:2]
    return [each.astype(np.uint32) for each in (flat % x, flat // x % y, flat // (x * y))]
