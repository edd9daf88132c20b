"""Calls of a back end's kernels, which need no spec."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tuner_service.backends import backend_of
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import CALL, definitions_of
from tuner_service.compiler.text import MARKER, commas
from tuner_service.compiler.workspace import never_kept
from tuner_service.graph.graph import Node, Rows, Value
from tuner_service.graph.ops import Banded, Extents, Foreign, Layer, PerAxis
from tuner_service.graph.subgraphs import key_of
from tuner_service.problem.keys import simplest
from tuner_service.problem.sizes import symbol
from tuner_service.records import DEFAULT, Knobs

from .kernels import Kernels
from .weights import GraphWriter


class Calls:
    """A node's values may lie in wider rows."""

    def __init__(self, out: GraphWriter, kernels: Kernels) -> None:
        self._out, self._kernels = out, kernels
        self._texts: dict[object, str | None] = {}
        self.refitted: set[str] = set()
        """The keys whose chosen knobs serve at run-time sizes."""

    def takes(self, node: Node) -> bool:
        return bool((own := _as_called(node)) and self._definitions(own)[0])

    def call(self, node: Node, inputs: Sequence[Tensor]) -> Tensor:
        """After the inputs comes the tensor that holds the result, if that lies in wider rows."""
        out, own = self._out, _as_called(node)
        assert own
        text, knobs = self._definitions(own)
        assert text
        if knobs and isinstance(node.op, Layer) and node.op.extents:
            self.refitted.add(node.op.conv.key)
        marker = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        out.define(never_kept(text).replace(MARKER, marker))
        given = list(map(out.reshape, inputs, (v.stored for v in (*own.inputs, own.output))))
        sizes = list(map(out.size, dict.fromkeys(own.sizes)))
        names = commas([*(each.name for each in given), *sizes])
        types = commas([*(each.type for each in given), *["index"] * len(sizes)])
        call = f"util.call @{CALL.replace(MARKER, marker)}({names}) : ({types}) ->"
        result = out.tensor(call, own.output.stored, own.output.dtype)
        return out.reshape(result, node.output.stored)

    def points(self, node: Node) -> Sequence[Knobs]:
        """The knobs that it can be raced with. A layer keeps its own, so its one point is empty."""
        if isinstance(node.op, Layer):
            return [{}]
        points, own = backend_of(self._out.target).operation_points, self._with_tiles(node)
        return points(own, self._out.target) if points and own else []

    def _with_tiles(self, node: Node) -> Node | None:
        """Layers that run in bands keep their own register tiles, so each needs a kernel."""
        if not isinstance(op := node.op, Banded):
            return node
        known = (self._kernels.layers.get(layer.conv.key, DEFAULT) for layer in op.layers)
        knobs = tuple(tuple(each.knobs.items()) for each in known if definitions_of(each.entries))
        return replace(node, op=replace(op, knobs=knobs)) if len(knobs) == len(op.layers) else None

    def _definitions(self, node: Node) -> tuple[str | None, Knobs | None]:
        """With the chosen knobs, if it has those. A layer that is as it was tuned has that text."""
        raced = self._kernels.nodes.get(key_of(node)) if self._kernels.nodes else None
        if raced == DEFAULT.knobs or not (own := self._with_tiles(node)):
            return None, None
        if not isinstance(op := node.op, Layer):
            return self._generated(own, raced), None
        chosen = self._kernels.layers.get(op.conv.key)
        if op.extents:
            if chosen and (text := self._generated(node, chosen.knobs)):
                return text, chosen.knobs
            return self._generated(node, None), None
        if not (chosen and (text := definitions_of(chosen.entries))):
            return None, None
        as_tuned = not (op.gathered or any(value.rows for value in (*node.inputs, node.output)))
        return text if as_tuned else self._generated(node, chosen.knobs), chosen.knobs

    def _generated(self, node: Node, knobs: Knobs | None) -> str | None:
        node, target = _with_symbols(node), self._out.target
        values = ((v.shape, v.dtype, v.rows) for v in (*node.inputs, node.output))
        if (key := (node.op, *values, bool(knobs))) not in self._texts:
            self._texts[key] = backend_of(target).operation(node, target, knobs, self._kernels.pins)
        return self._texts[key]


def _as_called(node: Node) -> Node | None:
    """A layer's values get its problem's shapes. None if rows cut across a value's axes."""
    values = [*node.inputs, node.output]
    if isinstance(op := node.op, Layer):
        conv = op.actual if op.extents else simplest(op.conv)
        shapes = [shape for shape, _ in conv.arguments]
        if op.gathered:
            shapes = [values[0].shape, *shapes[1:], *(v.shape for v in node.inputs[len(shapes) :])]
        shapes.append(conv.operands[2].shape)
        values = [replace(v, shape=shape) for v, shape in zip(values, shapes, strict=True)]
    if isinstance(op, Foreign) or not all(value.has_whole_rows for value in values):
        return None
    return replace(node, inputs=tuple(values[:-1]), outputs=(values[-1],))


def _with_symbols(node: Node) -> Node:
    """The back end sees each run-time size as a symbol, so that like nodes share their code."""
    symbols = {size: symbol(f"n{i:02}") for i, size in enumerate(dict.fromkeys(node.sizes))}

    def local(sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(symbols.get(size, size) for size in sizes)

    op = node.op
    if isinstance(op, Layer) and op.extents:
        (batch,), x, y = map(local, [(op.extents.batch,), *op.extents[1:]])
        op = replace(op, extents=Extents(batch, x, y))
    elif isinstance(op, PerAxis):
        lists: dict[str, Any] = {k: local(v) for k, v in vars(op).items() if type(v) is tuple}
        op = replace(op, **lists)

    def renamed(value: Value) -> Value:
        shape = local(value.shape)
        rows = value.rows and Rows(prod(shape[value.outer_axes :]), *local(value.rows[1:]))
        return Value(shape, value.dtype, rows=rows)

    *inputs, result = map(renamed, (*node.inputs, node.output))
    return Node(op, tuple(inputs), (result,))
