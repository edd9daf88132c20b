"""The candidates that replace a whole layer."""

from dataclasses import fields
from typing import Any

from tuner_service.compiler.emit import roots
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import is_integer
from tuner_service.records import Candidate, Knobs, Pins, Target

from .. import attributes
from ..host import VECTORS
from .designs import ranked
from .entries import Design, entry, root_entry
from .integer import family as integers
from .integer.entries import entry as integer_entry
from .layer import layer_of, layer_of_root
from .prior import Prior
from .schemes import SCHEMES

PIPELINE = "ChannelsLast"
_GIVEN = ("layer", "lanes", "threads")
_FEW = 4
"""Channels that may as well be stored one by one."""


class Family:
    def __init__(self, conv: Conv, target: Target, pins: Pins) -> None:
        self._conv, self._lanes = conv, VECTORS[target.isa].lanes
        prior, threads = Prior.of(target), target.threads or 1
        self._words = integers.words_for(conv, target) if is_integer(conv.dtype) else None
        self._root, layer = None, None
        if not is_integer(conv.dtype) and conv.constant_filter:
            layer = layer_of(conv)
        elif not is_integer(conv.dtype) and conv.direction != "wgrad" and not conv.blocks:
            found = roots(conv)
            self._root = found[0] if len(found) == 1 else None
            layer = layer_of_root(self._root) if self._root else None
        self._designs, shared = [], {}
        if self._words:
            layer, shared = self._words.view, integers.knobs(self._words)
            self._designs = integers.designs(self._words, target, prior, pins)
        elif layer:
            schemes = SCHEMES if pins.winograd else {}
            as_is = conv.dtype == "f32" and not layer.conv.input_ops
            self._designs = ranked(layer, VECTORS[target.isa], prior, threads, schemes, as_is)
        self.points = [_knobs(design) | shared for design in self._designs]
        self.suffices = bool(
            layer
            and self.points
            and not self._root
            and integers.repays_packing(conv)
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
        if self._words:
            whole = integer_entry(self._conv, self._words, design)
        else:
            whole = root_entry(self._root, design) if self._root else entry(design)
        return Candidate(knobs, (whole,), self.config(knobs))


def _knobs(design: Design) -> Knobs:
    names = (field.name for field in fields(design) if field.name not in _GIVEN)
    own = {name: int(getattr(design, name)) for name in names}
    return {"pipeline": PIPELINE, "algorithm": type(design).__name__.lower(), **own}
