"""Turns the ONNX nodes that we know into the graph's own."""

from collections.abc import Callable
from dataclasses import replace

from . import arithmetic, convolutions, moves, reductions
from .graph import FLOATS, Builder, Graph, Node, Value, rewritten
from .onnx_nodes import VIEWS
from .ops import Foreign
from .recurrences import recurrent

Rule = Callable[[Builder, Node, Foreign], Value | None]

_MOVED = (*FLOATS, "i8", "u8", "i32")
_ON_FLOATS: dict[str, Rule] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), convolutions.convolution),
    "MatMul": convolutions.matmul,
    "Gemm": convolutions.gemm,
    **dict.fromkeys(arithmetic.ELEMENTWISE, arithmetic.elementwise),
    **dict.fromkeys(arithmetic.VARIADIC, arithmetic.variadic),
    **dict.fromkeys(arithmetic.ACTIVATIONS, arithmetic.activation),
    "Pow": arithmetic.power,
    "Clip": arithmetic.clip,
    "PRelu": arithmetic.prelu,
    "BatchNormalization": arithmetic.batch_norm,
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization"), arithmetic.norm),
    "GroupNormalization": arithmetic.group_norm,
    "Softmax": arithmetic.softmax,
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), reductions.mean),
    **dict.fromkeys(("ReduceSum", "ReduceL2"), reductions.total),
    "ReduceMax": reductions.greatest,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool"), arithmetic.pool),
}
_MOVES: dict[str, Rule] = {
    **dict.fromkeys(VIEWS, moves.view),
    **dict.fromkeys(("Cast", "CastLike", "Expand", "Dropout"), moves.idle),
    "Transpose": moves.transpose,
    "Concat": moves.concat,
    "Slice": moves.slice_,
    "Gather": moves.gather,
    "Pad": moves.pad,
    "Resize": moves.resize,
    "SpaceToDepth": moves.space_to_depth,
    "DepthToSpace": moves.depth_to_space,
}
_POINTWISE = (
    {"Cast", "Clip", "Pow", "Reciprocal", "Log", "Sin", "Cos", "Floor", "Ceil", "Round", "Sign"}
    | {"Softplus", "Softsign", "Mish", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu"}
    | {"Where", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or"}
)


def recognise(graph: Graph) -> Graph:
    uses = graph.uses()
    expanded: dict[Value, Value] = {}

    def rule(out: Builder, node: Node) -> list[Value] | None:
        if not isinstance(op := node.op, Foreign):
            return None
        dtype, (first, *others) = node.inputs[0].dtype if node.inputs else "", node.outputs
        if op.type == "Split" and dtype in _MOVED:
            return moves.split(out, node, op)
        if op.type in ("LSTM", "GRU"):
            return recurrent(out, node, op)
        if op.type == "Expand":
            expanded[first] = node.inputs[0]
        if op.type in arithmetic.ELEMENTWISE and first.shape in {
            value.shape for value in node.inputs if value not in expanded
        }:
            node = replace(node, inputs=tuple(expanded.get(v, v) for v in node.inputs))
        rules = _ON_FLOATS | _MOVES if dtype in FLOATS else _MOVES if dtype in _MOVED else {}
        if op.type in rules and not any(uses[value] for value in others):
            result = rules[op.type](out, replace(node, outputs=(first,)), op)
            if result and (result.shape, result.dtype) == (first.shape, first.dtype):
                return [result, *others]
        if op.type not in _POINTWISE:
            return None
        inputs = [v if v.size == 1 else out.with_rank(v, len(first.shape)) for v in node.inputs]
        return [out.add(replace(op, pointwise=True), inputs, first.shape, first.dtype)]

    return rewritten(graph, rule)
