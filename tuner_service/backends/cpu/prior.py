"""A rough count of cycles, which only orders the candidates. It is never reported as a time."""

from dataclasses import dataclass
from math import prod

from .copies import simplified, transposed_loop
from .kernel import Tiling
from .plan import Copy, Plan, strides
from .winograd import Transform

_PER_CYCLE = 2
"""Multiply-adds, and loads."""
_LATENCY = 4
_L2_BYTES_PER_CYCLE, _L3_BYTES_PER_CYCLE = 32, 16


def values_per_step(tiling: Tiling, rows: int, vectors: int) -> list[int]:
    """How many registers' worth of x, and of w, one step of the reduction reads."""
    row, along = tiling.row.strides, tiling.plan.vector.strides
    return [(rows if row[k] else 1) * (vectors if along[k] else 1) for k in (0, 1)]


def registers(tiling: Tiling) -> int:
    """The sums, the operand that is held, and one for the operand that streams by."""
    held = min(values_per_step(tiling, tiling.rows, tiling.vectors))
    return tiling.rows * tiling.vectors + held + 1


def _pieces(size: int, tile: int) -> list[tuple[int, int]]:
    return [(n, count) for n, count in ((tile, size // tile), (size % tile, 1)) if n and count]


@dataclass(frozen=True)
class Prior:
    l1: int
    l2: int
    """A core's data caches, in bytes."""

    def staging_cycles(self, plan: Plan, lanes: int) -> float:
        copying = sum(self._copy_cycles(simplified(copy), lanes) for copy in plan.copies if copy)
        return copying + sum(self._transform_cycles(each, lanes) for each in plan.transforms)

    def kernel_cycles(self, tiling: Tiling) -> float:
        plan, lanes = tiling.plan, tiling.lanes
        steps = prod(loop.size for loop in plan.reductions)
        repeats = prod(loop.size for loop in plan.parallel) // tiling.row.size
        passes = tiling.blocks * tiling.split_k
        total = 0.0
        for rows, down in _pieces(tiling.row.size, tiling.rows):
            for width, across in _pieces(plan.vector.size, tiling.width):
                vectors = -(-width // lanes)
                entering = 20 + rows * vectors * (2 if passes > 1 else 1)
                tile = steps * self._step_cycles(tiling, rows, vectors, steps) + passes * entering
                total += repeats * down * across * tile
        jobs = min(prod(loop.size for loop in tiling.tiles) * tiling.split_k, 8 * tiling.threads)
        idle = -(-jobs // tiling.threads) * tiling.threads / jobs
        summing = (tiling.split_k - 1) * repeats * tiling.row.size * plan.vector.size / 2
        return idle * total + self._restreaming_cycles(tiling, steps) + summing

    def _step_cycles(self, tiling: Tiling, rows: int, vectors: int, steps: int) -> float:
        plan = tiling.plan
        loads = memory = 0.0
        for k, count in enumerate(values_per_step(tiling, rows, vectors)):
            if not plan.vector.strides[k]:
                loads += count
                continue
            moves = [loop.strides[k] for loop in plan.reductions]
            loads += count * (2 if any(move % tiling.lanes for move in moves) else 1)
            read = 4 * count * tiling.lanes
            reused = steps * read / (tiling.blocks * tiling.split_k)
            if reused > self.l1 or tiling.order == "rows":
                scattered = 1 if plan.panel_strides[k] else 1.5
                memory += (
                    scattered
                    * read
                    / (_L3_BYTES_PER_CYCLE if reused > self.l2 else _L2_BYTES_PER_CYCLE)
                )
        busy = max(rows * vectors / _PER_CYCLE, loads / _PER_CYCLE, _LATENCY, memory)
        innermost = plan.reductions[-1].size if plan.reductions else 1
        looping = 0.5 / innermost if tiling.unroll else 0.2 + 1.5 / innermost
        # What the processor can overlap still costs a little.
        return busy + 0.05 * (loads + memory) + looping

    def _restreaming_cycles(self, tiling: Tiling, steps: int) -> float:
        """The operand of the inner tile loop is read again for each outer tile."""
        plan = tiling.plan
        rest = prod(loop.size for loop in plan.parallel) // tiling.row.size
        if tiling.order == "rows":
            inner, outer = plan.vector.size, rest * -(-tiling.row.size // tiling.rows)
        else:
            inner, outer = rest * tiling.row.size, -(-plan.vector.size // tiling.width)
        size = 4 * inner * steps
        return 0.1 * outer * size / _L3_BYTES_PER_CYCLE if size > self.l2 else 0

    def _copy_cycles(self, copy: Copy, lanes: int) -> float:
        name, size = list(copy.loops.items())[-1]
        step = strides(copy.source).get(name, 1)
        per_vector = 5 if transposed_loop(copy) else 2 * step if step <= 4 else 3 * lanes
        vectors = copy.size // size * -(-size // lanes)
        return vectors * per_vector + self._pass_cycles(copy.size)

    def _transform_cycles(self, transform: Transform, lanes: int) -> float:
        vectors = transform.outer * transform.tiles * -(-transform.inner // lanes)
        return 12 * vectors + self._pass_cycles(max(transform.sizes))

    def _pass_cycles(self, elements: int) -> float:
        """Beyond the cache a tensor is cleared, read and written."""
        return 2000 + (3 * 4 * elements / _L3_BYTES_PER_CYCLE if 4 * elements > self.l2 else 0)
