"""A captured graph as a pure function of its inputs, or the reason why it is none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, cast

import torch
from torch import Tensor
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Interpreter

from tuner_service.errors import InputError

from .exporting import exporting, traced
from .layouts import Layout

_FOR_INFERENCE = "call model.eval() for inference"
_TOO_WIDE = (torch.float64, torch.complex64, torch.complex128)


def _split(x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    total = x.shape[dim]
    if isinstance(sizes, int):
        sizes = [min(sizes, total - start) for start in range(0, total or 1, sizes or 1)]
    return [
        x.narrow(dim, start, size)
        for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)
    ]


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, place) for place in range(x.shape[dim])]


_AS_SLICES = {
    torch.ops.aten.split.Tensor: _split,
    torch.ops.aten.split_with_sizes.default: _split,
    torch.ops.aten.unbind.int: _unbind,
}
"""The exporter would make ONNX sequences of these, which no plan has."""


class Raises(Exception):
    """PyTorch refuses these values, which says nothing of the next call's."""


class _DataAsDetach(Interpreter):
    """An export loses track of `tensor.data`, and so of what is written through it."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if getattr(target, "__name__", "") == "_get_data_attr":
            return args[0].detach()
        return super().call_function(target, args, kwargs)


class Frozen(torch.nn.Module):
    """The graph with its weights and scalars bound. `forward` gives only the tensors."""

    def __init__(
        self, graph: GraphModule, fixed: Mapping[int, Any], sizes: Mapping[int, tuple[int, int]]
    ) -> None:
        """All by place. `sizes` are the numbers that are read from an axis of an input."""
        super().__init__()
        self._graph, self._places, self._sizes = [graph], sorted({*fixed, *sizes}), sizes
        for place, value in fixed.items():
            if isinstance(value, Tensor):
                self.register_buffer(f"fixed{place}", value)
            else:
                setattr(self, f"fixed{place}", value)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        arguments: list[Any] = list(inputs)
        for place in self._places:
            arguments.insert(place, getattr(self, f"fixed{place}", None))
        for place, (source, axis) in self._sizes.items():
            arguments[place] = arguments[source].shape[axis]
        return tuple(tensors_of(_DataAsDetach(self._graph[0]).run(*arguments)))


def tensors_of(values: Iterable[Any]) -> list[Tensor]:
    return [each for each in values if isinstance(each, Tensor)]


def functional(frozen: Frozen, inputs: Sequence[Layout]) -> GraphModule:
    """In ATen ops that change nothing. Nothing runs, so no value of any call has a say."""
    with exporting(), _same_modes():
        examples = tuple(layout.in_own_order(layout.dense()) for layout in inputs)
        axes = [layout.dynamic for layout in inputs]
        program = traced(frozen, examples, axes).run_decompositions(_AS_SLICES)
    if any(each.kind != OutputKind.USER_OUTPUT for each in program.graph_signature.output_specs):
        raise InputError(f"it changes an argument or a weight; {_FOR_INFERENCE}")
    values = (node.meta.get("val") for node in program.graph.nodes)
    # IREE would compute in 32 bits. Python's own numbers may be scalars of 64.
    if any(each.dtype in _TOO_WIDE and each.ndim for each in tensors_of(values)):
        raise InputError("it computes in float64 or with complex numbers")
    return cast(GraphModule, program.module())


def tried(graph: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """PyTorch's own results, of a graph that is `functional`."""
    with torch.random.fork_rng(devices=[]), _same_modes():
        state = torch.get_rng_state()
        try:
            results = list(graph.forward(*arguments))
        except (RuntimeError, IndexError, ValueError):
            raise Raises from None
        if not torch.equal(state, torch.get_rng_state()):
            raise InputError(f"it draws random numbers; {_FOR_INFERENCE}")
    memory = [each.untyped_storage() for each in tensors_of(arguments)]
    for storage in (each.untyped_storage() for each in tensors_of(results)):
        if any(storage is other for other in memory):
            raise InputError("a result shares its memory with an argument or another result")
        memory.append(storage)
    return results


@contextmanager
def _same_modes() -> Iterator[None]:
    """A graph break inside `no_grad` or `autocast` leaves a graph that only enters it."""
    before = _modes()
    try:
        yield
        if before != _modes():
            raise InputError("it leaves grad mode or autocast changed")
    finally:
        torch.set_grad_enabled(before[0])
        torch.set_autocast_enabled("cpu", before[1])
        torch.set_autocast_enabled("cuda", before[2])


def _modes() -> tuple[bool, ...]:
    return torch.is_grad_enabled(), *map(torch.is_autocast_enabled, ("cpu", "cuda"))
