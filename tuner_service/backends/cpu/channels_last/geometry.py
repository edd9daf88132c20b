"""A fwd or a dgrad as its kernels see it: windows that slide down and across a source."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from tuner_service.compiler.root import Root
from tuner_service.problem import Conv, DType, layouts
from tuner_service.problem.keys import simplest
from tuner_service.problem.sizes import is_at_most, is_natural

from ..builder import Builder, Index
from ..copies import Copy
from ..layout import Dim, dense, strides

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
        """The first and the last index in the source that position 0 reads."""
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
        """Or may be, at run-time sizes."""
        beyond = self.source - self.reach[0] - self.span(self.positions)
        return self.reach[0] < 0 or not is_natural(beyond)

    @property
    def is_pointwise(self) -> bool:
        return self == Axis(self.size, self.size, tap_step=self.tap_step)

    def origin(self, out: Builder, phase: Index) -> Index:
        return -self.pad if self.tap_step > 0 else out.floordiv(phase + self.pad, self.phases)

    def phase_of(self, out: Builder, first_tap: Index) -> Index:
        return out.mod(first_tap + -self.pad % self.phases, self.phases)

    def taps_from(self, out: Builder, first_tap: Index) -> Index:
        if self.kernel % self.phases == 0:
            return self.taps
        return out.ceildiv(self.kernel - first_tap, self.phases)


class Strides(NamedTuple):
    image: int
    row: int
    pixel: int
    channel: int

    def at(self, image: Index, row: Index, pixel: Index, channel: Index = 0) -> Index:
        return image * self.image + row * self.row + pixel * self.pixel + channel * self.channel


@dataclass(frozen=True)
class Geometry:
    conv: Conv
    batch: int
    down: Axis
    across: Axis
    groups: int
    inputs: int
    """Per group, as are the outputs."""
    outputs: int
    x: Strides
    y: Strides
    depthwise: bool = False
    """Then its groups count as the outputs of one group."""
    gathered: tuple[bool, bool] = False, False
    """Whether the source's rows, and its pixels, are found through tables. `x` is the tensor's."""
    banded: tuple[bool, bool] = False, False
    """Whether the source, and the result, pass between layers without leaving the cache."""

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
        """Whether the source, and the result, are accessed in order and outgrow the cache."""
        source, _, result = (
            not is_at_most(operand.bytes, _LARGE) for operand in self.conv.operands
        )
        source, result = source and not self.banded[0], result and not self.banded[1]
        contiguous = not self.is_planar and self.down.skip == self.across.skip == 1
        return source and contiguous and not any(self.gathered), result and self.y.channel == 1

    @property
    def is_planar(self) -> bool:
        """Whether the source has its channels first."""
        return self.x.channel != 1

    def packed_shape(self, width: int, fold: int = 1) -> tuple[int, ...]:
        """Of the filter in panels of `width` outputs, for each phase and group."""
        down, across = self.down, self.across
        panels = down.phases, across.phases, self.groups, -(-self.outputs // width)
        return *panels, down.taps, across.taps, -(-self.inputs // fold), width, fold

    def packing(self, width: int, fold: int = 1) -> Copy:
        names = "first_row", "first_column", "group", "panel", "row", "column", "k", "lane", "fold"
        outputs, inputs = ("O", "I") if self.conv.direction == "fwd" else ("I", "O")
        lanes = {"panel": width, "lane": 1}
        index = {
            "G": lanes if self.depthwise else {"group": 1},
            outputs: {"group": 1} if self.depthwise else lanes,
            inputs: {"k": fold, "fold": 1},
            "H": {"first_row": 1, "row": self.down.phases},
            "W": {"first_column": 1, "column": self.across.phases},
        }
        sizes, order = self.conv.sizes("w"), layouts.with_group(self.conv.filter_layout)
        loops = dict(zip(names, self.packed_shape(width, fold), strict=True))
        return Copy(loops, tuple(Dim(sizes[axis], index[axis]) for axis in order))


def geometry_of(conv: Conv, *, by_channel: bool = True) -> Geometry | None:
    """None for a problem that these kernels do not compute. `by_channel` admits a depthwise one."""
    conv = simplest(conv)
    spatial = layouts.spatial_axes(conv.rank)
    if conv.direction == "wgrad" or conv.blocks or conv.rank > 2:
        return None
    if not {conv.input_layout, conv.output_layout} <= {f"N{spatial}C", f"NC{spatial}"}:
        return None
    down, across = [Axis()] * (2 - conv.rank) + [_axis(conv, i) for i in range(conv.rank)]
    if any(axis.phases > 1 and axis.tap_step != -1 for axis in (down, across)):
        return None
    source, _, result = conv.operands
    x, y = (_strides(each.layout, each.shape) for each in (source, result))
    inputs, outputs = map(conv.sizes("w").__getitem__, "IO" if conv.direction == "fwd" else "OI")
    found = Geometry(conv, conv.batch, down, across, conv.groups, inputs, outputs, x, y)
    if by_channel and conv.groups > 1 and inputs == outputs == 1:
        return replace(found, groups=1, outputs=conv.groups, depthwise=True)
    return _flattened(found) if down.is_pointwise and across.is_pointwise else found


def geometry_of_root(root: Root) -> Geometry | None:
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
    return geometry_of(conv) if conv.output_size == axes("output") else None


def _axis(conv: Conv, i: int) -> Axis:
    x, y, kernel = conv.input_size[i], conv.output_size[i], conv.kernel_size[i]
    dilation, pad = conv.effective_dilation[i], conv.pad_left[i]
    if conv.direction == "fwd":
        return Axis(x, y, kernel, conv.effective_stride[i], dilation, 1, pad)
    return Axis(y, x, kernel, 1, -dilation, conv.effective_stride[i], pad)


def _strides(layout: str, shape: tuple[int, ...]) -> Strides:
    sizes = dict(zip(layout, shape, strict=True))
    steps = strides(dense(sizes))
    return Strides(steps["N"], steps.get("H", 0), steps["W"], steps["C"] if sizes["C"] > 1 else 1)


def _flattened(pointwise: Geometry) -> Geometry:
    """Each output reads only its own pixel, so the rows fuse into one, and the images too."""
    x, y, batch = pointwise.x, pointwise.y, pointwise.batch
    pixels = pointwise.down.size * pointwise.across.size
    gated = any(operand.has("gate") for operand in pointwise.conv.operands)
    if x.channel == y.channel == 1 and not gated:
        pixels, batch = pixels * batch, 1
        x = x._replace(pixel=pointwise.channels)
        y = y._replace(pixel=pointwise.groups * pointwise.outputs)
    return replace(pointwise, batch=batch, down=Axis(), across=Axis(pixels, pixels), x=x, y=y)
