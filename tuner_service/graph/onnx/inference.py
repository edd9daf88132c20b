"""The types and shapes of the results of a node that is kept as it is."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tuner_service.importers.onnx.nodes import WEIGHT
from tuner_service.problem.sizes import Dim, Size, is_less, maximum, product, unknown

from . import geometry
from .opsets import OPSET, schema_of
from .tensors import CODES, DTYPE_NAMES, MAY_DROP_NAN, SMALL, Body, Call, Refusal, Tensor


def results(call: Call) -> tuple[Tensor, ...]:
    x = call.given[0]
    found = []
    for dtype, shape in _types(call):
        sources: list[list[object]] = [[] for _ in shape]
        sizes = (
            unknown("axis", source) if size is None else size
            for size, source in zip(shape, sources, strict=True)
        )
        parts = call.given if call.op == "Concat" and x.rank == 1 else ()
        found.append(tensor := Tensor(x.out, tuple(sizes), dtype, parts=parts))
        for axis, source in enumerate(sources):
            source += tensor, axis
    return tuple(found)


def _types(call: Call) -> Sequence[tuple[str, Sequence[Dim | None]]]:
    """None for a size that does not follow from the inputs' sizes."""
    x, *rest = call.given
    match call.op:
        case "If":
            one, other = (call.attributes[f"{way}_branch"].outputs for way in ("then", "else"))
            return list(map(_either, one, other))
        case "Loop":
            body: Body = call.attributes["body"]
            return [(each.dtype, each.shape) for each in body.inputs[2:]]
        case "tuner.Resample":
            counts = dict(zip(call.attributes["axes"], (t.shape[0] for t in rest), strict=False))
            return [(x.dtype, [counts.get(axis, size) for axis, size in enumerate(x.shape)])]
        case "ConvTranspose":
            conv, size = geometry.undone(x, rest[0], call.attributes)
            return [(x.dtype, [x.shape[0], conv.in_channels, *size])]
        case "Reshape":
            sizes = rest[0].elements()
            x.out.require_equal(
                x.size, product(sizes), "its shapes differ in their count of elements"
            )
            return [(x.dtype, sizes)]
        case "Range" | "Expand":
            return [(x.dtype, rest[0].elements())]
        case "Slice":
            parts = geometry.sliced(call.inputs)
            return [(x.dtype, [parts[a][1] if a in parts else n for a, n in enumerate(x.shape)])]
        case "Pad":
            sides = zip(x.shape, geometry.padding(x, rest[0], call.input(3)), strict=True)
            return [(x.dtype, [maximum(size + low + high, 0) for size, (low, high) in sides])]
        case "Concat":
            return [(x.dtype, joined(call.given, call.attributes["axis"]))]
        case "MaxPool" | "AveragePool":
            windows = geometry.fitted(x, call.attributes["kernel_shape"], call.attributes)
            return [(x.dtype, [*x.shape[:2], *(each.count for each in windows)])]
        case "Conv" | "ConvInteger" | "QLinearConv":
            w, groups = call.given[WEIGHT[call.op]], call.attributes.get("group", 1)
            windows = geometry.fitted(x, w.shape[2:], call.attributes)
            channels = "its input and its weight differ in channels"
            x.out.require_equal(x.shape[1], w.shape[1] * groups, channels)
            dtype = x.dtype if call.op == "Conv" else _by_onnx(call)[0][0]
            return [(dtype, [x.shape[0], w.shape[0], *(each.count for each in windows)])]
        case "LSTM" | "GRU":
            x.out.require(is_less(0, x.shape[0]), "it needs at least one step")
        case "MatMul" if min(x.rank, rest[0].rank) > 1:
            x.out.require_equal(x.shape[-1], rest[0].shape[-2], "its operands do not fit")
    return _by_onnx(call)


def joined(parts: Sequence[Tensor], axis: int) -> list[Dim]:
    """The shape of a `Concat`."""
    first, shape = parts[0], list[Dim]()
    if any((part.rank, part.dtype) != (first.rank, first.dtype) for part in parts):
        raise Refusal("its inputs differ in rank or type")
    for place, sizes in enumerate(zip(*(part.shape for part in parts), strict=True)):
        if place == first.axis(axis):
            shape.append(sum(sizes))
            continue
        shape.append(min(sizes, key=lambda size: isinstance(size, Size)))
        for size in sizes:
            first.out.require_equal(size, shape[-1], "its inputs differ in shape")
    return shape


def _either(one: Tensor, other: Tensor) -> tuple[str, list[Dim | None]]:
    if (one.rank, one.dtype) != (other.rank, other.dtype):
        raise Refusal("its branches give results of different rank or type")
    return one.dtype, [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]


def declared(tensor: Tensor) -> onnx.TypeProto:
    shape = [size.name if isinstance(size, Size) else size for size in tensor.shape]
    return helper.make_tensor_type_proto(CODES[tensor.dtype], shape)


def proto_of(call: Call, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
    """Without its graphs, and what only we read."""
    plain = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in call.attributes.items()
        if not isinstance(value, Body) and name != MAY_DROP_NAN
    }
    return helper.make_node(call.op, inputs, outputs, call.name, **plain)


def _by_onnx(call: Call) -> list[tuple[str, list[Dim | None]]]:
    names = [f"in{place}" if each else "" for place, each in enumerate(call.inputs)]
    given = dict(zip(filter(None, names), call.given, strict=True))
    schema = schema_of(call.op)
    outputs = [f"out{place}" for place in range(max(call.count, schema.min_output))]
    values = {
        name: numpy_helper.from_array(tensor.constant, name)
        for name, tensor in given.items()
        if tensor.constant is not None and tensor.constant.size <= SMALL
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema,
            proto_of(call, names, outputs),
            {name: declared(tensor) for name, tensor in given.items()},
            values,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Refusal(f"it is not valid: {' '.join(str(error).split())[:300]}") from None
    known = {n.name: n for tensor in call.given for n in tensor.shape if isinstance(n, Size)}
    types = [found.get(name, onnx.TypeProto()).tensor_type for name in outputs]
    if not all(each.elem_type and each.HasField("shape") for each in types):
        raise Refusal("the rank of its result is not known before it runs")
    return [
        (
            DTYPE_NAMES[each.elem_type],
            [
                dim.dim_value if dim.HasField("dim_value") else known.get(dim.dim_param)
                for dim in each.shape.dim
            ],
        )
        for each in types
    ]
