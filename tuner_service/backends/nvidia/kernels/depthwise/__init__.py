"""A depthwise fwd or dgrad, with the filter's taps in registers."""

from functools import cached_property
from math import prod
from typing import Any

from tuner_service.codegen.table import Domains
from tuner_service.problem.dtypes import BYTES

from ..chip import GLOBAL_RATE, LOAD_LATENCY, SHARED_RATE, weighted
from ..computation import Computation
from ..dispatches import Dispatch, dispatches
from ..family import NvidiaFamily, nested
from ..indexing import tiles
from ..ptx import VECTOR_BYTES
from .kernel import Patch, depthwise_kernel, groups_per_workgroup, with_vectors

_PATCH_SIZES = (1, 2, 3, 4, 7, 8)
_MOST_REGISTERS = 200
_MOST_UNROLLED = 6000
"""Multiplications in a kernel's text."""
_MOST_FILTER_BYTES = 48 * 1024


class RegisterFilter(NvidiaFamily[Patch]):
    point_type, method, takes_any_size = Patch, "depthwise", True
    variety = nested("thread_h thread_w", "thread_channels")

    def applies(self) -> bool:
        if not self.op.is_depthwise:
            return False
        filter_bytes = 4 * self._taps * (groups_per_workgroup(self.staged) + 4)
        return filter_bytes <= _MOST_FILTER_BYTES and self.staged.is_addressable

    def domains(self) -> Domains:
        loops, lanes = self.op.products[0].loops, VECTOR_BYTES // BYTES[self.op.arrays[0].dtype]
        return {
            "thread_h": [size for size in _PATCH_SIZES if size <= loops.get("H", 1)],
            "thread_w": [size for size in _PATCH_SIZES if size <= loops["W"]],
            "thread_channels": (lanes, lanes // 2, lanes // 4),
            "threads": (64, 128, 256),
        }

    def is_legal(self, point: Patch) -> bool:
        unrolled = self._taps * point.thread_h * point.thread_w * point.thread_channels
        return self._registers(point) <= _MOST_REGISTERS and unrolled <= _MOST_UNROLLED

    def cost(self, point: Patch) -> float:
        """Estimated from the first GEMM, which has the most taps."""
        staged, chip = self.staged, self.chip
        loops, width = staged.products[0].loops, point.thread_channels
        index, groups = staged.products[0].indices[0], groups_per_workgroup(staged)
        shape = {axis: point.extent(axis) for axis in "DHW" if axis in loops}
        sums, taps = prod(shape.values()), prod(loops[axis.lower()] for axis in shape)
        loads = prod(
            min(size * loops[a.lower()], (size - 1) * index[a][a] + loops[a.lower()])
            for a, size in shape.items()
        )
        patches = loops["N"] * prod(tiles(loops[axis], size) for axis, size in shape.items())
        workgroups = tiles(patches, point.threads * width // groups) * tiles(loops["G"], groups)
        rounds, item = tiles(workgroups, chip.units), BYTES[staged.arrays[0].dtype]
        waves = tiles(rounds, chip.resident(point.threads, self._registers(point), 0))
        threads = rounds * point.threads
        terms = {
            "arithmetic": threads * (width * (sums * (taps + 1) + loads) + 10 * loads + 150) / 128,
            "shared_traffic": threads * taps * width / SHARED_RATE,
            "global_traffic": threads * loads * 16 / SHARED_RATE,
            "start_and_end": waves * 2 * LOAD_LATENCY,
            "stores": threads * sums * width * item / GLOBAL_RATE,
        }
        return weighted(terms)

    def emit(self, point: Patch) -> list[Dispatch]:
        staged = self.staged
        if staged.view(staged.products[0], 2).offset["G"] != 1:
            staged = staged.into_parts(staged.arrays[2].ending_in("G").axes, 1)
        return dispatches(self.op, staged, "depthwise", depthwise_kernel(staged, point))

    def config(self, point: Patch) -> dict[str, Any]:
        return {"thread": [point.thread_h, point.thread_w, point.thread_channels]}

    @cached_property
    def staged(self) -> Computation:
        return with_vectors(self.op)

    @property
    def _taps(self) -> int:
        return self.op.arrays[1].size // self.op.arrays[1].axes["G"]

    def _registers(self, patch: Patch) -> int:
        """For the accumulators, the filter's rows that are in use, and a row of inputs."""
        first = self.staged.products[0]
        rows, columns = min(patch.thread_h, first.loops.get("h", 1)), first.loops["w"]
        inputs = (patch.thread_w - 1) * first.indices[0]["W"]["W"] + columns
        held = patch.thread_h * patch.thread_w + rows * columns + inputs / 2
        return int(held * patch.thread_channels) + 32
