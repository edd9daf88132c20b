"""A functional graph as an ONNX model."""

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.fx import GraphModule

from .guards import Guarded
from .layouts import Layout
from .symbols import condition_of

_OPSET = 20
_lock = threading.Lock()


class _InMemoryOrder(torch.nn.Module):
    """So a channels-last tensor needs no copy. After the results come the guards' flags."""

    def __init__(
        self, graph: GraphModule, inputs: Sequence[Layout], results: Sequence[Layout]
    ) -> None:
        super().__init__()
        self.inner, self._inputs, self._results = graph, inputs, results

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        guarded = Guarded(self.inner)
        results = guarded.run(*map(Layout.in_own_order, self._inputs, inputs))
        return *map(Layout.packed, self._results, results), *guarded.flags


def export(
    graph: GraphModule, inputs: Sequence[Layout], results: Sequence[Layout], path: Path
) -> str:
    """Returns the condition on the inputs' sizes under which it is right."""
    with exporting(), torch._C._DisableAutocast():
        examples = tuple(layout.dense() for layout in inputs)
        module = _InMemoryOrder(graph, inputs, results)
        axes = [[layout.order.index(axis) for axis in layout.dynamic] for layout in inputs]
        program = traced(module, examples, axes)
        # Its optimizer's rewrites need not keep NaN or exact values, and the planner has its own.
        torch.onnx.export(program, f=path, opset_version=_OPSET, optimize=False, verbose=False)
    if not any(axes):
        return "True"
    own = [list(range(len(layout.shape))) for layout in inputs]
    orders = [layout.order for layout in inputs]
    return f"{condition_of(graph.graph, own)} and {condition_of(program.graph, orders)}"


def traced(
    module: torch.nn.Module, examples: tuple[Tensor, ...], axes: Sequence[Sequence[int]]
) -> ExportedProgram:
    """`axes` stay dynamic, as far as the ops allow."""
    shapes = (tuple(dict.fromkeys(each, Dim.AUTO) for each in axes),) if any(axes) else None
    return torch.export.export(module, examples, dynamic_shapes=shapes, strict=False)


@contextmanager
def exporting() -> Iterator[None]:
    """PyTorch's tracing has global state, and warns of things that are no concern of our user's."""
    grad = torch.is_grad_enabled()
    with _lock, warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for log in map(logging.getLogger, ("torch.onnx", "onnx_ir", "onnxscript")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        with torch.inference_mode(False), torch.set_grad_enabled(grad):
            yield
