"""The `ChannelsLast` families and their knobs. Each serves float and int8 layers alike."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from math import lcm, prod
from typing import Any, TypeVar

from tuner_service.codegen.calls import function_of
from tuner_service.codegen.family import KernelFamily
from tuner_service.codegen.table import Domains
from tuner_service.compiler.inject import arguments_of, inject, operands_of, result_of, whole_entry
from tuner_service.graph.graph import Node
from tuner_service.problem.dtypes import is_integer
from tuner_service.records import Entry, Knobs, Pins

from ..builder import Dispatches
from ..microkernel import pieces, tile_sizes
from .costs import depthwise_cycles, direct_cycles, step_cycles, winograd_1d_cycles, winograd_cycles
from .depthwise import Depthwise
from .direct import Direct
from .floats import FloatKernel, FloatLayer
from .geometry import Axis
from .int8.kernel import Int8Kernel
from .int8.layer import Int8Layer
from .transposed import copied
from .winograd import Winograd
from .winograd_1d import SIDE, Winograd1d

PIPELINE = "ChannelsLast"
_MOST_ROWS, _MOST_VECTORS, _MOST_SPANS, _MOST_TAPS = 16, 6, 6, 64
_WINOGRAD_DEPTHS = range(16, 1025)
"""Less does not repay the transforms, and with more, small integers may not stay exact."""
_FEWEST_CHANNELS, _DEEPEST_ROW = 8, 2**14
"""Likewise along one axis."""

Point = TypeVar("Point", Direct, Depthwise, Winograd, Winograd1d)
LayerKernel = Direct | Depthwise | Winograd | Winograd1d


def definitions(layer: FloatLayer, point: LayerKernel, node: Node | None = None) -> str:
    """With `node`, for a call of the model's own."""
    conv, root, host = layer.conv, layer.root, Dispatches(layer.cpu)
    # This name is what a profile shows.
    sizes, taps = (
        "x".join(map(str, each)).replace("?", "n") for each in (conv.output_size, conv.kernel_size)
    )
    name = f"{type(point).__name__.lower()}_{conv.in_channels}_{conv.out_channels}_{sizes}_k{taps}"
    with ExitStack() as function:
        if node:
            arguments, result = function.enter_context(function_of(host, node))
        else:
            arguments = operands_of(root) if root else arguments_of(conv)
            result = arguments[2] if root else result_of(conv)
            function.enter_context(host.function(arguments, result))
        x = copied(host, arguments[0], layer.copied[0], back=False)
        kernel = Int8Kernel if isinstance(layer, Int8Layer) else FloatKernel
        out = kernel(host, layer, [x, *arguments[1:]], result)
        out.values = (node.inputs[0], node.output) if node else None
        write, size = point.writer(out), point.scratch_size
        with out.parallel(point.tasks, point.workgroups) as task:
            write(out.scratch(size, out.dtype) if size else None, *task)
        y = out.dispatch(name, into=result if node and node.output.rows else None)
        y = copied(host, y, layer.copied[1], back=True)
        host.give(host.added(y, result) if root else y)
    return host.definitions


