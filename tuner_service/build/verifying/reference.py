"""An ONNX model, or a part of it, on ONNX Runtime with its optimizations off."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from tuner_service.errors import InputError
from tuner_service.importers.onnx.shapes import graphs, subgraphs
from tuner_service.runtime.onnx_runtime import Session

from .amendments import ADDED, amend
from .closeness import Array, tolerance_for

Function = Callable[[Mapping[str, Array]], list[Array]]


def load(path: Path) -> ModelProto:
    """Without its external data, and with every constant as an initializer."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # ONNX's native code raises errors of many unrelated classes.
        raise InputError(f"{path}: not a valid ONNX model: {error}") from None
    graph = model.graph
    for place in reversed(range(len(graph.node))):
        node = graph.node[place]
        if node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[place]
    return model


def is_quantizer(node: NodeProto) -> bool:
    """Whether it rounds its result to steps, as `QuantizeLinear` and the `QLinear` ops do."""
    return str(node.op_type).startswith(("Q", "DynamicQuantize"))


def reads(node: NodeProto) -> Iterator[str]:
    """Also what its branches and bodies read from outside."""
    yield from filter(None, node.input)
    for graph in (inner for outer in subgraphs(node) for inner in graphs(outer)):
        yield from (name for inner in graph.node for name in inner.input if name)
        yield from (value.name for value in graph.output)


def nodes_between(
    graph: GraphProto, given: Sequence[str], wanted: Sequence[str]
) -> list[NodeProto]:
    """Those that compute `wanted` from `given` and the constants, in the graph's order."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output}
    places: set[int] = set()
    open_names, known = list(wanted), set(given)
    while open_names:
        name = open_names.pop()
        if name in makers and name not in known and makers[name] not in places:
            places.add(makers[name])
            open_names += reads(graph.node[makers[name]])
    return [graph.node[place] for place in sorted(places)]


class Reference:
    def __init__(self, path: Path) -> None:
        self.model, self._folder = load(path), path.absolute().parent
        self.tolerance = tolerance_of(self.model)
        amend(self.model, self._folder)

    def function(self, given: Mapping[str, np.dtype], wanted: Sequence[str]) -> Function:
        """Any tensors may be given, also in place of constants."""
        graph = self.model.graph
        nodes = nodes_between(graph, [*given], wanted)
        read = {*wanted, *(name for node in nodes for name in reads(node))}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
            for name, dtype in given.items()
            if name in read
        ]
        part = helper.make_graph(
            nodes,
            "part",
            inputs,
            [*map(helper.make_empty_tensor_value_info, dict.fromkeys(wanted))],
            [each for each in graph.initializer if each.name in read and each.name not in given],
            sparse_initializer=graph.sparse_initializer,
        )
        for node in part.node:  # One that is needed for its other results must not give these.
            node.output[:] = [f"{name}/{ADDED}" if name in given else name for name in node.output]
        # From version 4 on, an initializer need not be an input.
        versions = {"opset_imports": self.model.opset_import}
        model = helper.make_model(part, ir_version=max(self.model.ir_version, 4), **versions)
        threads = len(os.sched_getaffinity(0))
        session = Session(model.SerializeToString(), threads, "--verify", self._folder)
        return partial(_run, session, list(wanted))


def _run(session: Session, wanted: list[str], tensors: Mapping[str, Array]) -> list[Array]:
    results = session.run({name: tensors[name] for name in session.inputs}, wanted)
    for name, result in zip(wanted, results, strict=True):
        if not isinstance(result, np.ndarray) or result.dtype.kind not in "fiub":
            raise InputError(f"--verify: {name!r:.100} is not a tensor of numbers")
    return results


def tolerance_of(model: ModelProto) -> float:
    """By the types of its arguments, its weights and its casts."""
    found, halves = set(), {TensorProto.FLOAT16: "f16", TensorProto.BFLOAT16: "bf16"}
    for graph in graphs(model.graph):
        found |= {value.type.tensor_type.elem_type for value in graph.input}
        found |= {tensor.data_type for tensor in graph.initializer}
        casts = (node for node in graph.node if node.op_type == "Cast")
        found |= {each.i for node in casts for each in node.attribute if each.name == "to"}
    return tolerance_for(halves[kind] for kind in halves.keys() & found)
