"""The projections of an attention's queries, keys and values as one layer."""

from collections import defaultdict
from dataclasses import replace
from math import prod
from typing import cast

import numpy as np

from tuner_service.problem import Step

from ..graph import FLOATS, Builder, Graph, Node, constant
from ..ops import Attention, Layer, Slice

_BIAS = (Step("bias"),)


def join_projections(graph: Graph) -> Graph:
    """Those of one source. The attention reads each in place, as a slice of the wider result."""
    uses, producers, out = graph.uses(), graph.producers(), Builder(graph)
    siblings = defaultdict[object, list[Node]](list)
    for attention in (node for node in graph.nodes if isinstance(node.op, Attention)):
        for value in attention.inputs[:3]:
            if uses[value] == 1 and (node := producers.get(value)) and _is_projection(node):
                op = cast(Layer, node.op)
                if (axis := _heads_axis(node)) is None:
                    continue
                rest = value.shape[:axis], value.shape[axis + 1 :]
                alike = replace(op.conv, out_channels=1, epilogue=()).key, op.extents, rest
                siblings[attention, node.inputs[0], alike].append(node)
    groups = {node: nodes for nodes in siblings.values() if len(nodes) > 1 for node in nodes}
    done: set[Node] = set()
    for node in graph.nodes:
        if node not in groups:
            out.nodes.append(node)
        elif node not in done:
            done.update(groups[node])
            _join(out, groups[node])
    return graph.with_nodes(out.nodes)


def _is_projection(node: Node) -> bool:
    if not (isinstance(node.op, Layer) and node.op.product):
        return False
    conv = node.op.conv
    plain = conv.dtype in FLOATS and not conv.input_ops and conv.epilogue in ((), _BIAS)
    constants = all(value.data is not None for value in node.inputs[1:])
    return plain and constants and conv.output_layout == "NWC"


def _heads_axis(node: Node) -> int | None:
    """The first of the axes that its channels are split into."""
    shape, channels = node.output.shape, cast(Layer, node.op).conv.out_channels
    # A lone head has an axis too, so that it can join several.
    ends = (axis for axis in (len(shape) - 2, len(shape) - 1) if prod(shape[axis:]) == channels)
    return next(ends, None)


def _join(out: Builder, nodes: list[Node]) -> None:
    first, convs = nodes[0], [cast(Layer, node.op).conv for node in nodes]
    filters, biases = [], []
    for node, conv in zip(nodes, convs, strict=True):
        w, *bias = (np.asarray(value.data) for value in node.inputs[1:])
        filters.append(w.reshape(conv.shape("w")))
        biases.append(bias[0].ravel() if bias else np.zeros(conv.out_channels, w.dtype))
    inputs = [first.inputs[0], constant(np.concatenate(filters, convs[0].filter_layout.index("O")))]
    epilogue = _BIAS if any(conv.epilogue for conv in convs) else ()
    inputs += [constant(np.concatenate(biases))] if epilogue else []
    conv = replace(convs[0], out_channels=sum(map(len, biases)), epilogue=epilogue)
    axis, shape, start = _heads_axis(first) or 0, list(first.output.shape), [0] * 4
    out.name, shape[axis] = first.name, sum(node.output.shape[axis] for node in nodes)
    whole = out.add(replace(cast(Layer, first.op), conv=conv), inputs, shape, first.output.dtype)
    for node in nodes:
        out.nodes.append(Node(Slice(tuple(start), (1,) * 4), (whole,), node.outputs, node.name))
        start[axis] += node.output.shape[axis]
