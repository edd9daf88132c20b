"""Tilings for the matrix units: implicit GEMM, direct convolution and VectorDistribute."""

from dataclasses import dataclass, replace
from math import log, prod
from typing import Any, get_args

import numpy as np
from iree.compiler import ir

from tuner_service.compiler.dispatches import Dispatch
from tuner_service.records import Knobs

from . import prior
from .attributes import Builder
from .family import Column, Columns, Family, cheapest, cross, pick, stack, table
from .gemm import Gemm, as_written, has_unread_tail, implicit, loops_of, scaled_loops
from .hardware import Gpu, Mma
from .knobs import MmaPoint, Order, Promote, typed
from .tiles import covered, divisors, shapes_for, share, spread, tiles_for
from .variants import usual_settings, variants

_SUBGROUPS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16)
_MAX_SUMS_PER_THREAD = 256
_VARIED_TILINGS = 48
"""So many of the best tilings come with the other knobs' settings."""
_VARIANT_COST = 4
_HANDICAP = {"igemm": 0, "matmul": 0, "direct": 2.3, "vector": 2.8}
_LABELS = {"promote": get_args(Promote), "order": get_args(Order)}
_KNOBS = "mma_kind tile_m tile_n tile_k inner_m inner_n subgroup_m_count subgroup_n_count threads"


