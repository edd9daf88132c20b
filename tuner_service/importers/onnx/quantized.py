"""The types and zero points of a quantized convolution, in each of ONNX's three forms."""

from collections.abc import Mapping

from onnx import GraphProto, NodeProto, TensorProto

from ..geometry import Fields
from .shapes import BYTE_TYPES, Tensor

Origin = NodeProto | TensorProto
_PLACES = {"ConvInteger": ((0, 2), (1, 3)), "QLinearConv": ((0, 2), (3, 5))}
"""Of each operand and its zero point among the node's inputs."""


def origins(graph: GraphProto) -> dict[str, Origin]:
    found: dict[str, Origin] = {name: node for node in graph.node for name in node.output}
    return found | {tensor.name: tensor for tensor in graph.initializer}


def quantization(
    node: NodeProto, tensors: Mapping[str, Tensor], origins: Mapping[str, Origin]
) -> Fields:
    """Empty for a float convolution."""

    def dtype(name: str) -> str | None:
        return BYTE_TYPES.get(tensors.get(name, (0, None))[0])

    if node.op_type in _PLACES:
        pairs = [[_input(node, place) for place in each] for each in _PLACES[node.op_type]]
    else:
        sources = [origins.get(name) for name in node.input[:2] if node.op_type == "Conv"]
        pairs = [[_input(each, 0), _input(each, 2)] for each in sources if _dequantizes(each)]
    if len(pairs) < 2 or not all(dtype(name) for name, _ in pairs):
        return {}
    (x, x_zero), (w, w_zero) = pairs
    fields: Fields = {"dtype": dtype(x), "filter_dtype": dtype(w)}
    fields["input_ops"] = ["zero_point"] * bool(x_zero)
    fields["filter_ops"] = ["zero_point"] * bool(w_zero and not _is_zero(origins.get(w_zero)))
    if node.op_type == "QLinearConv":
        fields["output_dtype"] = dtype(_input(node, 7)) or dtype(x)
        fields["epilogue"] = ["integer_bias"] * bool(_input(node, 8)) + ["scale", "quantize"]
    return fields


def _input(node: Origin | None, place: int) -> str:
    return node.input[place] if isinstance(node, NodeProto) and place < len(node.input) else ""


def _dequantizes(origin: Origin | None) -> bool:
    return isinstance(origin, NodeProto) and origin.op_type == "DequantizeLinear"


def _is_zero(origin: Origin | None) -> bool:
    if isinstance(origin, NodeProto):
        values = (each.t for each in origin.attribute if each.HasField("t"))
        origin = next(values, None) if origin.op_type == "Constant" else None
    stored = [*origin.raw_data, *origin.int32_data] if origin else []
    return bool(stored) and not any(stored)
