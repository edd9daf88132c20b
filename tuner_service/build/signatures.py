"""A model's inputs and outputs as its own file declares them, for the module's manifest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tuner_service.records import Target
from tuner_service.runtime.manifest import Manifest, signature_of
from tuner_service.runtime.signature import Signature, TensorInfo

from .dynamic.choosing import Sizes, symbol_at
from .model import kind_of

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"


def manifest_of(model: Path, fixed: Sizes, target: Target, flags: Sequence[str]) -> Manifest:
    """It runs in a child."""
    found = (_of_onnx if kind_of(model) == "onnx" else _of_mlir)(model, fixed)
    functions = {name: each if KEEP_F64 in flags else _demoted(each) for name, each in found}
    return Manifest(functions, target.arch, target.threads)


def onnx_arguments(path: Path, fixed: Sizes) -> dict[str, Sequence[TensorInfo]]:
    """By the function's name. Each dynamic size has the name that `--dim` gives it."""
    from tuner_service.graph.onnx.files import load
    from tuner_service.importers.onnx.shapes import bind

    bind(model := load(path, fixed), {})
    del model.graph.output[:]
    return {model.graph.name: onnx_signature(model.graph).inputs}


def onnx_signature(graph: Any) -> Signature:
    """Of a `GraphProto`."""
    from onnx import TensorProto, helper

    from tuner_service.importers.onnx.shapes import arguments

    def size(dim: Any) -> int | str | None:
        named = dim.dim_param if dim.dim_param not in ("", "?") else None
        return dim.dim_value if dim.dim_value > 0 else named

    def info(value: Any) -> TensorInfo:
        kind = value.type.tensor_type
        shape = tuple(map(size, kind.shape.dim)) if kind.HasField("shape") else None
        if kind.elem_type == TensorProto.BFLOAT16:  # Older releases of ONNX give float32.
            return TensorInfo(value.name, shape, np.dtype("bfloat16"))
        element = kind.elem_type or TensorProto.STRING  # Any that is no number.
        return TensorInfo(value.name, shape, helper.tensor_dtype_to_np_dtype(element))

    return Signature(tuple(map(info, arguments(graph))), tuple(map(info, graph.output)))


def _of_onnx(path: Path, fixed: Sizes) -> Iterator[tuple[str, Signature]]:
    from onnx import TensorProto
    from onnx.shape_inference import InferenceError, infer_shapes

    from tuner_service.graph.onnx.files import load

    model = load(path, fixed)
    if not all(value.type.tensor_type.elem_type for value in model.graph.output):
        with suppress(InferenceError):
            model = infer_shapes(model)
    for kind in (value.type.tensor_type for value in model.graph.output):
        kind.elem_type = kind.elem_type or TensorProto.FLOAT
    yield model.graph.name, onnx_signature(model.graph)


def _of_mlir(path: Path, fixed: Sizes) -> Iterator[tuple[str, Signature]]:
    from tuner_service.compiler.reading import attribute, parse

    def named(op: Any, types: Any, attributes: str, prefix: str) -> list[tuple[str, str]]:
        given = list(attribute(op, attributes) or [{}] * len(types))
        names = (x["iree.abi.name"].value if "iree.abi.name" in x else "" for x in given)
        return [(name or f"{prefix}{i}", str(types[i])) for i, name in enumerate(names)]

    def frozen(argument: int, info: TensorInfo) -> TensorInfo:
        sizes = enumerate(info.shape or ())
        shape = (fixed.get(symbol_at(argument, i)) if n is None else n for i, n in sizes)
        return replace(info, shape=tuple(shape))

    module = parse(path.read_bytes())
    for op in (each.operation for each in module.body.operations):
        visibility = getattr(attribute(op, "sym_visibility"), "value", "public")
        if op.name in ("func.func", "util.func") and visibility == "public":
            kind = op.attributes["function_type"].value
            inputs = named(op, kind.inputs, "arg_attrs", "input")
            if found := signature_of(inputs, named(op, kind.results, "res_attrs", "output")):
                sized = tuple(frozen(*each) for each in enumerate(found.inputs))
                yield op.attributes["sym_name"].value, replace(found, inputs=sized)


def _demoted(signature: Signature) -> Signature:
    """IREE takes and gives float32 for float64."""
    inputs, outputs = (
        tuple(replace(x, dtype=np.dtype("float32")) if x.dtype == "float64" else x for x in side)
        for side in (signature.inputs, signature.outputs)
    )
    return Signature(inputs, outputs)
