"""All CPU candidates of a problem."""

from typing import Any

from tuner_service.compiler.dispatches import find_dispatches
from tuner_service.compiler.emit import emit, roots
from tuner_service.compiler.root import REDUCTIONS
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Pins, Target

from . import attributes, native
from .host import VECTORS
from .kernel import Tiling
from .knobs import PIPELINE, NativeKnobs, TiledKnobs, plain, typed
from .rewrite import rewrite_entry
from .tilings import Tilings

_SPLITS = (1, 2, 4, 8, 16)
_NATIVE_RANK = 9
"""IREE's own pipelines seldom win, so one of their points goes early and the rest go last."""


class CpuSpace:
    def __init__(self, conv: Conv, target: Target, pins: Pins) -> None:
        split_k = pins.split_k
        splits = (split_k,) if split_k else _SPLITS if conv.direction == "wgrad" else ()
        every = (Tilings(root, target, splits) for root in roots(conv))
        self._roots = [each for each in every if each.points]
        rewrites = [*filter(pins.admits, map(plain, self._roots[0].points))] if self._roots else []
        main = next(iter(find_dispatches(emit(conv), target)), None)
        self.default_config = (
            attributes.describe(main.default_lowering, main.default_translation)
            if main
            else DEFAULT.config
        )
        self._native = main and native.NativeTiles(main, VECTORS[target.isa])
        whole = self._native if split_k in (None, 1) else None
        tiles = list(map(plain, whole.points(1 if splits else None))) if whole else []
        self.points = rewrites[:_NATIVE_RANK] + tiles[:1] + rewrites[_NATIVE_RANK:] + tiles[1:]
        if split_k and not self.points:
            raise InputError(
                f"split_k: a reduction over batch {conv.batch} and output {list(conv.output_size)} "
                f"cannot be cut into {split_k} parts; use a divisor of their product"
            )

    def candidate(self, knobs: Knobs) -> Candidate:
        chosen = typed(knobs)
        if isinstance(chosen, NativeKnobs):
            assert self._native
            return self._native.candidate(chosen)
        main, *others = self._roots
        tiling = main.tiling(chosen)
        entries = [rewrite_entry(main.root, tiling)]
        for other in others:
            if closest := _closest(other.points, chosen):
                entries.append(rewrite_entry(other.root, other.tiling(closest)))
        return Candidate(knobs, tuple(entries), _config(main, tiling) | knobs)


def _closest(points: list[TiledKnobs], knobs: TiledKnobs) -> TiledKnobs | None:
    """The most promising of those that differ least. `direct` holds for every root op."""
    allowed = (point for point in points if point.algorithm in ("direct", knobs.algorithm))
    wanted = vars(knobs).items()
    return min(allowed, key=lambda point: len(vars(point).items() - wanted), default=None)


def _config(owner: Tilings, tiling: Tiling) -> dict[str, Any]:
    """The register tile, over the root op's loops."""
    tile = {tiling.row_loop: tiling.rows, tiling.plan.vector.name: tiling.width}
    loops = owner.root.loops
    parallel = [0 if loop in REDUCTIONS else tile.get(loop, 1) for loop in loops]
    return attributes.config(
        PIPELINE,
        distribution=parallel,
        vector_common_parallel=parallel,
        vector_reduction=[int(loop in REDUCTIONS) for loop in loops],
    )
