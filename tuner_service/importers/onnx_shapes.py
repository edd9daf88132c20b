"""The shapes of an ONNX model's tensors. Weights are never needed, so never loaded."""

from collections.abc import Iterator, Mapping
from math import prod

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

Dim = int | str | None
Tensor = tuple[int, list[Dim] | None]
"""The element type, and the sizes: known, symbolic or unknown."""

_LARGEST_KEPT = 64


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def drop_weights(model: ModelProto) -> None:
    """Small tensors stay, since they can be the shapes of others."""
    for graph in graphs(model.graph):
        constants = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
        for tensor in *graph.initializer, *constants:
            if prod(tensor.dims) > _LARGEST_KEPT:
                for data in "raw_data", "float_data", "int32_data", "int64_data", "double_data":
                    tensor.ClearField(data)


def bind(model: ModelProto, dims: Mapping[str, int]) -> set[str]:
    """Gives symbolic sizes their values. Returns the names of all that the inputs have."""
    symbols = set()
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                if dim.dim_param in ("", "?"):
                    dim.dim_param = f"{value.name}:{axis}" if axis else "batch"
                symbols.add(dim.dim_param)
    for graph in graphs(model.graph):
        for value in *graph.input, *graph.value_info, *graph.output:
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in dims:
                    dim.dim_value = dims[dim.dim_param]
    return symbols


def infer(model: ModelProto) -> ModelProto:
    """Shapes that the file declares can date from another batch size, so they only fill gaps."""
    declared = [_copy(value) for value in (*model.graph.value_info, *model.graph.output)]
    del model.graph.value_info[:]
    del model.graph.output[:]
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    known = [value for value in model.graph.value_info if _is_static(value)]
    names = {value.name for value in known}
    if gaps := [v for v in declared if v.name not in names and v.type.tensor_type.shape.dim]:
        del model.graph.value_info[:]
        model.graph.value_info.extend(known + gaps)
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


def tensors(graph: GraphProto) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for value in *graph.output, *graph.value_info, *graph.input:
        tensor = value.type.tensor_type
        sizes = [dim.dim_value or dim.dim_param or None for dim in tensor.shape.dim]
        found[value.name] = tensor.elem_type, sizes if tensor.HasField("shape") else None
    found |= {t.name: (t.data_type, list(t.dims)) for t in graph.initializer}
    return found | {
        t.values.name: (t.values.data_type, list(t.dims)) for t in graph.sparse_initializer
    }


def _is_static(value: ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim)


def _copy(value: ValueInfoProto) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(value)
    return copy
