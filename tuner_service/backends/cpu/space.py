"""All CPU candidates of a problem."""

from typing import Any

from tuner_service.compiler.dispatches import find_dispatches
from tuner_service.compiler.emit import emit, roots
from tuner_service.compiler.root import REDUCTIONS
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Target

from . import native
from .host import VECTORS
from .kernel import Tiling
from .rewrite import rewrite_entry
from .tilings import PIPELINE, Tilings

_SPLITS = (1, 2, 4, 8, 16)
_NATIVE_RANK = 9
"""IREE's own pipelines seldom win, so one of their points goes early and the rest go last."""


class CpuSpace:
    def __init__(self, conv: Conv, target: Target, split_k: int | None) -> None:
        cpu = VECTORS[target.isa]
        splits = (split_k,) if split_k else _SPLITS if conv.direction == "wgrad" else ()
        every = (Tilings(root, cpu, target.threads or 1, splits) for root in roots(conv))
        self._roots = [each for each in every if each.points]
        rewrites = self._roots[0].points if self._roots else []
        main = next(iter(find_dispatches(emit(conv), target)), None)
        self.default_config = (
            native.describe(main.default_lowering, main.default_translation)
            if main
            else DEFAULT.config
        )
        self._native = main and native.NativeTiles(main, cpu)
        tiles = list(self._native.points()) if self._native and split_k in (None, 1) else []
        tiles = [knobs | {"split_k": 1} for knobs in tiles] if splits else tiles
        self.points = rewrites[:_NATIVE_RANK] + tiles[:1] + rewrites[_NATIVE_RANK:] + tiles[1:]
        if split_k and not self.points:
            raise InputError(
                f"split_k: a reduction over batch {conv.batch} and output {list(conv.output_size)} "
                f"cannot be cut into {split_k} parts; use a divisor of their product"
            )

    def candidate(self, knobs: Knobs) -> Candidate:
        if knobs["pipeline"] != PIPELINE:
            assert self._native
            return self._native.candidate(knobs)
        main, *others = self._roots
        tiling = main.tiling(knobs)
        entries = [rewrite_entry(main.root, tiling)]
        entries += [rewrite_entry(o.root, o.tiling(_closest(o.points, knobs))) for o in others]
        return Candidate(knobs, tuple(entries), _config(main, tiling) | knobs)


def _closest(points: list[Knobs], knobs: Knobs) -> Knobs:
    """The most promising of those that differ in the fewest knobs."""
    return min(points, key=lambda point: len(point.items() - knobs.items()))


def _config(owner: Tilings, tiling: Tiling) -> dict[str, Any]:
    """The register tile, over the root op's loops."""
    tile = {tiling.row_loop: tiling.rows, tiling.plan.vector.name: tiling.width}
    loops = owner.root.loops
    parallel = [0 if loop in REDUCTIONS else tile.get(loop, 1) for loop in loops]
    return native.config(
        PIPELINE,
        distribution=parallel,
        vector_common_parallel=parallel,
        vector_reduction=[int(loop in REDUCTIONS) for loop in loops],
    )
