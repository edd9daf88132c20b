"""All CPU candidates of a problem."""

from functools import cached_property
from math import inf
from typing import Any

from tuner_service.codegen.ordering import Share, interleave
from tuner_service.compiler.dispatches import Dispatch, find_dispatches
from tuner_service.compiler.emit import emit
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Pins, Target

from .channels_last.families import PIPELINE as CHANNELS_LAST
from .channels_last.space import ChannelsLastSpace
from .configs import describe
from .host import Cpu
from .iree_pipelines import IreeTiles
from .register_tiled.family import PIPELINE as REGISTER_TILED
from .register_tiled.family import RegisterTiledSpace


class CpuSpace:
    """Where `ChannelsLast` suffices, listing the points needs no compiler."""

    def __init__(self, conv: Conv, target: Target, pins: Pins) -> None:
        self._conv, self._target, cpu = conv, target, Cpu.of(target)
        self._channels_last = ChannelsLastSpace(conv, target, pins)
        self.points = self._channels_last.points
        if self._channels_last.suffices:
            return
        self._register_tiled = RegisterTiledSpace(conv, cpu, pins)
        self._iree = self._main and IreeTiles(self._main, pins, cpu, conv.direction == "wgrad")
        tiles = self._iree.points if self._iree else []
        # The generators take turns at first. IREE's pipelines seldom win, so only one goes early.
        shares = Share(self._register_tiled.points), Share(self.points, thinning=1.3)
        self.points = list(interleave([*shares, Share(tiles[:1], 9), Share(tiles[1:], delay=inf)]))
        if pins.split_k and not self.points:
            raise InputError(
                f"split_k: a reduction over batch {conv.batch} and output {list(conv.output_size)} "
                f"cannot be cut into {pins.split_k} parts; use a divisor of their product"
            )

    @cached_property
    def _main(self) -> Dispatch | None:
        return next(iter(find_dispatches(emit(self._conv), self._target)), None)

    @cached_property
    def default_config(self) -> dict[str, Any]:
        """A fused layer's default is several dispatches, and not worth a compile to describe."""
        if self._channels_last.suffices or not self._main:
            return DEFAULT.config
        return describe(self._main.default_lowering, self._main.default_translation)

    def config(self, knobs: Knobs) -> dict[str, Any]:
        return self.candidate(knobs).config

    def candidate(self, knobs: Knobs) -> Candidate:
        if knobs["pipeline"] == CHANNELS_LAST:
            return self._channels_last.candidate(knobs)
        if knobs["pipeline"] == REGISTER_TILED:
            return self._register_tiled.candidate(knobs)
        assert self._iree
        return self._iree.emit(self._iree.point(knobs))
