"""Winograd along a row, for a filter of any length and dilation: 7 products in place of 16.

The taps are cut into fours, as the outputs are. So a tile's next four taps meet the next tile's
inputs, and each input is transformed once. A block that fails the range check is summed directly.
"""

from dataclasses import dataclass
from functools import cached_property

from tuner_service.compiler.emit.tensors import Tensor

from ..builder import Builder, Index, Pointer, Type
from ..host import Cpu
from ..microkernel import LINE, KLoop, Operand, Stream, Tile, accumulate, zero_tile
from ..range_check import fails, largest, with_outliers
from .floats import FloatKernel
from .geometry import Geometry
from .repair import filter_gains, pixel_peaks
from .schemes import F44
from .staging import Stage, pitch
from .tasks import TaskWriter, Tiling

SCHEME, SIDE = F44(), 4


@dataclass(frozen=True)
class Winograd1d:
    geometry: Geometry
    cpu: Cpu
    rows: int = 1
    vectors: int = 1
    block: int = 1
    """Tiles: a multiple of `rows`, and of the dilation, since so many are interleaved."""
    unroll: int = 1

    @property
    def width(self) -> int:
        return self.vectors * self.cpu.lanes

    @property
    def panels(self) -> int:
        return -(-self.geometry.outputs // self.width)

    @property
    def fours(self) -> int:
        return -(-self.geometry.across.taps // SIDE)

    @property
    def halo(self) -> int:
        """The tiles after a block that its later taps read."""
        return (self.fours - 1) * self.geometry.across.tap_step

    @property
    def panel_size(self) -> int:
        """At one point."""
        return self.fours * self.geometry.inputs * self.width

    @cached_property
    def tasks(self) -> tuple[int, ...]:
        shape = self.geometry
        return shape.batch, shape.down.size, -(-shape.across.size // (SIDE * self.block))

    @property
    def tiling(self) -> Tiling:
        """A block also reads what the zeros meet that fill the last four taps."""
        across = self.geometry.across
        return Tiling(1, SIDE * self.block, overhang=-across.taps % SIDE * across.tap_step)

    @cached_property
    def stage(self) -> Stage:
        return Stage(self.geometry, 1, self.tiling.pixels + self.tiling.overhang, is_whole=True)

    @cached_property
    def scratch(self) -> dict[str, int]:
        """Sizes in an odd number of lines, to spread over the cache's sets."""
        sizes = {
            "stage": self.stage.size,
            "peaks": self.stage.pixels + LINE,
            "sums": SIDE * self.block * self.width,
            "inputs": (self.block + self.halo) * pitch(self.geometry.inputs),
            "products": self.block * self.width,
        }
        return {name: (-(-size // LINE) | 1) * LINE for name, size in sizes.items()}

    @property
    def scratch_size(self) -> int:
        """The last two are there once for each point."""
        *single, inputs, products = self.scratch.values()
        return sum(single) + SCHEME.points * (inputs + products)

    @property
    def workgroups(self) -> int:
        return self.cpu.threads

    def writer(self, out: FloatKernel) -> TaskWriter:
        taps = out.pack_filter(self.width)
        filters = taps, self._transform_filter(out, taps), filter_gains(out, taps, self.width)
        return lambda *task: _Block(out, self, *task).write(*filters)

    def _transform_filter(self, kernel: FloatKernel, taps: Tensor) -> Tensor:
        """From the direct kernel's panels."""
        out, count = Builder(kernel.host), self.geometry.across.taps
        size, result = self.geometry.inputs * self.width, SCHEME.points * self.panel_size
        with out.loop(0, self.panels) as panel, out.loop(0, size, out.lanes) as i:
            x = out.base(out.input(taps) + panel * (count * size) + i)
            y = out.base(out.output([self.panels * result]) + panel * result + i)
            line = [out.load(x + tap * size, out.lanes) for tap in range(count)]
            for four in range(self.fours):
                points = SCHEME.filter(out, line[SIDE * four : SIDE * (four + 1)])
                for point, value in enumerate(points):
                    out.store(value, y + point * self.panel_size + four * size)
        return out.dispatch("transform_filter", constant=kernel.constant_filter)


class _Block:
    def __init__(self, out: FloatKernel, point: Winograd1d, scratch: Pointer, *task: Index) -> None:
        image, row, left = task[0], task[1], task[2] * (SIDE * point.block)
        self._out, self._point, self._at = out, point, (image, row, left)
        self._shape, sizes = out.geometry, point.scratch
        self._dilation, self._pitch = self._shape.across.tap_step, point.stage.strides.pixel
        self._stage = out.base(scratch)
        self._peaks = self._stage + sizes["stage"]
        self._sums = self._peaks + sizes["peaks"]
        self._inputs = self._sums + sizes["sums"]
        self._products = self._inputs + SCHEME.points * sizes["inputs"]
        self._pixels = out.min(SIDE * point.block, self._shape.across.size - left)
        self._tiles = out.ceildiv(self._pixels, SIDE * self._dilation) * self._dilation

    def write(self, taps: Tensor, transformed: Tensor, gains: Tensor) -> None:
        out, point, (image, row, left) = self._out, self._point, self._at
        point.stage.fill(out, self._stage, image, row, left + self._shape.across.reach[0])
        failed = self._fails(gains)
        self._transform_inputs()
        with out.loop(0, point.panels) as panel:
            with out.when(failed):
                self._sum_directly(out.input(taps), panel)
            with out.otherwise():
                self._multiply(out.input(transformed), panel)
                self._transform_outputs()
            self._finish(panel)

    def _fails(self, gains: Tensor) -> str:
        """Whether the block's peak is too far above that of one of its windows."""
        out, lanes = self._out, self._out.lanes

        def observe(pixel: Index, found: list[str]) -> list[str]:
            start = [pixel * self._pitch]
            (peak,) = pixel_peaks(out, gains, start, lambda at, _, n: out.load(self._stage + at, n))
            out.store(out.bitcast(peak, "f32"), self._peaks + pixel)
            # Without a sign, a zero less one is the largest.
            return [
                largest(out, peak, found[0]),
                out.apply("arith.minui", out.sub(peak, 1), found[1]),
            ]

        start = [out.splat(each, Type("i32")) for each in (0, -1)]
        most, least = out.fold((0, self._point.stage.pixels), start, observe)
        peak = out.broadcast(with_outliers(out, most, out.add(least, 1)), lanes)

        def lower(first: Index, least: list[str]) -> list[str]:
            taps = (first + tap * self._dilation for tap in range(self._shape.across.taps))
            window = largest(
                out, *(out.bitcast(out.load(self._peaks + i, lanes), "i32") for i in taps)
            )
            real = out.first_lanes(self._pixels - first, lanes)
            return [
                out.apply("arith.minsi", out.select(real, window, peak) if real else window, *least)
            ]

        return out.reduce(
            "or", fails(out, peak, *out.fold((0, self._pixels), [peak], lower, lanes))
        )

    def _first_pixel(self, tile: Index) -> Index:
        """Its others follow at the dilation's distance."""
        return tile + self._out.floordiv(tile, self._dilation) * ((SIDE - 1) * self._dilation)

    def _transform_inputs(self) -> None:
        out, step, apart = self._out, self._dilation * self._pitch, self._point.scratch["inputs"]
        with out.loop(0, self._tiles + self._point.halo) as tile:
            x = out.base(self._stage + self._first_pixel(tile) * self._pitch)

            def channels(channel: Index, lanes: int) -> None:
                line = [out.load(x + channel + i * step, lanes) for i in range(SCHEME.points)]
                y = out.base(self._inputs + tile * self._pitch + channel)
                for point, value in enumerate(SCHEME.input(out, line)):
                    out.store(value, y + point * apart)

            out.strip_mine(self._shape.inputs, out.lanes, channels)

    def _multiply(self, filters: Pointer, panel: Index) -> None:
        out, own, depth = self._out, self._point, self._shape.inputs
        loops = [KLoop(own.fours, self._dilation * self._pitch, depth), KLoop(depth, 1, 1)]
        count, size = out.ceildiv(self._tiles, own.rows), own.panel_size
        is_large = 4 * size * SCHEME.points * own.panels > own.cpu.l2 // 2
        with out.loop(0, SCHEME.points) as point, out.loop(0, count) as number:
            start, first = filters + (panel * SCHEME.points + point) * size, number * own.rows
            x = Operand(
                self._inputs + point * own.scratch["inputs"] + first * self._pitch, self._pitch
            )
            w = Operand(start, width=own.width, unit=own.width)
            ahead = [Stream(start + size, size).share(number, own.block // own.rows)] * is_large
            turn = (panel * SCHEME.points + point) * (own.block // own.rows) + number
            turns = own.panels * SCHEME.points * (own.block // own.rows)
            ahead += [each.share(turn, turns) for each in self._streams()]
            tile = zero_tile(out, own.rows, own.vectors)
            tile = accumulate(
                out, tile, x, w, loops, own.unroll, streams=ahead, depth=size // own.width
            )
            self._keep(tile, self._products + point * own.scratch["products"] + first * own.width)

    def _streams(self) -> list[Stream]:
        """The next block's source, and this one's result."""
        out, shape, (image, row, left) = self._out, self._shape, self._at
        pixels, (source, result) = SIDE * self._point.block, shape.streamed
        unread = left + shape.across.reach[0] + self._point.stage.pixels
        read = Stream(out.x + shape.x.at(image, row, unread), pixels * shape.x.pixel)
        start, written = shape.y.at(image, row, left), (out.y, *out.residuals) if result else ()
        return [read] * source + [Stream(each + start, pixels * shape.y.pixel) for each in written]

    def _transform_outputs(self) -> None:
        out, width, apart = self._out, self._point.width, self._point.scratch["products"]
        with out.loop(0, self._tiles) as tile:
            x = out.base(self._products + tile * width)
            y = out.base(self._sums + self._first_pixel(tile) * width)
            for j in range(0, width, out.lanes):
                line = [out.load(x + j + i * apart, out.lanes) for i in range(SCHEME.points)]
                for i, value in enumerate(SCHEME.output(out, line)):
                    out.store(SCHEME.unscale(out, value), y + j + i * self._dilation * width)

    def _sum_directly(self, filters: Pointer, panel: Index) -> None:
        out, own, depth, taps = self._out, self._point, self._shape.inputs, self._shape.across.taps
        w = Operand(filters + panel * (taps * depth * own.width), width=own.width, unit=own.width)
        loops = [KLoop(taps, self._dilation * self._pitch, depth), KLoop(depth, 1, 1)]
        with out.loop(0, self._pixels, own.rows) as first:
            x = Operand(self._stage + first * self._pitch, self._pitch)
            tile = accumulate(out, zero_tile(out, own.rows, own.vectors), x, w, loops)
            self._keep(tile, self._sums + first * own.width)

    def _keep(self, tile: Tile, start: Pointer) -> None:
        out, start = self._out, self._out.base(start)
        for i, row in enumerate(tile):
            for j, value in enumerate(row):
                out.store(value, start + i * self._point.width + j * out.lanes)

    def _finish(self, panel: Index) -> None:
        out, shape, width, (image, row, left) = self._out, self._shape, self._point.width, self._at

        def write(outputs: int) -> None:
            with out.loop(0, self._pixels) as pixel:
                y = out.precompute(shape.y.at(image, row, left + pixel, panel * width))
                for j in range(0, outputs, out.lanes):
                    total = out.load(self._sums + pixel * width + j, min(out.lanes, outputs - j))
                    out.write(total, y + j, panel * width + j)

        out.peel(panel * width, shape.outputs, width, write)
