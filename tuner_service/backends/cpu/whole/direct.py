"""The direct kernel: for a block of pixels, each panel of the filter meets each tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from .finishing import Corner, finish
from .layer import Layer, Strides
from .numbers import Floats
from .packing import packed_shape
from .program import Index
from .staging import Stage
from .tile import Run, Stream, Tile, merged

_SMALL_FILTER = 8192
"""Elements. It needs no prefetching, nor does a larger one that many blocks find cached."""


@dataclass(frozen=True)
class Direct:
    layer: Layer
    lanes: int
    threads: int
    rows: int
    vectors: int
    fold: int
    """Input channels that lie side by side in a vector, so that fewer outputs fill it."""
    unroll: int
    band: int
    segment: int
    """A block has `band` rows of `segment` pixels, which are whole tiles."""
    parts: int
    """Workgroups that share a block, each with some of the panels."""
    staged: bool
    prefetch: bool = False
    """Whether a block's tiles fetch the next block's source and result."""

    @property
    def width(self) -> int:
        """The outputs of a panel."""
        return self.vectors * self.lanes // self.fold

    @cached_property
    def packed(self) -> tuple[int, ...]:
        return packed_shape(self.layer, self.width, self.fold)

    @cached_property
    def items(self) -> tuple[int, ...]:
        down, across = self.layer.down.positions, self.layer.across.positions
        return self.parts, self.layer.batch, -(-down // self.band), -(-across // self.segment)

    @property
    def panels(self) -> int:
        return prod(self.packed[:4])

    @property
    def tiles(self) -> int:
        """Of a whole block."""
        return self.band * (self.segment // self.rows)

    @cached_property
    def stage(self) -> Stage:
        return Stage(self.layer, self.band, min(self.segment, self.layer.across.positions))

    @property
    def source(self) -> Strides:
        return self.stage.strides if self.staged else self.layer.x

    @property
    def moves(self) -> tuple[int, int]:
        """In `source`, from one row of outputs to the next, and from one pixel."""
        down, across = self.stage.skips if self.staged else (1, 1)
        rows, pixels = self.layer.down.stride // down, self.layer.across.stride // across
        return rows * self.source.row, pixels * self.source.pixel

    @property
    def workgroups(self) -> int:
        """Each has a stage of its own, so with one there are no more than can run at once."""
        most = self.threads * (1 if self.staged or self.threads == 1 else 4)
        return min(prod(self.items), most)

    @property
    def scratch(self) -> int:
        return self.workgroups * self.stage.size if self.staged else 0

    def runs(self, down: Index, across: Index) -> list[Run]:
        """With so many taps along each axis."""
        layer, source, steps = self.layer, self.source, self.packed[-3]
        rows = Run(down, layer.down.tap_step * source.row, layer.across.taps * steps)
        columns = Run(across, layer.across.tap_step * source.pixel, steps)
        return merged([rows, columns, Run(steps, self.fold * source.channel, 1)])

    def write(self, out: Floats) -> None:
        down, across = self.layer.down, self.layer.across
        worker = out.worker(self.workgroups)
        with out.each(*out.part(worker, self.workgroups, prod(self.items))) as item:
            part, image, band, segment = out.split(item, self.items)
            top, left = band * self.band, segment * self.segment
            first_row, first_pixel = top * down.stride, left * across.stride
            origin = self.source.at(image, first_row, first_pixel)
            if self.staged:
                base, above, before = worker * self.stage.size, down.reach[0], across.reach[0]
                self.stage.fill(out, base, image, first_row + above, first_pixel + before)
                origin = base - self.source.at(0, above, before)
            (first, end), panels = (
                out.part(part, self.parts, self.panels),
                self.panels // self.parts,
            )
            streams = self._next_block(out, image, top, left) if self.prefetch else []
            with out.each(first, end) as panel:
                shares = [stream.share(panel - first, panels) for stream in streams]
                self._panel(out, panel, out.held(origin), (image, top, left), shares)

    def _next_block(self, out: Floats, image: Index, top: Index, left: Index) -> list[Stream]:
        """What lies just beyond this one in memory."""
        layer, down, across = self.layer, self.layer.down, self.layer.across
        x, y, by_rows = layer.x, layer.y, self.segment >= across.positions and down.size > 1
        row = (top + self.band - 1) * down.stride + down.reach[1]
        if by_rows:
            read = x.at(image, row + 1, 0), self.band * down.stride * x.row
            size = self.band * down.phases * y.row
        else:
            pixel = left * across.stride + across.reach[0] + across.span(self.segment)
            read = x.at(image, row, pixel), self.segment * across.stride * x.pixel
            size = self.segment * across.phases * y.pixel
        start = y.at(image, top * down.phases, left * across.phases) + size
        source, result = layer.streamed
        written = (out.y, *out.residuals) if result and self.parts == 1 else ()
        return [Stream(out.x, *read)] * source + [Stream(each, start, size) for each in written]

    def _panel(
        self,
        out: Floats,
        panel: Index,
        origin: Index,
        block: Sequence[Index],
        streams: list[Stream],
    ) -> None:
        (image, top, left), (row_step, pixel_step) = block, self.moves
        layer, down, across, source = self.layer, self.layer.down, self.layer.across, self.source
        row_phase, phase, group, column = out.split(panel, self.packed[:4])
        size, step = prod(self.packed[4:]), self.vectors * self.lanes
        tile = Tile(
            out.scratch if self.staged else out.x,
            pixel_step,
            self.runs(down.taps_of(out, row_phase), across.taps_of(out, phase)),
            size // step,
            self.vectors,
            self.unroll,
            self.fold,
        )
        if prod(self.packed) > _SMALL_FILTER * min(prod(self.items[1:]), 8):
            streams = [*streams, Stream(out.w, out.modulo(panel + 1, self.panels) * size, size)]
        corner = down.origin(out, row_phase), across.origin(out, phase)
        origin += source.at(0, *corner, group * layer.inputs)
        channel = out.held(group * layer.outputs + column * self.width)
        rows_left = out.over(down.size - row_phase + down.phases - 1, down.phases) - top
        pixels = out.least(self.segment, across.positions - left)

        def tiles(outputs: int) -> None:
            with (
                out.each(0, out.least(self.band, rows_left)) as row,
                out.each(0, out.over(pixels + self.rows - 1, self.rows)) as number,
            ):
                pixel = number * self.rows
                x = origin + row * row_step + pixel * pixel_step
                first = (left + pixel) * across.phases + phase
                y = out.held(
                    layer.y.at(image, (top + row) * down.phases + row_phase, first, channel)
                )
                place = row * (self.segment // self.rows) + number
                shares = [stream.share(place, self.tiles) for stream in streams]

                def compute(rows: int) -> None:
                    vectors = -(-outputs * self.fold // self.lanes)
                    sums = tile.sums(out, rows, vectors, x, panel * size, shares)
                    finish(out, sums, self.fold, outputs, Corner(y, channel, first))

                out.ragged(left + pixel, across.positions, self.rows, compute)

        out.ragged(column * self.width, layer.outputs, self.width, tiles)
