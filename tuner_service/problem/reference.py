"""What a problem computes, in NumPy alone. It shares no formulation with the emitted MLIR."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import erf, prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import layouts
from .conv import Conv
from .description import Operand, Role
from .dtypes import INTEGER_RANGE, is_integer
from .steps import GELU_CUBE, GELU_SLOPE, ROUNDING_RANGE, Step

Array = NDArray[Any]

_ERF_NODES = np.linspace(-6, 6, 2**16 + 1)


def reference(conv: Conv, arguments: Sequence[Array]) -> Array:
    """Arguments and result hold values: floats as float32, integers as int32."""
    return finish(conv, sums(conv, arguments), arguments)


def sums(conv: Conv, arguments: Sequence[Array]) -> Array:
    """The result before its epilogue and rounding, in float64."""
    extras = iter(arguments[2:])
    given = {
        operand.role: _steps(operand, values, extras)
        for operand, values in zip(conv.operands[:2], arguments, strict=False)
    }
    return _sparse(conv, given) if conv.blocks else _dense(conv, given)


def finish(
    conv: Conv, totals: Array, arguments: Sequence[Array], leans: tuple[float, float] = (0, 0)
) -> Array:
    """`leans` shift the rounding of ties: in the earlier `quantize` ops, and in the last."""
    result = conv.operands[2]
    count = sum(step.tensor is not None for step in result.steps)
    if is_integer(conv.dtype):
        totals = totals.astype(np.int64).astype(np.int32)
    return _steps(result, totals, iter(arguments[len(arguments) - count :]), leans)


def round_to(values: Array, dtype: str) -> Array:
    """The nearest values of a type. Integers saturate."""
    if is_integer(dtype):
        return np.asarray(np.clip(values, *INTEGER_RANGE[dtype]), np.int32)
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(values, np.float32)
        if dtype == "f16":
            return values.astype(np.float16).astype(np.float32)
    if dtype == "bf16":
        bits = values.view(np.uint32)
        nearest_even: Array = (bits + 0x7FFF + (bits >> 16 & 1)) & np.uint32(0xFFFF0000)
        return nearest_even.view(np.float32)
    return values


def _steps(
    operand: Operand, values: Array, extras: Iterator[Array], leans: tuple[float, float] = (0, 0)
) -> Array:
    steps, wide = list(operand.steps), np.int32 if operand.computed_in == "i32" else np.float32
    if operand.has("zero_point"):
        return np.asarray(values - _spread(operand, steps[0], next(extras)))
    if operand.has("integer_bias"):
        values = values + _spread(operand, steps.pop(0), next(extras))
    values = values.astype(wide, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        for count, step in enumerate(steps, 1):
            if not step.tensor:
                values = _constant_step(step, values)
                continue
            other = _spread(operand, step, next(extras)).astype(wide, copy=False)
            if step.op == "quantize":
                whole = np.rint(values + leans[count == len(steps)])
                values = np.clip(whole + other, *INTEGER_RANGE[operand.dtype])
            elif step.op == "prelu":
                values = np.where(values < 0, values * other, values)
            else:
                values = values * other if step.op in ("scale", "gate") else values + other
    return round_to(values, operand.dtype)


def _spread(operand: Operand, step: Step, given: Array) -> Array:
    axes = operand.step_axes(step)
    shape = [operand.shape[axis] for axis in axes] + [1] * (len(operand.shape) - len(axes))
    return np.moveaxis(given.reshape(shape), range(len(axes)), axes)


def _constant_step(step: Step, values: Array) -> Array:
    if step.is_activation:
        return activate(step, values)
    if step.value is not None:
        return _scaled(values, step.value)
    if step.alpha is not None:
        return np.where(values < 0, _scaled(values, step.alpha), values)
    low, high = (None if bound is None else values.dtype.type(bound) for bound in step.bounds)
    return np.asarray(np.clip(values, low, high))


def activate(step: Step, values: Array) -> Array:
    x, alpha = values.astype(np.float64), step.alpha or 0
    forms: dict[str, Callable[[], Array]] = {
        "sigmoid": lambda: _sigmoid(x),
        "silu": lambda: x * _sigmoid(x),
        "tanh": lambda: np.tanh(x),
        "gelu": lambda: x / 2 * (1 + _erf(x / sqrt(2))),
        "gelu_tanh": lambda: x / 2 * (1 + np.tanh(GELU_SLOPE * (x + GELU_CUBE * x * x * x))),
        "hardsigmoid": lambda: np.clip(alpha * x + 0.5, 0, 1),
        "hardswish": lambda: x * np.clip(x / 6 + 0.5, 0, 1),
        "elu": lambda: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
    }
    return forms[step.op]().astype(np.float32)


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def _erf(x: Array) -> Array:
    """NumPy has none. Between these nodes a straight line is within 1e-8."""
    table = np.fromiter(map(erf, _ERF_NODES), np.float64)
    place = (np.clip(np.nan_to_num(x), -6, 6) + 6) * (2**16 / 12)
    below = np.minimum(place.astype(np.int32), 2**16 - 1)
    return np.asarray(table[below] + (place - below) * np.diff(table)[below])


def _scaled(values: Array, factor: float) -> Array:
    scaled = values.astype(np.float32) * np.float32(factor)
    if values.dtype == np.float32:
        return scaled
    return np.asarray(np.clip(np.rint(scaled), *ROUNDING_RANGE), np.int32)


def _order(conv: Conv, role: Role) -> str:
    spatial = layouts.spatial_axes(conv.rank)
    return spatial + "GIO" if role == "w" else f"GN{spatial}C"


def _standard(layout: str, order: str, sizes: dict[str, int], values: Array) -> Array:
    layout = layouts.with_group(layout)
    values = values.reshape([sizes[axis] for axis in layout])
    return values.transpose([layout.index(axis) for axis in order])


def _views(conv: Conv, given: dict[Role, Array]) -> tuple[dict[Role, Array], Array]:
    """All three tensors in a fixed axis order, and the zeroed result that one is a view of."""
    result = conv.operands[2]
    totals = np.zeros(result.shape)
    return {
        role: values
        if role == "w" and conv.blocks
        else _standard(conv.layout(role), _order(conv, role), conv.sizes(role), values)
        for role, values in (given | {result.role: totals}).items()
    }, totals


def _dense(conv: Conv, given: dict[Role, Array]) -> Array:
    views, totals = _views(conv, given)
    views[conv.operands[2].role][...] = _correlate(conv, views["x"], views["w"], views["y"])
    return totals


def _sparse(conv: Conv, given: dict[Role, Array]) -> Array:
    views, totals = _views(conv, given)
    start = 0
    for block in conv.blocks:
        sizes = conv.sizes("w") | {"I": len(block.inputs), "O": len(block.outputs)}
        flat = views["w"][start : (start := start + prod(sizes.values()))]
        w = _standard(conv.filter_layout, _order(conv, "w"), sizes, flat)
        inputs, outputs = list(block.inputs), list(block.outputs)
        part = _correlate(conv, views["x"][..., inputs], w, views["y"][..., outputs])
        if conv.direction == "fwd":
            views["y"][..., outputs] += part
        elif conv.direction == "dgrad":
            views["x"][..., inputs] += part
        else:
            w[...] = part
    return totals


def _correlate(conv: Conv, x: Array, w: Array, y: Array) -> Array:
    """One matrix product per tap. Of the tensor that it computes, it reads only the shape."""
    x, w, y = (np.array(each, np.float64, order="C") for each in (x, w, y))
    result = {"fwd": y, "dgrad": x, "wgrad": w}[conv.direction]
    result[...] = 0
    for tap in product(*map(range, conv.kernel_size)):
        boxes = [_overlap(conv, axis, position) for axis, position in enumerate(tap)]
        xs = x[:, :, *(box[0] for box in boxes)]
        ys = y[:, :, *(box[1] for box in boxes)]
        if not ys.size:
            continue
        if conv.direction == "fwd":
            ys += (_rows(xs) @ w[tap]).reshape(ys.shape)
        elif conv.direction == "dgrad":
            xs += (_rows(ys) @ w[tap].mT).reshape(xs.shape)
        else:
            w[tap] = _rows(xs).mT @ _rows(ys)
    return result


def _rows(values: Array) -> Array:
    return values.reshape(values.shape[0], -1, values.shape[-1])


def _overlap(conv: Conv, axis: int, tap: int) -> tuple[slice, slice]:
    """The positions of x and of y that one tap joins, leaving out the padding."""
    stride, shift = conv.stride[axis], tap * conv.dilation[axis] - conv.pad_left[axis]
    first = max(-(shift // stride), 0)
    end = max(min((conv.input_size[axis] - 1 - shift) // stride + 1, conv.output_size[axis]), first)
    return slice(first * stride + shift, end * stride + shift, stride), slice(first, end)
