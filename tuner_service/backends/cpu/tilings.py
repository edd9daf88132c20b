"""The register-tiled kernels of one root op, as knobs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from math import prod

from tuner_service.compiler.root import Root
from tuner_service.records import Target

from . import caches
from .host import VECTORS
from .kernel import MAX_UNROLL, ORDERS, Tiling, factors
from .knobs import PIPELINE, TiledKnobs
from .plan import Layout, layouts_of, make_plan
from .prior import Prior, registers
from .winograd import POINT

AXES = {"N": "batch", "G": "group", "O": "out_channel", "D": "depth", "H": "height", "W": "width"}

_LOOPS = {name: loop for loop, name in AXES.items()}
_BLOCKS = (1, 2, 4, 8, 16, 32, 64)
_MIN_STEPS_PER_BLOCK = 48
_SHAPES_PER_LAYOUT = 14
_HOPELESS = 3
"""Times the best estimate."""


class Tilings:
    def __init__(self, root: Root, target: Target, splits: tuple[int, ...]) -> None:
        """`splits` is empty where split-K is no knob."""
        self.root, self._threads, self._splits = root, target.threads or 1, splits
        self._cpu, self._prior = VECTORS[target.isa], Prior(*caches.of_target(target))
        self._plan = cache(lambda layout: make_plan(root, layout))
        self._staging = cache(
            lambda layout: self._prior.staging_cycles(self._plan(layout), self._cpu.lanes)
        )

    @cached_property
    def points(self) -> list[TiledKnobs]:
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
        ranked: list[tuple[float, int, TiledKnobs]] = []
        for cycles, layout, tiling in scored:
            family = replace(layout, panel=bool(layout.panel)), tiling.row_loop
            shape = family, tiling.rows, tiling.vectors
            setback = 1 + 0.05 * seen[shape] ** 0.5 + 0.03 * seen[family] ** 0.5
            seen.update([shape] if seen[shape] else [shape, family])
            ranked.append((cycles * setback, len(ranked), self._knobs(layout, tiling)))
        return [knobs for _, _, knobs in sorted(ranked)]

    def tiling(self, knobs: TiledKnobs) -> Tiling:
        panel = knobs.panels * knobs.vectors * self._cpu.lanes
        winograd = knobs.algorithm == "winograd"
        return Tiling(
            self._plan(Layout(_LOOPS[knobs.vector_axis], knobs.im2col, panel, winograd)),
            self._cpu.lanes,
            _LOOPS.get(knobs.row_axis, ""),
            knobs.rows,
            knobs.vectors,
            knobs.outermost,
            bool(knobs.unroll),
            knobs.reduction_blocks,
            knobs.split_k or 1,
            self._threads,
        )

    def _knobs(self, layout: Layout, tiling: Tiling) -> TiledKnobs:
        return TiledKnobs(
            pipeline=PIPELINE,
            algorithm="winograd" if layout.winograd else "direct",
            vector_axis=AXES[layout.vector],
            im2col=layout.expand,
            panels=int(layout.panel > 0),
            row_axis=AXES.get(tiling.row_loop, "none"),
            rows=tiling.rows,
            vectors=tiling.vectors,
            outermost=tiling.order,
            unroll=int(tiling.unroll),
            reduction_blocks=tiling.blocks,
            split_k=tiling.split_k if self._splits else None,
        )

    def _cycles(self, layout: Layout, tiling: Tiling) -> float:
        return self._staging(layout) + self._prior.kernel_cycles(tiling)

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
                        if registers(tiling) <= spare:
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
