"""Quantization as plain arithmetic, where it has a form that no kernel of bytes takes."""

from collections.abc import Sequence
from typing import Any

from tuner_service.problem.dtypes import INTEGER_RANGE

from ..builder import Lowering
from ..tensors import DTYPE_NAMES, Builder, Refusal, Tensor

_RANGES = {**INTEGER_RANGE, "i16": (-(2**15), 2**15 - 1)}


def _spread(values: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """A scale or a zero point, so that it broadcasts against the tensor."""
    if values.size == 1:
        return values.reshape([])
    if block:
        return values.take(x.out.arange(x.shape[axis]) / block, x.axis(axis))
    return values.trailed(x.rank - x.axis(axis) - 1)


def quantize(
    out: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` is for floats of 8 bits, which are refused."""
    dtype = zero.dtype if zero else DTYPE_NAMES.get(output_dtype, "u8")
    if dtype not in _RANGES:
        raise Refusal(f"tensors of {dtype} are not supported")
    steps = out("Round", x.cast(scale.dtype) / _spread(scale, x, axis, block_size)).cast("f32")
    steps = steps + _spread(zero.cast("f32"), x, axis, block_size) if zero else steps
    return steps.clip(*_RANGES[dtype]).cast("i32").cast(dtype)


def dequantize(
    out: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = x.cast("f32")
    steps = steps - _spread(zero.cast("f32"), x, axis, block_size) if zero else steps
    real = steps * _spread(scale.cast("f32"), x, axis, block_size)
    return real.cast(DTYPE_NAMES.get(output_dtype, scale.dtype))


def dynamic_quantize(out: Builder, x: Tensor) -> list[Tensor]:
    # The last axis goes last, so that the long reduction runs on vectors.
    low, high = (
        out(kind, x.reduce(kind, range(x.rank - 1)).reduce(kind, [0] * bool(x.rank)), 0)
        for kind in ("Min", "Max")
    )
    scale = high.equals(low).where(1, (high - low) / 255)
    zero = out("Round", (-low / scale).clip(0, 255)).cast("i32").cast("u8")
    return [quantize(out, x, scale, zero), scale, zero]


def centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return x.cast("i32") - zero.cast("i32") if zero else x.cast("i32")


def _by_row(values: Tensor) -> Tensor:
    return values.trailed(1) if values.rank == 1 and values.size != 1 else values


def integer_product(
    out: Builder, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return centred(x, x_zero and _by_row(x_zero)) @ centred(w, w_zero)


def _requantized(sums: Tensor, unit: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    steps = sums.cast("f32") * (unit.cast("f32") / scale.cast("f32"))
    return quantize(sums.out, steps, sums.out.tensor(1.0), zero)


def linear_product(out: Builder, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = inputs
    sums = out("MatMulInteger", x, w, x_zero, w_zero)
    return _requantized(sums, _by_row(x_scale).cast("f32") * w_scale.cast("f32"), scale, zero)


def linear_convolution(
    out: Builder, *inputs: Tensor, kernel_shape: Sequence[int] = (), group: int = 1, **window: Any
) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    if (zeros := w_zero.constant) is not None and zeros.min() == zeros.max():
        w_zero = out.tensor(zeros.flat[0])
    sums = out("ConvInteger", x, w, x_zero, w_zero, group=group, **window)
    sums = sums + bias[0].trailed(x.rank - 2) if bias else sums
    return _requantized(sums, x_scale * _spread(w_scale, sums, 1, 0), scale, zero)


OPS: dict[str, Lowering] = {
    "QuantizeLinear": quantize,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamic_quantize,
    "MatMulInteger": integer_product,
    "QLinearMatMul": linear_product,
    "QLinearConv": linear_convolution,
}
