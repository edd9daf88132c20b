"""ONNX's elementwise nodes and norms, on floats. A rule gives None to leave its node."""

from dataclasses import replace
from typing import Any

import numpy as np

from tuner_service.problem import ProblemError, Step
from tuner_service.problem.sizes import is_static

from ..graph import DTYPES, FLOATS, Builder, Node, Value, constant
from ..onnx.forms import Form, Rules, each
from ..onnx.geometry import repeats_plainly
from ..onnx.iree_forms import IREE, broadcasts
from ..onnx.tensors import Call
from ..ops import Activation, Foreign, Normalize, Softmax

ELEMENTWISE = {name: name.lower() for name in ("Add", "Sub", "Mul", "Div")}
ELEMENTWISE |= {name: name.lower() for name in ("Neg", "Abs", "Sqrt", "Exp", "Erf", "Sin", "Cos")}
ELEMENTWISE |= {"Max": "maximum", "Min": "minimum", "PRelu": "prelu"}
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
_LARGEST = 3.4028234e38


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


def activation(out: Builder, node: Node, op: Foreign) -> Value | None:
    step = ACTIVATIONS[op.type]
    if op.attributes.get("beta", 0.5) != 0.5:
        return None
    if op.attributes.get("approximate") == "tanh":
        step = Step("gelu_tanh")
    if step.alpha is not None:
        step = replace(step, alpha=shortest(op.attributes.get("alpha", step.alpha)))
    return _activated(out, node.inputs[0], step)


def _has_finite_slopes(call: Call) -> bool:
    """A single one is lowered to a leaky ReLU."""
    slopes = call.given[1].constant
    several = slopes is not None and slopes.size > 1 and np.isfinite(slopes).all()
    return broadcasts(call) and bool(several)


def _is_a_clamp(call: Call) -> bool:
    bounds = [each.scalar for each in call.given[1:]]
    return bool(bounds) and bounds == sorted(bounds) and all(abs(b) <= _LARGEST for b in bounds)


def clip(out: Builder, node: Node, op: Foreign) -> Value | None:
    bounds = op.placed(node.inputs, 3)[1:]
    low, high = (None if each is None else shortest(each.scalar or 0) for each in bounds)
    step = Step("relu") if (low, high) == (0, None) else Step("clamp", min=low, max=high)
    return _activated(out, node.inputs[0], step)


def _has_fixed_channels(call: Call) -> bool:
    x, *affine = call.given
    first = call.attributes.get("axis", -1)
    channels = x.shape[first:] if call.op == "LayerNormalization" else x.shape[1:2]
    if call.op == "LayerNormalization" and not all(
        repeats_plainly(t.shape, x.shape) for t in affine
    ):
        return False
    return is_static(channels) and all(each.is_static for each in affine)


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


def _in_any_float(ops: str, rule: Any) -> Rules:
    return {op: (replace(IREE[op], types=FLOATS), rule) for op in ops.split()}


RULES: Rules = {
    **_in_any_float("Add Sub Mul Div Neg Abs Sqrt Exp Erf", elementwise),
    "PRelu": (Form(FLOATS, 2, constant=[1], holds=_has_finite_slopes), elementwise),
    **each("Sin Cos", (Form(FLOATS), elementwise)),
    **each(
        "Max Min",
        (
            Form(FLOATS, 2, holds=lambda call: len(call.inputs) == 2 and broadcasts(call)),
            elementwise,
        ),
    ),
    **_in_any_float("Relu Sigmoid Tanh HardSwish Gelu", activation),
    **each("LeakyRelu Elu HardSigmoid", (Form(FLOATS, 1, ["alpha"]), activation)),
    "Clip": (Form(FLOATS, 3, constant=[1, 2], holds=_is_a_clamp), clip),
    "InstanceNormalization": (Form(FLOATS, 3, ["epsilon"], holds=_has_fixed_channels), norm),
    "LayerNormalization": (Form(FLOATS, 3, ["epsilon", "axis"], holds=_has_fixed_channels), norm),
    "GroupNormalization": (
        Form(FLOATS, 3, ["epsilon", "num_groups"], holds=_has_fixed_channels),
        group_norm,
    ),
    **_in_any_float("Softmax", softmax),
}
