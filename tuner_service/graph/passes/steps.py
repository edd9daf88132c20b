"""Elementwise nodes as the steps of a problem."""

from math import prod

import numpy as np

from tuner_service.problem import Conv, Operand, Step, layouts

from ..graph import Array, Node, Value, constant
from ..ops import Activation, Elementwise
from ..rules.arithmetic import shortest


def step_of(node: Node, x: Value, operand: Operand) -> tuple[Step, Value | None] | None:
    """What the node does to `x`, which holds the operand, and the tensor that it does it with."""
    if isinstance(node.op, Activation):
        return node.op.step, None
    if not isinstance(node.op, Elementwise) or len(node.inputs) != 2:
        return None
    kind, other = node.op.kind, node.inputs[node.inputs[0] is x]
    if other is x or x.shape != node.output.shape:
        return None
    if kind in ("sub", "div", "prelu") and node.inputs[0] is not x:
        return None
    if kind == "sub" and other.data is not None:
        kind, other = "add", constant(-wide(other.data), other.dtype)
    if kind == "div" and other.scalar and _has_inverse(other.scalar):
        return Step("scale", value=shortest(1 / other.scalar)), None
    if kind == "mul" and other.scalar is not None:
        return Step("scale", value=shortest(other.scalar)), None
    axis = operand.layout.index("C")
    channels = operand.shape[axis]
    if other.data is not None and other.size == 1:
        other = constant(np.broadcast_to(other.data.reshape(1), [channels]))
    elif not _along(other, x, channels, prod(operand.shape[axis + 1 :])):
        if kind == "mul" and _is_a_gate(other, x, operand):
            return Step("gate"), other
        return (Step("residual"), other) if kind == "add" and other.shape == x.shape else None
    elif other.data is not None:
        other = constant(other.data.reshape(channels))
    step = {"add": Step("bias"), "mul": Step("scale"), "prelu": Step("prelu")}.get(kind)
    return (step, other) if step else None


def _is_a_gate(small: Value, full: Value, operand: Operand) -> bool:
    """Whether it has a factor for each image and channel, as a squeeze-and-excitation has."""
    batch, *_, channels = operand.shape
    ends = batch, *[1] * (len(full.shape) - 2), channels
    in_order = operand.layout[0] + operand.layout[-1] == "NC" and len(full.shape) > 2
    return in_order and small.shape == ends and (full.shape[0], full.shape[-1]) == (batch, channels)


def _has_inverse(divisor: float) -> bool:
    """Whether the product with its inverse in f32 keeps every exact quotient exact."""
    return abs(float(np.float32(1 / divisor)) * divisor - 1) <= 2**-25


def _along(small: Value, full: Value, channels: int, inner: int) -> bool:
    """Whether `small` has an element for each channel, which are `inner` apart in `full`."""
    axes = [axis for axis, size in enumerate(small.shape) if size != 1]
    if not axes:
        return channels == 1
    span, after = full.shape[axes[0] : axes[-1] + 1], full.shape[axes[-1] + 1 :]
    return (small.size, prod(span), prod(after)) == (channels, channels, inner)


def wide(data: Array | float) -> Array:
    return np.asarray(data, np.float32)


def scaled_filter(conv: Conv, data: Array, factor: Array) -> Array:
    """Each of the result's channels by its factor."""
    layout, sizes = layouts.with_group(conv.filter_layout), conv.sizes("w")
    made = "O" if conv.direction == "fwd" else "I"
    if factor.size > 1:
        factor = factor.reshape(conv.groups, sizes[made])
        factor = factor if layout.index("G") < layout.index(made) else factor.T
        factor = factor.reshape([sizes[axis] if axis in ("G", made) else 1 for axis in layout])
    scaled: Array = wide(data).reshape([sizes[axis] for axis in layout]) * factor
    return scaled.reshape(conv.shape("w"))
