"""Seeded operations of ragged sizes, each with its inputs and NumPy's result."""

from itertools import product
from math import prod

import numpy as np

from tuner_service.graph import ops


def _normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def _sizes(rng, count, low, high):
    return tuple(map(int, rng.integers(low, high + 1, count)))


def _softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def pool(rng, kind, rank, channels, counts_padding=False):
    source, window = _sizes(rng, rank, 7, 12), _sizes(rng, rank, 2, 3)
    stride, dilation = _sizes(rng, rank, 1, 3), _sizes(rng, rank, 1, 2)
    before, after = _sizes(rng, rank, 0, 1), _sizes(rng, rank, 0, 1)
    # Rounded up, as long as the last window starts on the source.
    result = tuple(
        min(-(-(n + b + a - (k - 1) * d - 1) // s), (n + b - 1) // s) + 1
        for n, k, s, d, b, a in zip(source, window, stride, dilation, before, after, strict=True)
    )
    x, y = _normal(rng, 2, *source, channels) - 2, np.zeros((2, *result, channels))
    for place in np.ndindex(result):
        axes = zip(place, stride, before, dilation, window, strict=True)
        taps = np.array(list(product(*(p * s - b + d * np.arange(k) for p, s, b, d, k in axes))))
        inside = taps[((taps >= 0) & (taps < source)).all(1)]
        count = (taps < np.add(source, after)).all(1).sum() if counts_padding else len(inside)
        seen = x[:, *inside.T]
        y[:, *place] = seen.max(1) if kind == "max" else seen.sum(1) / count
    lists = [(1, *each, 1) for each in (window, stride, dilation)]
    lists += [(0, *each, 0) for each in (before, after)]
    return ops.Pool(kind, *lists, counts_padding), [x], y


def mean(rng, *shape):
    x = _normal(rng, *shape) + 1
    return ops.Mean((1,)), [x], x.mean(1, np.float64, keepdims=True)


def _standard(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-2)


def layer_norm(rng, rows, width):
    x, (scale, bias) = _normal(rng, rows, width) + 30, _normal(rng, 2, 1, width)
    return ops.Normalize((1,), 1e-2), [x, scale, bias], _standard(x, 1) * scale + bias


def group_norm(rng, pixels, channels, groups):
    x = _normal(rng, 2, pixels, groups, channels // groups) + 5
    scale, bias = _normal(rng, 2, 1, 1, *x.shape[2:])
    return ops.Normalize((1, 3), 1e-2), [x, scale, bias], _standard(x, (1, 3)) * scale + bias


def softmax(rng, *shape):
    x = 5 * _normal(rng, *shape) - 200
    x[0, 0] = -np.inf
    return ops.Softmax((1,)), [x], _softmax(x, 1)


def transpose(rng, shape, order):
    x = _normal(rng, *shape)
    return ops.Transpose(order), [x], x.transpose(order)


def resize(rng, source, result, channels, taps):
    x = y = _normal(rng, 2, *source, channels)
    tables = []
    for axis, (size, count) in enumerate(zip(source, result, strict=True)):
        matrix = np.zeros((count, size))
        for row in matrix:
            row[rng.permutation(size)[:taps]] = 1 - rng.random(taps) * (taps > 1)
        tables.append((np.nonzero(matrix)[1], matrix[matrix != 0].astype(np.float32)))
        y = np.moveaxis(np.tensordot(matrix, y, (1, axis + 1)), 0, axis + 1)
    op = ops.Resample((0, *[taps] * len(source), 0), (0, *range(len(source)), 0), taps == 1)
    indices, weights = zip(*tables, strict=True)
    return op, [x, *indices, *weights[: 2 * (taps > 1)]], y


def attention(rng, heads, queries, keys, depth, value_depth, mask_shape=None):
    """Queries, values and results have their tokens ahead of their heads."""
    q, k = _normal(rng, 2, queries, heads, depth), _normal(rng, 2, heads, depth, keys)
    v = _normal(rng, 2, keys, heads, value_depth)
    inputs, scores = [q, k, v], 0.4 * (q.swapaxes(1, 2) @ k)
    if mask_shape:
        inputs.append(_normal(rng, *mask_shape))
        inputs[3][..., : keys // 2] = -np.inf
        # With a whole row this low, every key counts the same.
        inputs[3].reshape(prod(mask_shape[:-1]), keys)[-1] = np.finfo(np.float32).min
        scores = scores + inputs[3]
    y = np.ascontiguousarray((_softmax(scores) @ v.swapaxes(1, 2)).swapaxes(1, 2))
    plain, swapped, masks = (0, 1, 2, 3), (0, 2, 1, 3), len(inputs) - 3
    orders = (swapped, plain, swapped, *[plain] * masks, swapped)
    return ops.Attention(0.4, orders, (False,) * masks, False), inputs, y
