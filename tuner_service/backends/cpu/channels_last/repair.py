"""The range check of a `ChannelsLast` Winograd tile, which runs inside its input transform.

Every window holds one of the tile's four central pixels, so most tiles pass on those alone. The
others leave their peak beside their transformed inputs, and are repaired after each panel.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.problem.sizes import is_natural

from ..builder import Index, Pointer
from ..layout import dense
from ..microkernel import KLoop, Operand, accumulate, zero_tile
from ..range_check import fails, largest, magnitude, peaks, repair, with_outliers
from .floats import FloatKernel
from .staging import Stage


class Origin(NamedTuple):
    """A tile's first output."""

    image: Index
    row: Index
    pixel: Index


def filter_gains(out: FloatKernel, taps: Tensor, width: int) -> Tensor:
    """From the direct kernel's panels."""
    inputs = out.geometry.inputs
    loops = {"taps": taps.shape[0] // (inputs * width), "inputs": inputs, "lanes": width}
    source, result, once = (taps, dense(loops)), dense({"inputs": inputs}), out.constant_filter
    return peaks(out.host, "filter_gains", loops, source, result, as_gains=True, constant=once)


def pixel_peaks(
    out: FloatKernel,
    gains: Tensor,
    starts: Sequence[Index],
    read: Callable[[Index, Index, int], str],
) -> list[str]:
    channels = out.geometry.inputs
    lanes = min(out.lanes, channels)

    def step(number: Index, found: list[str]) -> list[str]:
        channel = out.min(number * lanes, channels - lanes)
        gain = out.load(out.input(gains) + channel, lanes)
        values = (magnitude(out, read(at + channel, channel, lanes), gain) for at in starts)
        return [largest(out, *pair) for pair in zip(found, values, strict=True)]

    found = out.fold((0, -(-channels // lanes)), [out.zeros(lanes, "i32")] * len(starts), step)
    return [out.reduce("maxsi", each) for each in found]


class RangeCheck:
    def __init__(self, out: FloatKernel, outputs: int, vectors: int, taps: Tensor) -> None:
        """`taps` are the direct kernel's panels."""
        self._outputs, self._vectors, self._taps = outputs, vectors, taps
        self.stage = Stage(out.geometry, outputs, outputs)
        """Holds the inputs of a tile that is repaired."""
        self._gains = filter_gains(out, taps, vectors * out.lanes)

    def start(self, out: FloatKernel) -> None:
        out.store(out.zeros(out.lanes, "i32"), out.stack("peak", out.lanes, "i32"))

    def observe(self, out: FloatKernel, values: list[str], channel: Index) -> None:
        """Inputs of the tile, as its transform loads them."""
        lanes, peak = out.types[values[0]].lanes, out.stack("peak", out.lanes, "i32")
        most = out.bitcast(largest(out, *(magnitude(out, value) for value in values)), "f32")
        weighted = magnitude(out, most, out.load(out.input(self._gains) + channel, lanes))
        out.store(largest(out, weighted, out.load(peak, lanes)), peak)

    def finish(self, out: FloatKernel, origin: Origin, result: Pointer) -> None:
        """Stores the tile's peak, or zero if it has passed."""
        shape, middle = out.geometry, (self._outputs // 2, self._outputs // 2 + 1)
        peak = out.reduce("maxsi", out.load(out.stack("peak", out.lanes, "i32"), out.lanes))
        axes = shape.down, shape.across
        # The central pixels say nothing of a window that lies wholly in the padding.
        conv, ends = shape.conv, (axis.source - axis.reach[0] - axis.size for axis in axes)
        inside = all(map(is_natural, ends)) or (conv.direction == "fwd" and max(conv.pad_right) < 3)
        if inside and all(axis.reach[1] >= 0 for axis in axes):
            # For a pixel in the padding, the nearest real one is in the same windows.
            rows, pixels = (
                [out.max(out.min(start + axis.reach[0] + i, axis.source - 1), 0) for i in middle]
                for start, axis in zip(origin[1:], axes, strict=True)
            )
            places = (
                (out.distance(0, 0, y), out.distance(1, 0, x)) for y, x in product(rows, pixels)
            )
            starts = [out.precompute(shape.x.at(origin.image, *at)) for at in places]
            central = pixel_peaks(out, self._gains, starts, out.read)
            peak = out.select(fails(out, peak, *central), peak, 0)
        out.store(out.bitcast(peak, "f32"), result)

    def repair(
        self, out: FloatKernel, origin: Origin, result: Pointer, panel: Index, staged: Pointer
    ) -> None:
        """The outputs of one panel. `result` is from `finish`, and `staged` has room for a tile."""
        shape, side, stage = out.geometry, self._outputs + 2, self.stage
        peak, pixels = out.bitcast(out.load(result), "i32"), out.stack("pixels", side * side, "i32")
        (image, top, left), steps = origin, stage.strides
        with out.when(out.compare(peak, "ne", 0)):
            stage.fill(out, staged, image, top + shape.down.reach[0], left + shape.across.reach[0])
            with out.loop(0, side * side) as i:
                found = pixel_peaks(
                    out,
                    self._gains,
                    [i * steps.pixel],
                    lambda at, _, lanes: out.load(staged + at, lanes),
                )
                out.store(found[0], pixels + i)
            (peak,) = out.fold(
                (0, side * side),
                [peak],
                lambda i, p: [with_outliers(out, *p, out.load(pixels + i))],
            )
            with out.loop(0, out.min(self._outputs, shape.down.size - top)) as row:

                def window(pixel: Index) -> str:
                    lines = (out.load(pixels + (row + k) * side + pixel, 3) for k in range(3))
                    return out.reduce("maxsi", largest(out, *lines))

                def rewrite(pixel: Index, times: Index, _: str) -> None:
                    y = shape.y.at(image, top + row, left + pixel)
                    self._sum_directly(out, staged + steps.at(0, row, pixel), times, panel, y)

                count = out.min(self._outputs, shape.across.size - left)
                repair(out, peak, (0, count), window, rewrite)

    def _sum_directly(
        self, out: FloatKernel, window: Pointer, times: Index, panel: Index, y: Index
    ) -> None:
        shape, steps, width = out.geometry, self.stage.strides, self._vectors * out.lanes
        depth, sign, first = shape.inputs, shape.down.tap_step, panel * width
        loops = [
            KLoop(times * 3, sign * steps.row, 3 * depth),
            KLoop(3, sign * steps.pixel, depth),
            KLoop(depth, 1, 1),
        ]
        x = Operand(window if sign > 0 else window + steps.at(0, 2, 2))
        w = Operand(out.input(self._taps) + first * (9 * depth), width=width, unit=width)
        totals = out.stack("repaired", width)
        (row,) = accumulate(out, zero_tile(out, 1, self._vectors), x, w, loops)
        for j, value in enumerate(row):
            out.store(value, totals + j * out.lanes)
        with out.loop(0, out.min(width, shape.outputs - first), out.lanes) as k:

            def write(lanes: int) -> None:
                out.write(out.load(totals + k, lanes), y + first + k, first + k)

            out.peel(first + k, shape.outputs, out.lanes, write)
