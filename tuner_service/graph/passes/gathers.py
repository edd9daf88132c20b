"""Has a layer read through a reflecting pad or a nearest resize, for a back end that can."""

from collections.abc import Callable
from dataclasses import replace

from ..graph import Graph, Node
from ..ops import Layer, Resample


def gathering(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    uses, producers = graph.uses(), graph.producers()

    def joined(node: Node) -> Node:
        ahead = producers.get(node.inputs[0]) if node.inputs else None
        if not (ahead and isinstance(node.op, Layer) and isinstance(ahead.op, Resample)):
            return node
        (x, *tables), source = ahead.inputs, node.op.actual.operands[0]
        axes = tuple(axis for axis, taps in enumerate(ahead.op.taps) if taps)
        if not ahead.op.copies or uses[ahead.output] > 1 or ahead.output.shape != source.shape:
            return node
        inputs = x, *node.inputs[1:], *(tables[ahead.op.tables[axis]] for axis in axes)
        whole = replace(node, op=replace(node.op, gathered=axes), inputs=inputs)
        return whole if has_kernel(whole) else node

    return graph.with_nodes(list(map(joined, graph.nodes)))
