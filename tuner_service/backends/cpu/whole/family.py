"""The candidates that replace a whole layer."""

from dataclasses import fields
from typing import Any

from tuner_service.problem import Conv
from tuner_service.records import Candidate, Knobs, Pins, Target

from .. import attributes, caches
from ..host import VECTORS
from .designs import ranked
from .entries import Design, entry
from .layer import layer_of
from .prior import Prior

PIPELINE = "ChannelsLast"
_GIVEN = ("layer", "lanes", "threads")
_FEW = 4
"""Channels that may as well be stored one by one."""


class Family:
    def __init__(self, conv: Conv, target: Target, pins: Pins) -> None:
        layer, self._lanes = layer_of(conv), VECTORS[target.isa].lanes
        prior, threads = Prior(*caches.of_target(target)), target.threads or 1
        cpu, direct = VECTORS[target.isa], not pins.winograd
        self._designs = ranked(layer, cpu, prior, threads, direct) if layer else []
        self.points = list(map(_knobs, self._designs))
        self.suffices = bool(
            layer
            and self.points
            and (not layer.is_planar or layer.y.channel == 1 or layer.outputs <= _FEW)
        )
        """Unless both ends have their channels first, no other family comes near."""

    def config(self, knobs: Knobs) -> dict[str, Any]:
        """The register tile, over pixels, output channels and the reduction."""
        fold = int(knobs.get("fold", 1))
        tile = [int(knobs["rows"]), int(knobs.get("vectors", 1)) * self._lanes // fold, 0]
        levels = {"distribution": tile, "vector_common_parallel": tile}
        return attributes.config(PIPELINE, **levels, vector_reduction=[0, 0, fold]) | knobs

    def candidate(self, knobs: Knobs) -> Candidate:
        design = self._designs[self.points.index(knobs)]
        return Candidate(knobs, (entry(design),), self.config(knobs))


def _knobs(design: Design) -> Knobs:
    names = (field.name for field in fields(design) if field.name not in _GIVEN)
    own = {name: int(getattr(design, name)) for name in names}
    return {"pipeline": PIPELINE, "algorithm": type(design).__name__.lower(), **own}
