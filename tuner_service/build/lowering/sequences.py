"""Products, attention and recurrences as plain linalg, for a back end without their kernels."""

from collections.abc import Sequence

from tuner_service.compiler.emit.steps import convert
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.text import commas
from tuner_service.graph import ops
from tuner_service.graph.graph import Value, constant
from tuner_service.problem import Step

from .linalg import pointwise, write
from .weights import GraphWriter


def _multiplied(out: GraphWriter, left: Tensor, right: Tensor) -> Tensor:
    """In f32. `right` has the leading axes of `left`, or none."""

    def body(one: str, other: str, total: str) -> str:
        wide = convert(out, one, left.dtype, "f32"), convert(out, other, right.dtype, "f32")
        product = out.op(f"arith.mulf {commas(wide)} : f32")
        return out.op(f"arith.addf {product}, {total} : f32")

    *leading, rows, columns, inner = range(len(left.shape) + 1)
    sums = out.zeros((*left.shape[:-1], right.shape[-1]), "f32")
    loops = (*leading, rows, inner), (*leading, inner, columns)[-len(right.shape) :]
    return out.map([(left, loops[0]), (right, loops[1])], sums, body, 1)


@write.register(ops.Product)
def _product(op: ops.Product, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    return pointwise(out, [_multiplied(out, *inputs)], result, lambda item: item)


@write.register(ops.Attention)
def _attention(
    op: ops.Attention, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    def by_sign(relation: str, item: str, then: str, otherwise: str) -> str:
        holds = out.op(f"arith.cmpf {relation}, {item}, {out.constant(0, 'f32')} : f32")
        return out.op(f"arith.select {holds}, {then}, {otherwise} : f32")

    def fill(score: str, item: str) -> str:
        return by_sign("olt", item, item, score)

    def zero_nan(item: str) -> str:
        return by_sign("ogt", item, item, out.constant(0, "f32"))

    q, k, v, *masks = (
        out.transpose(tensor, [order.index(axis) for axis in range(4)])
        for tensor, order in zip(inputs, op.orders, strict=False)
    )
    scores, scale = _multiplied(out, q, k), out.load(constant(op.scale, "f32"))
    square = Value(scores.shape, "f32")
    scores = write(ops.Elementwise("mul"), out, [scores, scale], square)
    for mask, fills in zip(masks, op.fills, strict=True):
        if fills:
            scores = pointwise(out, [scores, mask], square, fill)
        else:
            scores = write(ops.Elementwise("add"), out, [scores, mask], square)
    weights = write(ops.Softmax((3,)), out, [scores], square)
    if op.zeroes_nans:
        weights = pointwise(out, [weights], square, zero_nan)
    sums = out.transpose(_multiplied(out, weights, v), op.orders[-1])
    return write(ops.Cast(), out, [sums], result)


@write.register(ops.Recurrence)
def _recurrence(
    op: ops.Recurrence, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    (gates, blocks, bias, start), (count, steps, batch, size) = inputs, result.shape
    weights = out.reshape(out.transpose(blocks, (1, 2, 0, 3)), (size, gates.shape[2]))
    zero, one, end = map(out.size, (0, 1, steps))
    empty, loop, step = out.empty(result.shape, "f32"), out.name(), out.name()
    state, every = Tensor(out.name(), start.shape, "f32"), Tensor(out.name(), result.shape, "f32")
    carried = f"iter_args({state.name} = {start.name}, {every.name} = {empty.name})"
    types = f"{state.type}, {every.type}"
    with out.region(
        f"{loop}:2 = scf.for {step} = {zero} to {end} step {one} {carried} -> ({types})"
    ):
        given = out.slice(gates, (step, 0, 0), (1, *gates.shape[1:]))
        new = _advanced(out, given, weights, bias, state)
        box = f"[0, {step}, 0, 0] {out.listed([count, 1, batch, size])} [1, 1, 1, 1]"
        text = f"tensor.insert_slice {new.name} into {every.name}{box} : {new.type} into"
        out.line(f"scf.yield {new.name}, {out.tensor(text, result.shape, 'f32').name} : {types}")
    return Tensor(f"{loop}#1", result.shape, "f32")


def _advanced(
    out: GraphWriter, given: Tensor, weights: Tensor, bias: Tensor, state: Tensor
) -> Tensor:
    row = Value((1, *state.shape[1:]), "f32")

    def each(kind: str, *inputs: Tensor) -> Tensor:
        return write(ops.Elementwise(kind), out, inputs, Value(inputs[0].shape, "f32"))

    def sigmoid(x: Tensor) -> Tensor:
        return write(ops.Activation(Step("sigmoid")), out, [x], row)

    def tanh(x: Tensor) -> Tensor:
        return write(ops.Activation(Step("tanh")), out, [x], row)

    def gates(x: Tensor) -> list[Tensor]:
        return [out.slice(x, (0, 0, at), row.shape) for at in range(0, x.shape[2], row.shape[2])]

    hidden, *cell = (out.slice(state, (i, 0, 0), row.shape) for i in range(state.shape[0]))
    sums = each("add", _multiplied(out, hidden, weights), out.reshape(bias, (1, 1, *bias.shape)))
    if cell:
        taken, shown, kept, new = gates(each("add", given, sums))
        memory = each("mul", sigmoid(kept), cell[0]), each("mul", sigmoid(taken), tanh(new))
        cell = [each("add", *memory)]
        parts = [each("mul", sigmoid(shown), tanh(cell[0])), *cell]
        return write(ops.Concat((0,)), out, parts, Value(state.shape, "f32"))
    kept, reset, _ = gates(each("add", given, sums))
    new = tanh(each("add", gates(given)[2], each("mul", sigmoid(reset), gates(sums)[2])))
    return each("add", new, each("mul", sigmoid(kept), each("sub", hidden, new)))
