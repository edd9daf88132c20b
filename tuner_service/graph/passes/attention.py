"""Finds a softmax between two products, however an exporter has scaled and masked its scores."""

from functools import partial, reduce
from itertools import groupby
from math import isfinite, prod
from typing import NamedTuple

import numpy as np

from tuner_service.problem.sizes import is_at_most, is_static

from ..graph import FLOATS, Builder, Graph, Node, Value, constant
from ..ops import Attention, Elementwise, Foreign, Product, Reshape, Softmax

_DEEPEST = 384
"""Of a key and a value together. Deeper heads do better as products, which are tuned."""


class _Mask(NamedTuple):
    values: Value
    fills: bool


def find_attention(graph: Graph) -> Graph:
    out, finder = Builder(graph), _Finder(graph)
    for node in graph.nodes:
        out.name = node.name
        if not (isinstance(node.op, Product) and finder.add(out, node)):
            out.nodes.append(node)
    return graph.with_nodes(out.nodes)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._producers, self._uses = graph.producers(), graph.uses()

    def add(self, out: Builder, last: Node) -> bool:
        """Whether the product ends an attention, which then gives its result."""
        weights, v = last.inputs
        guarded = self._guarded(weights)
        softmax = self._producers.get(guarded) if guarded else self._only(weights)
        if not softmax or softmax.op != Softmax((len(weights.shape) - 1,)):
            return False
        if not (found := self._scores(out, softmax.inputs[0])):
            return False
        first, scale, masks = found
        (q, q_scale), (k, k_scale) = map(self._unscaled, first.inputs)
        scale, rank, leading = scale * q_scale * k_scale, len(q.shape), q.shape[:-2]
        if any(each.data is not None or prod(each.shape[:-2]) != prod(leading) for each in (k, v)):
            return False
        if (
            q.dtype not in FLOATS
            or not is_at_most(q.shape[-1] + v.shape[-1], _DEEPEST)
            or not isfinite(scale)
        ):
            return False
        masks = _joined(out, masks)
        if any(prod(mask.values.shape[:-3]) not in (1, prod(leading[:-1])) for mask in masks):
            return False

        def headed(value: Value) -> tuple[int, ...]:
            shape = (1,) * (max(rank, 3) - len(value.shape)) + value.shape
            return prod(shape[:-3]), *shape[-3:]

        inputs = [out.reshape(each, headed(each)) for each in (q, k, v, *(m.values for m in masks))]
        orders = ((0, 1, 2, 3),) * (len(inputs) + 1)
        op = Attention(scale, orders, tuple(mask.fills for mask in masks), bool(guarded))
        result = out.add(op, inputs, headed(last.output))
        out.nodes.append(Node(Reshape(), (result,), last.outputs, last.name))
        return True

    def _only(self, value: Value) -> Node | None:
        """What gives a value that is read once."""
        return self._producers.get(value) if self._uses[value] == 1 else None

    def _guarded(self, weights: Value) -> Value | None:
        """The x of `where(isnan(x), 0, x)`, which PyTorch writes for a query that sees no key."""
        if not (choice := self._only(weights)) or not _is(choice, "Where"):
            return None
        hidden, zero, kept = choice.inputs
        if not (test := self._only(hidden)) or not _is(test, "IsNaN"):
            return None
        fits = test.inputs == (kept,) and zero.scalar == 0 and len(zero.shape) < 2
        return kept if fits and self._uses[kept] == 2 else None

    def _scores(self, out: Builder, scores: Value) -> tuple[Node, float, list[_Mask]] | None:
        """The product that they come from, its factor, and the masks that follow."""
        if not (node := self._only(scores)):
            return None
        if isinstance(node.op, Product):
            return node, 1.0, []
        if isinstance(node.op, Reshape):
            # Shifted windows are masked with their batch split into images and windows.
            (inner,) = node.inputs
            if inner.shape[-3:] != scores.shape[-3:] or not (found := self._scores(out, inner)):
                return None
            moved = [
                _Mask(values, mask.fills)
                for mask in found[2]
                if (values := _regrouped(out, mask.values, inner, scores))
            ]
            return (*found[:2], moved) if len(moved) == len(found[2]) else None
        for inner in node.inputs:
            if inner.shape != scores.shape or not (found := self._scores(out, inner)):
                continue
            first, scale, masks = found
            if (scaled := _scaling(node)) and not masks:
                return first, scale * scaled[1], []
            if (mask := _mask(out, node, inner)) and mask.values.shape[-1:] == scores.shape[-1:]:
                return first, scale, [*masks, mask]
        return None

    def _unscaled(self, value: Value) -> tuple[Value, float]:
        node = self._only(value)
        return (node and _scaling(node)) or (value, 1.0)


def _is(node: Node, kind: str) -> bool:
    return isinstance(node.op, Foreign) and node.op.type == kind


def _scaling(node: Node) -> tuple[Value, float] | None:
    """The value that it multiplies by a number, and that number."""
    if node.op == Elementwise("mul"):
        for x, factor in node.inputs, node.inputs[::-1]:
            if factor.scalar is not None:
                return x, factor.scalar
    if node.op == Elementwise("div") and (divisor := node.inputs[1].scalar):
        return node.inputs[0], 1 / divisor
    return None


def _regrouped(out: Builder, mask: Value, old: Value, new: Value) -> Value | None:
    """For scores whose leading axes are reshaped."""
    own = mask.shape[-3:]
    if prod(mask.shape[:-3]) == 1:
        return out.with_rank(out.reshape(mask, own), len(new.shape))
    if mask.data is not None and is_static(old.shape[:-3]):
        mask = constant(np.broadcast_to(mask.data, old.shape[:-3] + own))
    fits = mask.shape[:-3] == old.shape[:-3]
    return out.reshape(mask, new.shape[:-3] + own) if fits else None


def _joined(out: Builder, masks: list[_Mask]) -> list[_Mask]:
    """Those that are added one after another become one."""
    joined: list[_Mask] = []
    for fills, run in groupby(masks, lambda mask: mask.fills):
        values = [mask.values for mask in run]
        values = values if fills else [reduce(partial(_both, out), values)]
        joined += (_Mask(each, fills) for each in values)
    return joined


def _both(out: Builder, one: Value, other: Value) -> Value:
    """IREE would add constants in every call, since their sum is so much larger."""
    if one.data is None or other.data is None:
        return out.elementwise("add", one, other)
    return constant(one.data + other.data)


def _mask(out: Builder, node: Node, scores: Value) -> _Mask | None:
    """What the node adds to the scores, or puts in their place."""
    if node.op == Elementwise("add"):
        return _Mask(node.inputs[node.inputs[0] is scores], False)
    if not _is(node, "Where"):
        return None
    condition, *choices = node.inputs
    low = choices[choices[0] is scores].scalar
    if low is None or not low < 0:
        return None
    filled = [0 if each is scores else low for each in choices]
    if condition.data is not None:
        return _Mask(constant(np.where(condition.data, *filled), "f32"), True)
    inputs = [condition, *(constant(each, "f32") for each in filled)]
    return _Mask(out.add(node.op, inputs, condition.shape, "f32"), True)
