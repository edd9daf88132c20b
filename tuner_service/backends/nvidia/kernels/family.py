"""The generated candidates of one problem."""

from dataclasses import fields
from functools import cached_property
from typing import Any

from tuner_service.compiler.emit import roots
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.keys import simplest
from tuner_service.records import Candidate, Entry, Knobs, Target

from .computation import of_problem, of_root
from .depthwise import Patch
from .dispatches import Point
from .entries import problem_entry, root_entry
from .multiply import STEP_BYTES, Tiling
from .pattern import Pattern, find_pattern
from .points import ranked
from .prior import Chip

PIPELINES: dict[str, type[Point]] = {"AsyncMma": Tiling, "RegisterFilter": Patch}
_FIRST_ARCH = 80


class Family:
    """One kernel computes a whole problem. Blocks and quantization get one for each root op."""

    def __init__(self, conv: Conv, target: Target, units: int, split_k: int | None) -> None:
        self._conv, self._target, self._chip = simplest(conv), target, Chip(target.arch, units)
        self._roots = roots(conv) if int(target.arch.removeprefix("sm_")) >= _FIRST_ARCH else []
        self.points: list[Knobs] = []
        self._whole = whole = not (self._conv.blocks or conv.quantized)
        if self._roots:
            self.computation = of_problem(self._conv) if whole else of_root(self._roots[0])
            self.points = list(map(self._knobs, ranked(self.computation, self._chip, split_k)))

    def config(self, knobs: Knobs) -> dict[str, Any]:
        """Its lists run over M, N and K, or for a depthwise kernel over H, W and the groups."""
        config: dict[str, Any] = dict.fromkeys(("mma_kind", "subgroup_m_count", "subgroup_n_count"))
        config |= {"workgroup": [], "reduction": [], "subgroup": []}
        if isinstance(point := as_point(knobs), Tiling):
            config["workgroup"] = [point.tile_m, point.tile_n, 0]
            config["reduction"] = [0, 0, point.tile_k]
            config["subgroup"] = [point.warp_m // 16, point.warp_n // 8, 0]
        else:
            config["thread"] = [point.thread_h, point.thread_w, point.thread_channels]
        return config | knobs | {"workgroup_size": [point.threads, 1, 1]}

    def candidate(self, knobs: Knobs) -> Candidate:
        main, point = self._roots[0], as_point(knobs)
        if self._pattern:
            entries = [problem_entry(main, self._pattern, self.computation, point)]
        else:
            entries = [root_entry(main, point), *self._other_entries]
        return Candidate(knobs, tuple(entries), self.config(knobs))

    @cached_property
    def _pattern(self) -> Pattern | None:
        return find_pattern(self._conv, self._roots[0], self._target) if self._whole else None

    @cached_property
    def _other_entries(self) -> list[Entry]:
        best = ((root, ranked(of_root(root), self._chip, None)[:1]) for root in self._roots[1:])
        return [root_entry(root, point) for root, points in best for point in points]

    @cached_property
    def _mma_kind(self) -> str:
        source = self.computation.arrays[0]
        depth = STEP_BYTES * source.size // source.bytes
        return (
            f"NV_MMA_SYNC_{accumulator(source.dtype).upper()}_16x8x{depth}_{source.dtype.upper()}"
        )

    def _knobs(self, point: Point) -> Knobs:
        [pipeline] = (name for name, kind in PIPELINES.items() if isinstance(point, kind))
        knobs: Knobs = {"pipeline": pipeline, "method": "depthwise"}
        if isinstance(point, Tiling):
            knobs |= {"method": "igemm", "mma_kind": self._mma_kind, "threads": point.threads}
        return knobs | vars(point)


def as_point(knobs: Knobs) -> Point:
    kind = PIPELINES[str(knobs["pipeline"])]
    values: list[Any] = [knobs[field.name] for field in fields(kind)]
    return kind(*values)
