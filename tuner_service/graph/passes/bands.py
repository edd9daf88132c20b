"""Joins a depthwise layer with the layers around it, for a back end that runs them in bands."""

from collections.abc import Callable, Iterator
from typing import cast

from ..graph import Graph, Node
from ..ops import Banded, Layer


def banded(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    joined: dict[Node, Node] = {}
    taken: set[Node] = set()
    for chains in band_chains(graph):
        for chain in filter(taken.isdisjoint, chains):
            if has_kernel(whole := as_one(chain)):
                joined[chain[-1]], taken = whole, taken | {*chain}
                break
    return graph.with_nodes([joined.get(node, node) for node in graph.nodes])


def band_chains(graph: Graph) -> Iterator[list[list[Node]]]:
    """For each layer with groups, the chains that it can be part of, the longest first."""
    uses = graph.uses()
    layers = [node for node in graph.nodes if isinstance(node.op, Layer) and not node.op.extents]
    readers = {node.inputs[0]: node for node in layers if uses[node.inputs[0]] == 1}
    following = {node: [readers[node.output]] for node in layers if node.output in readers}
    preceding = {after: [before] for before, (after,) in following.items()}
    for node in (each for each in layers if cast(Layer, each.op).conv.groups > 1):
        before, after = preceding.get(node, []), following.get(node, [])
        if before and after:
            yield [[*before, node, *after], [*before, node], [node, *after]]
        elif before or after:
            yield [[*before, node, *after]]


def as_one(nodes: list[Node]) -> Node:
    op = Banded(tuple(cast(Layer, node.op) for node in nodes))
    inputs = nodes[0].inputs[0], *(value for node in nodes for value in node.inputs[1:])
    return Node(op, inputs, nodes[-1].outputs, op.layers[0].conv.name or nodes[0].name)
