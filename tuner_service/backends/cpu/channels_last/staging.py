"""The part of the source that one block reads, copied into the cache with its padding."""

from dataclasses import dataclass
from functools import cached_property

from ..builder import Index, Pointer
from ..microkernel import LINE
from .floats import FloatKernel
from .geometry import Axis, Geometry, Strides

_CONFLICTING = 256
"""Rows that lie a multiple of this many elements apart share too few of the cache's sets."""


def pitch(channels: int) -> int:
    return channels + LINE * (channels % _CONFLICTING == 0)


@dataclass(frozen=True)
class Stage:
    """It keeps the source's layout, since the microkernel broadcasts single elements."""

    geometry: Geometry
    band: int
    segment: int
    """The block's rows and pixels of outputs."""
    is_whole: bool = False
    """Whether it is filled even where no output of a run-time size reads it."""

    @property
    def skips(self) -> tuple[int, int]:
        """Rows and pixels that no tap reads are left out, unless they lie within a vector."""
        return self.geometry.down.skip, 1 if self.geometry.is_planar else self.geometry.across.skip

    @cached_property
    def rows(self) -> int:
        return -(-self.geometry.down.span(self.band) // self.skips[0])

    @cached_property
    def pixels(self) -> int:
        return -(-self.geometry.across.span(self.segment) // self.skips[1])

    @cached_property
    def strides(self) -> Strides:
        if self.geometry.is_planar:
            return Strides(0, self.pixels, 1, pitch(self.rows * self.pixels))
        step = pitch(self.geometry.channels)
        return Strides(0, self.pixels * step, step, 1)

    @property
    def size(self) -> int:
        """Whole vectors are stored, in rising order, so the last may reach past the end."""
        planes = self.geometry.channels * self.strides.channel
        used = planes if self.geometry.is_planar else self.rows * self.strides.row
        return (used // LINE + 2) * LINE

    def fill(
        self, out: FloatKernel, target: Pointer, image: Index, top: Index, left: Index
    ) -> None:
        """From that row and pixel of the source on, which may lie in its padding."""
        shape, (down, across) = self.geometry, self.skips
        edges = 0, shape.across.source
        rows, pixels = (
            self._needed(out, axis, start, most)
            for axis, start, most in (
                (shape.down, top, self.rows),
                (shape.across, left, self.pixels),
            )
        )
        first, end = (out.taps_before(edge - left, across, pixels) for edge in edges)
        planes = shape.channels if shape.is_planar else 1
        with out.loop(0, planes) as plane, out.loop(0, rows) as row:
            line = out.base(target + self.strides.at(0, row, 0, plane))
            with out.when(out.in_bounds((top + row * down, shape.down.source))):
                self._pad(out, line, 0, first)
                at = image, top + out.distance(0, top, row * down), left, plane
                self._copy(out, line, out.precompute(shape.x.at(*at)), left, plane, (first, end))
                self._pad(out, line, end, pixels)
            with out.otherwise():
                self._pad(out, line, 0, pixels)

    def _needed(self, out: FloatKernel, axis: Axis, start: Index, most: int) -> Index:
        """A run-time size may leave much of a block unused."""
        if isinstance(axis.size, int) or axis.skip > 1 or self.is_whole:
            return most
        return out.min(axis.reach[0] + axis.span(axis.positions) - start, most)

    def _pad(self, out: FloatKernel, line: Pointer, first: Index, end: Index) -> None:
        step = self.strides.pixel
        with out.loop(first * step, end * step, out.lanes) as i:
            out.store(out.padding(out.lanes), line + i)

    def _copy(
        self,
        out: FloatKernel,
        line: Pointer,
        source: Index,
        left: Index,
        plane: Index,
        pixels: tuple[Index, Index],
    ) -> None:
        shape, step, lanes, (first, end) = self.geometry, self.strides.pixel, out.lanes, pixels
        by_channel = any(each.tensor in ("channel", "image") for each in shape.conv.input_ops)
        if step != self.skips[1] * shape.x.pixel or shape.gathered[1] or (by_channel and step > 1):
            with out.loop(first, end) as pixel:
                start = source + out.distance(1, left, pixel * self.skips[1]) * shape.x.pixel

                def move(channel: Index, count: int) -> None:
                    value = out.read(start + channel, channel, count)
                    out.store(value, line + pixel * step + channel)

                out.strip_mine(shape.channels, lanes, move)
            return
        rest = out.mod((end - first) * step, lanes)
        whole = out.precompute(end * step - rest)
        with out.loop(first * step, whole, lanes) as i:
            out.store(out.read(source + i, plane, lanes), line + i)
        if rest != 0:
            mask = out.first_lanes(rest, lanes)
            out.store(out.read(source + whole, plane, lanes, mask), line + whole)
