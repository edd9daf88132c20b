"""`torch.compile(model, backend="tuner")`, for inference."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from .building import Builder, card_among
from .graph import EagerWarning, Graph

__all__ = ["EagerWarning", "backend"]


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """A graph is built when it is first called, and again for other static sizes or weights."""
    return Graph(graph, inputs, Builder.of(options or {}, card_among(inputs))).run
