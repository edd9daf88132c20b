"""Joins pointwise nodes into chains, for a back end that runs such a chain as one kernel."""

from collections.abc import Callable

from ..graph import FLOATS, Graph, Node, Value
from ..ops import Activation, Cast, Chain, Elementwise, Expand, Foreign, Op

_MOST_INPUTS = 12
"""A launch has room for 16 tensors."""


def chained(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    """A chain takes in each node whose result only its own links read."""
    readers: dict[Value, set[Node | None]] = {value: {None} for value in graph.outputs}
    members: dict[Node, list[Node]] = {}
    last_of: dict[Node | None, Node] = {}
    for node in reversed(graph.nodes):
        if _link(node):
            ends = {last_of.get(reader) for reader in readers[node.output]}
            end = ends.pop() if len(ends) == 1 else None
            # One that is smaller would be computed again for each element that repeats it.
            fits = end and end.output.shape == node.output.shape
            if not (end and fits and len(_inputs([node, *members[end]])) <= _MOST_INPUTS):
                end = node
            last_of[node], members[end] = end, [node, *members.get(end, ())]
        for value in node.inputs:
            readers.setdefault(value, set()).add(node)
    chains = {end: _chain(nodes) for end, nodes in members.items()}
    kept = {end: chain for end, chain in chains.items() if has_kernel(chain)}
    return graph.with_nodes([kept.get(node, node) for node in graph.nodes])


def _link(node: Node) -> Op | None:
    if not all(value.dtype in FLOATS for value in (*node.inputs, *node.outputs)):
        return None
    if isinstance(node.op, Foreign) and node.op.type == "Cast":
        return Cast()
    return node.op if isinstance(node.op, Activation | Cast | Elementwise | Expand) else None


def _inputs(nodes: list[Node]) -> list[Value]:
    inner = {node.output for node in nodes}
    return list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in inner))


def _chain(nodes: list[Node]) -> Node:
    inputs = _inputs(nodes)
    number = [*inputs, *(node.output for node in nodes)].index
    links = ((_link(n) or n.op, tuple(map(number, n.inputs)), n.output.dtype) for n in nodes)
    return Node(Chain(tuple(links)), tuple(inputs), nodes[-1].outputs, nodes[-1].name)
