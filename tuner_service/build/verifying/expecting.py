"""Inputs for an ONNX model, and ONNX Runtime's outputs for them. It runs in a child."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from tuner_service.errors import InputError
from tuner_service.importers.onnx.shapes import bind, graphs
from tuner_service.importers.sizes import Dims, listed
from tuner_service.runtime.arguments import random_array
from tuner_service.runtime.onnx_runtime import Failure

from ..options import shown
from .cases import Case, Expected, Shape, Sizes, concrete, dynamic_axes, sizes_to_try
from .closeness import Array, tolerance_for
from .reference import Reference, is_quantizer

_TYPES: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.DOUBLE: "f64",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.BOOL: "i1",
    **{getattr(TensorProto, f"{u}INT{n}"): f"i{n}" for u in ("", "U") for n in (8, 16, 32, 64)},
}
_MOST_ELEMENTS = 2**24
"""Of an input whose sizes we choose."""


@dataclass(frozen=True)
class _Argument:
    name: str
    kind: int
    shape: Shape | None

    @property
    def dtype(self) -> np.dtype:
        return helper.tensor_dtype_to_np_dtype(self.kind)

    def at(self, sizes: Sizes) -> tuple[int, ...]:
        return concrete(self.shape or (), sizes)

    def held(self, values: Array) -> Array:
        """Rounded to its type. The reference takes bf16 as f32."""
        with np.errstate(all="ignore"):
            values = values.astype(self.dtype)
        return values.astype(np.float32) if self.kind == TensorProto.BFLOAT16 else values


def expect(path: Path, dims: Dims, inputs: Sequence[Array]) -> Expected:
    reference = Reference(path)
    graph, arguments = reference.model.graph, _arguments(reference.arguments)
    names, outputs = [each.name for each in arguments], [value.name for value in graph.output]
    dtypes = {each.name: each.held(np.zeros(0)).dtype for each in arguments}
    given = _checked(inputs, arguments, dims) if inputs else []
    whole, types = reference.function(dtypes, outputs), [_TYPES[each.kind] for each in arguments]

    def run(arrays: list[Array], sizes: Sizes, tuned: bool) -> tuple[Case, list[Array]]:
        results = whole(dict(zip(names, arrays, strict=True)))
        return Case(graph.name, types, arrays, sizes, tuned), results

    def first_that_runs(choices: list[Sizes], tuned: bool) -> tuple[Case, list[Array]] | Failure:
        failures: list[str] = []
        for sizes in choices:
            if failures and max(prod(each.at(sizes)) for each in arguments) > _MOST_ELEMENTS:
                continue
            try:
                return run(_made_up(graph, arguments, sizes), sizes, tuned)
            except Failure as error:
                at = ", ".join(f"{name}={size}" for name, size in sizes.items())
                failures.append(f"{error}\nThe input was random{at and ', with '}{at}.")
        return Failure(f"{failures[0]} Give --input{' or --dim' * bool(choices[0])}.")

    runs = [run(given, {}, True)] if given else []
    axes = dynamic_axes(each.shape or () for each in arguments)
    fixed = {**_channels(graph, arguments), **dims}
    for choices, tuned in sizes_to_try(axes, fixed) if not given else ():
        found = first_that_runs(choices, tuned)
        if not isinstance(found, Failure):
            runs.append(found)
        elif tuned:  # Else the model takes no other size that we can think of.
            raise found
    quantized = any(is_quantizer(node) for each in graphs(graph) for node in each.node)
    tolerance = tolerance_for(_TYPES.get(kind, "") for kind in reference.element_types)
    return Expected(
        [case for case, _ in runs], [results for _, results in runs], outputs, tolerance, quantized
    )


def _arguments(values: Sequence[ValueInfoProto]) -> list[_Argument]:
    bind(model := ModelProto(graph=GraphProto(input=values)), {})  # It names sizes as --dim does.
    found = []
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if tensor.elem_type not in _TYPES:
            raise InputError(f"--verify: cannot pass {value.name!r:.100}: not a tensor of numbers")
        shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
        found.append(
            _Argument(value.name, tensor.elem_type, shape if tensor.HasField("shape") else None)
        )
    return found


def _channels(graph: GraphProto, arguments: Sequence[_Argument]) -> dict[str, int]:
    """Exporters often leave an image's channels symbolic, though its first layer fixes them."""
    filters = {tensor.name: tensor.dims for tensor in graph.initializer}
    shapes, found = {each.name: each.shape or () for each in arguments}, {}
    for node in graph.node:
        shape = shapes.get(next(iter(node.input), ""), ())
        if node.op_type == "Conv" and shape[1:] and node.input[1] in filters:
            groups = next((each.i for each in node.attribute if each.name == "group"), 1)
            if isinstance(shape[1], str):
                found[shape[1]] = groups * filters[node.input[1]][1]
        elif node.op_type in ("Cast", "Identity", "Pad", "Sub", "Div", "Mul", "Add"):
            shapes[node.output[0]] = shape
    return found


def _made_up(graph: GraphProto, arguments: Sequence[_Argument], sizes: Sizes) -> list[Array]:
    rng, arrays = np.random.default_rng(0), []
    for each in arguments:
        if each.shape is None:
            raise InputError(f"--verify: the rank of {each.name!r:.100} is not known: give --input")
        values = random_array(rng, each.at(sizes), each.dtype, _rows_indexed(graph, each.name))
        arrays.append(each.held(values))
    return arrays


def _rows_indexed(graph: GraphProto, name: str) -> int:
    """Of the table that an argument looks up. Else 2: masks and most indices take 0 and 1."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    rows = (
        tables[node.input[0]][next((each.i for each in node.attribute), 0)]
        for node in graph.node
        if node.op_type == "Gather" and node.input[1] == name and node.input[0] in tables
    )
    return int(min(rows, default=2))


def _checked(inputs: Sequence[Array], arguments: Sequence[_Argument], dims: Dims) -> list[Array]:
    sizes = {name: values[0] for name, values in listed(dims).items() if len(values) == 1}
    taken = shown(
        ([sizes.get(str(n), n) for n in each.shape or ()], f"{each.name}: {each.dtype}")
        for each in arguments
    )

    def fits(array: Array, argument: _Argument) -> bool:
        shape = array.shape if argument.shape is None else argument.shape
        return array.ndim == len(shape) and all(
            size == (sizes.setdefault(wanted, size) if isinstance(wanted, str) else wanted)
            for size, wanted in zip(array.shape, shape, strict=True)
        )

    if len(inputs) != len(arguments) or not all(map(fits, inputs, arguments)):
        got = shown((array.shape, str(array.dtype)) for array in inputs)
        raise InputError(f"--input: got {got}, but the model takes {taken or 'none'}")
    arrays = [each.held(array) for each, array in zip(arguments, inputs, strict=True)]
    for argument, array, given in zip(arguments, arrays, inputs, strict=True):
        if array.dtype.kind != "f" and not np.array_equal(array, given):
            name = f"{argument.name!r:.100}"
            raise InputError(f"--input: the values for {name} do not fit its type {array.dtype}")
    return arrays
