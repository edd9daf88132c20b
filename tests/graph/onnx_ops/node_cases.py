"""ONNX's own node tests, with every input but the first as a constant."""

import warnings
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.graph.onnx_ops import running
from tests.graph.sketch import run
from tuner_service.errors import TunerError
from tuner_service.graph.planning import planned
from tuner_service.graph.reading import read_graph
from tuner_service.graph.unsupported import Unplannable, Unsupported
from tuner_service.importers.onnx.shapes import graphs

_COARSE = {"float16": 4e-3, "bfloat16": 3e-2}
"""The expected results were rounded after every step, and ours may not be."""
_DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""Its result counts taps beyond the padding, which ONNX Runtime does not. That judges it."""


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    arguments: list
    expected: list
    tolerances: tuple

    def mismatch(self, results):
        for place, (got, right) in enumerate(zip(results, self.expected, strict=True)):
            if got.shape != right.shape or got.itemsize != right.itemsize:
                return f"result {place} is {got.dtype}{got.shape}, not {right.dtype}{right.shape}"
            got = got.view(right.dtype)
            relative, absolute = self.tolerances if "float" in right.dtype.name else (0, 0)
            if "float" in right.dtype.name:
                got, finite = got.astype("f8"), np.isfinite(right.astype("f8"))
                scale = np.abs(right.astype("f8")[finite]).max(initial=0)
                absolute += scale * _COARSE.get(right.dtype.name, 4e-6)
                right = right.astype("f8")
            if not np.allclose(got, right, relative, absolute, equal_nan=True):
                return f"result {place} is {got.ravel()[:6]}, not {right.ravel()[:6]}"
        return ""


def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(map(_case, collect_testcases()), key=lambda case: case.name)


def _case(test):
    inputs, expected = (list(map(_array, each)) for each in test.data_sets[0])
    model = deepcopy(test.model)
    graph, arguments = model.graph, []
    for place, (info, value) in enumerate(zip(list(graph.input), inputs, strict=False)):
        if isinstance(value, np.ndarray) and (place or not value.size):
            graph.initializer.append(numpy_helper.from_array(value, info.name))
            graph.input.remove(info)
        else:
            arguments.append(value)
    if test.name == _DISPUTED:
        expected = run(model, {graph.input[0].name: arguments[0]})
    return Case(test.name, model, arguments, expected, (test.rtol, test.atol))


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def route(case):
    """How it is built, or why it is not."""
    try:
        planned(read_graph(case.model))
    except Unsupported as error:
        return f"refused: {error.nodes[0]}"
    except Unplannable:
        return "op by op"
    return "planned"


def _prefixed(given, prefix):
    """ONNX's own `add_prefix` misses the weights that an inner graph reads."""
    for graph in graphs(whole := deepcopy(given)):
        for each in *graph.input, *graph.output, *graph.initializer:
            each.name = prefix + each.name
        for names in (side for node in graph.node for side in (node.input, node.output)):
            names[:] = [name and prefix + name for name in names]
    return whole


def faults(group, **options):
    """By name, what went wrong. The cases must share their opsets, and none may be refused."""
    parts = [_prefixed(case.model.graph, f"{case.name}/") for case in group]
    lists = (
        [x for each in parts for x in getattr(each, name)]
        for name in ("node", "input", "output", "initializer")
    )
    nodes, inputs, outputs, weights = lists
    whole = helper.make_graph(nodes, "net", inputs, outputs, weights)
    model = helper.make_model(whole, opset_imports=group[0].model.opset_import)
    try:
        module = running.built(model, **options).module
        (found,) = running.results(module, "net", [[x for case in group for x in case.arguments]])
        if isinstance(found, str):
            raise TunerError(found)
    except TunerError as error:
        if len(group) == 1:
            return {group[0].name: f"fails: {error}"}
        half = len(group) // 2
        return faults(group[:half], **options) | faults(group[half:], **options)
    results = iter(found)
    wrong = {case.name: case.mismatch([next(results) for _ in case.expected]) for case in group}
    return {name: f"wrong: {words}" for name, words in wrong.items() if words}
