"""Sums, norms and softmax as plain linalg."""

from collections.abc import Sequence
from math import inf, prod

from tuner_service.compiler.emit.steps import convert
from tuner_service.compiler.emit.tensors import Tensor, operands
from tuner_service.graph import ops
from tuner_service.graph.graph import Value
from tuner_service.problem.sizes import is_at_most, is_static

from .linalg import as_f32, f32_op, pointwise, write
from .weights import GraphWriter

_LONGEST_SUM = 2**14
"""A longer one loses digits, so it is made an axis at a time, and a long axis in parts."""
_PART = 512


@write.register(ops.Mean)
def _mean(op: ops.Mean, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    return _average(out, inputs[0], op.axes, result.dtype)


@write.register(ops.Sum)
def _sum(op: ops.Sum, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    return _total(out, inputs[0], op.axes, result.dtype, 1)


@write.register(ops.Normalize)
def _normalize(
    op: ops.Normalize, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    def square(item: str, mean: str) -> str:
        off = f32_op(out, "arith.subf", item, mean)
        return f32_op(out, "arith.mulf", off, off)

    def normal(item: str, mean: str, variance: str, scale: str, bias: str) -> str:
        spread = f32_op(out, "arith.addf", variance, out.constant(op.epsilon, "f32"))
        off = f32_op(out, "arith.subf", item, mean)
        unit = f32_op(out, "arith.mulf", off, f32_op(out, "math.rsqrt", spread))
        return f32_op(out, "arith.addf", f32_op(out, "arith.mulf", unit, scale), bias)

    x, *affine = inputs
    means = _average(out, x, op.axes, "f32")
    squares = pointwise(out, [x, means], Value(x.shape, "f32"), square)
    variances = _average(out, squares, op.axes, "f32")
    return pointwise(out, [x, means, variances, *affine], result, normal)


@write.register(ops.Softmax)
def _softmax(op: ops.Softmax, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    x = pointwise(out, inputs, Value(result.shape, "f32"), lambda item: item)
    size, *inner = op.runs(x.shape)[1:] or [1]
    is_unrolled = not out.target.threads and _is_over(size, _PART) and (inner or size % 64 != 0)
    if is_unrolled or _is_over(size, _LONGEST_SUM):
        return _softmax_in_steps(out, x, op.axes[0], result)
    given = operands("ins", [x]) + operands("outs", [out.empty(x.shape, "f32")])
    shares = out.tensor(f"linalg.softmax dimension({op.axes[0]}) {given}->", x.shape, "f32")
    return pointwise(out, [shares], result, lambda item: item)


def _softmax_in_steps(out: GraphWriter, x: Tensor, axis: int, result: Value) -> Tensor:
    """IREE's own loses digits on a long axis, and unrolls one that no subgroup shares."""

    def power(item: str, most: str) -> str:
        return f32_op(out, "math.exp", f32_op(out, "arith.subf", item, most))

    most = out.fence(_with_ones(out, _reduced(out, x, [axis], "arith.maxnumf", -inf), x, [axis]))
    powers = out.fence(pointwise(out, [x, most], Value(x.shape, "f32"), power))
    total = out.fence(_total(out, powers, [axis], "f32", 1))
    return write(ops.Elementwise("div"), out, [powers, total], result)


def _average(out: GraphWriter, x: Tensor, axes: Sequence[int], dtype: str) -> Tensor:
    return _total(out, x, axes, dtype, prod(ops.pick(x.shape, axes)))


def _total(out: GraphWriter, x: Tensor, axes: Sequence[int], dtype: str, divisor: int) -> Tensor:
    *outer, last = [axis for axis in axes if x.shape[axis] != 1] or [0]
    if outer and not is_at_most(prod(ops.pick(x.shape, axes)), _LONGEST_SUM):
        x = _total(out, x, [last], "f32", 1)
        return _total(out, x, axes, dtype, divisor)
    if last in axes and _is_over(x.shape[last], _LONGEST_SUM):
        return _in_parts(out, x, last, dtype, divisor)
    sums = _reduced(out, x, axes, "arith.addf", 0)
    count = as_f32(out, out.size(divisor))
    means = pointwise(
        out,
        [sums],
        Value(sums.shape, dtype),
        lambda total: f32_op(out, "arith.divf", total, count),
    )
    return _with_ones(out, means, x, axes)


def _reduced(out: GraphWriter, x: Tensor, axes: Sequence[int], name: str, first: float) -> Tensor:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    loops = [*kept, *axes]
    return out.map(
        [(x, [loops.index(axis) for axis in range(len(loops))])],
        out.full(ops.pick(x.shape, kept), "f32", first),
        lambda item, total: f32_op(out, name, total, convert(out, item, x.dtype, "f32")),
        len(axes),
    )


def _with_ones(out: GraphWriter, reduced: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return out.reshape(reduced, [1 if axis in axes else n for axis, n in enumerate(x.shape)])


def _is_over(size: int, limit: int) -> bool:
    return is_static([size]) and size > limit


def _in_parts(out: GraphWriter, x: Tensor, axis: int, dtype: str, divisor: int) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    count, rest = divmod(x.shape[axis], _PART)

    def cut(start: int, size: int) -> Tensor:
        return out.slice(x, [*[0] * axis, start, *[0] * len(after)], (*before, size, *after))

    parts = out.reshape(cut(0, count * _PART), (*before, count, _PART, *after))
    sums = out.reshape(_total(out, parts, [axis + 1], "f32", 1), (*before, count, *after))
    if not rest:
        return _total(out, sums, [axis], dtype, divisor)
    both = [_total(out, each, [axis], "f32", divisor) for each in (sums, cut(count * _PART, rest))]
    return write(ops.Elementwise("add"), out, both, Value(both[0].shape, dtype))
