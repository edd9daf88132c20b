"""A problem as one MLIR function, `main`. Problems with the same key get the same root ops."""

from tuner_service.problem import Conv
from tuner_service.problem.keys import simplest

from ..root import Root
from ..text import commas, shaped
from .dense import dense
from .forward import ConvWriter
from .sparse import sparse
from .steps import apply_steps
from .tensors import Tensor


def emit(conv: Conv, *, into_buffer: bool = False) -> str:
    """With `into_buffer`, a last argument holds the result, so that a caller can poison it."""
    return _write(conv, into_buffer).text


def roots(conv: Conv) -> list[Root]:
    """The distinct root ops, the costliest first."""
    distinct = {root.signature: root for root in _write(conv, False).roots}
    return sorted(distinct.values(), key=lambda root: -root.flops)


def _write(conv: Conv, into_buffer: bool) -> ConvWriter:
    out, plain, result = ConvWriter(), simplest(conv), conv.operands[2]
    arguments = [Tensor(f"%arg{i}", *each) for i, each in enumerate(conv.arguments)]
    declared = [f"{argument.name}: {argument.type}" for argument in arguments]
    if into_buffer:
        declared.append("%result: !hal.buffer {iree.abi.output = 0 : index}")
    result_type = shaped("tensor", result.shape, result.dtype)
    with out.region(f"func.func @main({commas(declared)}) -> {result_type}"):
        extras = iter(arguments[2:])
        first, second = (
            apply_steps(out, operand, out.reshape(argument, operand.shape), extras)
            for argument, operand in zip(arguments, plain.operands[:2], strict=False)
        )
        sums = (sparse if plain.blocks else dense)(out, plain, first, second)
        final = out.reshape(apply_steps(out, plain.operands[2], sums, extras), result.shape)
        out.line(f"return {final.name} : {result_type}")
    return out
