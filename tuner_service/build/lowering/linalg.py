"""The graph's own ops as plain linalg. Floats are computed in f32."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, singledispatch
from itertools import product

import numpy as np

from tuner_service.compiler.emit import write_problem
from tuner_service.compiler.emit.steps import ScalarMath, apply_steps, convert, quantize
from tuner_service.compiler.emit.tensors import Tensor, operands
from tuner_service.compiler.text import affine_map, commas
from tuner_service.graph import ops
from tuner_service.graph.graph import Value
from tuner_service.problem import Operand, Step
from tuner_service.problem.dtypes import INTEGER_RANGE
from tuner_service.problem.shapes import extent
from tuner_service.problem.sizes import maximum

from .trigonometry import wave
from .weights import GraphWriter

_SCALAR_OPS = {"abs": "math.absf", **{name: f"math.{name}" for name in ("sqrt", "exp", "erf")}}


@singledispatch
def write(op: ops.Op, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    raise NotImplementedError(op)


@write.register(ops.Layer)
def _layer(op: ops.Layer, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    shapes = (shape for shape, _ in op.conv.arguments)
    arguments = list(map(out.reshape, inputs, shapes))
    if out.target.threads:
        return out.reshape(write_problem(out, op.conv, arguments), result.shape)
    # A GPU's configs match the dispatches of the layer alone, which a fused transpose would change.
    arguments = [t if i in op.conv.constants else out.fence(t) for i, t in enumerate(arguments)]
    return out.reshape(out.fence(write_problem(out, op.conv, arguments), "end"), result.shape)


@write.register(ops.Reshape)
def _reshape(op: ops.Op, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    return out.reshape(inputs[0], result.shape)


@write.register(ops.Transpose)
def _transpose(
    op: ops.Transpose, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    return out.transpose(inputs[0], op.order)


@write.register(ops.Concat)
def _concat(op: ops.Concat, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    names, types = commas(t.name for t in inputs), commas(t.type for t in inputs)
    text = f"tensor.concat dim({op.axes[0]}) {names} : ({types}) ->"
    return out.tensor(text, result.shape, result.dtype)


@write.register(ops.Slice)
def _slice(op: ops.Slice, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    return out.slice(inputs[0], op.start, result.shape, op.step)


@write.register(ops.Expand)
def _expand(op: ops.Expand, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    source = _broadcast(out, inputs[0], result)
    return out.map([source], out.empty(result.shape, result.dtype), lambda item, _: item)


@write.register(ops.Range)
def _range(op: ops.Range, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    start, step = out.size(op.start), out.size(op.step)

    def element(_: str) -> str:
        place = _index(out, "addi", start, _index(out, "muli", out.positions(1)[0], step))
        return out.op(f"arith.index_cast {place} : index to i64")

    return out.map([], out.empty(result.shape, "i64"), element)


@write.register(ops.FromSizes)
def _sizes(op: ops.FromSizes, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    """IREE gets only a vector of i64 right, and must not fold a cast or a reshape into that."""
    items = [out.op(f"arith.index_cast {out.size(n)} : index to i64") for n in op.elements]
    listed = out.tensor(f"tensor.from_elements {commas(items)} :", [len(items)], "i64")
    listed = out.tensor(f"util.optimization_barrier {listed.name} :", listed.shape, "i64")
    if result.dtype != "i64":
        narrow = out.empty(listed.shape, result.dtype)
        cast = f"arith.trunci {{}} : i64 to {narrow.element}".format
        listed = out.map([(listed, [0])], narrow, lambda item, _: out.op(cast(item)))
    return out.reshape(listed, result.shape)


@write.register(ops.Pad)
def _pad(op: ops.Pad, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    if out.target.threads:
        return out.pad(inputs[0], op.before, op.after, op.value)
    # On a GPU, IREE's `tensor.pad` can lose its offset, or leave its inside unwritten.
    return out.insert(inputs[0], out.full(result.shape, result.dtype, op.value), op.before)


@write.register(ops.Activation)
def _activation(
    op: ops.Activation, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    operand = Operand("y", "", result.shape, result.dtype, (op.step,))  # type: ignore[arg-type]
    return apply_steps(out, operand, inputs[0], iter(()))


@write.register(ops.Elementwise)
def _elementwise(
    op: ops.Elementwise, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    if op.kind in ("sin", "cos"):
        return pointwise(out, inputs, result, partial(wave, out, is_sine=op.kind == "sin"))
    if op.kind == "prelu":
        return pointwise(out, inputs, result, partial(ScalarMath(out).step, Step("prelu")))
    name = _SCALAR_OPS.get(op.kind, f"arith.{op.kind}f")
    return pointwise(out, inputs, result, lambda *items: f32_op(out, name, *items))


@write.register(ops.Cast)
def _cast(op: ops.Cast, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    return pointwise(out, inputs, result, lambda item: item)


@write.register(ops.Pool)
def _pool(op: ops.Pool, out: GraphWriter, inputs: Sequence[Tensor], result: Value) -> Tensor:
    (x,), rank, is_max = inputs, len(result.shape), op.kind == "max"
    spans = map(extent, op.window, op.dilation)
    ends = [(n - 1) * s + span for n, s, span in zip(result.shape, op.stride, spans, strict=True)]
    after = [
        maximum(end - n - low, 0) for end, n, low in zip(ends, x.shape, op.before, strict=True)
    ]
    lowest = INTEGER_RANGE[x.dtype][0] if x.dtype in INTEGER_RANGE else -np.inf
    padded = out.slice(out.pad(x, op.before, after, lowest if is_max else 0), [0] * rank, ends)
    sliding = [axis for axis in range(rank) if op.window[axis] > 1]
    places = [f"d{axis} * {step}" for axis, step in enumerate(op.stride)]
    for loop, axis in enumerate(sliding, rank):
        places[axis] += f" + d{loop} * {op.dilation[axis]}"
    loops = [f"d{loop}" for loop in range(rank + len(sliding))]
    maps = [affine_map(len(loops), each) for each in (places, loops[rank:], loops[:rank])]
    start = out.constant(-np.inf if is_max else 0, "f32")
    name = "arith.maximumf" if is_max else "arith.addf"
    pooled = out.generic(
        [padded, out.empty(ops.pick(op.window, sliding), x.dtype)],
        _filled(out, start, result.shape),
        maps,
        [loop >= rank for loop in range(len(loops))],
        lambda item, _, total: f32_op(out, name, total, convert(out, item, x.dtype, "f32")),
    )
    if is_max:
        return pointwise(out, [pooled], result, lambda item: item)
    return pointwise(
        out,
        [pooled],
        result,
        lambda total: f32_op(out, "arith.divf", total, _count(out, op, x.shape)),
    )


def _count(out: GraphWriter, op: ops.Pool, source: Sequence[int]) -> str:
    """Of the elements that the window at this position averages."""
    count = out.size(1)
    for axis, position in enumerate(out.positions(len(source))):
        if (op.window[axis], op.before[axis], op.after[axis]) == (1, 0, 0):
            continue
        start, size = _index(out, "muli", position, out.size(op.stride[axis])), source[axis]
        low, high = op.before[axis], op.before[axis] + size
        taps = []
        for edge in (high + op.after[axis], 0) if op.counts_padding else (high, low):
            distance = _index(out, "subi", out.size(edge + op.dilation[axis] - 1), start)
            ahead = _index(
                out,
                "divui",
                _index(out, "maxsi", distance, out.size(0)),
                out.size(op.dilation[axis]),
            )
            taps.append(_index(out, "minsi", ahead, out.size(op.window[axis])))
        count = _index(out, "muli", count, _index(out, "subi", *taps))
    return as_f32(out, count)


@write.register(ops.Resample)
def _resample(
    op: ops.Resample, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    # IREE cannot gather from a slice with a step that it has fused in.
    x, tables = out.fence(inputs[0]), inputs[1:]
    weights = tables[len(tables) // 2 :]

    def taps(axis: int, position: str) -> Iterator[tuple[str, str]]:
        """Each one's index in the source, and its weight."""
        first, table = _index(out, "muli", position, out.size(op.taps[axis])), op.tables[axis]
        for tap in range(op.taps[axis]):
            row = [_index(out, "addi", first, out.size(tap))]
            index = out.op(f"arith.index_cast {out.extract(tables[table], row)} : i64 to index")
            yield index, "" if op.copies else out.extract(weights[table], row)

    def element(_: str) -> str:
        positions = enumerate(out.positions(len(x.shape)))
        choices = [list(taps(axis, at)) if op.taps[axis] else [(at, "")] for axis, at in positions]
        if op.copies:
            return out.extract(x, [each[0][0] for each in choices])
        total = ""
        for corner in product(*choices):
            term = convert(out, out.extract(x, [at for at, _ in corner]), x.dtype, "f32")
            for share in filter(None, (share for _, share in corner)):
                term = f32_op(out, "arith.mulf", term, share)
            total = f32_op(out, "arith.addf", total, term) if total else term
        return convert(out, total, "f32", x.dtype)

    return out.map([], out.empty(result.shape, result.dtype), element)


