"""An implicit GEMM on `mma.sync`, for `sm_80` and later."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import gcd, prod
from typing import Any, get_args

from tuner_service.codegen.table import Domains
from tuner_service.problem.dtypes import BYTES

from ..chip import GLOBAL_RATE, LOAD_LATENCY, SHARED_RATE, THREAD_REGISTERS, weighted
from ..computation import Computation
from ..dispatches import Dispatch, dispatches
from ..family import NvidiaFamily, nested
from ..guards import guards
from ..implicit_gemm import ImplicitGemm, Order, implicit_gemm
from ..indexing import merged, power_of_two, tiles, vector_width
from ..ptx import VECTOR_BYTES, WARP
from .kernel import MMAS, STEP_BYTES, Tiling, multiply_kernel

_TILES = (16, 32, 64, 128, 256)
_WARP_TILES = (16, 32, 64)
_DEPTH_BYTES = (64, 128, 256)
_MOST_WARPS = 8
_MOST_COPIES = 16
"""Copies per thread and tile."""
_OTHER_REGISTERS = 32
_SCHEDULERS = 4
_BARRIER_CYCLES = 40


class AsyncMma(NvidiaFamily[Tiling]):
    point_type, method, takes_any_size = Tiling, "igemm", True
    dtypes: Collection[str] = MMAS
    rate = 2048
    """Bytes of K that a multiprocessor multiplies into one accumulator, per cycle."""
    variety = nested("tile_m tile_n", "tile_k", "subgroup_m_count threads", "stages split_k")

    @property
    def handicap(self) -> float:  # type: ignore[override]
        """It leads a more specialized family only if it costs far less, or saves a launch."""
        return 0.25 if self.staged.input_steps else 2

    def applies(self) -> bool:
        return self.op.arrays[0].dtype in self.dtypes and self.staged.is_addressable

    def domains(self) -> Domains:
        _, rows, columns, depth = map(max, zip(*self._shapes, strict=True))
        depths = [size // self._item_bytes for size in _DEPTH_BYTES]
        sums, operands = self.op.sum_type.upper(), self.op.arrays[0].dtype.upper()

        def splits(tile_m: int, tile_n: int, tile_k: int) -> list[int]:
            workgroups, steps = sum(self._workgroups(tile_m, tile_n)), tiles(depth, tile_k)
            return self.chip.splits(workgroups, steps, self.op.arrays[2].size, self.pins.split_k)

        def orders(tile_m: int, tile_n: int, split_k: int) -> Sequence[str]:
            return get_args(Order)[: 1 + (rows > tile_m and columns > tile_n and split_k == 1)]

        return {
            "tile_m": [tile for tile in _TILES if tile <= max(power_of_two(rows), 32)],
            "tile_n": [tile for tile in _TILES if tile <= max(power_of_two(columns), 32)],
            "tile_k": [tile for tile in depths if tile <= max(power_of_two(depth), depths[0])],
            "subgroup_m_count subgroup_n_count threads": self._warps,
            "split_k": splits,
            "stages": lambda tile_k, split_k: range(2, min(tiles(depth, tile_k * split_k), 4) + 2),
            "order": orders,
            "mma_kind": [f"NV_MMA_SYNC_{sums}_16x8x{STEP_BYTES // self._item_bytes}_{operands}"],
        }

    def is_legal(self, point: Tiling) -> bool:
        fits = point.stages * point.stage_bytes(self._item_bytes) <= self.chip.shared_bytes
        return fits and self._registers(point) <= THREAD_REGISTERS

    def cost(self, point: Tiling) -> float:
        """Padding counts, since tiles and steps are rounded up."""
        m, n, parts, chip = point.tile_m, point.tile_n, point.split_k, self.chip
        counts, result = self._workgroups(m, n), self.op.arrays[2]
        lengths = [tiles(tiles(shape[3], point.tile_k), parts) for shape in self._shapes]
        steps = sum(map(prod, zip(counts, lengths, strict=True))) / sum(counts)
        rounds = tiles(sum(counts) * parts, chip.units)
        stage, depth = point.stage_bytes(self._item_bytes), point.tile_k * self._item_bytes
        registers = self._registers(point)
        resident = min(chip.resident(point.threads, registers, point.stages * stage), rounds)
        waves, turns = tiles(rounds, resident), max(rounds * steps, lengths[0])
        # A scheduler with one warp idles whenever that warp waits.
        warps = resident * point.threads / WARP / _SCHEDULERS
        busy = min(warps, 1) * (0.85 if warps < 2 else 1)
        fragments = m * point.subgroup_n_count + n * point.subgroup_m_count
        item = 4 if parts > 1 else BYTES[result.dtype] / self._gemm.store_share
        ends = 2 * LOAD_LATENCY + 20 * point.stages + m * n * 4 / point.threads
        terms = {
            "arithmetic": turns * m * n * depth / self.rate / busy,
            "shared_traffic": turns * (stage + fragments * depth) / SHARED_RATE,
            "global_traffic": turns * stage / GLOBAL_RATE,
            "load_latency": waves * steps * LOAD_LATENCY / (point.stages - 1.5),
            "barriers": waves * steps * _BARRIER_CYCLES,
            "start_and_end": waves * ends,
            "stores": (rounds + waves) / 2 * m * n * item / GLOBAL_RATE,
            "finish": chip.finish_cycles(parts, result.size),
        }
        return weighted(terms)

    def emit(self, point: Tiling) -> list[Dispatch]:
        gemm = self._gemm.split(point.split_k)
        return dispatches(self.op, gemm.computation, "multiply", multiply_kernel(gemm, point))

    def config(self, point: Tiling) -> dict[str, Any]:
        return {
            "workgroup": [point.tile_m, point.tile_n, 0],
            "reduction": [0, 0, point.tile_k],
            "subgroup": [point.warp_m // 16, point.warp_n // 8, 0],
        }

    @property
    def staged(self) -> Computation:
        return self._gemm.computation

    @cached_property
    def _gemm(self) -> ImplicitGemm:
        """It applies the input's steps as it loads, where their vectors lie as the input's."""
        gemm = implicit_gemm(self.op)
        staged, source = gemm.computation, self.given.arrays[0]
        fused = replace(staged, input_steps=self.given.input_steps)
        if staged.arrays[0] is not source or not gemm.along_k[0] or staged.sum_type != "f32":
            return gemm
        for each in (each for each in staged.products if each.size(gemm.k)):
            views, loops = [staged.view(each, 0), *fused.input_views(each)], each.sizes(gemm.k)
            if any(vector_width(loops, view, *views) != view.lanes for view in views):
                return gemm
        return replace(gemm, computation=fused)

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        """Groups, M, N and K of each product."""
        sides = "G", self._gemm.m, self._gemm.n, self._gemm.k
        return [tuple(map(each.size, sides)) for each in self._gemm.computation.products]

    @cached_property
    def _item_bytes(self) -> int:
        return BYTES[self.op.arrays[0].dtype]

    def _warps(self, tile_m: int, tile_n: int, tile_k: int) -> Iterator[tuple[int, int, int]]:
        """Along M and N, and their threads."""
        chunks = tile_k * self._item_bytes // VECTOR_BYTES
        for warp_m, warp_n in product(_WARP_TILES, repeat=2):
            m, n = tile_m // warp_m, tile_n // warp_n
            if not 0 < m * n <= _MOST_WARPS or warp_m * warp_n * 8 < min(tile_m * tile_n, 8192):
                continue
            threads, copies = m * n * WARP, (tile_m + tile_n) * chunks
            if min(tile_m, tile_n) * chunks >= threads and copies <= _MOST_COPIES * threads:
                yield m, n, threads

    def _workgroups(self, tile_m: int, tile_n: int) -> list[int]:
        return [g * tiles(m, tile_m) * tiles(n, tile_n) for g, m, n, _ in self._shapes]

    def _registers(self, tiling: Tiling) -> int:
        """Accumulators, two sets of fragments, and each copy's own address and guards."""
        held = tiling.warp_m * tiling.warp_n // WARP + self._fragment_registers(tiling)
        for tile, (run, words) in zip((tiling.tile_m, tiling.tile_n), self._sides, strict=True):
            copies = tile * tiling.tile_k * self._item_bytes // VECTOR_BYTES // tiling.threads
            # The others' addresses are held too, for a moment.
            held += ((2 if run % tile else 0) + words) * copies + copies // 4
        # Each MMA step reads both operands from addresses of its own.
        return held + 2 * tiling.tile_k * self._item_bytes // STEP_BYTES + _OTHER_REGISTERS

    def _fragment_registers(self, tiling: Tiling) -> int:
        return (tiling.warp_m + tiling.warp_n) // 2

    @cached_property
    def _sides(self) -> list[tuple[int, int]]:
        """What divides the innermost loop of each side in all products, and its guards' words."""
        gemm, found = self._gemm, []
        for position, side in zip(gemm.sources, (gemm.m, gemm.n), strict=True):
            run = words = 0
            for each in gemm.computation.products:
                view = gemm.computation.view(each, position)
                run = gcd(run, [1, *merged(each.sizes(side), view.forms).values()][-1])
                words = max(words, len(guards(view, each.loops, each.sizes(gemm.k))))
            found.append((run, words))
        return found


class AsyncFma(AsyncMma):
    """The same for f32, tiled in registers: tensor cores would round the operands."""

    dtypes, rate = ("f32",), 512

    def domains(self) -> Domains:
        return {name: each for name, each in super().domains().items() if name != "mma_kind"}

    def _fragment_registers(self, tiling: Tiling) -> int:
        return tiling.warp_m + 2 * tiling.warp_n
