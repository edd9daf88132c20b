"""One captured graph: a build for each set of weights and static sizes, or else PyTorch's code."""

import logging
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import get_static_address_type
from torch.fx import GraphModule, Node

from tuner_service.cache import key_of
from tuner_service.errors import InputError, TunerError

from .building import Builder, Kept
from .keys import graph_key
from .layouts import Layout
from .running import Built
from .symbols import Symbols, holds
from .tracing import Frozen, Raises, functional, tensors_of, tried
from .weights import Weights

MOST_BUILDS = 8
"""Beyond these, sizes or weights change too often for a compile to pay."""
_MOST_SIZES = 1024
Sizes = tuple[object, ...]
"""A call's shapes, strides and numbers."""
_log = logging.getLogger(__package__)


class EagerWarning(UserWarning):
    """A graph runs without the tuner."""


class _FailedAssertion(AssertionError, RuntimeError):
    """Eager code raises the first for an `assert`, and PyTorch's other back ends the second."""


@dataclass(frozen=True)
class _Build:
    weights: Weights
    built: Built
    results: dict[Sizes, list[Any]]
    """The layouts of those that are computed, and the others themselves."""
    symbols: Symbols | None
    """None unless it takes other sizes too."""
    numbers: dict[int, Any]
    condition: str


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
        symbols = (
            Symbols(graph, self._inputs) if builder.takes_any_size and not self._closed else None
        )
        self._symbols = symbols if symbols and any(symbols.axes.values()) else None

    def run(self, *arguments: Any) -> Any:
        inputs = [arguments[place] for place in self._inputs]
        if not (found := self._build_for(arguments, inputs)):
            return self._eagerly(arguments)
        built, results = found
        try:
            tensors = built(inputs, [each for each in results if isinstance(each, Layout)])
        except InputError:  # The module refuses these sizes.
            tensors = None
        if tensors is None:
            return self._eagerly(arguments)
        computed = iter(tensors)
        return tuple(next(computed) if isinstance(each, Layout) else each for each in results)

    def _eagerly(self, arguments: Sequence[Any]) -> Any:
        try:
            return self._graph.forward(*arguments)  # A call of the module prints its errors.
        except RuntimeError as error:
            asserts = (node for node in self._graph.graph.nodes if "assert_async" in _name(node))
            if any(node.args[1:] == (str(error),) for node in asserts):
                raise _FailedAssertion(str(error)) from None
            raise

    def _build_for(
        self, arguments: Sequence[Any], inputs: list[Tensor]
    ) -> tuple[Built, list[Any]] | None:
        """With the layouts and the numbers that this call gives."""
        weights = [arguments[place] for place in self._weights]
        numbers = (_number(arguments[place]) for place in self._numbers)
        sizes = (*((each.shape, each.stride()) for each in inputs), *numbers)
        with self._lock:
            for build in self._builds:
                results = build.results.get(sizes) or self._stretch(build, arguments, sizes)
                if results and build.weights.match(weights):
                    return build.built, results
            if len(self._builds) == MOST_BUILDS:
                self._close(f"its sizes or weights have changed {MOST_BUILDS} times")
            if self._closed:
                return None
            try:
                build = self._new(arguments, sizes)
            except Raises:
                return None
            except Exception as error:  # The exporter and IREE raise errors of many classes.
                self._close(_cause(error))
                return None
            self._builds.insert(0, build)
            return build.built, build.results[sizes]

    def _stretch(self, build: _Build, arguments: Sequence[Any], sizes: Sizes) -> list[Any] | None:
        """The results at sizes that are new to it, if it is dynamic and takes them."""
        if not build.symbols or build.numbers != self._fixed_numbers(arguments, build.symbols):
            return None
        if not holds(build.condition, [arguments[place] for place in self._inputs]):
            return None
        if len(build.results) == _MOST_SIZES:
            build.results.clear()
        return build.results.setdefault(sizes, build.symbols.results(arguments))

    def _fixed_numbers(self, arguments: Sequence[Any], symbols: Symbols | None) -> dict[int, Any]:
        varying = {*symbols.sizes, *symbols.unread} if symbols else ()
        return {at: 0 if at in varying else _number(arguments[at]) for at in self._numbers}

    def _new(self, arguments: Sequence[Any], sizes: Sizes) -> _Build:
        if self._symbols:
            try:
                return self._built(arguments, sizes, self._symbols)
            except Raises:
                raise
            except Exception as error:
                _log.info("it is built for each size, not once for all: %s", _cause(error))
                self._symbols = None
        return self._built(arguments, sizes, None)

    def _built(self, arguments: Sequence[Any], sizes: Sizes, symbols: Symbols | None) -> _Build:
        weights = Weights([arguments[place] for place in self._weights])
        numbers = self._fixed_numbers(arguments, symbols)
        fixed = numbers | dict(zip(self._weights, weights.values, strict=True))
        axes, read = (symbols.axes, symbols.sizes) if symbols else ({}, {})
        layouts = [Layout.of(arguments[place], axes.get(place, ())) for place in self._inputs]
        frozen, builder = Frozen(self._graph, fixed, read), self._builder

        def checked(kept: Kept, results: list[Any]) -> _Build:
            if kept.results != [layout.packing for layout in _layouts(results)]:
                raise InputError("it was built for results in another order")
            built = Built(builder.load(kept), layouts, _layouts(results))
            built.check(self._trials(arguments, results))
            described = [Layout.of(x) if isinstance(x, Tensor) else x for x in results]
            return _Build(weights, built, {sizes: described}, symbols, numbers, kept.condition)

        if key := graph_key(self._graph, fixed):
            # An export may hold for only some sizes, and the next one must not replace it.
            turn = sum(bool(each.symbols) for each in self._builds)
            key = key_of(key, [layout.form for layout in layouts], read, turn)
        inputs = [arguments[place] for place in self._inputs]
        if key and (kept := builder.kept(key)) and holds(kept.condition, inputs):
            with suppress(TunerError, RuntimeError):
                build = checked(kept, self._expected(arguments, symbols))
                _log.info("an earlier build is reused")
                return build
        graph = functional(frozen, layouts)
        results = self._expected(arguments, symbols)
        build = checked(kept := builder.build(graph, layouts, _layouts(results)), results)
        if key:
            builder.keep(key, kept)
        return build

    def _expected(self, arguments: Sequence[Any], symbols: Symbols | None) -> list[Any]:
        results = tried(self._graph, arguments)
        if not tensors_of(results):
            raise InputError("it gives no tensor")
        for said, real in zip(symbols.results(arguments) if symbols else (), results, strict=False):
            if not (
                Layout.of(real).is_like(said)
                if isinstance(real, Tensor)
                else repr(real) == repr(said)
            ):
                raise InputError("Dynamo's sizes or strides of a result are not PyTorch's")
        return results

    def _trials(
        self, arguments: Sequence[Any], results: list[Any]
    ) -> list[tuple[list[Tensor], list[Tensor]]]:
        """Inputs, with PyTorch's results. A warm-up on zeros proves little, so random ones too."""
        calls = [([arguments[place] for place in self._inputs], tensors_of(results))]
        others = {at: Layout.of(arguments[at]).randomized(arguments[at]) for at in self._inputs}
        with suppress(Raises):
            again = tried(self._graph, [others.get(*each) for each in enumerate(arguments)])
            calls.append(([*others.values()], tensors_of(again)))
        return calls

    def _close(self, cause: str) -> None:
        if not self._closed:
            self._closed = True
            warnings.warn(f"tuner: a graph runs eagerly: {cause}", EagerWarning, stacklevel=1)


