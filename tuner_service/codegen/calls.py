"""The function that a model's lowering calls for one node."""

from collections.abc import Iterator
from contextlib import contextmanager

from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import Replacement
from tuner_service.graph.graph import Node


@contextmanager
def function_of(out: Replacement, node: Node) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Gives its inputs and its result. One that lies in wider rows is an argument too, and last."""
    values = *node.inputs, node.output
    *inputs, result = (Tensor(f"%arg{i}", v.stored, v.dtype) for i, v in enumerate(values))
    with out.function([*inputs, *[result] * bool(node.output.rows)], result, node.sizes):
        yield inputs, result
