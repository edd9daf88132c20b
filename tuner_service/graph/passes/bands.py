"""Joins a grouped layer with its neighbours, and thin layers, for a back end that runs bands."""

from collections.abc import Callable, Iterator
from typing import cast

from tuner_service.problem import Conv

from ..graph import Graph, Node
from ..ops import Banded, Concat, Layer, Resample, Slice

_THIN = 4
"""Layers are thin if the tensor between them is so many times their filters."""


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
    """For each group of two or three layers, its chains, the longest first."""
    uses = graph.uses()
    layers = [node for node in graph.nodes if isinstance(node.op, Layer) and not node.op.extents]
    readers = {node.inputs[0]: node for node in layers if uses[node.inputs[0]] == 1}
    following = {node: readers[node.output] for node in layers if node.output in readers}
    preceding = {after: before for before, after in following.items()}
    groups = [
        list(filter(None, [preceding.get(node), node, following.get(node)]))
        for node in layers
        if _conv(node).groups > 1
    ]
    taken = {node for group in groups for node in group} | _without_copies(graph)
    thin = {a: b for a, b in following.items() if taken.isdisjoint((a, b)) and _is_thin(a, b)}
    for node in (each for each in thin if preceding.get(each) not in thin):
        run = [node]
        while run[-1] in thin:
            run.append(thin[run[-1]])
        parts = -(-len(run) // 3)
        groups += [run[i * len(run) // parts : (i + 1) * len(run) // parts] for i in range(parts)]
    for group in (each for each in groups if len(each) > 1):
        yield [group, group[:2], group[1:]] if len(group) > 2 else [group]


def _is_thin(first: Node, second: Node) -> bool:
    filters = sum(_conv(node).operands[1].bytes for node in (first, second))
    return _conv(first).operands[2].bytes >= _THIN * filters


def _without_copies(graph: Graph) -> set[Node]:
    """Alone, these may read through a pad or a slice, or write a concatenation in place."""
    views = {node.outputs[0] for node in graph.nodes if isinstance(node.op, Resample | Slice)}
    parts = {x for node in graph.nodes if isinstance(node.op, Concat) for x in node.inputs}
    return {x for x in graph.nodes if views & {*x.inputs[:1]} or parts & {*x.outputs}}


def _conv(node: Node) -> Conv:
    return cast(Layer, node.op).conv


def as_one(nodes: list[Node]) -> Node:
    op = Banded(tuple(cast(Layer, node.op) for node in nodes))
    inputs = nodes[0].inputs[0], *(value for node in nodes for value in node.inputs[1:])
    return Node(op, inputs, nodes[-1].outputs, op.layers[0].conv.name or nodes[0].name)
