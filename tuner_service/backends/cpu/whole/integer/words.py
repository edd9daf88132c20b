"""An 8-bit layer, and the layer of words that its kernels loop over."""

from dataclasses import dataclass, replace
from functools import cached_property

from tuner_service.problem import Conv
from tuner_service.problem.dtypes import INTEGER_RANGE, is_integer
from tuner_service.problem.keys import simplest

from ..layer import Layer, Strides, layer_of
from .dots import Dot

_EXACT_IN_F32 = 2**24


@dataclass(frozen=True)
class Words:
    layer: Layer
    dot: Dot | None
    """A depthwise layer has none. It sums in f32, which is exact for its few products."""

    @property
    def conv(self) -> Conv:
        return self.layer.conv

    @property
    def depth(self) -> int:
        return self.dot.depth if self.dot else 1

    @property
    def bytewise(self) -> bool:
        """Then the source keeps its zero point, and the bias makes up for it."""
        return self.depth == 4

    @property
    def flips(self) -> bool:
        """Whether the instruction reads bytes with another sign than the source's."""
        return bool(self.dot and self.bytewise and self.dot.x != self.conv.dtype)

    @cached_property
    def filled(self) -> Layer:
        """With channels added to the source until each group has whole words.

        One group of planes needs none: its last word repeats the last plane.
        """
        channels = self.layer.groups * -(-self.layer.inputs // self.depth) * self.depth
        if self.layer.inputs % self.depth == 0 or (self.layer.is_planar and self.layer.groups == 1):
            return self.layer
        layer = layer_of(replace(self.conv, in_channels=channels))
        assert layer
        return layer

    @cached_property
    def view(self) -> Layer:
        """A plane of words starts at the first of its planes of bytes."""
        layer, depth = self.filled, self.depth
        if layer.is_planar:
            x = layer.x._replace(channel=depth * layer.x.channel)
        else:
            pixel = layer.channels // depth
            row = pixel * layer.across.source
            x = Strides(row * layer.down.source, row, pixel, 1)
        return replace(layer, inputs=-(-layer.inputs // depth), x=x)

    @property
    def is_read_as_it_is(self) -> bool:
        return self.bytewise and not self.flips and not self.filled.is_planar

    @property
    def largest_sum(self) -> int:
        low, high = INTEGER_RANGE[self.conv.filter_dtype]
        weight = high - low if self.conv.operands[1].has("zero_point") else max(high, -low)
        return 255 * weight * self.layer.depth


def words_of(conv: Conv, dot: Dot) -> Words | None:
    """None for a problem that these kernels do not compute."""
    conv = simplest(conv)
    if conv.direction != "fwd" or not (conv.constant_filter or conv.quantized):
        return None
    if any(step.op != "zero_point" for step in conv.input_ops + conv.filter_ops):
        return None
    biased = all(step.op in ("bias", "integer_bias") for step in conv.epilogue)
    plain = conv.output_dtype == "i32" and biased and len(conv.epilogue) < 2
    if is_integer(conv.operands[2].computed_in) and not plain:
        return None
    if not (layer := layer_of(replace(conv, constant_filter=True))):
        return None
    words = Words(layer, None if layer.depthwise else dot)
    return None if layer.depthwise and words.largest_sum > _EXACT_IN_F32 else words
