"""Has an f32 plan compute in a narrower float. Its arguments and results keep their types."""

from dataclasses import replace

import numpy as np

from ..graph import Builder, Graph, Node, Value, constant
from ..ops import (
    Attention,
    Cast,
    Concat,
    Effect,
    Elementwise,
    Foreign,
    Layer,
    Product,
    Recurrence,
    Sum,
)


def narrowed(graph: Graph, dtype: str) -> Graph:
    """Products take narrow operands, and other ops follow theirs. So a mask stays in f32."""
    out, new = Builder(graph), dict[Value, Value]()
    casts: dict[tuple[Value, str], Value] = {}

    def typed(old: Value, wanted: str) -> Value:
        if old.dtype != "f32" or (value := new.get(old, old)).dtype == wanted:
            return new.get(old, old)
        if value.data is not None:
            return constant(value.data, wanted)
        if (value, wanted) not in casts:
            casts[value, wanted] = out.add(Cast(), [value], value.shape, wanted)
        return casts[value, wanted]

    for node in graph.nodes:
        op, inputs, out.name = node.op, [new.get(v, v) for v in node.inputs], node.name
        follows = any(v.dtype != old.dtype for v, old in zip(inputs, node.inputs, strict=True))
        result = dtype if follows and not _may_overflow(node) else "f32"
        if isinstance(op, Layer | Product | Attention | Concat):
            is_own = all(value.dtype == "f32" for value in (*node.inputs, *node.outputs))
            fits = is_own and all(_fits(value, dtype) for value in node.inputs[: _operands(node)])
            result = dtype if fits and (follows or not isinstance(op, Concat)) else "f32"
            inputs[: _operands(node)] = (typed(v, result) for v in node.inputs[: _operands(node)])
            if isinstance(op, Layer) and result == dtype:
                types = dict.fromkeys(("dtype", "filter_dtype", "output_dtype"), dtype)
                op = replace(op, conv=replace(op.conv, **types))  # type: ignore[arg-type]
        elif isinstance(op, Effect | Foreign | Recurrence):
            inputs, result = [typed(value, "f32") for value in node.inputs], "f32"
        new |= {v: replace(v, dtype=result) for v in node.outputs if v.dtype == "f32"}
        outputs = tuple(new.get(value, value) for value in node.outputs)
        out.nodes.append(Node(op, tuple(inputs), outputs, node.name))
    results = [typed(value, "f32") for value in graph.outputs]
    return graph.with_nodes(out.nodes, results)


def _operands(node: Node) -> int:
    """The first so many inputs must have its result's type."""
    return 3 if isinstance(node.op, Attention) else len(node.inputs)


def _may_overflow(node: Node) -> bool:
    is_square = node.op == Elementwise("mul") and len(set(node.inputs)) == 1
    return is_square or node.op == Elementwise("exp") or isinstance(node.op, Sum)


def _fits(value: Value, dtype: str) -> bool:
    if value.data is None or dtype != "f16":
        return True
    finite = value.data[np.isfinite(value.data)]
    return bool(np.abs(finite).max(initial=0) <= np.finfo(np.float16).max)
