"""The kernels that are worth trying for a layer, the most promising first."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from math import prod

from ..host import Vectors
from . import winograd
from .depthwise import Depthwise
from .direct import Direct
from .entries import Design
from .layer import Axis, Layer
from .prior import Prior, pieces, step_cycles
from .winograd import Winograd

_TILES = 7
"""The register tiles that are combined with the other knobs."""
_MOST_ROWS, _MOST_VECTORS, _MOST_STRETCHES, _MOST_TAPS = 16, 6, 6, 64
_WINOGRAD_DEPTHS = range(16, 1025)
"""Less does not repay the transforms, and with more, small integers may not stay exact."""
_HOPELESS = 1.5
"""A trial keeps the filter in the cache, so it would flatter a design that needs a larger one."""


def ranked(
    layer: Layer, cpu: Vectors, prior: Prior, threads: int, schemes: Collection[int], as_is: bool
) -> list[Design]:
    """Winograd's are those of `schemes`. With `as_is`, the source's values need no converting."""
    found: list[Design] = []
    if layer.depthwise:
        found += _depthwise(layer, cpu, threads)
    else:
        found += _direct(layer, cpu, prior, threads, as_is)
        if winograd.applies(layer) and layer.inputs in _WINOGRAD_DEPTHS:
            found += _winograd(layer, cpu, prior, threads, schemes)
    costs = sorted(
        ((prior.cycles(each), each) for each in dict.fromkeys(found)), key=lambda c: c[0]
    )
    # Each design counts against the later ones of its kind, so that the first few differ.
    seen: Counter[object] = Counter()
    order = []
    for cycles, design in costs:
        if cycles <= _HOPELESS * costs[0][0]:
            kinds = _kinds(design)
            order.append((cycles * (1 + 0.03 * sum(min(seen[k], 3) for k in kinds)), design))
            seen.update(kinds)
    return [design for _, design in sorted(order, key=lambda pair: pair[0])]


def _kinds(design: Design) -> list[object]:
    if isinstance(design, Depthwise):
        return [design.rows]
    if isinstance(design, Direct):
        return [
            (design.rows, design.vectors, design.fold),
            (design.staged, design.prefetch, design.tiles.bit_length()),
        ]
    return [(design.outputs, design.staged), (design.outputs, design.rows, design.vectors, 0)]


def _depthwise(layer: Layer, cpu: Vectors, threads: int) -> Iterator[Depthwise]:
    across = layer.across
    if layer.is_planar or layer.down.phases * across.phases > 1 or across.taps > _MOST_TAPS:
        return
    if across.span(across.size) - across.source > 2 * _MOST_STRETCHES * _MOST_ROWS:
        return
    most = min(max(cpu.registers - across.taps - 1, cpu.registers // 2), _MOST_ROWS, across.size)
    for rows in _balanced(across.size, most):
        design = Depthwise(layer, cpu.lanes, threads, rows)
        if len(design.stretches()) <= _MOST_STRETCHES:
            yield design


def _balanced(size: int, most: int) -> list[int]:
    """Tiles up to `most` that leave no tile much smaller than the others."""
    return sorted({-(-size // -(-size // tile)) for tile in range(1, min(most, size) + 1)})


def _tiles(
    pixels: int, outputs: int, folds: list[int], depth: int, cpu: Vectors
) -> list[tuple[int, int, int]]:
    """Rows, vectors and fold: the best two for each width, and of those the best."""
    found = []
    for fold, vectors in product(folds, range(1, _MOST_VECTORS + 1)):
        width = vectors * cpu.lanes // fold
        most = min((cpu.registers - vectors - _spare(vectors, cpu)) // vectors, _MOST_ROWS)
        if width - cpu.lanes // fold >= outputs or most < 1:
            continue
        costs = []
        for rows in _balanced(pixels, most):
            cycles = 0.0
            for (r, down), (n, across) in product(pieces(pixels, rows), pieces(outputs, width)):
                v = -(-n * fold // cpu.lanes)
                finish = 30 + r * v * (1.5 + 1.5 * (fold > 1))
                cycles += down * across * (depth / fold * step_cycles(r, v, fold, 2) + finish)
            costs.append((cycles * (1 + 0.02 * (fold > 1)), (rows, vectors, fold)))
        found += sorted(costs)[:2]
    return [tile for _, tile in sorted(found)[:_TILES]]


def _spare(vectors: int, cpu: Vectors) -> int:
    """Registers beside the sums and the weights. With fewer, LLVM spills in an unrolled loop."""
    return 3 if vectors == 1 or (vectors == 3 and cpu.registers > 16) else 2 - cpu.fused


def _unroll(products: int, count: int, most: int = 4) -> int:
    """A short run is written out. A long one is unrolled until the loop itself costs little."""
    if count <= min(most, 3):
        return count
    return min(most, 1 if products > 26 else 2 if products > 12 else 4)


def _direct(
    layer: Layer, cpu: Vectors, prior: Prior, threads: int, as_is: bool
) -> Iterator[Direct]:
    down, across = layer.down, layer.across
    folds = [1]
    if not layer.is_planar and (layer.outputs % cpu.lanes or layer.outputs < 4 * cpu.lanes):
        folds += [f for f in (2, 4, 8, 16) if f <= cpu.lanes and layer.inputs % f == 0]
    if layer.groups > 1 and 4 * layer.outputs * folds[-1] < cpu.lanes:
        return
    in_place = as_is and not (down.is_padded or across.is_padded)
    for rows, vectors, fold in _tiles(across.positions, layer.outputs, folds, layer.depth, cpu):
        for staged in (False, True)[not in_place :]:
            one = Direct(layer, cpu.lanes, threads, rows, vectors, fold, 1, 1, rows, 1, staged)
            for band, segment in _blocks(layer, rows, prior, threads):
                for parts in {1, min(threads, prod(one.packed[:4]))}:
                    design = replace(one, band=band, segment=segment, parts=parts)
                    run = design.runs(down.taps, across.taps)[-1]
                    assert isinstance(run.count, int)
                    # Steps that reach the next row's elements would keep those in registers.
                    apart = design.moves[1] // max(abs(run.x), 1) or 4
                    unroll = _unroll(rows * vectors, run.count, min(apart, 4))
                    for prefetch, passes in product(
                        {False, any(layer.streamed)}, _passes(design, prior)
                    ):
                        yield replace(design, unroll=unroll, prefetch=prefetch, passes=passes)


def _passes(design: Direct, prior: Prior) -> set[int]:
    """One, and the fewest equal parts of the outermost loop that leave the cache room."""
    down, across = design.layer.down, design.layer.across
    count = design.runs(down.taps, across.taps)[0].count
    if down.phases * across.phases > 1 or not isinstance(count, int):
        return {1}
    needed = -(-4 * prod(design.packed[4:]) // (prior.l2 // 5))
    tried = *range(needed, 3 * needed), *range(needed, 0, -1)
    return {1, next(n for n in tried if count % n == 0)}


def _blocks(layer: Layer, rows: int, prior: Prior, threads: int) -> set[tuple[int, int]]:
    """Bands and segments whose part of the source takes a given share of a cache."""
    down, across, found = layer.down, layer.across, set()
    tiles = -(-across.positions // rows)
    for room, shares in product(
        (prior.l1 // 2, prior.l2 // 10, prior.l2 * 0.35, prior.l2 * 0.7), {1, threads}
    ):
        pixels = int(room) // (4 * layer.channels)
        if band := _fitting(down, pixels // across.span(across.positions)):
            count = -(-down.positions // band)
            if layer.batch * down.positions >= shares:
                found.add(
                    (-(-down.positions // _shareable(count, layer.batch, shares)), tiles * rows)
                )
                continue
        segment = max(_fitting(across, pixels // down.span(1)) // rows, 1)
        count = _shareable(-(-tiles // segment), layer.batch * down.positions, shares)
        found.add((1, -(-tiles // count) * rows))
    return found


def _fitting(axis: Axis, span: int) -> int:
    return max(min((span - axis.span(1)) // axis.stride + 1, axis.positions), 0)


def _shareable(count: int, others: int, threads: int) -> int:
    """At least so many, and with the other blocks a multiple of the threads."""
    return next(n for n in range(count, count + threads) if n * others % threads == 0)


def _winograd(
    layer: Layer, cpu: Vectors, prior: Prior, threads: int, schemes: Collection[int]
) -> Iterator[Winograd]:
    for outputs in schemes:
        tiles = prod(Winograd(layer, cpu.lanes, threads, outputs, 1, 1, 1, 1, True).grid)
        for rows, vectors, _ in _tiles(tiles, layer.outputs, [1], layer.inputs, cpu)[:4]:
            unroll, count = _unroll(rows * vectors, layer.inputs), -(-tiles // rows)
            for most, shares, staged in product((1, 2, 3, 4, 6, 9), {1, threads}, (True, False)):
                block = rows * -(-count // _shareable(-(-count // most), 1, shares))
                knobs = outputs, rows, vectors, unroll, block, staged
                design = Winograd(layer, cpu.lanes, threads, *knobs)
                if staged or 4 * design.transformed < 32 * prior.l2:
                    yield design
