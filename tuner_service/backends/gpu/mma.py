"""Tilings for the matrix units: implicit GEMM, direct convolution and VectorDistribute."""

from dataclasses import dataclass
from itertools import product
from math import log, prod
from typing import Any

import numpy as np
from iree.compiler import ir

from tuner_service.compiler.dispatches import Dispatch
from tuner_service.records import Knobs

from . import prior
from .attributes import PROMOTED, Builder
from .family import Column, Columns, Family, cheapest, cross, pick, stack, table
from .gemm import Gemm, as_written, implicit, loops_of, scaled_loops
from .hardware import Gpu, Mma
from .tiles import covered, divisors, shapes_for, share, spread, tiles_for

_SUBGROUPS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16)
_MAX_SUMS_PER_THREAD = 256
_VARIED_TILINGS = 48
"""So many of the best tilings come with every setting of the other knobs."""
_VARIANT_COST = 3
_HANDICAP = {"igemm": 0, "matmul": 0, "direct": 2.3, "vector": 2.8}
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
        rows, cost = self._with_variants(rows, cost, min(_VARIED_TILINGS, most // 200))
        pipeline = "VectorDistribute" if self.method == "vector" else "TileAndFuse"
        labels = {"mma_kind": [mma.name for mma in self.gpu.mmas], "promote": list(PROMOTED)}
        fixed: Knobs = {"pipeline": pipeline, "method": self.method}
        handicap = _HANDICAP[self.method] + 1.5 * log(min(map(self._waste, self.gpu.mmas)))
        return Family(fixed, rows, cost, self.info, labels, handicap)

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

    def _with_variants(self, rows: Columns, cost: Column, count: int) -> tuple[Columns, Column]:
        """The first value of each knob is the usual one."""
        choices = {"promote": (0, 1, 2), "pad_shared": (1, 0)}
        if "prefetch_stages" in self.gpu.card.levers:
            stages = (0, 2) if self.method == "direct" else (2, 0, 3)
            choices |= {"prefetch_stages": stages, "waves_per_eu": (0, 1, 2, 4)}
        usual, *others = product(*choices.values())
        changes = [sum(a != b for a, b in zip(usual, each, strict=True)) for each in others]
        names = " ".join(choices)
        variants = cross(pick(rows, slice(count)), table(names, others))
        extra = np.add.outer(cost[:count], _VARIANT_COST * np.array(changes)).ravel()
        both = stack([cross(rows, table(names, [usual])), variants])
        return cheapest(both, np.concatenate([cost, extra]))

    def info(self, knobs: Any) -> Any:
        gemm = self.gemm
        mma = next(each for each in self.gpu.mmas if each.name == knobs["mma_kind"])
        m, n = self._shape(knobs, "m"), self._shape(knobs, "n")
        workgroup = gemm.per_loop((gemm.batch, [1] * len(gemm.batch)), (gemm.m, m), (gemm.n, n))
        depth = gemm.depth(knobs["tile_k"])
        counts = knobs["subgroup_m_count"], knobs["subgroup_n_count"]
        lowering = {"mma_kind": mma.attribute, "workgroup": workgroup, "reduction": list(depth)}
        if self.method == "vector":
            basis = [max(count, 1) for count in gemm.per_loop(((gemm.m[-1], gemm.n[-1]), counts))]
            parts = [self.builder.integers(each) for each in (basis, range(len(basis)))]
            lowering["subgroup_basis"] = ir.ArrayAttr.get(parts, self.builder.context)
        else:
            lowering["reduction"][gemm.k[-1]] //= mma.k
            lowering["subgroup"] = gemm.per_loop(
                (gemm.m, share([*m[:-1], m[-1] // mma.m], counts[0])),
                (gemm.n, share([*n[:-1], n[-1] // mma.n], counts[1])),
            )
            lowering |= self._padding(workgroup, depth)
            if self.gpu.card.mma_sync:
                lowering["convert_acc_gemm"] = ir.UnitAttr.get(self.builder.context)
        return self.builder.info(knobs, lowering, igemm=self.method == "igemm")

    def _shape(self, knobs: Any, side: str) -> tuple[int, ...]:
        inner, outer = knobs[f"inner_{side}"], self.gemm.sizes(getattr(self.gemm, side))[:-1]
        rows = spread(knobs[f"tile_{side}"] // inner, tuple(outer))
        assert rows is not None
        return (*rows, inner)

    def _padding(self, workgroup: list[int], depth: list[int]) -> dict[str, list[int]]:
        tile = list(map(max, workgroup, depth))
        if not any(bound % size for bound, size in zip(self.gemm.bounds, tile, strict=True)):
            return {}
        if self.method == "direct":
            return {"padding_conv": [0 if size == 1 else size for size in tile]}
        if self.method == "matmul":
            return {"padding": tile}
        # Padding before im2col saves masks, but IREE fuses it only along the input's plain axes.
        last = loops_of(self.dispatch.maps[0].results[-1])
        if len(last) > 1:
            return {"padding": tile}
        early = [0] * len(self.dispatch.bounds)
        for loop in last if last == self.dispatch.dims["batch"][-1:] else self.gemm.output:
            early[loop] = workgroup[loop]
        return {"padding": tile, "padding_conv": early}


def mma_tilings(dispatch: Dispatch, gpu: Gpu, builder: Builder) -> list[MmaTilings]:
    """Those that IREE can lower for this op, the usual one first."""
    plain, dims = as_written(dispatch), dispatch.dims
    views: dict[str, Gemm | None]
    if dispatch.kind == "contraction":
        views = {"matmul": plain, "vector": plain}
    else:
        views = {"igemm": implicit(dispatch)}
        if not scaled_loops(dispatch) and dims["input_channel"]:
            views["direct"] = plain
            if plain.n and plain.m[-1] < plain.n[-1] and not plain.batch:
                views["vector"] = plain
    return [
        MmaTilings(method, dispatch, gemm, gpu, builder)
        for method, gemm in views.items()
        if gemm and gemm.is_matrix_product and gpu.mmas and not gpu.stores_wrongly(gemm)
    ]
