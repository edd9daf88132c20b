"""Inputs for an ONNX model, and ONNX Runtime's outputs for them. It runs in a child."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
from onnx import GraphProto

from tuner_service.errors import InputError
from tuner_service.importers.onnx.shapes import graphs
from tuner_service.importers.sizes import Dims, fixed_sizes
from tuner_service.runtime.onnx_runtime import Failure

from ..signatures import onnx_arguments
from .cases import Arguments, Case, Expected, Sizes, concrete, given_cases, made_up, sizes_to_try
from .closeness import Array
from .reference import Reference, is_quantizer

_MOST_ELEMENTS = 2**24
"""Of an input whose sizes we choose."""


def expect(path: Path, dims: Dims, inputs: Sequence[Array]) -> Expected:
    reference = Reference(path)
    ((function, arguments),) = onnx_arguments(path, fixed_sizes(dims)).items()
    graph, names = reference.model.graph, [each.name for each in arguments]
    for name in (each.name for each in arguments if each.shape is None and not inputs):
        raise InputError(f"--verify: the rank of {name!r:.100} is not known: give --input")
    given = given_cases({function: arguments}, inputs) if inputs else []
    dtypes = {x.name: np.dtype("f4") if x.dtype == "bfloat16" else x.dtype for x in arguments}
    outputs, rows = [value.name for value in graph.output], _rows_indexed(graph)
    whole = reference.function(dtypes, outputs)

    def run(case: Case) -> tuple[Case, list[Array]]:
        return case, whole(dict(zip(names, case.inputs, strict=True)))

    def first_that_runs(choices: list[Sizes], tuned: bool) -> tuple[Case, list[Array]] | Failure:
        failures: list[str] = []
        for sizes in choices:
            if failures and max(prod(concrete(x, sizes)) for x in arguments) > _MOST_ELEMENTS:
                continue
            try:
                return run(Case(function, made_up(arguments, sizes, rows), sizes, tuned))
            except Failure as error:
                at = ", ".join(f"{name}={size}" for name, size in sizes.items())
                failures.append(f"{error}\nThe input was random{at and ', with '}{at}.")
        return Failure(f"{failures[0]} Give --input{' or --dim' * bool(choices[0])}.")

    runs, fixed = list(map(run, given)), {**_channels(graph, arguments), **dims}
    for choices, tuned in sizes_to_try(arguments, fixed) if not given else ():
        found = first_that_runs(choices, tuned)
        if not isinstance(found, Failure):
            runs.append(found)
        elif tuned:  # Else the model takes no other size that we can think of.
            raise found
    quantized = any(is_quantizer(node) for each in graphs(graph) for node in each.node)
    cases, results = zip(*runs, strict=True)
    return Expected(cases, results, outputs, reference.tolerance, quantized)


def _channels(graph: GraphProto, arguments: Arguments) -> dict[str, int]:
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


def _rows_indexed(graph: GraphProto) -> dict[str, int]:
    """By tensor, those of the shortest table that it looks up."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    rows = (
        (tables[node.input[0]][next((each.i for each in node.attribute), 0)], node.input[1])
        for node in graph.node
        if node.op_type == "Gather" and node.input[0] in tables
    )
    return {name: count for count, name in sorted(rows, reverse=True)}
