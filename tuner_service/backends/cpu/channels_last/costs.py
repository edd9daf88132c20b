"""Rough cycle counts, which only order the candidates and are never reported as a time.

The filter is taken to come from memory, as it does in a model that outgrows the caches.
"""

from collections import Counter
from math import prod

from ..microkernel import pieces
from .depthwise import Depthwise
from .direct import Direct
from .geometry import Geometry
from .staging import pitch
from .winograd import Winograd
from .winograd_1d import SCHEME, Winograd1d

_LATENCY, _ISSUE_WIDTH = 4, 4
_L2_BYTES_PER_CYCLE = 32
_WAYS, _WAY_BYTES = 8, 4096


def step_cycles(rows: int, vectors: int, fold: int = 1, unroll: int = 1) -> float:
    """Of one K step. Two multiply-adds issue in a cycle, and nearly two loads."""
    products, loads = rows * vectors, rows + vectors
    issued = products + vectors + rows * (vectors > 1 or fold > 1) + 4 / unroll
    busiest = max(products / 2, loads / 1.7, issued / _ISSUE_WIDTH, _LATENCY + 0.5)
    return busiest + 0.2 * loads + 0.2 / unroll


def direct_cycles(point: Direct) -> float:
    shape, cpu, lanes = point.geometry, point.cpu, point.cpu.lanes
    steps, parts, blocks = shape.depth / point.fold, point.parts, prod(point.tasks[1:])
    lines = shape.batch * shape.down.size * shape.across.phases * shape.groups
    panel, block = 4 * prod(point.packed[4:]) / point.passes, 4 * point.stage.size
    in_l1 = panel < cpu.l1 * 0.6 and point.tiles > 2
    finish = _epilogue(shape) / min(point.fold, point.vectors) + 2 * (point.fold > 1)
    innermost = point.k_loops(shape.down.taps, shape.across.taps)[-1].count
    assert isinstance(innermost, int)
    compute = 0.0
    for rows, down in pieces(shape.across.positions, point.rows):
        for outputs, across in pieces(shape.outputs, point.width):
            vectors = -(-outputs * point.fold // lanes)
            from_l2 = 4 * vectors * lanes * (not in_l1) + 8 * rows * (block > cpu.l1 * 0.6)
            step = step_cycles(rows, vectors, point.fold, point.unroll) + 3 / innermost
            tile = steps * _overlapped(step, from_l2 / _L2_BYTES_PER_CYCLE)
            tile += 30 + rows * vectors * finish + (point.passes - 1) * (30 + 3 * rows * vectors)
            compute += lines * down * across * tile
    compute *= _set_conflicts(point.rows, point.output_steps[1])
    if point.staged:
        compute += parts * blocks * (block / 4 / lanes * 2.5 + 30 * point.stage.rows)
    weights = 4 * prod(point.packed)
    again = weights * (blocks - 1) * _ramp((weights / parts + block) / cpu.l2, 0.4, 1)
    memory = weights * min(cpu.threads // parts, blocks) / cpu.memory_rate + again / cpu.l3_rate
    spilled = _ramp((block + 2 * panel) / cpu.l2, 0.7, 1.7)
    reread = block * point.panels + weights * min(point.tiles - 1, 3)
    memory += (spilled * reread + (parts - 1) * block) * blocks / cpu.l3_rate
    # Threads that share a block's rows each write parts of them, which no prefetcher follows.
    compute += (parts > 1) * shape.conv.operands[2].bytes / cpu.l3_rate
    if not point.staged and shape.across.skip > 1 and 4 * point.output_steps[1] % _WAY_BYTES == 0:
        compute *= 1.2
    if point.prefetch:
        compute *= 0.93 if block < cpu.l2 / 6 else 1.05
    if (written := shape.conv.operands[2].bytes) > cpu.l2 / 2:
        compute += written / 64 * _store_misses(point)
    compute += 40 * blocks * point.panels
    return _shared(_overlapped(compute, memory), parts * blocks, cpu.threads)


def winograd_cycles(point: Winograd) -> float:
    shape, cpu, tiles = point.geometry, point.cpu, prod(point.grid)
    in_l1 = 4 * shape.inputs * point.width < cpu.l1 * 0.6 and point.block > point.rows
    compute = 0.0
    for rows, count in pieces(tiles, point.rows):
        from_l2 = (4 * point.width * (not in_l1) + 8 * rows) / _L2_BYTES_PER_CYCLE
        step = _overlapped(step_cycles(rows, point.vectors, 1, point.unroll), from_l2)
        compute += count * (shape.inputs * step + 30 + 2 * rows * point.vectors)
    compute *= point.points * point.panels * _set_conflicts(point.rows, pitch(shape.inputs))
    vectors = -(-shape.inputs // cpu.lanes) + -(-shape.outputs // cpu.lanes)
    transforms = tiles * vectors * point.points * 6.0
    weights, inputs = 4 * point.filter_size, 4 * point.points * point.input_stride
    held = inputs + 4 * point.points * point.product_stride
    again = weights * (point.blocks - 1) * _ramp((weights + held) / cpu.l2, 0.5, 2)
    spilled = _ramp(held / cpu.l2, 0.4, 1.2) * held * point.panels * point.blocks
    if not point.staged and inputs * point.blocks > cpu.l2 * 0.6:
        transforms += 2 * inputs * point.blocks / cpu.l3_rate
    memory = weights * min(cpu.threads, point.blocks) / cpu.memory_rate
    memory += (again + spilled) / cpu.l3_rate
    total = _overlapped(compute, memory) + transforms + 3000 * (not point.staged)
    return _shared(total, point.blocks * (1 if point.staged else point.panels), cpu.threads)


def winograd_1d_cycles(point: Winograd1d) -> float:
    shape, cpu, blocks, points = point.geometry, point.cpu, prod(point.tasks), SCHEME.points
    in_l1 = 4 * point.panel_size < cpu.l1 * 0.6 and point.block > point.rows
    from_l2 = (4 * point.width * (not in_l1) + 8 * point.rows) / _L2_BYTES_PER_CYCLE
    step = _overlapped(step_cycles(point.rows, point.vectors, 1, point.unroll), from_l2)
    tile = point.fours * (shape.inputs * step + 3) + 30 + 2 * point.rows * point.vectors
    compute = points * point.panels * point.block / point.rows * tile
    compute *= _set_conflicts(point.rows, pitch(shape.inputs))
    transforms = (point.block + point.halo) * (40.0 * -(-shape.inputs // cpu.lanes) + 20)
    transforms += point.block * point.panels * point.vectors * (20 + 4 * _epilogue(shape))
    weights, held = 4 * points * point.panels * point.panel_size, 4 * point.scratch_size
    again = weights * (blocks - 1) * _ramp((weights + held) / cpu.l2, 0.5, 2)
    spilled = _ramp(held / cpu.l2, 0.4, 1.2) * held * point.panels * blocks
    memory = weights * min(cpu.threads, blocks) / cpu.memory_rate + (again + spilled) / cpu.l3_rate
    return _shared(_overlapped(blocks * compute, memory) + blocks * transforms, blocks, cpu.threads)


def depthwise_cycles(point: Depthwise) -> float:
    shape, across, line = point.geometry, point.geometry.across, 0.0
    for rows, count in pieces(across.size, point.rows):
        loads = across.taps + min(across.span(rows), rows * across.taps)
        products = max(rows / 2, _LATENCY / 2) * across.taps
        line += count * (shape.down.taps * (products + 0.4 * loads + 2) + rows * _epilogue(shape))
    vectors = shape.batch * shape.down.size * -(-shape.outputs // point.cpu.lanes)
    return vectors * line / point.cpu.threads


def _epilogue(shape: Geometry) -> float:
    ops = sum(8 if step.is_activation else 0.5 for step in shape.conv.epilogue)
    return 1 + ops + 7 * (shape.y.channel > 1)


def _set_conflicts(rows: int, stride: int) -> float:
    """A tile's rows may all fall into one set of L1."""
    lines = {4 * i * stride // 64 for i in range(rows)}
    most = max(Counter(line % (_WAY_BYTES // 64) for line in lines).values())
    return 1.0 if most < _WAYS - 1 else 1.03 if most < _WAYS else 1.5


def _store_misses(point: Direct) -> float:
    """For each line of a large result. The hardware prefetches long runs, and pairs of lines."""
    if point.geometry.y.channel > 1:
        return 10 / (1 + point.tiles * point.rows / 500)
    return 0 if point.width >= point.geometry.outputs else 3 if point.width % 32 else 1.5


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)


def _overlapped(compute: float, memory: float) -> float:
    return max(compute, memory) + 0.35 * min(compute, memory)


def _shared(cycles: float, tasks: int, threads: int) -> float:
    return cycles / tasks * -(-tasks // threads)
