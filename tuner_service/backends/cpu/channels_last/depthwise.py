"""The depthwise kernel. It reads the source in place, and skips the taps on padding."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

from ..builder import Index, Pointer
from ..host import Cpu
from .floats import FloatKernel
from .geometry import Geometry
from .tasks import TaskWriter, Tiling


class TileShape(NamedTuple):
    """Tiles that agree in this share their code."""

    rows: int
    columns: range | None
    """Those of the source that exist, from the start of the first window. None if it must test."""


@dataclass(frozen=True)
class Depthwise:
    geometry: Geometry
    cpu: Cpu
    rows: int
    """Neighbouring pixels, whose windows share their loads."""
    scratch_size = 0

    def spans(self) -> list[tuple[TileShape, int, int]]:
        """Of equal tiles along a row: their shape, the first one's pixel and their count."""
        across, found, start = self.geometry.across, [], 0
        interior = TileShape(self.rows, range(across.span(self.rows)))
        while start < across.size:
            rows = min(self.rows, across.size - start)
            left = start * across.stride + across.reach[0]
            columns = range(max(-left, 0), min(across.span(rows), across.source - left))
            tile, count = TileShape(rows, columns), 1
            if tile == interior:
                # So are all tiles that end within the result and whose windows end in the source.
                room = across.source - across.reach[0] - across.span(self.rows)
                last = min(room // across.stride, across.size - self.rows)
                count = (last - start) // self.rows + 1
            found.append((tile, start, count))
            start += count * self.rows
        return found

    @property
    def tiling(self) -> Tiling:
        return Tiling(1, self.geometry.across.size)

    @property
    def workgroups(self) -> int:
        return self.cpu.workgroups(2)

    @property
    def tasks(self) -> tuple[int, ...]:
        """Few rows are cut into parts."""
        shape = self.geometry
        lines = prod(size for size in (shape.batch, shape.down.size) if isinstance(size, int))
        parts = -(-self.workgroups // lines) if isinstance(shape.down.size, int) else 1
        return shape.batch, shape.down.size, parts

    def writer(self, out: FloatKernel) -> TaskWriter:
        w = out.input(out.pack_filter(out.lanes))
        return lambda _, *task: self._write_row(out, w, *task)

    def _write_row(
        self, out: FloatKernel, w: Pointer, image: Index, row: Index, part: Index
    ) -> None:
        write, parts = partial(self._tile, out, w, image, row), self.tasks[2]
        if not isinstance(self.geometry.across.size, int):
            self._any_width(out, part, parts, write)
            return
        for tile, start, count in self.spans():
            with out.loop(*out.share(part, parts, count)) as number:
                write(tile, start + number * self.rows)

    def _any_width(
        self, out: FloatKernel, part: Index, parts: int, write: Callable[[TileShape, Index], None]
    ) -> None:
        across = self.geometry.across
        for start, end, rows in out.ladder(across.size, self.rows, 2):
            with out.loop(*out.share(part, parts, out.floordiv(end - start, rows))) as number:
                pixel, span = start + number * rows, across.span(rows)
                left = pixel * across.stride + across.reach[0]
                if rows < self.rows:
                    write(TileShape(rows, None), pixel)
                    continue
                with out.when(
                    out.in_bounds((left, across.source), (left + span - 1, across.source))
                ):
                    write(TileShape(rows, range(span)), pixel)
                with out.otherwise():
                    write(TileShape(rows, None), pixel)

    def _tile(
        self, out: FloatKernel, w: Pointer, image: Index, row: Index, tile: TileShape, pixel: Index
    ) -> None:
        shape, down, across = self.geometry, self.geometry.down, self.geometry.across
        top, spacing = row * down.stride + down.reach[0], abs(down.tap_step)
        first, end = (
            out.taps_before(edge - top, spacing, down.taps) if down.is_padded else tap
            for edge, tap in ((0, 0), (down.source, down.taps))
        )
        left = pixel * across.stride + across.reach[0]
        x = out.precompute(shape.x.at(image, top, left))
        y = out.precompute(shape.y.at(image, row, pixel))
        uses = defaultdict[int, list[tuple[int, int]]](list)
        for k, tap in enumerate(range(across.taps)[:: 1 if across.tap_step > 0 else -1]):
            for i in range(tile.rows):
                uses[i * across.stride + k * abs(across.tap_step)].append((i, tap))

        def channels(channel: Index, lanes: int) -> None:
            def filter_row(k: Index, totals: list[str]) -> list[str]:
                """Each value of the source is loaded once, for all its taps."""
                tap, totals = k if down.tap_step > 0 else down.taps - 1 - k, totals.copy()
                line = out.precompute(x + k * (spacing * shape.x.row) + channel)
                taps = w + channel * (down.taps * across.taps) + tap * (across.taps * out.lanes)
                taps = out.base(taps)
                weights = [out.load(taps + j * out.lanes, lanes) for j in range(across.taps)]
                for column in sorted(c for c in uses if tile.columns is None or c in tile.columns):
                    read = partial(out.read, line + column * shape.x.pixel, channel, lanes)
                    if tile.columns is None:
                        exists = out.in_bounds((left + column, across.source))
                        (value,) = out.choose(exists, lambda: [read()], [out.zeros(lanes)])  # noqa: B023
                    else:
                        value = read()
                    for i, j in uses[column]:
                        totals[i] = out.fma(value, weights[j], totals[i])
                return totals

            zeros = [out.zeros(lanes)] * tile.rows
            for i, total in enumerate(out.fold((first, end), zeros, filter_row)):
                out.write(total, y + shape.y.at(0, 0, i, channel), channel)

        out.strip_mine(shape.outputs, out.lanes, channels)
