"""A fwd or a dgrad as its kernels see it: windows on a source, over two axes."""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, cast

from tuner_service.compiler.root import Root
from tuner_service.problem import Conv, DType, layouts
from tuner_service.problem.keys import simplest

from .program import Index, Program

_LARGE = 640 * 1024


@dataclass(frozen=True)
class Axis:
    """Output `position * phases + phase` reads the source from `position * stride + origin` on.

    A strided dgrad has several phases. Each meets only its own taps, so no zero is inserted.
    """

    source: int = 1
    size: int = 1
    kernel: int = 1
    stride: int = 1
    tap_step: int = 1
    """In the source. A dgrad goes backwards."""
    phases: int = 1
    pad: int = 0

    @property
    def positions(self) -> int:
        return -(-self.size // self.phases)

    @property
    def taps(self) -> int:
        """The most of any phase."""
        return -(-self.kernel // self.phases)

    @property
    def reach(self) -> tuple[int, int]:
        """The first and the last place in the source that position 0 reads."""
        span = (self.taps - 1) * self.tap_step
        if self.tap_step > 0:
            return -self.pad, span - self.pad
        return self.pad // self.phases + span, (self.pad + self.phases - 1) // self.phases

    def span(self, positions: int) -> int:
        first, last = self.reach
        return (positions - 1) * self.stride + last - first + 1

    @property
    def skip(self) -> int:
        """Only every such element of the source is read."""
        return self.stride if self.kernel == 1 else 1

    @property
    def is_padded(self) -> bool:
        return self.reach[0] < 0 or self.reach[0] + self.span(self.positions) > self.source

    @property
    def is_plain(self) -> bool:
        return self == Axis(self.size, self.size, tap_step=self.tap_step)

    def origin(self, out: Program, phase: Index) -> Index:
        return -self.pad if self.tap_step > 0 else out.over(phase + self.pad, self.phases)

    def first_tap(self, out: Program, phase: Index) -> Index:
        return out.modulo(phase + self.pad, self.phases)

    def taps_of(self, out: Program, phase: Index) -> Index:
        if self.kernel % self.phases == 0:
            return self.taps
        return out.over(self.kernel + self.phases - 1 - self.first_tap(out, phase), self.phases)


class Strides(NamedTuple):
    image: int
    row: int
    pixel: int
    channel: int

    def at(self, image: Index, row: Index, pixel: Index, channel: Index = 0) -> Index:
        return image * self.image + row * self.row + pixel * self.pixel + channel * self.channel


class FilterStrides(NamedTuple):
    group: int
    output: int
    input: int
    row: int
    column: int


@dataclass(frozen=True)
class Layer:
    conv: Conv
    batch: int
    down: Axis
    across: Axis
    groups: int
    inputs: int
    """Per group, as are the outputs."""
    outputs: int
    x: Strides
    w: FilterStrides
    y: Strides
    depthwise: bool = False
    """Then its groups count as the outputs of one group."""

    @property
    def channels(self) -> int:
        """Of the source."""
        return self.outputs if self.depthwise else self.groups * self.inputs

    @property
    def depth(self) -> int:
        """The most products in one sum."""
        return self.down.taps * self.across.taps * self.inputs

    @property
    def streamed(self) -> tuple[bool, bool]:
        """Whether the source, and the result, are gone through in order and outgrow a cache."""
        source, _, result = (operand.bytes > _LARGE for operand in self.conv.operands)
        whole = not self.is_planar and self.down.skip == self.across.skip == 1
        return source and whole, result and self.y.channel == 1

    @property
    def is_planar(self) -> bool:
        """Whether the source has its channels first."""
        return self.x.channel != 1


def layer_of(conv: Conv) -> Layer | None:
    """None for a problem that these kernels do not compute."""
    conv = simplest(conv)
    spatial = layouts.spatial_axes(conv.rank)
    usual = {f"N{spatial}C", f"NC{spatial}"}
    if conv.direction == "wgrad" or conv.blocks or conv.rank > 2:
        return None
    if not {conv.input_layout, conv.output_layout} <= usual:
        return None
    axes = [Axis()] * (2 - conv.rank) + [_axis(conv, i) for i in range(conv.rank)]
    if any(axis.phases > 1 and axis.tap_step != -1 for axis in axes):
        return None
    source, _, result = conv.operands
    x, y = (_strides(each.layout, each.shape) for each in (source, result))
    sizes, order = conv.sizes("w"), layouts.with_group(conv.filter_layout)
    steps = _steps(order, [sizes[axis] for axis in order])
    outer, inner = "OI" if conv.direction == "fwd" else "IO"
    w = FilterStrides(*(steps.get(axis, 0) for axis in ("G", outer, inner, "H", "W")))
    layer = Layer(
        conv, conv.batch, axes[0], axes[1], conv.groups, sizes[inner], sizes[outer], x, w, y
    )
    if layer.groups > 1 and layer.inputs == layer.outputs == 1:
        w = w._replace(output=w.group)
        return replace(layer, groups=1, outputs=layer.groups, w=w, depthwise=True)
    return _flattened(layer)


def layer_of_root(root: Root) -> Layer | None:
    """Its sums alone."""
    x, w, y = root.given_layouts

    def axes(name: str) -> tuple[int, ...]:
        return tuple(getattr(window, name) for window in root.windows)

    conv = Conv(
        direction="fwd",
        dtype=cast(DType, root.dtypes[0]),
        filter_dtype=cast(DType, root.dtypes[1]),
        output_dtype="f32",
        batch=root.batch,
        in_channels=root.groups * root.inputs,
        out_channels=root.groups * root.outputs,
        groups=root.groups,
        input_size=axes("size"),
        kernel_size=axes("kernel"),
        stride=axes("stride"),
        dilation=axes("dilation"),
        pad_left=axes("pad_left"),
        pad_right=axes("pad_right"),
        input_layout=x,
        filter_layout=w,
        output_layout=y,
    )
    return layer_of(conv) if conv.output_size == axes("output") else None


def _axis(conv: Conv, i: int) -> Axis:
    x, y, kernel = conv.input_size[i], conv.output_size[i], conv.kernel_size[i]
    dilation, pad = conv.effective_dilation[i], conv.pad_left[i]
    if conv.direction == "fwd":
        return Axis(x, y, kernel, conv.effective_stride[i], dilation, 1, pad)
    return Axis(y, x, kernel, 1, -dilation, conv.effective_stride[i], pad)


def _steps(layout: str, shape: list[int] | tuple[int, ...]) -> dict[str, int]:
    return {axis: prod(shape[i + 1 :]) for i, axis in enumerate(layout)}


def _strides(layout: str, shape: tuple[int, ...]) -> Strides:
    steps = _steps(layout, shape)
    channel = steps["C"] if shape[layout.index("C")] > 1 else 1
    return Strides(steps["N"], steps.get("H", 0), steps["W"], channel)


def _flattened(layer: Layer) -> Layer:
    """Where each output reads its own pixel alone, rows run on into each other, and images too."""
    if not (layer.down.is_plain and layer.across.is_plain):
        return layer
    pixels, batch = layer.down.size * layer.across.size, layer.batch
    if layer.x.channel == layer.y.channel == 1:
        pixels, batch = pixels * batch, 1
        x = layer.x._replace(pixel=layer.channels)
        layer = replace(layer, x=x, y=layer.y._replace(pixel=layer.groups * layer.outputs))
    return replace(layer, batch=batch, down=Axis(), across=Axis(pixels, pixels))
