"""Has a layer read through a reflecting pad or a nearest resize, for a back end that can."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..graph import Graph, Node
from ..ops import Layer, Resample


def gathering(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    joined = {layer: whole for _, layer, whole in gathers(graph) if has_kernel(whole)}
    return graph.with_nodes([joined.get(node, node) for node in graph.nodes])


def gathers(graph: Graph) -> Iterator[tuple[Node, Node, Node]]:
    """Each such copy, the layer that reads it, and the two as one."""
    uses, producers = graph.uses(), graph.producers()
    for node in graph.nodes:
        ahead = producers.get(node.inputs[0]) if node.inputs else None
        if not (ahead and isinstance(node.op, Layer) and isinstance(ahead.op, Resample)):
            continue
        (x, *tables), source = ahead.inputs, node.op.actual.operands[0]
        axes = tuple(axis for axis, taps in enumerate(ahead.op.taps) if taps)
        if ahead.op.copies and uses[ahead.output] == 1 and ahead.output.shape == source.shape:
            inputs = x, *node.inputs[1:], *(tables[ahead.op.tables[axis]] for axis in axes)
            yield ahead, node, replace(node, op=replace(node.op, gathered=axes), inputs=inputs)