def pointwise(
    out: GraphWriter, inputs: Sequence[Tensor], result: Value, body: Callable[..., str]
) -> Tensor:
    """`body` gets f32s and gives one. An input's axis of size 1 repeats."""

    def element(*items: str) -> str:
        wide = (convert(out, item, t.dtype, "f32") for item, t in zip(items, inputs, strict=False))
        return convert(out, body(*wide), "f32", result.dtype)

    read = [_broadcast(out, tensor, result) for tensor in inputs]
    return out.map(read, out.empty(result.shape, result.dtype), element)


def _broadcast(out: GraphWriter, x: Tensor, result: Value) -> tuple[Tensor, list[int]]:
    axes = [axis for axis, size in enumerate(x.shape) if size != 1 or x.shape == result.shape]
    return out.reshape(x, ops.pick(x.shape, axes)), axes


def _index(out: GraphWriter, name: str, one: str, other: str) -> str:
    return out.op(f"arith.{name} {one}, {other} : index")


def as_f32(out: GraphWriter, index: str) -> str:
    return out.op(f"arith.sitofp {out.op(f'arith.index_cast {index} : index to i32')} : i32 to f32")


def f32_op(out: GraphWriter, name: str, *items: str) -> str:
    result = out.op(f"{name} {commas(items)} : f32")
    if name in ("arith.maximumf", "arith.minimumf"):  # On AMD GPUs, IREE's drop NaN.
        has_nan = out.op(f"arith.cmpf uno, {commas(items)} : f32")
        return out.op(f"arith.select {has_nan}, {out.constant(np.nan, 'f32')}, {result} : f32")
    return result


def _filled(out: GraphWriter, item: str, shape: Sequence[int]) -> Tensor:
    empty = operands("outs", [out.empty(shape, "f32")])
    return out.tensor(f"linalg.fill ins({item} : f32) {empty}->", shape, "f32")


@write.register(ops.Quantize)
def _quantize(
    op: ops.Quantize, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    def body(item: str) -> str:
        steps = out.op(f"arith.divf {item}, {out.constant(op.scale, 'f32')} : f32")
        return quantize(out, steps, out.constant(op.zero, "f32"), result.dtype)

    return pointwise(out, inputs, result, body)


@write.register(ops.Dequantize)
def _dequantize(
    op: ops.Dequantize, out: GraphWriter, inputs: Sequence[Tensor], result: Value
) -> Tensor:
    def body(item: str) -> str:
        steps = out.op(f"arith.subf {item}, {out.constant(op.zero, 'f32')} : f32")
        return out.op(f"arith.mulf {steps}, {out.constant(op.scale, 'f32')} : f32")

    return pointwise(out, inputs, result, body)
