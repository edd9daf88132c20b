"""A rough count of cycles, which only orders the candidates. It is never reported as a time.

The filter is taken to come from memory, as it does in a model that outgrows the caches.
"""

from collections import Counter
from dataclasses import dataclass
from math import prod
from typing import Self

from tuner_service.records import Target

from .. import caches
from .depthwise import Depthwise
from .direct import Direct
from .entries import Design
from .layer import Layer
from .staging import pitch
from .winograd import Winograd

_LATENCY, _ISSUED = 4, 4
_L2_BYTES = 32
"""In a cycle."""
_WAYS, _WAY_BYTES = 8, 4096


def pieces(size: int, tile: int) -> list[tuple[int, int]]:
    return [(n, count) for n, count in ((tile, size // tile), (size % tile, 1)) if n and count]


def step_cycles(rows: int, vectors: int, fold: int = 1, unroll: int = 1) -> float:
    """Two multiply-adds and two loads go in a cycle."""
    products, loads = rows * vectors, rows + vectors
    issued = products + vectors + rows * (vectors > 1 or fold > 1) + 4 / unroll
    return (
        max(products / 2, loads / 2, issued / _ISSUED, _LATENCY + 0.5) + 0.2 * loads + 0.2 / unroll
    )


def _crowding(rows: int, stride: int) -> float:
    """A tile's rows may all fall into one set of the first cache."""
    lines = {4 * i * stride // 64 for i in range(rows)}
    most = max(Counter(line % (_WAY_BYTES // 64) for line in lines).values())
    return 1.0 if most < _WAYS - 1 else 1.03 if most < _WAYS else 1.5


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)


def _overlapped(computing: float, moving: float) -> float:
    return max(computing, moving) + 0.35 * min(computing, moving)


def _scattering(design: Direct) -> float:
    """For each line of a large result: the hardware prefetches long runs, and pairs of lines."""
    if design.layer.y.channel > 1:
        return 10 / (1 + design.tiles * design.rows / 500)
    return 0 if design.width >= design.layer.outputs else 3 if design.width % 32 else 1.5


def _epilogue(layer: Layer) -> float:
    steps = sum(8 if step.is_activation else 0.5 for step in layer.conv.epilogue)
    return 1 + steps + 7 * (layer.y.channel > 1)


@dataclass(frozen=True)
class Prior:
    l1: int
    l2: int
    l3_rate: float
    memory_rate: float
    """Bytes that one core gets in a cycle."""

    @classmethod
    def of(cls, target: Target) -> Self:
        """Zen's cores sit beside their third cache. Other servers' cores reach it over a mesh."""
        l1, l2 = caches.of_target(target)
        return cls(l1, l2, *((14, 5) if target.arch.startswith("znver") else (4.5, 3.5)))

    def cycles(self, design: Design) -> float:
        if isinstance(design, Direct):
            return self._direct(design)
        return self._winograd(design) if isinstance(design, Winograd) else _depthwise(design)

    def _direct(self, design: Direct) -> float:
        layer, lanes = design.layer, design.lanes
        steps, (parts, *blocks) = layer.depth / design.fold, design.items
        lines = layer.batch * layer.down.size * layer.across.phases * layer.groups
        panel, block = 4 * prod(design.packed[4:]) / design.passes, 4 * design.stage.size
        near = panel < self.l1 * 0.6 and design.tiles > 2
        finish = _epilogue(layer) / min(design.fold, design.vectors) + 2 * (design.fold > 1)
        innermost = design.runs(layer.down.taps, layer.across.taps)[-1].count
        assert isinstance(innermost, int)
        computing = 0.0
        for rows, down in pieces(layer.across.positions, design.rows):
            for outputs, across in pieces(layer.outputs, design.width):
                vectors = -(-outputs * design.fold // lanes)
                fed = 4 * vectors * lanes * (not near) + 8 * rows * (block > self.l1 * 0.6)
                step = step_cycles(rows, vectors, design.fold, design.unroll) + 3 / innermost
                tile = steps * _overlapped(step, fed / _L2_BYTES) + 30 + rows * vectors * finish
                tile += (design.passes - 1) * (30 + 3 * rows * vectors)
                computing += lines * down * across * tile
        computing *= _crowding(design.rows, design.moves[1])
        if design.staged:
            computing += parts * prod(blocks) * (block / 4 / lanes * 2.5 + 30 * design.stage.rows)
        weights = 4 * prod(design.packed) / parts
        again = weights * parts * (prod(blocks) - 1) * _ramp((weights + block) / self.l2, 0.4, 1)
        copies = min(design.threads // parts, prod(blocks))
        moving = weights * parts * copies / self.memory_rate + again / self.l3_rate
        spilled = _ramp((block + 2 * panel) / self.l2, 0.7, 1.7)
        reread = block * design.panels + weights * parts * min(design.tiles - 1, 3)
        moving += spilled * reread * prod(blocks) / self.l3_rate
        moving += (parts - 1) * prod(blocks) * block / self.l3_rate
        if not design.staged and layer.across.skip > 1 and 4 * design.moves[1] % _WAY_BYTES == 0:
            computing *= 1.2
        if design.prefetch:
            computing *= 0.93 if block < self.l2 / 6 else 1.05
        if (written := layer.conv.operands[2].bytes) > self.l2 / 2:
            computing += written / 64 * _scattering(design)
        entering = 40 * prod(blocks) * prod(design.packed[:4])
        return _shared(
            _overlapped(computing + entering, moving), prod(design.items), design.threads
        )

    def _winograd(self, design: Winograd) -> float:
        layer, lanes, tiles = design.layer, design.lanes, prod(design.grid)
        near = 4 * layer.inputs * design.width < self.l1 * 0.6 and design.block > design.rows
        multiplying = 0.0
        for rows, count in pieces(tiles, design.rows):
            fed = 4 * design.width * (not near) + 8 * rows
            step = _overlapped(step_cycles(rows, design.vectors, 1, design.unroll), fed / _L2_BYTES)
            multiplying += count * (layer.inputs * step + 30 + 2 * rows * design.vectors)
        multiplying *= design.points * design.panels * _crowding(design.rows, pitch(layer.inputs))
        vectors = -(-layer.inputs // lanes) + -(-layer.outputs // lanes)
        transforming = tiles * vectors * design.points * 6.0
        weights, inputs = 4 * prod(design.packed), 4 * design.points * design.inputs_at_point
        held = inputs + 4 * design.points * design.sums_at_point
        again = weights * (design.blocks - 1) * _ramp((weights + held) / self.l2, 0.5, 2)
        spilled = _ramp(held / self.l2, 0.4, 1.2) * held * design.panels * design.blocks
        if not design.staged and inputs * design.blocks > self.l2 * 0.6:
            transforming += 2 * inputs * design.blocks / self.l3_rate
        copies = min(design.threads, design.blocks)
        moving = weights * copies / self.memory_rate + (again + spilled) / self.l3_rate
        items = design.blocks * (1 if design.staged else design.panels)
        total = _overlapped(multiplying, moving) + transforming + 3000 * (not design.staged)
        return _shared(total, items, design.threads)


def _depthwise(design: Depthwise) -> float:
    layer, across = design.layer, design.layer.across
    line = 0.0
    for rows, count in pieces(across.size, design.rows):
        loads = across.taps + min(across.span(rows), rows * across.taps)
        products = max(rows / 2, _LATENCY / 2) * across.taps
        line += count * (layer.down.taps * (products + 0.4 * loads + 2) + rows * _epilogue(layer))
    vectors = layer.batch * layer.down.size * -(-layer.outputs // design.lanes)
    return vectors * line / design.threads


def _shared(cycles: float, items: int, threads: int) -> float:
    return cycles / items * -(-items // threads)
