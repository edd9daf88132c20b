"""What a graph computes, in NumPy."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from tests.graph.sketch import run
from tuner_service.graph import ops
from tuner_service.graph.graph import DTYPES
from tuner_service.graph.reading import alone
from tuner_service.problem.reference import activate, reference
from tuner_service.problem.shapes import extent
from tuner_service.problem.sizes import Size, value_at

_ELEMENTWISE = {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}
_ELEMENTWISE["erf"] = np.vectorize(math.erf)


def interpret(graph, arguments):
    known, sizes = dict(zip(graph.inputs, arguments, strict=True)), {}

    def at(value):
        """With the sizes of this call."""
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(at, value))
        return value_at(value, sizes) if isinstance(value, Size) else value

    for node in graph.nodes:
        inputs = [known.get(value, value.data) for value in node.inputs]
        op = replace(node.op, **{name: at(value) for name, value in vars(node.op).items()})
        if isinstance(op, ops.ReadSize):
            sizes[op.unknown] = int((inputs[0].shape if op.of_axis else inputs[0].flat)[op.place])
        elif isinstance(op, ops.Require):
            assert op.flag, op.message
        elif isinstance(op, ops.Foreign):
            model = alone(op, node.inputs, node.outputs)
            given = (known[value] for value in node.inputs if value.data is None)
            results = run(model, {i.name: x for i, x in zip(model.graph.input, given, strict=True)})
            known.update(zip(node.outputs, results, strict=True))
        else:
            with np.errstate(all="ignore"):
                result = _result(op, shape := at(node.output.shape), *inputs)
                known[node.output] = np.asarray(result, DTYPES[node.output.dtype])
            assert known[node.output].shape == shape, node
    return [known.get(value, value.data) for value in graph.outputs]


def _layer(op, arguments):
    conv = op.conv
    if op.extents:
        batch, size, count = op.extents
        spans = map(extent, conv.kernel_size, conv.dilation)
        sides = zip(count, conv.stride, spans, size, conv.pad_left, strict=True)
        right = tuple(max((n - 1) * s + span - x - left, 0) for n, s, span, x, left in sides)
        conv = replace(conv, batch=batch, input_size=size, pad_right=right)
    pairs = zip(arguments, conv.arguments, strict=True)
    return reference(conv, [a.reshape(own) for a, (own, _) in pairs])


def _result(op, shape, x=None, *rest):
    match op:
        case ops.Layer():
            return _layer(op, (x, *rest)).reshape(shape)
        case ops.Product():
            return x @ rest[0]
        case ops.Expand():
            return np.broadcast_to(x, shape)
        case ops.Range(start, step):
            return start + step * np.arange(*shape)
        case ops.FromSizes(elements):
            return np.reshape(elements, shape)
        case ops.Cast():
            return x
        case ops.Elementwise("prelu"):
            return np.where(x < 0, x * rest[0], x)
        case ops.Elementwise(kind):
            assert all(each.ndim == len(shape) for each in (x, *rest))
            return (_ELEMENTWISE.get(kind) or getattr(np, kind))(x, *rest)
        case ops.Activation(step) if step.is_activation:
            return activate(step, x)
        case ops.Activation(step):
            return np.where(x < 0, x * step.alpha, x) if step.alpha else np.clip(x, *step.bounds)
        case ops.Sum(axes):
            return x.sum(axes, keepdims=True)
        case ops.Mean(axes):
            return x.mean(axes, keepdims=True)
        case ops.Softmax(axes):
            powers = np.exp(x - x.max(axes, keepdims=True))
            return powers / powers.sum(axes, keepdims=True)
        case ops.Attention(scale, orders, fills, zeroes_nans):
            q, k, v, *masks = (a.transpose(np.argsort(o)) for a, o in zip((x, *rest), orders))  # noqa: B905
            scores = scale * (q @ k)
            for mask, fill in zip(masks, fills, strict=True):
                scores = np.where(mask < 0, mask, scores) if fill else scores + mask
            weights = _result(ops.Softmax((3,)), (), scores)
            weights = np.nan_to_num(weights) if zeroes_nans else weights
            return (weights @ v).transpose(orders[-1])
        case ops.Normalize(axes, epsilon):
            spread = np.sqrt(x.var(axes, keepdims=True) + epsilon)
            return (x - x.mean(axes, keepdims=True)) / spread * rest[0] + rest[1]
        case ops.Concat(axes):
            return np.concatenate((x, *rest), *axes)
        case ops.Transpose(order):
            return x.transpose(order)
        case ops.Reshape():
            return x.reshape(shape)
        case ops.Slice(start, step):
            return x[tuple(map(slice, start, [None] * x.ndim, step))][tuple(map(slice, shape))]
        case ops.Pad(before, after, value):
            return np.pad(x, list(zip(before, after, strict=True)), constant_values=value)
        case ops.Resample(taps, tables, copies):
            for axis in np.flatnonzero(taps):
                indices = rest[tables[axis]].reshape(-1, taps[axis])
                terms = np.moveaxis(x, axis, -1)[..., indices]
                weights = (
                    1 if copies else rest[len(rest) // 2 + tables[axis]].reshape(indices.shape)
                )
                x = np.moveaxis((terms * weights).sum(-1), -1, axis)
            return x
        case ops.Pool():
            return _pool(op, shape, x)
    raise NotImplementedError(op)


def _pool(op, shape, x):
    """A NaN is no part of a window."""
    sides = list(zip(op.before, op.after, strict=True))
    x = np.pad(x, sides, constant_values=0 if op.counts_padding else np.nan)
    x = np.pad(x, [(0, step) for step in op.stride], constant_values=np.nan)
    taps = []
    for tap in product(*map(range, op.window)):
        part = x[tuple(map(slice, np.multiply(tap, op.dilation), [None] * x.ndim, op.stride))]
        taps.append(part[tuple(map(slice, shape))])
    return (np.nanmax if op.kind == "max" else np.nanmean)(taps, 0)