class LayerFamily(KernelFamily[FloatLayer, Point, Entry]):
    algorithm: str

    def __init__(self, layer: FloatLayer, pins: Pins) -> None:
        super().__init__(layer, pins)
        self.geometry, self.cpu = layer.geometry, layer.cpu

    @property
    def fixed(self) -> Knobs:
        return {"pipeline": PIPELINE, "algorithm": self.algorithm} | self.op.knobs

    def emit(self, point: Point) -> Entry:
        text, root = definitions(self.op, point), self.op.root
        return inject(root, text) if root else whole_entry(self.op.conv, text)

    def _register_tiles(self, pixels: int, folds: list[int], depth: int) -> list[tuple[int, ...]]:
        """Rows, vectors and fold: the best two of each width, the best first."""
        cpu, outputs, found = self.cpu, self.geometry.outputs, []
        for fold, vectors in product(folds, range(1, _MOST_VECTORS + 1)):
            width, costs = vectors * cpu.lanes // fold, []
            # With fewer spare registers, LLVM spills in an unrolled loop.
            spare = 3 if vectors == 1 or (vectors == 3 and cpu.registers > 16) else 2 - cpu.has_fma
            most = min((cpu.registers - vectors - spare) // vectors, _MOST_ROWS)
            for rows in tile_sizes(pixels, most) if width - cpu.lanes // fold < outputs else ():
                cycles = 0.0
                for (r, down), (n, across) in product(pieces(pixels, rows), pieces(outputs, width)):
                    v = -(-n * fold // cpu.lanes)
                    finish = 30 + r * v * (1.5 + 1.5 * (fold > 1))
                    cycles += down * across * (depth / fold * step_cycles(r, v, fold, 2) + finish)
                costs.append((cycles * (1 + 0.02 * (fold > 1)), (rows, vectors, fold)))
            found += sorted(costs)[:2]
        return [tile for _, tile in sorted(found)]

    def _unroll(self, products: int, count: int, most: int = 4) -> list[int]:
        """A short loop is unrolled fully, and a long one until its overhead is small."""
        steps = min(most, 1 if products > 26 else 2 if products > 12 else 4)
        steps = count if count <= min(most, 3) else steps
        return [max(steps // self.op.instructions_per_product, 1)]


class DirectFamily(LayerFamily[Direct]):
    algorithm = "direct"
    variety = {"rows vectors fold": 0.06, "staged prefetch band segment": 0.06}  # noqa: RUF012

    def point_type(self, **knobs: Any) -> Direct:
        return Direct(self.geometry, self.cpu, **knobs)

    def applies(self) -> bool:
        shape = self.geometry
        fills_vectors = shape.groups == 1 or 4 * shape.outputs * self._folds()[-1] >= self.cpu.lanes
        return (fills_vectors or self.op.has_no_fallback) and not shape.depthwise

    def domains(self) -> Domains:
        shape, make = self.geometry, self.point_type
        must_stage = self.op.needs_conversion or shape.down.is_padded or shape.across.is_padded
        tiles = self._register_tiles(shape.across.positions, self._folds(), shape.depth)
        return {
            "rows vectors fold": tiles[:7],
            "staged": [1] if must_stage else [0, 1],
            "band segment": self._blocks,
            "parts": lambda **knobs: {1, min(self.cpu.threads, make(**knobs).panels)},
            "unroll": lambda **knobs: self._unrolls(make(**knobs)),
            "prefetch": {0, int(any(shape.streamed))},
            "passes": lambda **knobs: self._passes(make(**knobs)),
        }

    def cost(self, point: Direct) -> float:
        return direct_cycles(point) + self.op.copy_cycles

    def _folds(self) -> list[int]:
        shape, lanes = self.geometry, self.cpu.lanes
        if shape.is_planar or (shape.outputs % lanes == 0 and shape.outputs >= 4 * lanes):
            return [1]
        return [fold for fold in (1, 2, 4, 8, 16) if fold <= lanes and shape.inputs % fold == 0]

    def _blocks(self, rows: int) -> set[tuple[int, int]]:
        """Bands and segments whose part of the source takes a given share of a cache."""
        shape, cpu, found = self.geometry, self.cpu, set()
        down, across, tiles = shape.down, shape.across, -(-shape.across.positions // rows)
        rooms = cpu.l1 // 2, cpu.l2 // 10, cpu.l2 * 0.35, cpu.l2 * 0.7
        for room, threads in product(rooms, {1, cpu.threads}):
            pixels = int(room) // (4 * shape.channels)
            band = _fitting(down, pixels // across.span(across.positions))
            if band and shape.batch * down.positions >= threads:
                count = _divisible(-(-down.positions // band), shape.batch, threads)
                found.add((-(-down.positions // count), tiles * rows))
            else:
                segment = max(_fitting(across, pixels // down.span(1)) // rows, 1)
                count = _divisible(-(-tiles // segment), shape.batch * down.positions, threads)
                found.add((1, -(-tiles // count) * rows))
        return found

    def _unrolls(self, point: Direct) -> list[int]:
        loop = point.k_loops(self.geometry.down.taps, self.geometry.across.taps)[-1]
        assert isinstance(loop.count, int)
        # Steps that reach the next row's elements would keep those in registers.
        apart = point.output_steps[1] // max(abs(loop.x), 1) or 4
        return self._unroll(point.rows * point.vectors, loop.count, min(apart, 4))

    def _passes(self, point: Direct) -> set[int]:
        """One, and the fewest equal slices of the outermost K loop that leave the cache room."""
        down, across = self.geometry.down, self.geometry.across
        count = point.k_loops(down.taps, across.taps)[0].count
        if down.phases * across.phases > 1 or not isinstance(count, int):
            return {1}
        needed = -(-4 * prod(point.packed[4:]) // (self.cpu.l2 // 5))
        tried = *range(needed, 3 * needed), *range(needed, 0, -1)
        return {1, next(n for n in tried if count % n == 0)}


class WinogradFamily(LayerFamily[Winograd]):
    algorithm = "winograd"
    variety = {"outputs staged": 0.06, "outputs rows vectors": 0.06}  # noqa: RUF012

    def point_type(self, outputs: int, **knobs: Any) -> Winograd:
        return Winograd(self.geometry, self.cpu, self.op.schemes[outputs], **knobs)

    def applies(self) -> bool:
        shape = self.geometry
        axes = {(a.kernel, a.stride, abs(a.tap_step), a.phases) for a in (shape.down, shape.across)}
        dense = shape.groups == shape.x.channel == shape.y.channel == 1
        return dense and axes == {(3, 1, 1, 1)} and shape.inputs in _WINOGRAD_DEPTHS

    def domains(self) -> Domains:
        depth = self.geometry.inputs

        def tiles(outputs: int) -> list[tuple[int, ...]]:
            count = prod(self.point_type(outputs).grid)
            return [tile[:2] for tile in self._register_tiles(count, [1], depth)[:4]]

        return {
            "outputs": list(self.op.schemes),
            "rows vectors": tiles,
            "unroll": lambda rows, vectors: self._unroll(rows * vectors, depth),
            "block": lambda outputs, rows: dict.fromkeys(self._blocks(outputs, rows)),
            "staged": [1, 0],
        }

    def is_legal(self, point: Winograd) -> bool:
        return point.staged or 4 * point.blocks * point.block_size < 32 * self.cpu.l2

    def cost(self, point: Winograd) -> float:
        return winograd_cycles(point) + self.op.copy_cycles

    def _blocks(self, outputs: int, rows: int) -> Iterator[int]:
        count = -(-prod(self.point_type(outputs).grid) // rows)
        for most, threads in product((1, 2, 3, 4, 6, 9), {1, self.cpu.threads}):
            yield rows * -(-count // _divisible(-(-count // most), 1, threads))


class Winograd1dFamily(LayerFamily[Winograd1d]):
    algorithm = "winograd"
    variety = {"rows vectors": 0.06}  # noqa: RUF012

    @property
    def fixed(self) -> Knobs:
        return super().fixed | {"axes": 1}

    def point_type(self, rows: int, vectors: int, block: int, unroll: int) -> Winograd1d:
        return Winograd1d(self.geometry, self.cpu, rows, vectors, block, unroll)

    def applies(self) -> bool:
        shape, across = self.geometry, self.geometry.across
        dense = shape.groups == shape.x.channel == shape.y.channel == 1 and not shape.depthwise
        slides = across.stride == 1 and across.tap_step > 0 and 3 <= across.taps <= _MOST_TAPS
        fits = shape.inputs >= _FEWEST_CHANNELS and shape.depth <= _DEEPEST_ROW
        return (
            dense
            and slides
            and fits
            and shape.down.is_pointwise
            and not is_integer(shape.conv.dtype)
        )

    def domains(self) -> Domains:
        shape, dilation = self.geometry, self.geometry.across.tap_step
        tiles = -(-shape.across.size // SIDE)

        def blocks(rows: int) -> Iterator[int]:
            step, lines = lcm(rows, dilation), shape.batch * shape.down.size
            for most in 24, 36, 48, 72, 96, 144:
                count = _divisible(-(-tiles // max(most, step)), lines, self.cpu.threads)
                yield -(-tiles // (count * step)) * step

        whole = self._register_tiles(min(tiles, 720), [1], shape.depth // 2)
        return {
            "rows vectors": [tile[:2] for tile in whole[:4]],
            "unroll": lambda rows, vectors: self._unroll(rows * vectors, shape.inputs),
            "block": lambda rows: dict.fromkeys(blocks(rows)),
        }

    def is_legal(self, point: Winograd1d) -> bool:
        return 4 * point.scratch_size < 8 * self.cpu.l2

    def cost(self, point: Winograd1d) -> float:
        return winograd_1d_cycles(point) + self.op.copy_cycles


class DepthwiseFamily(LayerFamily[Depthwise]):
    algorithm = "depthwise"

    def point_type(self, rows: int) -> Depthwise:
        return Depthwise(self.geometry, self.cpu, rows)

    def applies(self) -> bool:
        shape, across = self.geometry, self.geometry.across
        padding = across.span(across.size) - across.source
        small = across.taps <= _MOST_TAPS and padding <= 2 * _MOST_SPANS * _MOST_ROWS
        usual = not shape.is_planar and shape.down.phases * across.phases == 1
        return shape.depthwise and usual and small

    def domains(self) -> Domains:
        across, registers = self.geometry.across, self.cpu.registers
        most = min(max(registers - across.taps - 1, registers // 2), _MOST_ROWS)
        return {"rows": tile_sizes(across.size, most)}

    def is_legal(self, point: Depthwise) -> bool:
        return len(point.spans()) <= _MOST_SPANS

    def cost(self, point: Depthwise) -> float:
        return depthwise_cycles(point)


FAMILIES = DirectFamily, Winograd1dFamily, WinogradFamily, DepthwiseFamily


def _fitting(axis: Axis, span: int) -> int:
    """The positions whose windows fit in a span of the source."""
    return max(min((span - axis.span(1)) // axis.stride + 1, axis.positions), 0)


def _divisible(count: int, others: int, threads: int) -> int:
    """At least `count`, and times the `others` a multiple of the threads."""
    return next(n for n in range(count, count + threads) if n * others % threads == 0)
