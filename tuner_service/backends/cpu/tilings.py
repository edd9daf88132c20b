"""The register-tiled kernels of one root op, as knobs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from math import prod
from typing import Any

from tuner_service.compiler.root import Root
from tuner_service.records import Knobs

from . import prior
from .host import Vectors
from .kernel import MAX_UNROLL, ORDERS, Tiling, factors
from .plan import Layout, layouts_of, make_plan
from .winograd import POINT

PIPELINE = "RegisterTiled"
AXES = {"N": "batch", "G": "group", "O": "out_channel", "D": "depth", "H": "height", "W": "width"}

_LOOPS = {name: loop for loop, name in AXES.items()}
_BLOCKS = (1, 2, 4, 8, 16, 32, 64)
_MIN_STEPS_PER_BLOCK = 48
_SHAPES_PER_LAYOUT = 14
_HOPELESS = 3
"""Times the best estimate."""


class Tilings:
    def __init__(self, root: Root, cpu: Vectors, threads: int, splits: tuple[int, ...]) -> None:
        """`splits` is empty where split-K is no knob."""
        self.root, self._cpu, self._threads, self._splits = root, cpu, threads, splits
        self._plan = cache(lambda layout: make_plan(root, layout))
        self._staging = cache(lambda layout: prior.staging_cycles(self._plan(layout), cpu.lanes))

    @cached_property
    def points(self) -> list[Knobs]:
        """By their estimates, with each repeat of a layout or a tile shape set back a little."""
        shapes = [each for layout in layouts_of(self.root) for each in self._shapes(layout)]
        least = min((cycles for cycles, _, _ in shapes), default=0)
        scored = sorted(
            (
                (self._cycles(layout, variant), layout, variant)
                for cycles, layout, tiling in shapes
                if cycles < _HOPELESS * least
                for variant in self._variants(tiling)
            ),
            key=lambda each: each[0],
        )
        seen: Counter[object] = Counter()
        ranked: list[tuple[float, int, Knobs]] = []
        for cycles, layout, tiling in scored:
            family = replace(layout, panel=bool(layout.panel)), tiling.row_loop
            shape = family, tiling.rows, tiling.vectors
            setback = 1 + 0.05 * seen[shape] ** 0.5 + 0.03 * seen[family] ** 0.5
            seen.update([shape] if seen[shape] else [shape, family])
            ranked.append((cycles * setback, len(ranked), self._knobs(layout, tiling)))
        return [knobs for _, _, knobs in sorted(ranked)]

    def tiling(self, knobs: Knobs) -> Tiling:
        values: dict[str, Any] = dict(knobs)
        panel = values["panels"] * values["vectors"] * self._cpu.lanes
        winograd = values["algorithm"] == "winograd"
        plan = self._plan(Layout(_LOOPS[values["vector_axis"]], values["im2col"], panel, winograd))
        return Tiling(
            plan,
            self._cpu.lanes,
            _LOOPS.get(values["row_axis"], ""),
            values["rows"],
            values["vectors"],
            values["outermost"],
            bool(values["unroll"]),
            values["reduction_blocks"],
            values.get("split_k", 1),
            self._threads,
        )

    def _knobs(self, layout: Layout, tiling: Tiling) -> Knobs:
        knobs: Knobs = {
            "pipeline": PIPELINE,
            "algorithm": "winograd" if layout.winograd else "direct",
            "vector_axis": AXES[layout.vector],
            "im2col": layout.expand,
            "panels": int(layout.panel > 0),
            "row_axis": AXES.get(tiling.row_loop, "none"),
            "rows": tiling.rows,
            "vectors": tiling.vectors,
            "outermost": tiling.order,
            "unroll": int(tiling.unroll),
            "reduction_blocks": tiling.blocks,
        }
        return knobs | {"split_k": tiling.split_k} if self._splits else knobs

    def _cycles(self, layout: Layout, tiling: Tiling) -> float:
        return self._staging(layout) + prior.kernel_cycles(tiling)

    def _shapes(self, plain: Layout) -> Iterator[tuple[float, Layout, Tiling]]:
        """The best register tiles of a layout, without panels and with them."""
        lanes = self._cpu.lanes
        spare = self._cpu.registers - (not self._cpu.fused)
        for panels in (0,) if plain.vector in self.root.spatial else (0, 1):
            found = []
            for vectors in _even_tiles(-(-self._plan(plain).vector.size // lanes), 8):
                layout = replace(plain, panel=panels * vectors * lanes)
                plan = self._plan(layout)
                loops = [(loop.name, loop.size) for loop in plan.parallel if loop.name != POINT]
                for name, size in loops or [("", 1)]:
                    for rows in _even_tiles(size, spare // vectors):
                        tiling = Tiling(plan, lanes, name, rows, vectors, threads=self._threads)
                        if prior.registers(tiling) <= spare:
                            cut = replace(tiling, blocks=self._blocks(tiling)[-1])
                            cycles = min(self._cycles(layout, each) for each in (tiling, cut))
                            found.append((cycles, layout, tiling))
            yield from sorted(found, key=lambda each: each[0])[:_SHAPES_PER_LAYOUT]

    def _blocks(self, tiling: Tiling) -> list[int]:
        loops = tiling.plan.reductions
        most = max(prod(loop.size for loop in loops) // _MIN_STEPS_PER_BLOCK, 1)
        return [n for n in _BLOCKS if n <= most and factors(loops, n) is not None]

    def _variants(self, tiling: Tiling) -> Iterator[Tiling]:
        loops = tiling.plan.reductions
        nests: dict[tuple[str, ...], str] = {}
        for order in ORDERS:
            nest = tuple(loop.name for loop in replace(tiling, order=order).tiles if loop.size > 1)
            nests.setdefault(nest, order)
        unrolls = (False, True) if loops and loops[-1].size <= MAX_UNROLL else (False,)
        cuts = [
            (blocks, split)
            for split in self._splits or (1,)
            if factors(loops, split) is not None
            for blocks in (self._blocks(tiling) if split == 1 else [1])
        ]
        for order, unroll, (blocks, split) in product(nests.values(), unrolls, cuts):
            yield replace(tiling, order=order, unroll=unroll, blocks=blocks, split_k=split)


def _even_tiles(size: int, most: int) -> list[int]:
    """Tile sizes that no smaller one could replace without needing more tiles."""
    return [tile for tile in range(1, min(size, most) + 1) if -(-size // -(-size // tile)) == tile]
