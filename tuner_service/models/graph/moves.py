"""ONNX's nodes that move elements. A rule gives None to leave its node."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .graph import FLOATS, Array, Builder, Node, Value
from .ops import Concat, Foreign, Pad, Resample, Slice


def view(out: Builder, node: Node, op: Foreign) -> Value:
    return out.reshape(node.inputs[0], node.output.shape)


def idle(out: Builder, node: Node, op: Foreign) -> Value | None:
    """A cast to the same type, an expansion to the same size, or a dropout outside training."""
    x, result = node.inputs[0], node.output
    training = op.placed(node.inputs, 3)[2] if op.type == "Dropout" else None
    same = (x.size, x.dtype) == (result.size, result.dtype)
    return view(out, node, op) if same and (not training or training.scalar == 0) else None


def transpose(out: Builder, node: Node, op: Foreign) -> Value:
    (x,) = node.inputs
    return out.transpose(x, op.attributes.get("perm", range(len(x.shape))[::-1]))


def concat(out: Builder, node: Node, op: Foreign) -> Value:
    parts, shape = [value for value in node.inputs if value.size], node.output.shape
    kind = Concat((op.attributes["axis"] % len(shape),))
    return out.add(kind, parts, shape) if parts[1:] else parts[0]


def split(out: Builder, node: Node, op: Foreign) -> list[Value]:
    x = node.inputs[0]
    axis = op.attributes.get("axis", 0) % len(x.shape)
    ends = [0, *accumulate(part.shape[axis] for part in node.outputs)]
    return [taken(out, x, {axis: range(*ends[i : i + 2])}) for i in range(len(node.outputs))]


def slice_(out: Builder, node: Node, op: Foreign) -> Value | None:
    if (lists := _lists(node, op, 5)) is None:
        return None
    x, (starts, ends, axes, steps) = node.inputs[0], lists
    bounds = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    places = {a % len(x.shape): range(x.shape[a])[slice(*part)] for a, *part in bounds}
    result = taken(out, x, places)
    return result if result.shape == node.output.shape else None


def gather(out: Builder, node: Node, op: Foreign) -> Value | None:
    """Of one place."""
    x, index = node.inputs
    axis = op.attributes.get("axis", 0) % len(x.shape)
    if index.scalar is None or not -x.shape[axis] <= index.scalar < x.shape[axis]:
        return None
    at = int(index.scalar) % x.shape[axis]
    return out.reshape(taken(out, x, {axis: range(at, at + 1)}), node.output.shape)


def pad(out: Builder, node: Node, op: Foreign) -> Value | None:
    if (lists := _lists(node, op, 4)) is None:
        return None
    x, (pads, value, axes) = node.inputs[0], lists
    rank, mode = len(x.shape), op.attributes.get("mode", "constant")
    before, after = [0] * rank, [0] * rank
    for i, axis in enumerate(axes or range(rank)):
        before[axis], after[axis] = pads[i], pads[i + len(pads) // 2]
    kept = {a: range(max(-before[a], 0), n + min(after[a], 0)) for a, n in enumerate(x.shape)}
    if not all(kept.values()) or mode not in ("constant", "reflect", "edge", "wrap"):
        return None
    x = taken(out, x, kept)
    low, high = (tuple(max(size, 0) for size in side) for side in (before, after))
    if not any(low + high):
        return x
    if mode == "constant":
        return out.add(Pad(low, high, value[0] if value else 0), [x], node.output.shape)
    sides = zip(x.shape, low, high, strict=True)
    return _resampled(out, x, [np.pad(np.arange(n), both, mode) for n, *both in sides])


def resize(out: Builder, node: Node, op: Foreign) -> Value | None:
    x, given, shape = node.inputs[0], op.attributes, node.output.shape
    mode, scales = given.get("mode", "nearest"), op.placed(node.inputs, 3)[2]
    plain = given.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if given.get("antialias") or not plain or mode not in ("nearest", "linear"):
        return None
    if mode == "linear" and x.dtype not in FLOATS:
        return None
    # In f32, as runtimes have it: a place just below a whole number rounds another way.
    factors = np.array(shape, np.float32) / np.array(x.shape, np.float32)
    if scales and scales.size:
        factors[given.get("axes", slice(None))] = scales.data
    rule = given.get("coordinate_transformation_mode", "half_pixel")
    every = []
    for size, count, factor in zip(x.shape, shape, factors, strict=True):
        if (places := _places(rule, size, count, factor)) is None:
            return None
        if mode == "nearest":
            places = _nearest(given.get("nearest_mode", "round_prefer_floor"), places)
        every.append(np.arange(size) if factor == 1 else np.clip(places, 0, size - 1))
    return _resampled(out, x, every)


def depth_to_space(out: Builder, node: Node, op: Foreign) -> Value:
    (batch, channels, *size), block = node.inputs[0].shape, op.attributes["blocksize"]
    parts, order = [block, block, channels // block**2], (0, 3, 4, 1, 5, 2)
    if op.attributes.get("mode") == "CRD":
        parts, order = parts[::-1], (0, 1, 4, 2, 5, 3)
    spread = out.transpose(out.reshape(node.inputs[0], [batch, *parts, *size]), order)
    return out.reshape(spread, node.output.shape)


def space_to_depth(out: Builder, node: Node, op: Foreign) -> Value:
    (batch, _, height, width), block = node.output.shape, op.attributes["blocksize"]
    x = out.reshape(node.inputs[0], (batch, node.inputs[0].shape[1], height, block, width, block))
    return out.reshape(out.transpose(x, (0, 3, 5, 1, 2, 4)), node.output.shape)


def _lists(node: Node, op: Foreign, count: int) -> list[list[Any]] | None:
    """The values of the inputs after the first, if all are constants."""
    if any(value.data is None for value in node.inputs[1:]):
        return None
    given = op.placed([value.data for value in node.inputs], count)[1:]
    return [[] if data is None else data.reshape(-1).tolist() for data in given]


def taken(out: Builder, x: Value, places: dict[int, range]) -> Value:
    every = [places.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if any(each.step < 0 for each in every):
        return _resampled(out, x, [np.array(each) for each in every])
    if (shape := tuple(map(len, every))) == x.shape:
        return x
    steps = tuple(each.step if len(each) > 1 else 1 for each in every)
    return out.add(Slice(tuple(each.start for each in every), steps), [x], shape)


def zero_padded(out: Builder, x: Value, before: Sequence[int], after: Sequence[int]) -> Value:
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    return x if shape == x.shape else out.add(Pad(tuple(before), tuple(after), 0), [x], shape)


def _resampled(out: Builder, x: Value, places: Sequence[Array]) -> Value:
    moved = tuple(
        None if np.array_equal(each, np.arange(size)) else tuple(map(float, each))
        for each, size in zip(places, x.shape, strict=True)
    )
    return out.add(Resample(moved), [x], [len(each) for each in places]) if any(moved) else x


def _places(rule: str, size: int, count: int, factor: np.float32) -> Array | None:
    at: Array = np.arange(count, dtype=np.float32)
    centred = (at + 0.5) / factor - 0.5
    return {
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (count > 1),
        "asymmetric": at / factor,
        "align_corners": at * (size - 1) / max(count - 1, 1),
    }.get(rule)


def _nearest(rule: str, places: Array) -> Array:
    return {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_ceil": np.floor(places + 0.5),
    }.get(rule, np.ceil(places - 0.5))
