"""One ONNX node by itself: as a model of its own, its results' types, and their values."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from .graph import DTYPES, Array, Value, constant, dtype_of
from .ops import Foreign

VIEWS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
"""They keep the elements and their order."""
SMALL = 64
"""Constants up to this size may decide a shape, and are read even without the weights."""

_LARGEST_GROWTH = 2**27
_IR_VERSION = 10
_QUICK: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
}
_EVALUATED = (
    {"Div", "Mod", "Pow", "Reciprocal", "Abs", "Floor", "Ceil", "Exp", "Log", "Sin", "Cos"}
    | {"Min", "Max", "Clip", "Sigmoid", "Tanh", "Relu", "CastLike", "Constant", "MatMul"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Where"}
    | {"ConstantOfShape", "Range", "Expand", "Tile", "Trilu", "CumSum", "ScatterND"}
    | {"Concat", "Gather", "Slice", "Split", "Pad", "Cast"}
    | {"ReduceL2", "ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin"}
)


def alone(
    op: Foreign, inputs: Sequence[Value], outputs: Sequence[Value] = (), largest: float = SMALL
) -> ModelProto:
    """Constants up to the `largest` size are part of it, and other inputs are its arguments."""
    model = helper.make_model(
        helper.make_graph([_renamed(op.proto)], "node", [], []),
        opset_imports=[helper.make_opsetid(*each) for each in op.opsets.items()],
        ir_version=_IR_VERSION,
    )
    graph, node = model.graph, model.graph.node[0]
    for name, value in zip(filter(None, node.input), inputs, strict=True):
        if value.data is not None and value.size <= largest:
            graph.initializer.append(numpy_helper.from_array(value.data, name))
        else:
            graph.input.append(_declared(name, value))
    graph.output.extend(map(_declared, filter(None, node.output), outputs))
    return model


def inferred(op: Foreign, inputs: Sequence[Value]) -> list[Value | None]:
    """None for a result whose shape does not follow from the inputs."""
    graph = onnx.shape_inference.infer_shapes(alone(op, inputs)).graph
    found = {info.name: typed(info) for info in graph.value_info}
    return [found.get(name) for name in graph.node[0].output if name]


def typed(info: onnx.ValueInfoProto) -> Value | None:
    tensor = info.type.tensor_type
    static = tensor.HasField("shape") and all(d.HasField("dim_value") for d in tensor.shape.dim)
    if not (tensor.elem_type and static):
        return None
    dtype = dtype_of(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return Value(tuple(dim.dim_value for dim in tensor.shape.dim), dtype)


def folded(op: Foreign, inputs: Sequence[Value], outputs: Sequence[Value]) -> list[Value] | None:
    """The results as constants, if they are known while compiling."""
    if op.type == "Shape":
        part = slice(op.attributes.get("start"), op.attributes.get("end"))
        return [constant(inputs[0].shape[part], "i64")]
    if op.type == "Size":
        return [constant(inputs[0].size, "i64")]
    if op.type == "CastLike" and inputs[0].data is not None:
        return [constant(inputs[0].data.astype(DTYPES[inputs[1].dtype]))]
    arrays = [value.data for value in inputs if value.data is not None]
    growth = sum(value.size for value in outputs) - sum(value.size for value in inputs)
    if len(arrays) < len(inputs) or growth > _LARGEST_GROWTH:
        return None
    with np.errstate(all="ignore"):
        results = _computed(op, arrays, outputs[0])
    if results is None or [np.shape(each) for each in results] != [v.shape for v in outputs]:
        return None
    return [constant(each, value.dtype) for each, value in zip(results, outputs, strict=True)]


def _computed(op: Foreign, arrays: Sequence[Array], first: Value) -> Sequence[Array] | None:
    if op.type in VIEWS:
        return [arrays[0].reshape(first.shape)]
    if op.type == "Transpose":
        return [arrays[0].transpose(op.attributes.get("perm"))]
    if op.type == "ConstantOfShape" and "value" in op.attributes:
        return [np.broadcast_to(numpy_helper.to_array(op.attributes["value"]).flat[0], first.shape)]
    if op.type in _QUICK:
        return [_QUICK[op.type](*arrays)]
    if op.type not in _EVALUATED:
        return None
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most models need none.

    node = _renamed(op.proto)
    given = dict(zip(filter(None, node.input), arrays, strict=True))
    try:
        results = ReferenceEvaluator(node, opsets=dict(op.opsets)).run(None, given)
        return list(map(np.asarray, results))
    except Exception:  # IREE may still compute it.
        return None


def _renamed(node: NodeProto) -> NodeProto:
    """Each tensor gets a name of its own, even one that is read twice."""
    inputs = [name and f"in{place}" for place, name in enumerate(node.input)]
    outputs = [name and f"out{place}" for place, name in enumerate(node.output)]
    copy = helper.make_node(node.op_type, inputs, outputs, node.name)
    copy.domain = "" if node.domain == "ai.onnx" else node.domain
    copy.attribute.extend(node.attribute)
    return copy


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(DTYPES[value.dtype])
    return helper.make_tensor_value_info(name, code, value.shape)
