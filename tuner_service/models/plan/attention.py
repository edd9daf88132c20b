"""Attention as plain linalg, where the back end has no kernel for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuner_service.compiler.emit.tensors import Tensor

from ..graph import ops
from ..graph.graph import Value, constant
from .lowering import pointwise, write

if TYPE_CHECKING:
    from .module import ModuleWriter


@write.register(ops.Attention)
def _attention(
    op: ops.Attention, out: "ModuleWriter", inputs: Sequence[Tensor], result: Value
) -> Tensor:
    def multiply_add(one: str, other: str, total: str) -> str:
        return out.op(f"arith.addf {out.op(f'arith.mulf {one}, {other} : f32')}, {total} : f32")

    def product(left: Tensor, right: Tensor) -> Tensor:
        sums = out.zeros((*left.shape[:3], right.shape[3]), "f32")
        return out.map([(left, (0, 1, 2, 4)), (right, (0, 1, 4, 3))], sums, multiply_add, 1)

    q, k, v, *mask = (
        out.transpose(tensor, [order.index(axis) for axis in range(4)])
        for tensor, order in zip(inputs, op.orders, strict=False)
    )
    scores, (scale, zero) = product(q, k), (out.load(constant(n, "f32")) for n in (op.scale, 0))
    square = Value(scores.shape, "f32")
    scores = pointwise(out, [scores, scale, *(mask or [zero])], square, multiply_add)
    weights = write(ops.Softmax((3,)), out, [scores], square)
    return out.transpose(product(weights, v), op.orders[-1])
