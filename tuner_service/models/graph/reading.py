"""An ONNX model as a graph of foreign nodes, with every shape known and its constants folded."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tuner_service.importers.onnx import shapes
from tuner_service.importers.onnx.qoperators import spell_out

from . import onnx_nodes
from .convolutions import problem_of
from .graph import Array, Graph, Node, Unplannable, Value, constant
from .ops import Foreign

_OPSET, _OLDEST_OPSET = 17, 13
"""IREE has no lowering for many ops before the first. Before the second, some mean other things."""
_EXACT_POOLS = 22


def read_file(path: Path, dims: Mapping[str, int], weights: bool) -> Graph:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    symbols = shapes.bind(model, dims)
    if symbols - set(dims):
        raise Unplannable("it has dynamic shapes")
    return read_graph(model, path.parent, weights)


def read_graph(model: ModelProto, folder: Path = Path(), weights: bool = True) -> Graph:
    """Without `weights`, ones stand in for large external data: the plan's problems are alike."""
    model = _current(model)
    graph, opsets = model.graph, _opsets(model)
    if graph.sparse_initializer or len([*shapes.graphs(graph)]) > 1:
        raise Unplannable("it has control flow or sparse tensors")
    values = {each.name: constant(_array(each, folder, weights)) for each in graph.initializer}
    arguments = {i.name: _known(onnx_nodes.typed(i), i.name) for i in graph.input}
    arguments = {name: value for name, value in arguments.items() if name not in values}
    values |= arguments
    nodes = []
    for proto in graph.node:
        if missing := [name for name in proto.input if name and name not in values]:
            raise Unplannable(f"nothing gives {missing[0]!r} before it is read")
        op, inputs = _foreign(proto, opsets), [values[name] for name in proto.input if name]
        if op.type == "Constant" and "value" in op.attributes:
            outputs = [constant(_array(op.attributes["value"], folder, weights))]
        elif known := onnx_nodes.folded(op, inputs, outputs := _results(op, inputs)):
            outputs = known
        elif any(value.size == 0 for value in outputs):
            raise Unplannable(f"{proto.output[0]!r} is empty")
        else:
            nodes.append(Node(op, tuple(inputs), tuple(outputs), proto.name or proto.output[0]))
        values.update(zip(filter(None, proto.output), outputs, strict=True))
    results = tuple(_known(values.get(info.name), info.name) for info in graph.output)
    return Graph(graph.name, tuple(arguments.values()), results, ()).with_nodes(nodes)


def _current(model: ModelProto) -> ModelProto:
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    spell_out(model)
    if (written_in := _opsets(model).get("", 0)) < _OPSET:
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = onnx.version_converter.convert_version(model, _OPSET)
    if _opsets(model).get("", 0) < _OLDEST_OPSET:
        raise Unplannable(f"its opset {written_in} cannot be converted")
    for node in model.graph.node:
        if node.op_type == "Resize" and written_in < 11:
            _keep_old_places(node)
    return model


def _keep_old_places(resize: NodeProto) -> None:
    """ONNX's converter leaves the node to the newer defaults, which read other elements."""
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    given = {attribute.name for attribute in resize.attribute}
    resize.attribute.extend(helper.make_attribute(k, v) for k, v in old.items() if k not in given)


def _opsets(model: ModelProto) -> dict[str, int]:
    return {"" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import}


def _array(tensor: TensorProto, folder: Path, weights: bool) -> Array:
    if weights or not uses_external_data(tensor):
        return numpy_helper.to_array(tensor, str(folder))
    may_be_zero_points = len(tensor.dims) == 1 and tensor.data_type in shapes.BYTE_TYPES
    if prod(tensor.dims) <= onnx_nodes.SMALL or may_be_zero_points:
        with suppress(OSError, ValueError, onnx.checker.ValidationError):
            return numpy_helper.to_array(tensor, str(folder))
    kind = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if prod(tensor.dims) == 1 or (kind.kind in "iu" and prod(tensor.dims) <= onnx_nodes.SMALL):
        raise Unplannable(f"the value of {tensor.name!r} cannot be read")
    return np.broadcast_to(np.ones((), kind), tuple(tensor.dims))


def _foreign(proto: NodeProto, opsets: Mapping[str, int]) -> Foreign:
    def plain(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    attributes = {each.name: plain(helper.get_attribute_value(each)) for each in proto.attribute}
    kind = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    return Foreign(kind, attributes, proto, opsets)


def _results(op: Foreign, inputs: Sequence[Value]) -> list[Value]:
    # ONNX's inference gives some transposed convolutions another size than its runtime does.
    if op.type == "ConvTranspose" and (conv := problem_of(op, inputs)):
        return [Value(conv.operands[2].shape, inputs[0].dtype)]
    if op.attributes.get("ceil_mode"):  # Likewise, until that opset.
        op = replace(op, opsets={**op.opsets, "": max(op.opsets[""], _EXACT_POOLS)})
    if op.type == "GroupNormalization":  # It has no inference.
        return [Value(inputs[0].shape, inputs[0].dtype)]
    return list(map(_known, onnx_nodes.inferred(op, inputs), filter(None, op.proto.output)))


def _known(value: Value | None, name: str) -> Value:
    if value is None:
        raise Unplannable(f"the shape of {name!r} is not known before it runs")
    return value
