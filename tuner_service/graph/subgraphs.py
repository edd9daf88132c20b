"""The parts of a plan that are no problems, but can be raced: fusions, and ops between layers."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .graph import Graph, Node, Value, constant
from .ops import Banded, Effect, Foreign, Layer, Op, Pointwise, Reshape, Slice
from .passes.bands import as_one, band_chains
from .passes.gathers import gathers
from .plan import Subgraph

_FLOPS_PER_ELEMENT = 32
"""What reading or writing one is worth."""
_LEAST_WORK, _LEAST_SHARE = 10**7, 0.01
"""Below these, a call's own cost or a model's noise would hide any gain."""


def key_of(node: Node) -> str:
    """Equal nodes share it, wherever their values lie."""
    op = node.op
    if isinstance(op, Banded):
        about: object = [layer.conv.key for layer in op.layers]
    elif isinstance(op, Layer):
        about = op.conv.key, op.gathered, node.inputs[0].size
    else:
        about = op, [(value.shape, value.dtype) for value in (*node.inputs, *node.outputs)]
    return _digest(about)


def subgraphs(graph: Graph) -> list[Subgraph]:
    """With fixed sizes, since knobs that win at one size may lose at another."""
    least = _LEAST_SHARE * _work([node for node in graph.nodes if not node.sizes])
    found: dict[str, Subgraph] = {}
    for nodes, open_nodes in _candidates(graph):
        values = [value for node in nodes for value in (*node.inputs, *node.outputs)]
        if any(node.sizes for node in nodes) or any(
            value.dtype not in ("f32", "i64") for value in values
        ):
            continue
        if (work := _work(nodes)) < _LEAST_WORK:
            continue
        if earlier := found.get(key := _digest([*map(key_of, (*nodes, *open_nodes))])):
            found[key] = replace(earlier, work=earlier.work + work)
            continue
        convs = tuple(node.op.conv for node in nodes if isinstance(node.op, Layer))
        name = next((conv.name for conv in convs if conv.name), open_nodes[0].name[:500])
        found[key] = Subgraph(key, name, work, convs, _pickled(nodes, open_nodes))
    return [each for each in found.values() if each.work >= least]


def unpickled(subgraph: Subgraph) -> tuple[Graph, list[Node]]:
    """With made-up weights. Then its fusions or its op, which may each have other knobs."""
    nodes, open_nodes = pickle.loads(subgraph.pickled)
    rng, made = np.random.default_rng(0), {v for node in nodes for v in node.outputs}
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v not in made)
    weights = {
        value: constant(rng.standard_normal(value.shape) / prod(value.shape[:-1]) ** 0.5, "f32")
        for value in read
        if value.data is not None and value.dtype == "f32"
    }
    inputs = tuple(value for value in read if value.data is None)
    return Graph("main", inputs, nodes[-1].outputs, _with(nodes, weights)), list(open_nodes)


def _candidates(graph: Graph) -> Iterator[tuple[list[Node], list[Node]]]:
    for chains in band_chains(graph):
        yield chains[0], list(map(as_one, chains))
    for ahead, layer, whole in gathers(graph):
        yield [ahead, layer], [whole]
    producers = graph.producers()

    def with_views(node: Node) -> Iterator[Node]:
        """A slice is read where it lies, and the pitch of its rows matters."""
        for ahead in filter(None, map(producers.get, node.inputs)):
            if isinstance(ahead.op, Reshape | Slice):
                yield from with_views(ahead)
        yield node

    for node in graph.nodes:
        if not isinstance(node.op, _NEVER_RACED):
            yield list(dict.fromkeys(with_views(node))), [node]


_NEVER_RACED: tuple[type[Op], ...] = Layer, Foreign, Effect, Pointwise, Reshape, Slice


def _work(nodes: Sequence[Node]) -> float:
    moving = [node for node in nodes if not isinstance(node.op, Reshape | Slice)]
    elements = sum(v.size for node in moving for v in (*node.inputs[:1], *node.outputs))
    flops = (x.op.conv.flops if isinstance(x.op, Layer) else x.other_flops for x in moving)
    return sum(flops) + _FLOPS_PER_ELEMENT * elements


def _pickled(nodes: list[Node], open_nodes: list[Node]) -> bytes:
    weights = (v for node in nodes for v in node.inputs if v.data is not None and v.dtype == "f32")
    blank = {value: replace(value, data=np.zeros(())) for value in weights}
    return pickle.dumps((_with(nodes, blank), _with(open_nodes, blank)))


def _with(nodes: Sequence[Node], new: dict[Value, Value]) -> tuple[Node, ...]:
    return tuple(replace(x, inputs=tuple(new.get(v, v) for v in x.inputs)) for x in nodes)


def _digest(about: object) -> str:
    return hashlib.sha256(repr(about).encode()).hexdigest()[:24]
