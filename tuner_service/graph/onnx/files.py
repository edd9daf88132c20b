"""An ONNX file's model and its weights."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tuner_service.errors import InputError
from tuner_service.importers.onnx import shapes
from tuner_service.importers.onnx.contrib import spell_out

from .opsets import OLDEST
from .tensors import SMALL, Array


def load(path: Path, dims: Mapping[str, int]) -> ModelProto:
    """Without its external data."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # ONNX's native code raises errors of many unrelated classes.
        raise InputError(f"{path}: not a valid ONNX model: {error}") from None
    if not model.graph.output:  # An empty file parses too.
        raise InputError(f"{path}: not a valid ONNX model: it has no outputs")
    model.graph.name = model.graph.name or "main"  # A function needs one.
    unnamed = [
        dim
        for value in model.graph.input
        for dim in value.type.tensor_type.shape.dim
        if dim.dim_value <= 0 and dim.dim_param in ("", "?")
    ]
    shapes.bind(model, dims)
    for dim in unnamed:  # `--dim` has a name for them, but they need not be equal.
        dim.ClearField("dim_param")
    return model


def standard(model: ModelProto) -> ModelProto:
    """Without functions and ONNX Runtime's own ops. What is left of those is refused by name."""
    if model.functions:
        with suppress(RuntimeError, onnx.checker.ValidationError):
            model = onnx.inliner.inline_local_functions(model)
    spell_out(model)
    if opset_of(model.opset_import) < OLDEST:
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = onnx.version_converter.convert_version(model, OLDEST)
    return model


def opset_of(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    return max((each.version for each in imports if each.domain in ("", "ai.onnx")), default=0)


def array_of(tensor: TensorProto, folder: Path, weights: bool) -> Array:
    may_be_zero_points = len(tensor.dims) == 1 and tensor.data_type in shapes.BYTE_TYPES
    needed = weights or not uses_external_data(tensor)
    if needed or prod(tensor.dims) <= SMALL or may_be_zero_points:
        try:
            return numpy_helper.to_array(tensor, str(folder))
        except (OSError, ValueError, TypeError, onnx.checker.ValidationError) as error:
            if needed:
                raise InputError(
                    f"the weight {tensor.name!r:.100} cannot be read: {error}"
                ) from None
    kind = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if prod(tensor.dims) == 1 or (kind.kind in "iu" and prod(tensor.dims) <= SMALL):
        raise InputError(f"the value of {tensor.name!r:.100} cannot be read")
    return np.broadcast_to(np.ones((), kind), tuple(tensor.dims))
