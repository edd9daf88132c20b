"""The sizes that Dynamo has left symbolic in a graph, and what follows from them."""

from collections.abc import Sequence
from typing import Any

from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .layouts import Layout

_EVALUATOR = ShapeEnv()


class Symbols:
    def __init__(self, graph: GraphModule, inputs: Sequence[int]) -> None:
        """`inputs` are the places of the arguments that are neither weights nor numbers."""
        nodes = graph.graph.find_nodes(op="placeholder")
        values = list(map(_example, nodes))
        self.axes: dict[int, list[int]] = {place: [] for place in inputs}
        """By place, an input's dynamic axes."""
        self._sources: dict[Any, tuple[int, int | None]] = {}
        for place in inputs:
            for axis, size in enumerate(map(_expression, getattr(values[place], "shape", ()))):
                if not isinstance(size, int):
                    self.axes[place].append(axis)
                    self._sources.setdefault(size, (place, axis))
        self.sizes: dict[int, tuple[int, int]] = {}
        """By place, the numbers that are the size of an input's axis."""
        self.unread: set[int] = set()
        """The places of the numbers that no op reads, and that give only an input's strides."""
        strides = {_expression(n) for at in inputs if self.axes[at] for n in values[at].stride()}
        for place, value in enumerate(values):
            if isinstance(value, SymInt) and not isinstance(symbol := _expression(value), int):
                source, axis_or_none = self._sources.setdefault(symbol, (place, None))
                if axis_or_none is not None:
                    self.sizes[place] = source, axis_or_none
                elif symbol in strides and not nodes[place].users:
                    self.unread.add(place)
        results: Any = graph.graph.output_node().args[0]
        self._results = [_described(_example(each)) for each in results]

    def results(self, arguments: Sequence[Any]) -> list[Any]:
        """Of a call, each tensor's layout and each number. TypeError if one does not follow."""
        values = {
            symbol: arguments[place] if axis is None else arguments[place].shape[axis]
            for symbol, (place, axis) in self._sources.items()
        }

        def number(size: Any) -> Any:
            return int(size.subs(values)) if hasattr(size, "free_symbols") else size

        return [
            Layout(tuple(map(number, x.shape)), tuple(map(number, x.strides)), x.dtype, x.device)
            if isinstance(x, Layout)
            else number(x)
            for x in self._results
        ]


def condition_of(graph: Graph, orders: Sequence[list[int]]) -> str:
    """What an export has assumed of its inputs' sizes, as Python's text. Dynamo checks less.

    The inputs are the graph's last arguments, with their axes in these orders.
    """
    nodes = graph.find_nodes(op="placeholder")[-len(orders) :]
    sizes = [
        node.meta["val"].shape[order.index(axis)]
        for node, order in zip(nodes, orders, strict=True)
        for axis in sorted(order)
    ]
    for symbolic in (size for size in sizes if isinstance(size, SymInt)):
        shapes = symbolic.node.shape_env
        return f"({shapes.produce_guards_expression(sizes, ignore_static=False) or True})"
    return " and ".join(f"L['t{place}'] == {size}" for place, size in enumerate(sizes))


def holds(condition: str, inputs: Sequence[Tensor]) -> bool:
    sizes = [size for each in inputs for size in each.shape]
    return bool(_EVALUATOR.evaluate_guards_expression(condition, sizes))


def _example(result: object) -> Any:
    return result.meta.get("example_value") if isinstance(result, Node) else result


def _expression(size: Any) -> Any:
    if not isinstance(size, SymInt | SymFloat | SymBool):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_Integer else expression


def _described(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return _expression(value)
    shape, strides = (tuple(map(_expression, each)) for each in (value.shape, value.stride()))
    return Layout(shape, strides, value.dtype, value.device)
