"""An ONNX file as MLIR, through IREE's own importer. It runs in a child."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import onnx
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from onnx.external_data_helper import uses_external_data

from tuner_service.errors import InputError
from tuner_service.importers.onnx.qoperators import spell_out
from tuner_service.importers.onnx.shapes import bind, graphs

from . import transposed

_OLDEST_OPSET = 17
"""IREE has no lowering for many ops of earlier ones."""


def convert(source: Path, target: Path, dims: Mapping[str, int], weights: bool) -> list[str]:
    """Returns the symbolic sizes that stay dynamic.

    Without `weights`, external data is not opened: those tensors become arguments.
    """
    try:
        model = _prepared(source, dims, weights)
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context=ir.Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        module.verify()
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:600]
        raise InputError(f"{source}: IREE cannot import it: {cause}") from None
    with target.open("wb") as file:
        module.write_bytecode(file)
    return sorted(bind(model, {}))


def _prepared(source: Path, dims: Mapping[str, int], weights: bool) -> onnx.ModelProto:
    model = onnx.load(source, format="protobuf", load_external_data=False)
    spell_out(model)
    if bind(model, dims):
        _forget_shapes(model.graph)
    if not weights:
        _external_to_arguments(model.graph)
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if opset < _OLDEST_OPSET:
        # Where the converter cannot, the model may still do as it is.
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        node.name = node.name or next(iter(node.output), "")
    if transposed.rewrite(model):
        # ONNX's inference gives some of these nodes another size than its runtime does.
        del model.graph.value_info[:]
        for dim in (d for value in model.graph.output for d in value.type.tensor_type.shape.dim):
            dim.Clear()
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    if weights:
        onnx.load_external_data_for_model(model, str(source.parent))
    return model


def _forget_shapes(graph: onnx.GraphProto) -> None:
    """Symbolic sizes that were derived from the bound ones are inferred again."""
    for value in *graph.value_info, *graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")


def _external_to_arguments(graph: onnx.GraphProto) -> None:
    declared = {value.name for value in graph.input}
    for tensor in [each for each in graph.initializer if uses_external_data(each)]:
        if tensor.name not in declared:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(info)
        graph.initializer.remove(tensor)
