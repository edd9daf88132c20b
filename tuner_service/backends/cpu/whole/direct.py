"""The direct kernel: for a block of pixels, each panel of the filter meets each tile."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from .finishing import Corner, finish
from .layer import Layer, Strides
from .numbers import Floats
from .packing import packed_shape
from .program import Index
from .staging import Stage
from .tile import Run, Tile, fetched, merged

_SMALL_FILTER = 8192
"""Elements. Such a one needs no prefetching."""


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
    def tiles(self) -> int:
        """Of a whole block."""
        return self.band * (self.segment // self.rows)

    @cached_property
    def stage(self) -> Stage:
        down, across = self.layer.down, self.layer.across
        pixels = across.span(min(self.segment, across.positions))
        return Stage(self.layer, down.span(self.band), pixels)

    @property
    def source(self) -> Strides:
        return self.stage.strides if self.staged else self.layer.x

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
            with out.each(*out.part(part, self.parts, prod(self.packed[:4]))) as panel:
                self._panel(out, panel, out.held(origin), image, top, left)

    def _panel(
        self, out: Floats, panel: Index, origin: Index, image: Index, top: Index, left: Index
    ) -> None:
        layer, down, across, source = self.layer, self.layer.down, self.layer.across, self.source
        row_phase, phase, group, column = out.split(panel, self.packed[:4])
        size, step = prod(self.packed[4:]), self.vectors * self.lanes
        tile = Tile(
            out.scratch if self.staged else out.x,
            across.stride * source.pixel,
            self.runs(down.taps_of(out, row_phase), across.taps_of(out, phase)),
            self.vectors,
            self.unroll,
            self.fold,
            fetched(step, self.tiles) if prod(self.packed) > _SMALL_FILTER else 0,
        )
        following = out.modulo(panel + 1, prod(self.packed[:4])) * size
        corner = down.origin(out, row_phase), across.origin(out, phase)
        origin += source.at(0, *corner, group * layer.inputs)
        channel = out.held(group * layer.outputs + column * self.width)
        rows_left = out.over(down.size - row_phase + down.phases - 1, down.phases) - top
        pixels = out.least(self.segment, across.positions - left)

        def block(outputs: int) -> None:
            with (
                out.each(0, out.least(self.band, rows_left)) as row,
                out.each(0, out.over(pixels + self.rows - 1, self.rows)) as number,
            ):
                pixel = number * self.rows
                x = origin + source.at(0, row * down.stride, pixel * across.stride)
                first = (left + pixel) * across.phases + phase
                y = out.held(
                    layer.y.at(image, (top + row) * down.phases + row_phase, first, channel)
                )
                share = (row * (self.segment // self.rows) + number) * (size // step * tile.fetched)

                def compute(rows: int) -> None:
                    vectors = -(-outputs * self.fold // self.lanes)
                    sums = tile.sums(out, rows, vectors, x, panel * size, following + share)
                    finish(out, sums, self.fold, outputs, Corner(y, channel, first))

                out.ragged(left + pixel, across.positions, self.rows, compute)

        out.ragged(column * self.width, layer.outputs, self.width, block)
