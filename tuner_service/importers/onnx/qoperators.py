"""ONNX Runtime's own quantized operators, as the standard nodes that they stand for.

Its quantizer writes them between `QLinearConv`s, and ONNX cannot infer a shape through them.
"""

from collections.abc import Sequence
from typing import Any

from onnx import ModelProto, NodeProto, helper

from .shapes import graphs

_DOMAIN = "com.microsoft"
_OPERANDS = {"Add": 2, "Mul": 2} | dict.fromkeys(
    ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"), 1
)
_OWN_ATTRIBUTES = ("channels_last", "opset")


def spell_out(model: ModelProto) -> None:
    """Each becomes its float operator, between `DequantizeLinear`s and a `QuantizeLinear`."""
    for graph in graphs(model.graph):
        for place in reversed(range(len(graph.node))):
            if (node := graph.node[place]).domain == _DOMAIN and (nodes := _standard(node)):
                del graph.node[place]
                for each in reversed(nodes):
                    graph.node.insert(place, each)


def _standard(node: NodeProto) -> list[NodeProto]:
    kind, names = node.op_type.removeprefix("QLinear"), [*node.input, *[""] * 9]
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if len(node.output) != 1 or given.get("channels_last"):
        return []
    # Before opset 13 a softmax takes in all later axes too.
    if kind == "Softmax" and given.get("opset", 0) < 13 and given.get("axis", -1) != -1:
        return []
    kept = {name: value for name, value in given.items() if name not in _OWN_ATTRIBUTES}
    if kind in ("QuantizeLinear", "DequantizeLinear"):
        return [helper.make_node(kind, node.input, node.output, node.name, **kept)]
    if kind == "QGemm":
        return _gemm(node, names, kept)
    if node.op_type == "QLinearConcat":
        operands, result = [names[i : i + 3] for i in range(2, len(node.input), 3)], names[:2]
    elif kind != node.op_type and kind in _OPERANDS:
        end = 3 * _OPERANDS[kind]
        operands, result = [names[i : i + 3] for i in range(0, end, 3)], names[end : end + 2]
    else:
        return []
    ahead = [_dequantized(node, place, each) for place, each in enumerate(operands)]
    return _between(node, kind, ahead, result, kept)


def _gemm(node: NodeProto, names: Sequence[str], kept: dict[str, Any]) -> list[NodeProto]:
    """Its i32 bias is added to the sums, and without a result's scale it gives floats."""
    axis = {"axis": 0 if kept.get("transB") else 1}
    ahead = [_dequantized(node, 0, names[:3]), _dequantized(node, 1, names[3:6], **axis)]
    scales = []
    if names[6]:
        scales = [helper.make_node("Mul", [names[1], names[4]], [f"{node.output[0]}/bias_scale"])]
        ahead.append(_dequantized(node, 2, [names[6], scales[0].output[0]], axis=-1))
        kept = kept | {"beta": kept.get("alpha", 1.0)}
    return scales + _between(node, "Gemm", ahead, names[7:9], kept)


def _dequantized(node: NodeProto, place: int, inputs: Sequence[str], **axis: Any) -> NodeProto:
    result, given = f"{node.output[0]}/operand{place}", [*filter(None, inputs)]
    return helper.make_node("DequantizeLinear", given, [result], **axis)


def _between(
    node: NodeProto,
    kind: str,
    ahead: list[NodeProto],
    result: Sequence[str],
    attributes: dict[str, Any],
) -> list[NodeProto]:
    real = f"{node.output[0]}/real" if result[0] else node.output[0]
    inputs = [each.output[0] for each in ahead]
    nodes = [*ahead, helper.make_node(kind, inputs, [real], node.name, **attributes)]
    if result[0]:
        nodes.append(helper.make_node("QuantizeLinear", [real, *filter(None, result)], node.output))
    return nodes
