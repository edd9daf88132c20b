"""Parses and walks IR with IREE's bindings."""

from collections.abc import Iterator
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg


def parse(text: str | bytes) -> Any:
    """The module owns its ops, so it must outlive them."""
    context = ir.Context()
    context.enable_multithreading(False)
    return ir.Module.parse(text, context)


def walk(op: Any) -> Iterator[Any]:
    for block in (block for region in op.regions for block in region.blocks):
        for inner in block.operations:
            yield inner.operation
            yield from walk(inner.operation)


def ancestor(op: Any, name: str) -> Any:
    while op.name != name:
        op = op.parent
    return op


def attribute(op: Any, name: str) -> Any:
    return op.attributes[name] if name in op.attributes else None  # noqa: SIM401


def loop_sizes(op: Any) -> dict[int, int]:
    """Of a linalg op, by each loop's position."""
    return {
        index.position: size
        for operand, each in zip(op.operands, linalg.get_indexing_maps(op), strict=True)
        for index, size in zip(each.value.results, getattr(operand.type, "shape", ()), strict=True)
        if isinstance(index, ir.AffineDimExpr)
    }


def producer(value: Any, *names: str) -> Any:
    """None unless it is one of these ops."""
    op = None if isinstance(value.owner, ir.Block) else value.owner.operation
    return op if op is not None and op.name in names else None