def _layouts(results: Sequence[Any]) -> list[Layout]:
    return list(map(Layout.of, tensors_of(results)))


def _is_wrapped_number(node: Node) -> bool:
    """Dynamo passes a float that may change as a tensor."""
    return bool(node.users) and all(user.target == "item" for user in node.users)


def _number(value: Any) -> Any:
    """A NumPy scalar has `item` too, and no trace sees it as a tensor."""
    return value.numpy(force=True)[()] if isinstance(value, Tensor) else value


def _cause(error: BaseException) -> str:
    """The exporter wraps it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[:400] or repr(error)


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _multiplies(node: Node) -> bool:
    """A graph without such a node, as between two graph breaks, has nothing to gain."""
    words = "conv", "linear", "matmul", "mm", "einsum", "attention", "transformer"
    return node.op == "call_module" or (
        node.op.startswith("call") and any(word in _name(node) for word in words)
    )


def _is_plain(tensor: Tensor) -> bool:
    dense = tensor.device.type in ("cpu", "cuda") and tensor.layout == torch.strided
    return dense and type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_neg()


def _obstacle(graph: GraphModule, inputs: Sequence[Any]) -> str:
    results = (node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes)
    if any(getattr(each, "requires_grad", False) for each in results):
        return "it needs gradients; for inference, call it under torch.no_grad()"
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    if not all(map(_is_plain, tensors)) or any(x.is_cuda and torch.version.hip for x in tensors):
        return "only plain, dense tensors on the CPU or an NVIDIA card are supported"
    if len({each.device for each in tensors if each.ndim}) > 1:
        return "its tensors are on several devices"
    for node in graph.graph.nodes:
        if node.target == "item" and _is_wrapped_number(node.args[0]) and not node.args[0].args:
            continue
        branches = node.op == "get_attr" and isinstance(
            getattr(graph, str(node.target), None), GraphModule
        )
        if branches or node.meta.get("unbacked_bindings") or node.target in ("item", "tolist"):
            return f"what follows {node.name} depends on a tensor's values"
    return ""
