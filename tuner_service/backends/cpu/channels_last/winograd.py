"""Winograd over both axes: 36 products for 4 x 4 outputs of 3 x 3 taps, in place of 144.

A block of tiles is transformed, multiplied with a panel at each point, and transformed back.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

from tuner_service.compiler.emit.tensors import Tensor

from ..builder import Builder, Index, Pointer
from ..host import Cpu
from ..microkernel import LINE, KLoop, Operand, Stream, accumulate, zero_tile
from .floats import FloatKernel
from .geometry import Geometry
from .repair import Origin, RangeCheck
from .schemes import Scheme
from .staging import Stage, pitch
from .tasks import TaskWriter, Tiling


@dataclass(frozen=True)
class Winograd:
    geometry: Geometry
    cpu: Cpu
    scheme: Scheme
    rows: int = 1
    vectors: int = 1
    block: int = 1
    """Tiles, a multiple of `rows`."""
    staged: bool = True
    """Each workgroup transforms its own blocks. Otherwise a dispatch ahead does all of them."""
    unroll: int = 1

    @property
    def outputs(self) -> int:
        """Of a tile, along each axis."""
        return self.scheme.points - 2

    @property
    def width(self) -> int:
        return self.vectors * self.cpu.lanes

    @property
    def points(self) -> int:
        return self.scheme.points**2

    @cached_property
    def grid(self) -> tuple[int, ...]:
        axes = self.geometry.down, self.geometry.across
        return self.geometry.batch, *(-(-axis.size // self.outputs) for axis in axes)

    @property
    def blocks(self) -> int:
        return -(-prod(self.grid) // self.block)

    @property
    def panels(self) -> int:
        return -(-self.geometry.outputs // self.width)

    @property
    def filter_size(self) -> int:
        return self.panels * self.points * self.geometry.inputs * self.width

    @property
    def input_stride(self) -> int:
        """From one point to the next: an odd number of lines, to spread over the cache's sets."""
        return (-(-self.block * pitch(self.geometry.inputs) // LINE) | 1) * LINE

    @property
    def product_stride(self) -> int:
        return (-(-self.block * self.width // LINE) | 1) * LINE

    @property
    def block_size(self) -> int:
        """A block's inputs at all the points, and then the range check's result for each tile."""
        checks = 0 if self.scheme.is_exact else -(-self.block // LINE) * LINE
        return self.points * self.input_stride + checks

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.outputs, self.outputs, self.block)

    @property
    def tasks(self) -> tuple[int, ...]:
        return (self.blocks,) if self.staged else (self.blocks, self.panels)

    @property
    def workgroups(self) -> int:
        return self.cpu.threads

    @property
    def scratch_size(self) -> int:
        """The products, a staged block, and then a tile that is repaired."""
        spare = 0 if self.scheme.is_exact else Stage(self.geometry, self.outputs, self.outputs).size
        return self._held + spare

    @property
    def _held(self) -> int:
        return self.points * self.product_stride + self.staged * self.block_size

    def writer(self, out: FloatKernel) -> TaskWriter:
        taps = out.pack_filter(self.width)
        w = out.input(self._transform_filter(out, taps))
        check = None if self.scheme.is_exact else RangeCheck(out, self.outputs, self.vectors, taps)

        def write(products: Pointer, block: Index, *own_panel: Index) -> None:
            if self.staged:
                inputs = products + self.points * self.product_stride
                with out.loop(0, self._tiles(out, block)) as tile:
                    self._transform_input(out, check, block * self.block + tile, inputs, tile)
            else:
                inputs = out.input(self._transform_ahead(out, check)) + block * self.block_size
            first, count = (0, self.panels) if self.staged else (own_panel[0], 1)
            with out.loop(0, count) as i:
                self._multiply(out, block, first + i, inputs, w, products)
                self._transform_outputs(out, block, first + i, products)
                if check:
                    with out.loop(0, self._tiles(out, block)) as tile:
                        origin = self._origin(out, block * self.block + tile)
                        peak = inputs + self.points * self.input_stride + tile
                        check.repair(out, origin, peak, first + i, products + self._held)

        return write

    def _transform_filter(self, kernel: FloatKernel, taps: Tensor) -> Tensor:
        """From the direct kernel's panels."""
        out, scheme, size = Builder(kernel.host), self.scheme, self.geometry.inputs * self.width
        source, result = out.input(taps, kernel.dtype), out.output([self.filter_size], kernel.dtype)
        order = range(3) if self.geometry.down.tap_step > 0 else range(2, -1, -1)
        with out.loop(0, self.panels) as panel, out.loop(0, size, out.lanes) as i:
            x = out.base(source + panel * (9 * size) + i)
            y = out.base(result + panel * (self.points * size) + i)
            lines = ([out.load(x + (3 * a + b) * size, out.lanes) for a in order] for b in order)
            columns = [scheme.filter(out, line) for line in lines]
            for a, line in enumerate(zip(*columns, strict=True)):
                for b, value in enumerate(scheme.filter(out, line), a * scheme.points):
                    out.store(value, y + b * size)
        return out.dispatch("transform_filter", constant=kernel.constant_filter)

    def _transform_ahead(self, kernel: FloatKernel, check: RangeCheck | None) -> Tensor:
        out = kernel.sibling()
        result = out.output([self.blocks * self.block_size], out.dtype)
        with out.parallel([prod(self.grid)], self.cpu.threads) as (tile,):
            block, within = out.delinearize(tile, (self.blocks, self.block))
            self._transform_input(out, check, tile, result + block * self.block_size, within)
        return out.dispatch("transform_input")

    def _tiles(self, out: Builder, block: Index) -> Index:
        return out.min(self.block, prod(self.grid) - block * self.block)

    def _origin(self, out: Builder, tile: Index) -> Origin:
        image, down, across = out.delinearize(tile, self.grid)
        return Origin(image, down * self.outputs, across * self.outputs)

    def _transform_input(
        self, out: FloatKernel, check: RangeCheck | None, tile: Index, block: Pointer, within: Index
    ) -> None:
        shape, scheme, size = self.geometry, self.scheme, self.scheme.points
        origin, target = self._origin(out, tile), block + within * pitch(shape.inputs)
        top, left = origin.row + shape.down.reach[0], origin.pixel + shape.across.reach[0]
        corner = out.precompute(shape.x.at(origin.image, top, left))
        half = out.stack("half", size * size * LINE, out.dtype)
        if check:
            check.start(out)
        rows = [out.in_bounds((top + i, shape.down.source)) for i in range(size)]
        below = [out.distance(0, top, i) * shape.x.row for i in range(size)]

        def channels(channel: Index, lanes: int) -> None:
            zeros = out.padding(lanes)
            with out.loop(0, size) as j:
                column = out.precompute(corner + out.distance(1, left, j) * shape.x.pixel + channel)

                def element(i: int) -> str:
                    at = column + below[i]
                    out.prefetch(out.x + at + 2 * self.outputs * shape.x.pixel)
                    return out.choose(rows[i], lambda: [out.read(at, channel, lanes)], [zeros])[0]

                with out.when(out.in_bounds((left + j, shape.across.source))):
                    values = [*map(element, range(size))]
                    if check:
                        check.observe(out, values, channel)
                    for i, value in enumerate(scheme.input(out, values)):
                        out.store(value, half + (j + i * size) * LINE)
                with out.otherwise():
                    for i, value in enumerate(scheme.input(out, [zeros] * size)):
                        out.store(value, half + (j + i * size) * LINE)
            with out.loop(0, size) as row:
                line = [out.load(half + (row * size + j) * LINE, lanes) for j in range(size)]
                first = out.base(target + row * (size * self.input_stride) + channel)
                for k, value in enumerate(scheme.input(out, line)):
                    out.store(value, first + k * self.input_stride)

        out.strip_mine(shape.inputs, out.lanes, channels)
        if check:
            check.finish(out, origin, block + self.points * self.input_stride + within)

    def _multiply(
        self, out: Builder, block: Index, panel: Index, x: Pointer, w: Pointer, products: Pointer
    ) -> None:
        depth, width, row_stride = self.geometry.inputs, self.width, pitch(self.geometry.inputs)
        size = depth * width

        def multiply(point: Index, number: Index, first: Index, rows: int) -> None:
            weights = w + (panel * self.points + point) * size
            inputs = Operand(x + point * self.input_stride + first * row_stride, row_stride)
            operands = inputs, Operand(weights, width=width, unit=width), [KLoop(depth, 1, 1)]
            ahead = [Stream(weights + size, size).share(number, self.block // self.rows)]
            y = out.base(products + point * self.product_stride + first * width)
            tile = zero_tile(out, rows, self.vectors, y.dtype)
            tile = accumulate(out, tile, *operands, self.unroll, streams=ahead, depth=depth)
            for i, row in enumerate(tile):
                for j, value in enumerate(row):
                    out.store(value, y + i * width + j * out.lanes)

        count = self._tiles(out, block)
        with out.loop(0, self.points) as point:
            out.tiles(
                block * self.block, count, prod(self.grid), self.rows, partial(multiply, point)
            )

    def _transform_outputs(
        self, out: FloatKernel, block: Index, panel: Index, products: Pointer
    ) -> None:
        shape, scheme, size, step = (
            self.geometry,
            self.scheme,
            self.scheme.points,
            self.product_stride,
        )
        half, tiles = out.stack("half", size * size * LINE, out.dtype), self._tiles(out, block)
        end = out.min(self.width, shape.outputs - panel * self.width)
        with out.loop(0, tiles) as tile, out.loop(0, end, out.lanes) as start:
            channel = panel * self.width + start

            def transform(lanes: int) -> None:
                image, top, left = self._origin(out, block * self.block + tile)
                with out.loop(0, size) as j:
                    column = out.base(products + tile * self.width + start + j * step)
                    line = [out.load(column + i * size * step, lanes) for i in range(size)]
                    for i, value in enumerate(scheme.output(out, line)):
                        out.store(value, half + (j + i * size) * LINE)
                with out.loop(0, out.min(self.outputs, shape.down.size - top)) as row:
                    line = [out.load(half + (row * size + k) * LINE, lanes) for k in range(size)]
                    y = out.precompute(shape.y.at(image, top + row, left, channel))
                    for k, value in enumerate(scheme.output(out, line)):
                        for tensor in (out.y, *out.residuals):
                            out.prefetch(tensor + y + (k + 2 * self.outputs) * shape.y.pixel)
                        last = shape.across.size % self.outputs or self.outputs
                        exists = k < (last if isinstance(last, int) else 1)
                        with out.when(
                            None if exists else out.in_bounds((left + k, shape.across.size))
                        ):
                            out.write(scheme.unscale(out, value), y + k * shape.y.pixel, channel)

            out.peel(channel, shape.outputs, out.lanes, transform)
