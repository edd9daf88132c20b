"""One captured graph: a build for each set of sizes and weights, or else PyTorch's own code."""

import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import get_static_address_type
from torch.fx import GraphModule, Node

from tuner_service.errors import InputError

from .building import Builder
from .exporting import Frozen, tried
from .running import Built
from .weights import Weights

MOST_BUILDS = 8
"""Beyond these, sizes or weights change too often for a compile to pay."""


class EagerWarning(UserWarning):
    """A graph runs without the tuner."""


@dataclass(frozen=True)
class _Build:
    sizes: list[object]
    weights: Weights
    built: Built
    results: list[Any]
    """`Tensor` marks those that are computed. The others follow from the sizes."""


class Graph:
    def __init__(self, graph: GraphModule, inputs: Sequence[Any], builder: Builder) -> None:
        self._graph, self._builder = graph, builder
        self._builds: list[_Build] = []
        self._lock = threading.Lock()
        self._numbers: list[int] = []
        self._weights: list[int] = []
        self._inputs: list[int] = []
        for place, node in enumerate(graph.graph.find_nodes(op="placeholder")):
            value = inputs[place]
            if not isinstance(value, Tensor) or _is_wrapped_number(node):
                self._numbers.append(place)
            elif isinstance(value, torch.nn.Parameter) or get_static_address_type(value):
                self._weights.append(place)
            else:
                self._inputs.append(place)
        self._closed = not any(map(_multiplies, graph.graph.nodes))
        if not self._closed and (cause := _obstacle(graph, inputs)):
            self._close(cause)

    def run(self, *arguments: Any) -> Any:
        inputs = [arguments[place] for place in self._inputs]
        if not (build := self._build_for(arguments, inputs)):
            return self._graph(*arguments)
        computed = iter(build.built(inputs))
        return tuple(next(computed) if each is Tensor else each for each in build.results)

    def _build_for(self, arguments: Sequence[Any], inputs: list[Tensor]) -> _Build | None:
        weights = [arguments[place] for place in self._weights]
        numbers = {place: arguments[place] for place in self._numbers}
        sizes: list[object] = [each.shape for each in inputs]
        sizes += (each.item() if isinstance(each, Tensor) else each for each in numbers.values())
        with self._lock:
            for build in self._builds:
                if build.sizes == sizes and build.weights.match(weights):
                    return build
            if len(self._builds) == MOST_BUILDS:
                self._close(f"its sizes or weights have changed {MOST_BUILDS} times")
            if self._closed:
                return None
            try:
                self._builds.insert(0, self._new(sizes, Weights(weights), numbers, inputs))
            except Exception as error:  # The exporter and IREE raise errors of many classes.
                self._close(" ".join(str(error).split())[:400] or repr(error))
                return None
            return self._builds[0]

    def _new(
        self, sizes: list[object], weights: Weights, numbers: dict[int, Any], inputs: list[Tensor]
    ) -> _Build:
        frozen = Frozen(
            self._graph, dict(zip(self._weights, weights.values, strict=True)) | numbers
        )
        inputs = [each.detach() for each in inputs]
        results = tried(frozen, inputs)
        if not (expected := [each for each in results if isinstance(each, Tensor)]):
            raise InputError("it gives no tensor")
        built = self._builder.build(frozen, inputs)
        built.check(inputs, expected)
        marked = [Tensor if isinstance(each, Tensor) else each for each in results]
        return _Build(sizes, weights, built, marked)

    def _close(self, cause: str) -> None:
        if not self._closed:
            self._closed = True
            warnings.warn(f"tuner: a graph runs eagerly: {cause}", EagerWarning, stacklevel=1)


def _is_wrapped_number(node: Node) -> bool:
    """Dynamo passes a float that may change as a tensor."""
    return bool(node.users) and all(user.target == "item" for user in node.users)


def _multiplies(node: Node) -> bool:
    """A graph without such a node, as between two graph breaks, has nothing to gain."""
    name = getattr(node.target, "__name__", str(node.target))
    words = "conv", "linear", "matmul", "mm", "einsum", "attention", "transformer"
    return node.op == "call_module" or (
        node.op.startswith("call") and any(w in name for w in words)
    )


def _obstacle(graph: GraphModule, inputs: Sequence[Any]) -> str:
    results = (node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes)
    if any(getattr(each, "requires_grad", False) for each in results):
        return "it needs gradients; for inference, call it under torch.no_grad()"
    tensors = (each for each in inputs if isinstance(each, Tensor))
    if any(each.device.type != "cpu" or each.layout != torch.strided for each in tensors):
        return "only dense tensors on the CPU are supported"
    for node in graph.graph.nodes:
        if node.target == "item" and _is_wrapped_number(node.args[0]) and not node.args[0].args:
            continue
        # A trace would keep the values of the first call.
        branches = isinstance(node.target, torch._ops.HigherOrderOperator)
        if branches or node.meta.get("unbacked_bindings") or node.target in ("item", "tolist"):
            return f"what follows {node.name} depends on a tensor's values"
    return ""
