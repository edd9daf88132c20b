"""The depthwise kernel. It reads the source in place, and leaves out the taps on padding."""

from dataclasses import dataclass
from math import prod

from .layer import Layer
from .numbers import Floats
from .packing import packed_shape
from .program import Index


@dataclass(frozen=True)
class Reach:
    """Tiles that are alike in this share their code."""

    rows: int
    first: int
    end: int
    """The tile's columns of the source that exist, counted from its first window's start."""


@dataclass(frozen=True)
class Depthwise:
    layer: Layer
    lanes: int
    threads: int
    rows: int
    """Neighbouring pixels, whose windows share their loads."""
    scratch = 0

    @property
    def packed(self) -> tuple[int, ...]:
        return packed_shape(self.layer, self.lanes)

    def stretches(self) -> list[tuple[Reach, int, int]]:
        """Of tiles along a row: their reach, the first one's pixel and their count."""
        across, found, start = self.layer.across, [], 0

        def reach(pixel: int) -> Reach:
            rows, left = (
                min(self.rows, across.size - pixel),
                pixel * across.stride + across.reach[0],
            )
            return Reach(rows, max(-left, 0), min(across.span(rows), across.source - left))

        while start < across.size:
            kind, count = reach(start), 1
            if kind == Reach(self.rows, 0, across.span(self.rows)):
                # So are all tiles that end within the result and whose windows end in the source.
                room = across.source - across.reach[0] - across.span(self.rows)
                last = min(room // across.stride, across.size - self.rows)
                count = (last - start) // self.rows + 1
            found.append((kind, start, count))
            start += count * self.rows
        return found

    def write(self, out: Floats) -> None:
        layer = self.layer
        lines = layer.batch * layer.down.size
        pieces = 1 if self.threads == 1 else -(-2 * self.threads // lines)
        workgroups = 1 if self.threads == 1 else min(2 * self.threads, lines * pieces)
        with out.each(*out.part(out.worker(workgroups), workgroups, lines * pieces)) as item:
            image, row, piece = out.split(item, (layer.batch, layer.down.size, pieces))
            for reach, start, count in self.stretches():
                with out.each(*out.part(piece, pieces, count)) as number:
                    self._tile(out, reach, image, row, start + number * self.rows)

    def _tile(self, out: Floats, reach: Reach, image: Index, row: Index, pixel: Index) -> None:
        layer, down, across = self.layer, self.layer.down, self.layer.across
        top, apart = row * down.stride + down.reach[0], abs(down.tap_step)
        taps: tuple[Index, Index] = 0, down.taps
        if down.is_padded:
            ends = (out.most(edge - top, 0) + apart - 1 for edge in (0, down.source))
            first, end = (out.least(out.over(each, apart), down.taps) for each in ends)
            taps = first, end
        x = out.held(layer.x.at(image, top, pixel * across.stride + across.reach[0]))
        y = out.held(layer.y.at(image, row, pixel))

        def channels(channel: Index, lanes: int) -> None:
            def line(tap: Index, sums: list[str]) -> list[str]:
                place = tap if down.tap_step > 0 else down.taps - 1 - tap
                w = channel * prod(self.packed[4:6]) + place * (across.taps * self.lanes)
                at = x + tap * (apart * layer.x.row) + channel
                return self._line(out, reach, out.held(at), out.held(w), channel, lanes, sums)

            zeros = [out.zeros(lanes, out.dtype)] * reach.rows
            kind = f"vector<{lanes}x{out.dtype}>"
            for i, total in enumerate(out.carry(taps, zeros, kind, line)):
                out.write(total, y + layer.y.at(0, 0, i, channel), channel, lanes)

        out.vectors(layer.outputs, self.lanes, channels)

    def _line(
        self,
        out: Floats,
        reach: Reach,
        x: Index,
        w: Index,
        channel: Index,
        lanes: int,
        sums: list[str],
    ) -> list[str]:
        """One row of the filter. Each value of the source is loaded once, for all its taps."""
        across, sums = self.layer.across, sums.copy()
        weights = [out.get(out.w, w + tap * self.lanes, lanes) for tap in range(across.taps)]
        uses: dict[int, list[tuple[int, str]]] = {}
        for tap, weight in enumerate(weights if across.tap_step > 0 else weights[::-1]):
            for i in range(reach.rows):
                uses.setdefault(i * across.stride + tap * abs(across.tap_step), []).append(
                    (i, weight)
                )
        for column in sorted(uses):
            if reach.first <= column < reach.end:
                item = out.read(x + column * self.layer.x.pixel, channel, lanes)
                for i, weight in uses[column]:
                    sums[i] = out.multiply_add(item, weight, sums[i], lanes)
        return sums
