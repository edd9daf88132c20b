"""ONNX's elementwise nodes, norms and pools, on floats. A rule gives None to leave its node."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from tuner_service.importers import geometry
from tuner_service.problem import ProblemError, Step

from .graph import DTYPES, Builder, Node, Value, constant
from .ops import Activation, Foreign, Mean, Normalize, Pool, Softmax

ELEMENTWISE = {name: name.lower() for name in ("Add", "Sub", "Mul", "Div")}
ELEMENTWISE |= {name: name.lower() for name in ("Neg", "Abs", "Sqrt", "Exp", "Erf")}
VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}
ACTIVATIONS = {
    "Relu": Step("relu"),
    "Sigmoid": Step("sigmoid"),
    "Tanh": Step("tanh"),
    "HardSwish": Step("hardswish"),
    "Gelu": Step("gelu"),
    "LeakyRelu": Step("leaky_relu", alpha=0.01),
    "Elu": Step("elu", alpha=1.0),
    "HardSigmoid": Step("hardsigmoid", alpha=0.2),
}


def shortest(number: float) -> float:
    """The same f32 in its fewest digits, as a user would write it in a problem."""
    return float(str(np.float32(number)))


def _activated(out: Builder, x: Value, step: Step) -> Value | None:
    try:
        step.check("", x.dtype)
    except ProblemError:
        return None
    return out.add(Activation(step), [x], x.shape)


def elementwise(out: Builder, node: Node, op: Foreign) -> Value:
    return out.elementwise(ELEMENTWISE[op.type], *node.inputs)


def variadic(out: Builder, node: Node, op: Foreign) -> Value:
    return reduce(lambda a, b: out.elementwise(VARIADIC[op.type], a, b), node.inputs)


def power(out: Builder, node: Node, op: Foreign) -> Value | None:
    x, exponent = node.inputs
    if node.output.shape != x.shape:
        return None
    if exponent.scalar == 0.5:
        return out.elementwise("sqrt", x)
    if exponent.scalar not in (1, 2, 3):
        return None
    return reduce(lambda a, b: out.elementwise("mul", a, b), [x] * int(exponent.scalar or 0))


def activation(out: Builder, node: Node, op: Foreign) -> Value | None:
    step = ACTIVATIONS[op.type]
    if op.attributes.get("beta", 0.5) != 0.5:
        return None
    if op.attributes.get("approximate") == "tanh":
        step = Step("gelu_tanh")
    if step.alpha is not None:
        step = replace(step, alpha=shortest(op.attributes.get("alpha", step.alpha)))
    return _activated(out, node.inputs[0], step)


def clip(out: Builder, node: Node, op: Foreign) -> Value | None:
    bounds: list[float | None] = []
    for value, endless in zip(op.placed(node.inputs, 3)[1:], (-math.inf, math.inf), strict=True):
        if (bound := value.scalar if value else endless) is None:
            return None
        bounds.append(None if bound * math.copysign(1, endless) > 3.4e38 else shortest(bound))
    step = Step("relu") if bounds == [0, None] else Step("clamp", min=bounds[0], max=bounds[1])
    return node.inputs[0] if bounds == [None, None] else _activated(out, node.inputs[0], step)


def prelu(out: Builder, node: Node, op: Foreign) -> Value | None:
    x, slope = node.inputs
    if slope.scalar is not None:
        return _activated(out, x, Step("leaky_relu", alpha=shortest(slope.scalar)))
    zero = constant(0, x.dtype)
    below = out.elementwise("mul", out.elementwise("minimum", x, zero), slope)
    return out.elementwise("add", out.elementwise("maximum", x, zero), below)


def batch_norm(out: Builder, node: Node, op: Foreign) -> Value | None:
    x, *others = node.inputs
    arrays = [value.data.astype(np.float64) for value in others if value.data is not None]
    if len(arrays) < 4 or op.attributes.get("training_mode"):
        return None
    scale, bias, mean, variance = (a.reshape(-1, *[1] * (len(x.shape) - 2)) for a in arrays)
    factor = scale / np.sqrt(variance + op.attributes.get("epsilon", 1e-5))
    scaled = out.elementwise("mul", x, constant(factor, x.dtype))
    return out.elementwise("add", scaled, constant(bias - mean * factor, x.dtype))


def norm(out: Builder, node: Node, op: Foreign) -> Value | None:
    x, scale = node.inputs[:2]
    bias = node.inputs[2] if node.inputs[2:] else constant(np.zeros(scale.shape, DTYPES[x.dtype]))
    rank, first = len(x.shape), op.attributes.get("axis", -1) % len(x.shape)
    if op.type == "InstanceNormalization":
        scale, bias = (out.reshape(v, (v.size, *[1] * (rank - 2))) for v in (scale, bias))
        first = 2
    kind = Normalize(tuple(range(first, rank)), op.attributes.get("epsilon", 1e-5))
    return out.add(kind, [x, out.with_rank(scale, rank), out.with_rank(bias, rank)], x.shape)


def group_norm(out: Builder, node: Node, op: Foreign) -> Value:
    """Before opset 21, its scale and bias are those of the groups."""
    x, groups = node.inputs[0], op.attributes["num_groups"]
    split = (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    ones = [1] * len(x.shape[2:])
    affine = [out.reshape(v, [1, groups, v.size // groups, *ones]) for v in node.inputs[1:]]
    kind = Normalize(tuple(range(2, len(split))), op.attributes.get("epsilon", 1e-5))
    return out.reshape(out.add(kind, [out.reshape(x, split), *affine], split), x.shape)


def softmax(out: Builder, node: Node, op: Foreign) -> Value:
    (x,) = node.inputs
    return out.add(Softmax((op.attributes.get("axis", -1) % len(x.shape),)), [x], x.shape)


def pool(out: Builder, node: Node, op: Foreign) -> Value | None:
    x, given = node.inputs[0], op.attributes
    size, shape = x.shape[2:], node.output.shape
    rank, window = len(size), tuple(given.get("kernel_shape", size))
    stride, dilation = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    mode = given.get("auto_pad", "NOTSET")
    pads = given.get("pads", [0] * 2 * rank) if mode in ("", "NOTSET") else [0] * 2 * rank
    if mode.startswith("SAME"):
        fields = {"input_size": size, "kernel_size": window, "stride": stride, "dilation": dilation}
        totals = geometry.same_padding(fields)
        sides = geometry.split_padding(totals, extra_right=mode == "SAME_UPPER")
        pads = sides["pad_left"] + sides["pad_right"]
    is_average = op.type == "AveragePool"
    if is_average and window == size and not any(pads) and set(dilation) == {1}:
        return out.add(Mean(tuple(range(2, rank + 2))), [x], shape)
    if min(pads) < 0:
        return None
    lists = (1, 1, *window), (1, 1, *stride), (1, 1, *dilation)
    padding = (0, 0, *pads[:rank]), (0, 0, *pads[rank:])
    counts = bool(given.get("count_include_pad"))
    return out.add(Pool("average" if is_average else "max", *lists, *padding, counts), [x], shape)
