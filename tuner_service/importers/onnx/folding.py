"""Works out the small tensors that a model computes from shapes, such as a slice's bounds.

ONNX's own inference follows only a few operations there, and exporters use many.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

LARGEST = 64
_FOLDED = (
    {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max", "Floor", "Ceil", "Equal", "Where"}
    | {"Cast", "Constant", "ConstantOfShape", "Identity", "Shape"}
    | {"Concat", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)


def fold(model: ModelProto, shapes: Mapping[str, list[int]]) -> bool:
    """Turns what can be computed into constants. Returns whether anything could."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    values = {t.name: t for t in model.graph.initializer if is_at_hand(t)}
    changed = False
    for node in model.graph.node:
        if node.domain or node.op_type not in _FOLDED or len(node.output) != 1:
            continue
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            if is_at_hand(node.attribute[0].t):
                values[node.output[0]] = node.attribute[0].t
        elif (value := _evaluate(node, values, shapes, opsets)) is not None:
            node.CopyFrom(helper.make_node("Constant", [], node.output, value=value))
            values[node.output[0]] = value
            changed = True
    return changed


def is_at_hand(tensor: TensorProto) -> bool:
    return prod(tensor.dims) <= LARGEST and tensor.data_location != TensorProto.EXTERNAL


def _evaluate(
    node: NodeProto,
    values: Mapping[str, TensorProto],
    shapes: Mapping[str, list[int]],
    opsets: dict[str, int],
) -> TensorProto | None:
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most models need none.

    names = list(filter(None, node.input))
    known = shapes if node.op_type == "Shape" else values
    tensors = (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    if not all(name in known for name in names) or not all(map(is_at_hand, tensors)):
        return None
    if any(attribute.HasField("sparse_tensor") for attribute in node.attribute):
        return None
    try:
        inputs: dict[str, Any] = {
            # A view of one element has the shape without the memory.
            name: np.broadcast_to(False, shapes[name])
            if node.op_type == "Shape"
            else numpy_helper.to_array(values[name])
            for name in names
        }
        if node.op_type == "ConstantOfShape" and prod(inputs[names[0]].tolist()) > LARGEST:
            return None
        with np.errstate(all="raise"):
            (result,) = ReferenceEvaluator(node, opsets=opsets).run(None, inputs)
        return numpy_helper.from_array(np.asarray(result)) if np.size(result) <= LARGEST else None
    except Exception:  # The shapes that depend on this node stay unknown, and are reported.
        return None
