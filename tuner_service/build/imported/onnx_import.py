"""An ONNX file as MLIR, through IREE's own importer. It runs in a child."""

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from pathlib import Path

import onnx
from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from onnx.external_data_helper import uses_external_data

from tuner_service.errors import InputError
from tuner_service.graph.onnx.files import load, opset_of
from tuner_service.graph.onnx.reading import read
from tuner_service.graph.onnx.tensors import SMALL
from tuner_service.graph.onnx.writing import as_model
from tuner_service.graph.unsupported import Unsupported
from tuner_service.importers.onnx.shapes import name_of

from .torch_ops import rewrite_ops

_OLDEST_OPSET = 17
"""IREE has no lowering for many ops of earlier ones."""


def convert(source: Path, target: Path, dims: Mapping[str, int], weights: bool) -> None:
    """Without `weights` it only serves to find the convolutions: large external data becomes
    arguments, and a model that we would refuse is imported as it is, for a build of the user's own.
    """
    model = load(source, dims)
    if not weights:
        _external_to_arguments(model.graph)
    try:
        model, is_ours = as_model(read(model, source, weights), model.graph.name), True
    except Unsupported:
        if weights:
            raise
        model, is_ours = _as_it_is(model), False
    try:
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context=ir.Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        if is_ours:
            rewrite_ops(module)
        module.verify()
    except Exception as error:
        cause = " ".join(str(error).split())[:600]
        raise InputError(f"{source}: IREE cannot import it: {cause}") from None
    with target.open("wb") as file:
        module.write_bytecode(file)


def _as_it_is(model: onnx.ModelProto) -> onnx.ModelProto:
    if opset_of(model.opset_import) < _OLDEST_OPSET:
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    for node in model.graph.node:
        node.name = name_of(node)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def _external_to_arguments(graph: onnx.GraphProto) -> None:
    declared = {value.name for value in graph.input}
    large = [t for t in graph.initializer if uses_external_data(t) and prod(t.dims) > SMALL]
    for tensor in large:
        if tensor.name not in declared:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(info)
        graph.initializer.remove(tensor)
