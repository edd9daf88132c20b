"""One block of a direct kernel: each panel of the filter meets each of its tiles."""

from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

from .finishing import Corner, finish
from .numbers import Floats
from .program import Index
from .tile import Stream, Tile

if TYPE_CHECKING:
    from .direct import Direct

_SMALL_FILTER = 8192
"""Elements. It needs no prefetching, nor does a larger one that many blocks find cached."""


class Block:
    def __init__(self, out: Floats, design: "Direct", worker: Index, item: Index) -> None:
        self._out, self._design, self._layer = out, design, design.layer
        self._part, self._image, band, segment = out.split(item, design.items)
        self._top, self._left = band * design.band, segment * design.segment
        self._scratch = worker * (design.scratch // design.workgroups)

    def write(self) -> None:
        out, design, down, across = self._out, self._design, self._layer.down, self._layer.across
        row, pixel = self._top * down.stride, self._left * across.stride
        origin = design.source.at(self._image, row, pixel)
        if design.staged:
            stage, above, before = self._scratch + design.partial, down.reach[0], across.reach[0]
            design.stage.fill(out, stage, self._image, row + above, pixel + before)
            origin = stage - design.source.at(0, above, before)
        first, end = out.part(self._part, design.parts, design.panels)
        streams = self._next_block() if design.prefetch else []
        pieces = design.panels // design.parts * design.passes
        with out.each(first, end) as panel, out.each(0, design.passes) as turn:
            shares = [
                each.share((panel - first) * design.passes + turn, pieces) for each in streams
            ]
            self._panel(panel, turn, out.held(origin), shares)

    def _next_block(self) -> list[Stream]:
        """What lies just beyond this one in memory."""
        out, design, layer = self._out, self._design, self._layer
        x, y, down, across = layer.x, layer.y, layer.down, layer.across
        row = (self._top + design.band - 1) * down.stride + down.reach[1]
        if design.segment >= across.positions and down.size > 1:
            read = x.at(self._image, row + 1, 0), design.band * down.stride * x.row
            size = design.band * down.phases * y.row
        else:
            pixel = self._left * across.stride + across.reach[0] + across.span(design.segment)
            read = x.at(self._image, row, pixel), design.segment * across.stride * x.pixel
            size = design.segment * across.phases * y.pixel
        start = y.at(self._image, self._top * down.phases, self._left * across.phases) + size
        source, result = layer.streamed
        written = (out.y, *out.residuals) if result and design.parts == 1 else ()
        return [Stream(out.x, *read)] * source + [Stream(each, start, size) for each in written]

    def _panel(self, panel: Index, turn: Index, origin: Index, streams: list[Stream]) -> None:
        """One pass of it."""
        out, design, layer = self._out, self._design, self._layer
        down, across, (row_step, pixel_step) = layer.down, layer.across, design.moves
        row_phase, phase, group, column = out.split(panel, design.packed[:4])
        size, piece = prod(design.packed[4:]) // design.passes, panel * design.passes + turn
        outer, *runs = design.runs(down.taps_of(out, row_phase), across.taps_of(out, phase))
        outer = replace(outer, count=out.over(outer.count, design.passes))
        source, depth = out.scratch if design.staged else out.x, size // design.vectors // out.lanes
        knobs = design.vectors, design.unroll, design.fold
        tile = Tile(source, pixel_step, [outer, *runs], depth, *knobs)
        if prod(design.packed) > _SMALL_FILTER * min(prod(design.items[1:]), 8):
            following = out.modulo(piece + 1, design.panels * design.passes)
            streams = [*streams, Stream(out.w, following * size, size)]
        corner = down.origin(out, row_phase), across.origin(out, phase)
        origin += design.source.at(0, *corner, group * layer.inputs)
        origin += out.times(turn, outer.count * outer.x)
        channel = out.held(group * layer.outputs + column * design.width)
        rows_left = out.over(down.size - row_phase + down.phases - 1, down.phases) - self._top
        pixels = out.least(design.segment, across.positions - self._left)

        def tiles(outputs: int) -> None:
            with (
                out.each(0, out.least(design.band, rows_left)) as row,
                out.each(0, out.over(pixels + design.rows - 1, design.rows)) as number,
            ):
                pixel, place = number * design.rows, row * (design.tiles // design.band) + number
                x = origin + row * row_step + pixel * pixel_step
                first = (self._left + pixel) * across.phases + phase
                line = (self._top + row) * down.phases + row_phase
                y = Corner(out.held(layer.y.at(self._image, line, first, channel)), channel, first)
                shares = [stream.share(place, design.tiles) for stream in streams]

                def compute(rows: int) -> None:
                    vectors = -(-outputs * design.fold // out.lanes)
                    sums = tile.sums(out, rows, vectors, x, piece * size, shares)
                    self._end_pass(sums, turn, place, outputs, y)

                out.ragged(self._left + pixel, across.positions, design.rows, compute)

        out.ragged(column * design.width, layer.outputs, design.width, tiles)

    def _end_pass(
        self, sums: list[list[str]], turn: Index, place: Index, outputs: int, corner: Corner
    ) -> None:
        """Until the last pass, a tile's sums wait in the scratch."""
        out, design, lanes, width = self._out, self._design, self._out.lanes, len(sums[0])
        if design.passes == 1:
            finish(out, sums, design.fold, outputs, corner)
            return
        kept = out.held(self._scratch + place * (design.partial // design.tiles))

        def add(_: Index, totals: list[str]) -> list[str]:
            earlier = (out.get(out.scratch, kept + i * lanes, lanes) for i in range(len(totals)))
            return [out.plus(a, b, lanes) for a, b in zip(totals, earlier, strict=True)]

        flat = out.carry((0, out.least(turn, 1)), [t for row in sums for t in row], out.kind, add)
        with out.when(out.inside((turn, design.passes - 1))):
            for i, total in enumerate(flat):
                out.put(total, out.scratch, kept + i * lanes, lanes)
        with out.region("else"):
            sums = [flat[i : i + width] for i in range(0, len(flat), width)]
            finish(out, sums, design.fold, outputs, corner)
