"""Tensors, the nodes between them, and the means to write a graph anew."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuner_service.problem.arrays import DTYPES as DTYPES
from tuner_service.problem.sizes import Size, is_static, value_at

from .ops import (
    Attention,
    Axes,
    Effect,
    Elementwise,
    Layer,
    Op,
    Product,
    Recurrence,
    Reshape,
    Transpose,
    pick,
)

Array = NDArray[Any]
FLOATS = ("f32", "f16", "bf16")
_NAMES = {kind: name for name, kind in DTYPES.items()}


class Rows(NamedTuple):
    """A tensor that lies in a wider one: `width` elements of each row, from `offset` on."""

    width: int
    pitch: int
    offset: int


@dataclass(frozen=True, eq=False)
class Value:
    shape: tuple[int, ...]
    """A size that is known only as the model runs is a `Size`."""
    dtype: str
    data: Array | None = field(default=None, repr=False)
    """Of a constant, which no node gives."""
    rows: Rows | None = None
    """Only as a back end's kernel sees it. `width` is the product of its last few sizes."""

    @property
    def strides(self) -> list[int]:
        dense = [prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        if not self.rows:
            return dense
        outer, pitch = self.outer_axes, self.rows.pitch
        return [prod(self.shape[axis + 1 : outer]) * pitch for axis in range(outer)] + dense[outer:]

    @property
    def outer_axes(self) -> int:
        """How many count its rows. 0 if the rows cut across an axis, or it has none."""
        ends = range(len(self.shape), 0, -1) if self.rows else ()
        return next((n for n in ends if prod(self.shape[n:]) == cast(Rows, self.rows).width), 0)

    @property
    def has_whole_rows(self) -> bool:
        return not self.rows or bool(self.outer_axes)

    @property
    def offset(self) -> int:
        return self.rows.offset if self.rows else 0

    @property
    def stored(self) -> tuple[int, ...]:
        """The shape of the tensor that holds it."""
        return (self.size // self.rows.width, self.rows.pitch) if self.rows else self.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def scalar(self) -> float | None:
        """Of a constant with one element. No other float's value may change a plan."""
        return float(self.data.item()) if self.data is not None and self.size == 1 else None


def constant(data: ArrayLike, dtype: str | None = None) -> Value:
    array = np.asarray(data, DTYPES[dtype] if dtype else None)
    return Value(array.shape, _NAMES[array.dtype], array)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    name: str = ""
    """In the model."""

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def other_flops(self) -> int:
        """Of matrix products that are no layer."""
        if isinstance(self.op, Recurrence | Product):
            return 2 * self.inputs[0].size * self.output.shape[-1]
        if not isinstance(self.op, Attention):
            return 0
        keys = self.inputs[2].shape[self.op.orders[2].index(2)]
        return 2 * keys * (self.inputs[0].size + self.output.size)

    @property
    def sizes(self) -> list[int]:
        """All that a kernel may need to be told at run time."""
        values = *self.inputs, *self.outputs
        lists = [
            *(value.shape for value in values),
            *(value.rows[1:] for value in values if value.rows),
        ]
        lists += [each for each in vars(self.op).values() if type(each) is tuple]
        lists += [self.op.run_time] if isinstance(self.op, Layer) else []
        return [size for each in lists for size in each if isinstance(size, Size)]


@dataclass(frozen=True)
class Graph:
    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    """Each after those that it reads."""
    typical: Mapping[str, int] = field(default_factory=dict)
    """A value for each unknown size. Layers are keyed and tuned at these."""

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def uses(self) -> Counter[Value]:
        """Being a result is a use."""
        return Counter([*self.outputs, *(value for node in self.nodes for value in node.inputs)])

    def with_nodes(self, nodes: Sequence[Node], outputs: Sequence[Value] = ()) -> "Graph":
        """Of these, the ones that the results need."""
        results = tuple(outputs or self.outputs)
        needed, kept = set(results), []
        for node in reversed(nodes):
            if needed.intersection(node.outputs) or isinstance(node.op, Effect):
                kept.append(node)
                needed.update(node.inputs)
        return replace(self, outputs=results, nodes=tuple(reversed(kept)))


class Builder:
    """Collects nodes. A move of a constant is made at once."""

    def __init__(self, graph: Graph) -> None:
        self._typical = graph.typical
        self.nodes: list[Node] = []
        self.name = ""
        """What the next nodes are called."""
        self._reshaped: dict[Value, Value] = {}

    def typical(self, size: int) -> int:
        return max(value_at(size, self._typical), 1)

    def add(self, op: Op, inputs: Sequence[Value], shape: Sequence[int], dtype: str = "") -> Value:
        result = Value(tuple(shape), dtype or inputs[0].dtype)
        self.nodes.append(Node(op, tuple(inputs), (result,), self.name))
        return result

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape):
            return value
        if value.data is not None and is_static(shape):
            return constant(value.data.reshape(shape))
        if (source := self._reshaped.get(value, value)).shape == tuple(shape):
            return source
        self._reshaped[result := self.add(Reshape(), [source], shape)] = source
        return result

    def transpose(self, value: Value, order: Axes) -> Value:
        if list(order) == sorted(order):
            return value
        if value.data is not None:
            return constant(value.data.transpose(order))
        return self.add(Transpose(tuple(order)), [value], pick(value.shape, order))

    def with_rank(self, value: Value, rank: int) -> Value:
        return self.reshape(value, (1,) * (rank - len(value.shape)) + value.shape)

    def elementwise(self, kind: str, *inputs: Value) -> Value:
        """Each axis of an input is the result's, or has size 1."""
        rank = max(len(value.shape) for value in inputs)
        ranked = [self.with_rank(value, rank) for value in inputs]
        axes = zip(*(value.shape for value in ranked), strict=True)
        shape = [next((size for size in sizes if size != 1), 1) for sizes in axes]
        return self.add(Elementwise(kind), ranked, shape)


def rewritten(graph: Graph, rule: Callable[[Builder, Node], Sequence[Value] | None]) -> Graph:
    """`rule` gets each node on its new inputs, and gives values for its outputs, or None."""
    out = Builder(graph)
    new: dict[Value, Value] = {}
    for old in graph.nodes:
        node, out.name = replace(old, inputs=tuple(new.get(v, v) for v in old.inputs)), old.name
        if (results := rule(out, node)) is None:
            out.nodes.append(node)
        else:
            new.update(zip(node.outputs, results, strict=True))
    return graph.with_nodes(out.nodes, [new.get(value, value) for value in graph.outputs])
