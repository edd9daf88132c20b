"""Convolutions with automatic padding, and transposed ones as forward ones."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import Any

from tuner_service.problem.sizes import LONGEST, product

from .. import geometry
from ..builder import Lowering
from ..geometry import Window
from ..iree_forms import takes_groups
from ..tensors import FLOATS, Builder, Refusal, Tensor
from .quantized import centred

Ints = Sequence[int]


def convolution(
    op: str,
    out: Builder,
    x: Tensor,
    w: Tensor,
    *others: Tensor | None,
    group: int = 1,
    **window: Any,
) -> Tensor:
    """`others` are a bias, or for `ConvInteger` the zero points."""
    if not (w.is_static and 3 <= x.rank <= 5):
        raise Refusal("it needs a weight of fixed sizes, and one to three spatial axes")
    lists = {name: window.get(name) or None for name in ("strides", "dilations")}
    windows = geometry.fitted(x, w.shape[2:], window)
    out.require_equal(x.shape[1], w.shape[1] * group, "its input and its weight differ in channels")
    x = x.reshape([x.shape[0], w.shape[1] * group, *x.shape[2:]])
    sides = [*(each.before for each in windows), *(each.after for each in windows)]
    for axis, each in enumerate(windows, len(windows)):
        sides[axis] = each.overhang if each.is_ragged else sides[axis]
    zero = None
    if op == "ConvInteger":
        zero, w_zero = (each and each.reshape([each.size]) for each in [*others, None, None][:2])
        if x.rank != 4 or (w_zero and w_zero.size != 1):
            op, x, w = "Conv", centred(x, zero), centred(w, w_zero and w_zero.trailed(w.rank - 1))
            zero, others = None, ()
        others = tuple(each and each.reshape([]) for each in others)
    if not takes_groups(x, w, group):
        y = _frame_by_frame(out("Pad", x, sides, None, [2, 3, 4]), w, windows, group)
        return y + others[0].trailed(3) if others and others[0] else y
    is_plain = all(isinstance(size, int) and size >= 0 for size in sides)
    if is_plain and (x.dtype in FLOATS or sides[: len(windows)] == sides[len(windows) :]):
        return out(op, x, w, *others, pads=sides, group=group, **lists)
    padded = out("Pad", x, sides, zero, list(range(2, x.rank)))
    y = out(op, padded, w, *others, group=group, **lists)
    return y.reshape([*y.shape[:2], *(each.count for each in windows)])


def _frame_by_frame(padded: Tensor, w: Tensor, windows: Sequence[Window], group: int) -> Tensor:
    (depth, *plane), (batch, channels, _, *size) = windows, padded.shape
    lists = {"strides": [x.stride for x in plane], "dilations": [x.dilation for x in plane]}

    def sums(tap: int) -> Tensor:
        places = padded.out.arange(depth.count) * depth.stride + tap * depth.dilation
        frames = padded.take(places, 2).transpose([0, 2, 1, 3, 4])
        images = frames.reshape([batch * depth.count, channels, *size])
        return padded.out("Conv", images, w.take(tap, 2), group=group, **lists)

    total = reduce(Tensor.__add__, map(sums, range(depth.taps)))
    shape = [batch, depth.count, w.shape[0], *(each.count for each in plane)]
    return total.reshape(shape).transpose([0, 2, 1, 3, 4])


def transposed(
    out: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **window: Any,
) -> Tensor:
    """A forward convolution of the spread-out input with the flipped filter."""
    if x.dtype not in FLOATS:
        raise Refusal(f"tensors of {x.dtype} are not supported")
    given = window | {
        "group": group,
        "output_padding": output_padding,
        "output_shape": output_shape,
    }
    conv, sizes = geometry.undone(x, w, {k: v for k, v in given.items() if v is not None})
    inputs, outputs, taps = conv.out_channels // group, conv.in_channels // group, conv.kernel_size
    w = w.reshape([group, inputs, outputs, prod(taps)]).transpose([0, 2, 1, 3])
    w = out("Slice", w, [-1], [-LONGEST], [3], [-1]).reshape([conv.in_channels, inputs, *taps])
    if max(conv.stride) > 1:
        gaps, spread = range(3, 2 * x.rank - 2, 2), zip(x.shape[2:], conv.stride, strict=True)
        zeros = [*[0] * conv.rank, *(stride - 1 for stride in conv.stride)]
        shape = [*x.shape[:2], *map(product, spread)]
        x = out("Pad", x.unsqueeze(*gaps), zeros, None, list(gaps)).reshape(shape)
    before = [
        (k - 1) * d - left for k, d, left in zip(taps, conv.dilation, conv.pad_left, strict=True)
    ]
    ends = zip(conv.input_size, conv.pad_left, conv.output_size, conv.stride, strict=True)
    after = [size + left - count * stride for size, left, count, stride in ends]
    x = out("Pad", x, [min(n, 0) for n in before + after], None, list(range(2, x.rank)))
    margins = [max(n, 0) for n in before + after]
    y = out("Conv", x, w, bias, group=group, dilations=list(conv.dilation), pads=margins)
    return y.reshape([*y.shape[:2], *sizes])


OPS: dict[str, Lowering] = {
    "Conv": partial(convolution, "Conv"),
    "ConvInteger": partial(convolution, "ConvInteger"),
    "ConvTranspose": transposed,
}
