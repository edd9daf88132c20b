"""Tilings for the matrix units: implicit GEMM, direct convolution and VectorDistribute."""

from collections.abc import Iterator
from functools import partial
from math import exp, prod
from typing import Any

import numpy as np
from iree.compiler import ir

from tuner_service.codegen.table import Column, Domains, Table
from tuner_service.records import Knobs

from . import prior
from .attributes import Options
from .family import GpuOp, IreeFamily
from .gemm import Gemm, as_written, has_unread_tail, implicit, loops_of, scaled_loops
from .hardware import Mma
from .tiles import covered, divisors, shapes_for, share, spread, tiles_for
from .variants import MmaPoint, usual_settings, variants

_SUBGROUPS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16)
_MAX_SUMS_PER_THREAD = 256
_HANDICAP = {"igemm": 1, "matmul": 1, "direct": exp(2.3), "vector": exp(2.8)}


class MmaTilings(IreeFamily[MmaPoint]):
    point_type = MmaPoint
    variety = {"tile_m tile_n": 0.3, "tile_m tile_n tile_k threads mma_kind": 1.5}  # noqa: RUF012
    variant_penalty = exp(4)

    def __init__(self, op: GpuOp, method: str, gemm: Gemm) -> None:
        pipeline = "VectorDistribute" if method == "vector" else "TileAndFuse"
        super().__init__(op, pipeline, method, gemm)
        self._mmas = {mma.name: mma for mma in op.gpu.mmas}
        self.handicap = _HANDICAP[method] * min(map(self._waste, op.gpu.mmas)) ** 1.5

    def domains(self) -> Domains:
        return {
            "mma_kind": list(self._mmas),
            "tile_m inner_m _covered_m subgroup_m_count": partial(self._side, "m"),
            "tile_n inner_n _covered_n subgroup_n_count": partial(self._side, "n"),
            "threads": self._threads,
            "tile_k": self._depths,
            **{name: [value] for name, value in usual_settings(self.method, self.gpu).items()},
        }

    def is_legal(self, rows: Any) -> Any:
        legal = rows["tile_m"] * rows["tile_n"] <= _MAX_SUMS_PER_THREAD * rows["threads"]
        legal &= prior.shared_bytes(self.gemm, rows) <= self.gpu.shared_bytes
        if self.method == "vector":
            for side in ("tile_m", "tile_n"):
                legal &= rows[side] * rows["tile_k"] % rows["threads"] == 0
        return legal & ~_misreads_taps(self.gemm, rows)

    def cost(self, rows: Any) -> Any:
        parts = self.op.split_k or 1
        ratios = prior.terms(self.gemm, self.gpu, rows, parts)
        return prior.odds(((prior.WEIGHTS[k], v) for k, v in ratios.items()), self.gemm, parts)

    def variants(self, point: MmaPoint) -> Iterator[Knobs]:
        tiles = zip(self.gemm.bounds, self._workgroup(point), strict=True)
        grid = [-(-size // tile) for size, tile in tiles if tile not in (0, size)]
        return variants(point, self.method, grid, self.gemm, self.gpu)

    def _waste(self, mma: Mma) -> float:
        """The padded work of the smallest tiles, over the useful work."""
        sizes = self.gemm.sizes([self.gemm.m[-1], self.gemm.n[-1], self.gemm.k[-1]])
        return covered(sizes, (mma.m, mma.n, mma.k)) / prod(sizes)

    def _threads(self, subgroup_m_count: int, subgroup_n_count: int) -> list[int]:
        subgroups = subgroup_m_count * subgroup_n_count
        threads = subgroups * self.gpu.subgroup_size
        return [threads] if subgroups in _SUBGROUPS and threads <= self.gpu.max_threads else []

    def _depths(self, mma_kind: str) -> list[int]:
        depth = self.gemm.bounds[self.gemm.k[-1]]
        tiles = tiles_for(depth, self._mmas[mma_kind].k)
        return [k for k in tiles if self.method != "vector" or depth % k == 0]

    def _side(self, side: str, mma_kind: str) -> list[tuple[int, ...]]:
        unit = getattr(self._mmas[mma_kind], side)
        sizes = tuple(self.gemm.sizes(getattr(self.gemm, side)))
        if self.method == "vector":
            widths = [width for width in tiles_for(sizes[-1], unit) if sizes[-1] % width == 0]
            shapes = [(*[1] * (len(sizes) - 1), width) for width in widths]
        else:
            shapes = shapes_for(sizes, unit)
        return [
            (prod(shape), shape[-1], covered(sizes, shape), count)
            for shape in shapes
            for count in divisors(prod(shape) // unit, _SUBGROUPS[-1])
        ]

    def emit(self, point: MmaPoint) -> Any:
        gemm, mma, builder = self.gemm, self._mmas[point.mma_kind], self.op.builder
        workgroup, depth = self._workgroup(point), gemm.depth(point.tile_k)
        counts = point.subgroup_m_count, point.subgroup_n_count
        lowering = {"mma_kind": mma.attribute, "workgroup": workgroup, "reduction": list(depth)}
        if self.method == "vector":
            basis = [max(count, 1) for count in gemm.per_loop(((gemm.m[-1], gemm.n[-1]), counts))]
            parts = [builder.integers(each) for each in (basis, range(len(basis)))]
            lowering["subgroup_basis"] = ir.ArrayAttr.get(parts, builder.context)
        else:
            m, n = ([workgroup[loop] for loop in side] for side in (gemm.m, gemm.n))
            lowering["reduction"][gemm.k[-1]] //= mma.k
            lowering["subgroup"] = gemm.per_loop(
                (gemm.m, share([*m[:-1], m[-1] // mma.m], counts[0])),
                (gemm.n, share([*n[:-1], n[-1] // mma.n], counts[1])),
            )
            lowering |= self._padding(workgroup, depth)
            if self.gpu.card.mma_sync:
                lowering["convert_acc_gemm"] = ir.UnitAttr.get(builder.context)
        options = Options(*(getattr(point, name) for name in Options._fields))
        return builder.info(self.pipeline, point.threads, options, lowering, self.method == "igemm")

    def _workgroup(self, point: MmaPoint) -> list[int]:
        gemm, parts = self.gemm, []
        sides = (gemm.m, point.tile_m, point.inner_m), (gemm.n, point.tile_n, point.inner_n)
        for loops, tile, inner in sides:
            outer = spread(tile // inner, tuple(gemm.sizes(loops[:-1])))
            assert outer is not None
            parts.append((loops, (*outer, inner)))
        return gemm.per_loop((gemm.batch, [1] * len(gemm.batch)), *parts)

    def _padding(self, workgroup: list[int], depth: list[int]) -> dict[str, list[int]]:
        tile = list(map(max, workgroup, depth))
        if not any(bound % size for bound, size in zip(self.gemm.bounds, tile, strict=True)):
            return {}
        if self.method == "direct":
            return {"padding_conv": [0 if size == 1 else size for size in tile]}
        if self.method == "matmul":
            return {"padding": tile}
        # Padding before im2col saves masks, but IREE fuses it only along the input's plain axes.
        # It would also pad an unread tail by a negative amount.
        last = loops_of(self.op.dispatch.maps[0].results[-1])
        if len(last) > 1 or has_unread_tail(self.op.dispatch):
            return {"padding": tile}
        early = [0] * len(self.op.dispatch.bounds)
        for loop in last if last == self.op.dispatch.dims["batch"][-1:] else self.gemm.output:
            early[loop] = workgroup[loop]
        return {"padding": tile, "padding_conv": early}


def _misreads_taps(gemm: Gemm, rows: Table) -> Column:
    """Where each thread copies a vector that fits the dilated filter's width, IREE misreads it."""
    depth, threads, widest = rows["tile_k"], rows["threads"], prior.LOAD_BYTES // gemm.item_bytes
    wrong = np.zeros(len(depth), bool)
    for side in ("tile_m", "tile_n") if gemm.copies_taps else ():
        each, rest = np.divmod(rows[side] * depth, threads)
        width = np.minimum(np.where(rest, widest, np.minimum(each, widest)), depth)
        for size in (width, depth % width):
            wrong |= (size > 1) & (gemm.dilated_taps % np.maximum(size, 1) == 0)
    return wrong


def mma_tilings(op: GpuOp) -> list[MmaTilings]:
    """The methods that IREE can lower this op with, the usual one first."""
    dispatch, gpu = op.dispatch, op.gpu
    plain, dims = as_written(dispatch), dispatch.dims
    views: dict[str, Gemm | None]
    if dispatch.kind == "contraction":
        views = {"matmul": plain, "vector": plain}
    else:
        views = {"igemm": implicit(dispatch)}
        if not scaled_loops(dispatch) and dims["input_channel"]:
            # To pad an input with an unread tail, IREE asks for a negative padding.
            views["direct"] = None if has_unread_tail(dispatch) else plain
            if plain.n and plain.m[-1] < plain.n[-1] and not plain.batch:
                views["vector"] = plain
    return [
        MmaTilings(op, method, gemm)
        for method, gemm in views.items()
        if gemm and gemm.is_matrix_product and gpu.mmas and not gpu.stores_wrongly(gemm)
    ]