@dataclass(frozen=True)
class MmaTilings:
    method: str
    dispatch: Dispatch
    gemm: Gemm
    gpu: Gpu
    builder: Builder

    def family(self, split_k: int, most: int) -> Family | None:
        rows = self.rows()
        if not len(rows["tile_m"]):
            return None
        cost = prior.varied(prior.mma_cost(self.gemm, self.gpu, rows, split_k), rows)
        cost += prior.split_cost(self.gemm, split_k)
        rows, cost = cheapest({name: rows[name] for name in _KNOBS.split()}, cost, most)
        pipeline = "VectorDistribute" if self.method == "vector" else "TileAndFuse"
        fixed: Knobs = {"pipeline": pipeline, "method": self.method}
        labels = {"mma_kind": [mma.name for mma in self.gpu.mmas]}
        handicap = _HANDICAP[self.method] + 1.5 * log(min(map(self._waste, self.gpu.mmas)))
        tilings = Family(fixed, rows, cost, typed(MmaPoint, self.info), labels, handicap)
        return self._with_variants(tilings, min(_VARIED_TILINGS, most // 200))

    def _waste(self, mma: Mma) -> float:
        """What even the smallest tiles compute, over what is needed."""
        sizes = self.gemm.sizes([self.gemm.m[-1], self.gemm.n[-1], self.gemm.k[-1]])
        return covered(sizes, (mma.m, mma.n, mma.k)) / prod(sizes)

    def rows(self) -> Columns:
        return stack([self._rows(code, mma) for code, mma in enumerate(self.gpu.mmas)])

    def _rows(self, code: int, mma: Mma) -> Columns:
        gemm, gpu = self.gemm, self.gpu
        rows = cross(self._side("m", mma.m), self._side("n", mma.n))
        subgroups = rows["subgroup_m_count"] * rows["subgroup_n_count"]
        rows["threads"] = subgroups * gpu.subgroup_size
        allowed = np.isin(subgroups, _SUBGROUPS) & (rows["threads"] <= gpu.max_threads)
        rows = pick(rows, allowed & (prior.sums_per_thread(rows) <= _MAX_SUMS_PER_THREAD))
        depth = gemm.bounds[gemm.k[-1]]
        depths = [k for k in tiles_for(depth, mma.k) if self.method != "vector" or depth % k == 0]
        rows = cross(rows, table("mma_kind tile_k", [(code, k) for k in depths]))
        allowed = prior.shared_bytes(gemm, rows) <= gpu.shared_bytes
        allowed &= ~_misreads_taps(gemm, rows)
        if self.method == "vector":
            for side in ("tile_m", "tile_n"):
                allowed &= rows[side] * rows["tile_k"] % rows["threads"] == 0
        return pick(rows, allowed)

    def _side(self, side: str, unit: int) -> Columns:
        sizes = tuple(self.gemm.sizes(getattr(self.gemm, side)))
        if self.method == "vector":
            widths = [width for width in tiles_for(sizes[-1], unit) if sizes[-1] % width == 0]
            shapes = [(*[1] * (len(sizes) - 1), width) for width in widths]
        else:
            shapes = shapes_for(sizes, unit)
        rows = [
            (prod(shape), shape[-1], covered(sizes, shape), count)
            for shape in shapes
            for count in divisors(prod(shape) // unit, _SUBGROUPS[-1])
        ]
        return table(f"tile_{side} inner_{side} covered_{side} subgroup_{side}_count", rows)

    def _with_variants(self, tilings: Family, count: int) -> Family:
        usual = usual_settings(self.method, self.gpu)

        def codes(values: dict[str, Any]) -> list[int]:
            return [_LABELS[k].index(values[k]) if k in _LABELS else values[k] for k in usual]

        def of_tiling(point: MmaPoint) -> list[list[int]]:
            tiles = zip(self.gemm.bounds, self._workgroup(point), strict=True)
            grid = [-(-size // tile) for size, tile in tiles if tile not in (0, size)]
            found = variants(point._replace(**usual), grid, self.gemm, self.gpu)
            return [[changes, *codes(variant._asdict())] for variant, changes in found]

        best, listed = range(min(count, len(tilings.cost))), typed(MmaPoint, of_tiling)
        found = [[row, *each] for row in best for each in listed(tilings.knobs(row))]
        others = table(f"row changes {' '.join(usual)}", found)
        origins, changes = others.pop("row"), others.pop("changes")
        plain = cross(tilings.columns, table(" ".join(usual), [codes(usual)]))
        rows = stack([plain, pick(tilings.columns, origins) | others])
        cost = np.concatenate([tilings.cost, tilings.cost[origins] + _VARIANT_COST * changes])
        rows, cost = cheapest(rows, cost)
        labels = {**tilings.labels, **{k: names for k, names in _LABELS.items() if k in usual}}
        return replace(tilings, columns=rows, cost=cost, labels=labels)

    def info(self, point: MmaPoint) -> Any:
        gemm = self.gemm
        mma = next(each for each in self.gpu.mmas if each.name == point.mma_kind)
        workgroup, depth = self._workgroup(point), gemm.depth(point.tile_k)
        counts = point.subgroup_m_count, point.subgroup_n_count
        lowering = {"mma_kind": mma.attribute, "workgroup": workgroup, "reduction": list(depth)}
        if self.method == "vector":
            basis = [max(count, 1) for count in gemm.per_loop(((gemm.m[-1], gemm.n[-1]), counts))]
            parts = [self.builder.integers(each) for each in (basis, range(len(basis)))]
            lowering["subgroup_basis"] = ir.ArrayAttr.get(parts, self.builder.context)
        else:
            m, n = ([workgroup[loop] for loop in side] for side in (gemm.m, gemm.n))
            lowering["reduction"][gemm.k[-1]] //= mma.k
            lowering["subgroup"] = gemm.per_loop(
                (gemm.m, share([*m[:-1], m[-1] // mma.m], counts[0])),
                (gemm.n, share([*n[:-1], n[-1] // mma.n], counts[1])),
            )
            lowering |= self._padding(workgroup, depth)
            if self.gpu.card.mma_sync:
                lowering["convert_acc_gemm"] = ir.UnitAttr.get(self.builder.context)
        return self.builder.info(point, lowering, igemm=self.method == "igemm")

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
        last = loops_of(self.dispatch.maps[0].results[-1])
        if len(last) > 1 or has_unread_tail(self.dispatch):
            return {"padding": tile}
        early = [0] * len(self.dispatch.bounds)
        for loop in last if last == self.dispatch.dims["batch"][-1:] else self.gemm.output:
            early[loop] = workgroup[loop]
        return {"padding": tile, "padding_conv": early}


def _misreads_taps(gemm: Gemm, rows: Columns) -> Column:
    """Where each thread copies a vector that fits the dilated filter's width, IREE misreads it."""
    depth, threads, widest = rows["tile_k"], rows["threads"], prior.LOAD_BYTES // gemm.item_bytes
    wrong = np.zeros(len(depth), bool)
    for side in ("tile_m", "tile_n") if gemm.copies_taps else ():
        each, rest = np.divmod(rows[side] * depth, threads)
        width = np.minimum(np.where(rest, widest, np.minimum(each, widest)), depth)
        for size in (width, depth % width):
            wrong |= (size > 1) & (gemm.dilated_taps % np.maximum(size, 1) == 0)
    return wrong


def _reads_all(dispatch: Dispatch) -> bool:
    """Without strides. To pad an input with unread ends, IREE asks for a negative padding."""
    axes = zip(dispatch.op.operands[0].type.shape, dispatch.maps[0].results, strict=True)
    return all(size == 1 + sum(dispatch.bounds[i] - 1 for i in loops_of(at)) for size, at in axes)


def mma_tilings(dispatch: Dispatch, gpu: Gpu, builder: Builder) -> list[MmaTilings]:
    """Those that IREE can lower for this op, the usual one first."""
    plain, dims = as_written(dispatch), dispatch.dims
    views: dict[str, Gemm | None]
    if dispatch.kind == "contraction":
        views = {"matmul": plain, "vector": plain}
    else:
        views = {"igemm": implicit(dispatch)}
        if not scaled_loops(dispatch) and dims["input_channel"]:
            views["direct"] = plain if _reads_all(dispatch) else None
            if plain.n and plain.m[-1] < plain.n[-1] and not plain.batch:
                views["vector"] = plain
    return [
        MmaTilings(method, dispatch, gemm, gpu, builder)
        for method, gemm in views.items()
        if gemm and gemm.is_matrix_product and gpu.mmas and not gpu.stores_wrongly(gemm)
    ]
