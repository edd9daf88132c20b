"""Sums with zero points, around a root op on signed bytes, which every back end can tune.

With x and w made signed and x padded with its zero point a, and with w's zero point b:
sum (x - a)(w - b) = sum x w - a sum (w - b) - b sum x.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tuner_service.problem import Conv, Operand, Step, layouts

from ..root import Window
from .dense import dense
from .forward import ConvWriter
from .steps import apply_steps, convert
from .tensors import Axes, Tensor, TensorWriter

_SIGN_BIT = -128


@dataclass(frozen=True)
class Signed:
    """An operand as i8. Its zero point, which has moved with it, is None if it is 0."""

    values: Tensor
    zero: Tensor | None


def quantized(
    out: ConvWriter, conv: Conv, operands: Sequence[Tensor], extras: Iterator[Tensor]
) -> Tensor:
    x, w = (
        signed(out, operand, tensor, extras)
        for tensor, operand in zip(operands, conv.operands, strict=False)
    )
    values, y = x.values, conv.operands[2]
    if x.zero:
        conv, values = _padded(out, conv, values, x.zero)
    sums = dense(out, conv, values, w.values)
    if x.zero:
        by_channel = [y.shape[axis] for axis in y.channel_axes]
        term = out.reshape(zero_point_term(out, conv.operands[1], w, x.zero), by_channel)
        sums = _less(out, sums, [(term, y.channel_axes)])
    return _without_filter_zero(out, conv, sums, values, w.zero) if w.zero else sums


def signed(out: TensorWriter, operand: Operand, given: Tensor, extras: Iterator[Tensor]) -> Signed:
    zero = None
    if operand.has("zero_point"):
        zero = next(extras)
    else:
        given = apply_steps(out, operand, given, extras)
    if operand.dtype == "i8":
        return Signed(given, zero)
    shape = operand.step_shape(Step("zero_point"))
    return Signed(flipped(out, given), flipped(out, zero or out.zeros(shape, "u8")))


def flipped(out: TensorWriter, source: Tensor) -> Tensor:
    """u8 less 128 as i8, or the other way round."""
    return out.map(
        [(source, range(len(source.shape)))],
        out.empty(source.shape, "i8" if source.dtype == "u8" else "u8"),
        lambda item, _: out.op(f"arith.xori {item}, {out.constant(_SIGN_BIT, 'i8')} : i8"),
    )


def zero_point_term(out: TensorWriter, operand: Operand, w: Signed, x_zero: Tensor) -> Tensor:
    """a sum (w - b), for each output channel."""
    kept = operand.channel_axes
    order = [*kept, *(axis for axis in range(len(operand.shape)) if axis not in kept)]
    shape, channels = [operand.shape[axis] for axis in kept], range(len(kept))
    inputs: list[tuple[Tensor, Axes]] = [(w.values, [*map(order.index, range(len(order)))])]
    inputs += [(out.reshape(w.zero, shape), channels)] if w.zero else []

    def add(*items: str) -> str:
        item, *zero = (convert(out, each, "i8", "i32") for each in items[:-1])
        item = out.op(f"arith.subi {item}, {zero[0]} : i32") if zero else item
        return out.op(f"arith.addi {items[-1]}, {item} : i32")

    def times(total: str, zero: str, _: str) -> str:
        return out.op(f"arith.muli {total}, {convert(out, zero, x_zero.dtype, 'i32')} : i32")

    # Apart from the product, so that it is a constant even where the zero point is none.
    totals = out.map(inputs, out.zeros(shape, "i32"), add, len(order) - len(kept))
    factors: list[tuple[Tensor, Axes]] = [(totals, channels), (out.reshape(x_zero, ()), ())]
    return out.map(factors, out.empty(shape, "i32"), times)


def _padded(out: TensorWriter, conv: Conv, x: Tensor, zero: Tensor) -> tuple[Conv, Tensor]:
    """`tensor.pad` would have the host read the zero point back from the device."""
    sizes = conv.input_size, conv.kernel_size, conv.output_size
    windows = list(map(Window, *sizes, conv.stride, conv.dilation, conv.pad_left))
    size, none = tuple(s.pad_left + s.size + s.pad_right for s in windows), (0,) * conv.rank
    bare = replace(conv, input_size=size, pad_left=none, pad_right=none)
    if size == conv.input_size:
        return bare, x
    filled = out.empty(bare.shape("x"), x.dtype)
    filled = out.map([(out.reshape(zero, ()), ())], filled, lambda item, _: item)
    starts = dict(zip(layouts.spatial_axes(conv.rank), conv.pad_left, strict=True))
    return bare, out.insert(x, filled, [starts.get(axis, 0) for axis in conv.input_layout])


def _without_filter_zero(
    out: ConvWriter, conv: Conv, sums: Tensor, x: Tensor, zero: Tensor
) -> Tensor:
    """Each window's sum is a convolution with a filter of ones."""
    summing = replace(conv, out_channels=conv.groups)
    ones = out.tensor("arith.constant dense<1> :", summing.shape("w"), "i8")
    # Otherwise IREE folds the ones into the op, and no config finds it.
    ones = out.tensor(f"util.optimization_barrier {ones.name} :", ones.shape, "i8")
    layout, sizes = layouts.with_group(conv.output_layout), conv.sizes("y")

    def along(source: Tensor, axes: str) -> tuple[Tensor, Axes]:
        return out.reshape(source, [sizes[a] for a in axes]), [*map(layout.index, axes)]

    factors = [along(dense(out, summing, x, ones), layout.replace("C", "")), along(zero, "GC")]
    return out.reshape(_less(out, along(sums, layout)[0], factors), sums.shape)


def _less(out: TensorWriter, sums: Tensor, factors: list[tuple[Tensor, Axes]]) -> Tensor:
    def subtract(total: str, *items: str) -> str:
        pairs = zip(items, factors, strict=False)
        term, *others = (convert(out, item, tensor.dtype, "i32") for item, (tensor, _) in pairs)
        for other in others:
            term = out.op(f"arith.muli {term}, {other} : i32")
        return out.op(f"arith.subi {total}, {term} : i32")

    inputs = [(sums, range(len(sums.shape))), *factors]
    return out.map(inputs, out.empty(sums.shape, "i32"), subtract)
