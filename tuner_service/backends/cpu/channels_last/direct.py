"""The direct kernel. It works through blocks of pixels, whose tiles meet each panel in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

from tuner_service.problem.sizes import is_at_most, is_static

from ..builder import Index, Pointer
from ..host import Cpu
from ..microkernel import KLoop, Operand, Stream, Tile, accumulate, flat, in_rows, zero_tile
from .floats import FloatKernel
from .geometry import Geometry, Strides
from .staging import Stage
from .store import Corner, store_tile
from .tasks import TaskWriter, Tiling

_SMALL_FILTER = 8192
"""Elements. It needs no prefetching, nor does a larger one that many blocks find cached."""


@dataclass(frozen=True)
class Direct:
    geometry: Geometry
    cpu: Cpu
    rows: int
    vectors: int
    fold: int
    """Input channels that lie side by side in a vector, so that fewer outputs fill it."""
    staged: bool = False
    band: int = 1
    segment: int = 1
    """A block has `band` rows of `segment` pixels, which are whole tiles."""
    parts: int = 1
    """Workgroups that share a block, each with some of the panels."""
    unroll: int = 1
    prefetch: bool = False
    """Whether a block's tiles prefetch the next block's source and result."""
    passes: int = 1
    """Over a block's tiles, each with a slice of the panel that fits the cache."""

    @property
    def width(self) -> int:
        """The outputs of a panel."""
        return self.vectors * self.cpu.lanes // self.fold

    @cached_property
    def packed(self) -> tuple[int, ...]:
        return self.geometry.packed_shape(self.width, self.fold)

    @cached_property
    def tasks(self) -> tuple[int, ...]:
        down, across = self.geometry.down.positions, self.geometry.across.positions
        return self.parts, self.geometry.batch, -(-down // self.band), -(-across // self.segment)

    @property
    def panels(self) -> int:
        return prod(self.packed[:4])

    @property
    def tiles(self) -> int:
        """Of a full block."""
        return self.band * (self.segment // self.rows)

    @cached_property
    def stage(self) -> Stage:
        width = self.geometry.across.positions
        return Stage(
            self.geometry, self.band, width if is_at_most(width, self.segment) else self.segment
        )

    @property
    def source(self) -> Strides:
        return self.stage.strides if self.staged else self.geometry.x

    @property
    def output_steps(self) -> tuple[int, int]:
        """In `source`, from one row of outputs to the next, and from one pixel."""
        down, across = self.stage.skips if self.staged else (1, 1)
        rows, pixels = self.geometry.down.stride // down, self.geometry.across.stride // across
        return rows * self.source.row, pixels * self.source.pixel

    def k_loops(self, down: Index, across: Index) -> list[KLoop]:
        """For so many taps along each axis. The filter's strides are in rows of a panel."""
        shape, source, steps = self.geometry, self.source, self.packed[-3]
        rows = KLoop(down, shape.down.tap_step * source.row, shape.across.taps * steps)
        columns = KLoop(across, shape.across.tap_step * source.pixel, steps)
        return _fused([rows, columns, KLoop(steps, self.fold * source.channel, 1)])

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.band, self.segment)

    @property
    def partials(self) -> int:
        return self.tiles * self.rows * self.vectors * self.cpu.lanes * (self.passes > 1)

    @property
    def scratch_size(self) -> int:
        return self.partials + self.stage.size * self.staged

    @property
    def workgroups(self) -> int:
        """Each has its own scratch, so with one there are no more than can run at once."""
        return self.cpu.workgroups(1 if self.scratch_size else 4)

    def writer(self, out: FloatKernel) -> TaskWriter:
        panels = out.input(out.pack_filter(self.width, self.fold), out.dtype)
        return lambda *task: _Block(out, self, panels, *task).write()


def _fused(loops: Sequence[KLoop]) -> list[KLoop]:
    """Where the outer loop goes on from the inner's end. The innermost count stays constant."""
    *outer, inner = loops
    kept = [inner]
    for loop in (each for each in reversed(outer) if each.count != 1):
        last = kept[0]
        if not (isinstance(loop.count, int) and isinstance(last.count, int)):
            kept.insert(0, loop)
        elif last.count == 1 and loop.w == last.w:
            kept[0] = loop
        elif (loop.x, loop.w) == (last.count * last.x, last.count * last.w):
            kept[0] = replace(last, count=loop.count * last.count)
        else:
            kept.insert(0, loop)
    return kept


@dataclass(frozen=True)
class _Block:
    out: FloatKernel
    point: Direct
    panels: Pointer
    scratch: Pointer | None
    """The tiles' partial sums between passes, and then the staged source."""
    part: Index
    image: Index
    band: Index
    segment: Index

    @property
    def _top(self) -> Index:
        return self.band * self.point.band

    @property
    def _left(self) -> Index:
        return self.segment * self.point.segment

    def write(self) -> None:
        out, point, down, across = (
            self.out,
            self.point,
            self.out.geometry.down,
            self.out.geometry.across,
        )
        row, pixel = self._top * down.stride, self._left * across.stride
        origin = out.x + point.source.at(self.image, row, pixel)
        if self.scratch and point.staged:
            stage, above, before = self.scratch + point.partials, down.reach[0], across.reach[0]
            point.stage.fill(out, stage, self.image, row + above, pixel + before)
            origin = stage + point.source.at(0, -above, -before)
        first, end = out.share(self.part, point.parts, point.panels)
        streams = self._next_block() if point.prefetch else []
        slices = point.panels // point.parts * point.passes
        with out.loop(first, end) as panel, out.loop(0, point.passes) as turn:
            shares = [each.share((panel - first) * point.passes + turn, slices) for each in streams]
            self._multiply(panel, turn, out.base(origin), shares)

    def _next_block(self) -> list[Stream]:
        """What lies just beyond this one in memory."""
        out, point, shape = self.out, self.point, self.out.geometry
        x, y, down, across = shape.x, shape.y, shape.down, shape.across
        row = (self._top + point.band - 1) * down.stride + down.reach[1]
        if not is_static([across.size]) and point.band > 1:
            # Such a block is as wide as a typical row.
            rows = point.band * point.segment * down.stride * across.stride
            read = Stream(out.x + x.at(self.image, row + 1, 0), rows * x.pixel)
            size = point.band * point.segment * down.phases * across.phases * y.pixel
        elif is_at_most(across.positions, point.segment) and down.size != 1:
            read = Stream(out.x + x.at(self.image, row + 1, 0), point.band * down.stride * x.row)
            size = point.band * down.phases * y.row
        else:
            pixel = self._left * across.stride + across.reach[0] + across.span(point.segment)
            count = point.segment * across.stride * x.pixel
            read = Stream(out.x + x.at(self.image, row, pixel), count)
            size = point.segment * across.phases * y.pixel
        start = y.at(self.image, self._top * down.phases, self._left * across.phases) + size
        source, result = shape.streamed
        written = (out.y, *out.residuals) if result and point.parts == 1 else ()
        return [read] * source + [Stream(each + start, size) for each in written]

    def _multiply(self, panel: Index, turn: Index, origin: Pointer, streams: list[Stream]) -> None:
        """All tiles with one pass's slice of a panel."""
        out, point, shape = self.out, self.point, self.out.geometry
        down, across, (row_step, pixel_step) = shape.down, shape.across, point.output_steps
        row_tap, tap, group, column = out.delinearize(panel, point.packed[:4])
        row_phase, phase = down.phase_of(out, row_tap), across.phase_of(out, tap)
        size, number = prod(point.packed[4:]) // point.passes, panel * point.passes + turn
        outer, *inner = point.k_loops(down.taps_from(out, row_tap), across.taps_from(out, tap))
        loops = [replace(outer, count=out.floordiv(outer.count, point.passes)), *inner]
        pitch = point.vectors * out.lanes
        w = Operand(self.panels + number * size, width=pitch, unit=pitch)
        blocks = prod(count for count in point.tasks[1:] if isinstance(count, int))
        if prod(point.packed) > _SMALL_FILTER * min(blocks, 8):
            following = out.mod(number + 1, point.panels * point.passes)
            streams = [*streams, Stream(self.panels + following * size, size)]
        first_tap = down.origin(out, row_phase), across.origin(out, phase)
        origin += point.source.at(0, *first_tap, group * shape.inputs)
        origin += out.times(turn, loops[0].count * outer.x)
        channel = out.precompute(group * shape.outputs + column * point.width)
        rows_left = out.ceildiv(down.size - row_phase, down.phases) - self._top
        pixels = out.min(point.segment, across.positions - self._left)

        def multiply(outputs: int, row: Index, i: Index, pixel: Index, rows: int) -> None:
            x = Operand(origin + row * row_step + pixel * pixel_step, pixel_step, fold=point.fold)
            first = (self._left + pixel) * across.phases + phase
            line = (self._top + row) * down.phases + row_phase
            at = out.precompute(shape.y.at(self.image, line, first, channel))
            tile_id = row * (point.tiles // point.band) + i
            ahead = [stream.share(tile_id, point.tiles) for stream in streams]
            tile = zero_tile(out, rows, -(-outputs * point.fold // out.lanes), out.dtype)
            tile = accumulate(
                out, tile, x, w, loops, point.unroll, streams=ahead, depth=size // pitch
            )
            self._end_pass(
                tile, turn, row * point.segment + pixel, outputs, Corner(at, channel, first)
            )

        def tiles(outputs: int) -> None:
            with out.loop(0, out.min(point.band, rows_left)) as row:
                write = partial(multiply, outputs, row)
                out.tiles(self._left, pixels, across.positions, point.rows, write)

        out.peel(column * point.width, shape.outputs, point.width, tiles)

    def _end_pass(
        self, tile: Tile, turn: Index, pixel: Index, outputs: int, corner: Corner
    ) -> None:
        out, point, lanes = self.out, self.point, self.out.lanes
        if not self.scratch or point.passes == 1:
            store_tile(out, tile, point.fold, outputs, corner)
            return
        partials = out.base(self.scratch + pixel * (point.vectors * lanes))

        def add_earlier(_: Index, values: list[str]) -> list[str]:
            return [out.add(v, out.load(partials + i * lanes, lanes)) for i, v in enumerate(values)]

        values = out.fold((0, out.min(turn, 1)), flat(tile), add_earlier)
        with out.when(out.in_bounds((turn, point.passes - 1))):
            for i, value in enumerate(values):
                out.store(value, partials + i * lanes)
        with out.otherwise():
            store_tile(out, in_rows(values, len(tile[0])), point.fold, outputs, corner)
