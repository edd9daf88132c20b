"""Planned graphs as one MLIR module that holds its weights."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from iree.compiler import ir

from tuner_service.backends import backend_of
from tuner_service.compiler.deferred import Deferred
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.text import commas, quoted, shaped
from tuner_service.graph.graph import Graph, Node, Value
from tuner_service.graph.ops import Attention, Cast, Effect, Foreign, Layer, ReadSize, Require
from tuner_service.graph.passes.bands import banded
from tuner_service.graph.passes.chains import chained
from tuner_service.graph.passes.gathers import gathering
from tuner_service.graph.reading import alone
from tuner_service.graph.unsupported import Unplannable
from tuner_service.problem.sizes import Size, is_less, unknowns
from tuner_service.records import Target

from ..imported.torch_ops import rewrite_ops
from . import reductions, sequences  # noqa: F401  They register their ops with `write`.
from .calls import Calls
from .entry import result_memory, result_setters, write_entries
from .kernels import Kernels
from .linalg import write
from .placing import Placing
from .weights import GraphWriter

_MOST_ELEMENTS, _VECTOR = 2**31 - 2**24, 8
_TOO_LARGE = "a tensor is too large for a GPU kernel's 32-bit offsets"
_ONNX = "attributes {torch.onnx_meta.opset_version = 17 : si64}"
"""Has IREE lower the ONNX nodes that are left, and give the function its entry points."""


def write_files(
    files: Mapping[Path, Path],
    target: Target,
    kernels: Kernels,
    deferred: Deferred | None,
) -> tuple[set[str], Deferred | None]:
    """The entry point of a child: for each graph that `plan_file` has stored, its MLIR.

    Returns the keys whose chosen knobs serve at run-time sizes, and what it has deferred.
    """
    refitted: set[str] = set()
    for stored, mlir in files.items():
        with stored.open("rb") as file:
            graph, out = pickle.load(file), ModuleWriter(target, kernels, deferred)
        out.model(graph)
        out.save(mlir)
        refitted |= out.calls.refitted
    return refitted, deferred


class ModuleWriter(GraphWriter):
    def __init__(self, target: Target, kernels: Kernels, deferred: Deferred | None = None) -> None:
        super().__init__(target, deferred)
        self.calls, self._backend = Calls(self, kernels), backend_of(target)
        self._tensors: dict[Value, Tensor] = {}
        self._foreign: dict[str, Node] = {}
        self._node_names: dict[int, str] = {}
        """By line, from 1."""

    def model(self, graph: Graph) -> None:
        """A private function on tensors, and the entry points that call it."""
        symbol = "planned" if graph.name == "plan" else "plan"
        self._tensors = {value: _tensor(self.name(), value) for value in graph.inputs}
        declared = commas(f"{each.name}: {each.type}" for each in self._tensors.values())
        for joining in chained, banded, gathering:
            graph = joining(graph, self.calls.takes)
        given = {}
        if self._backend.has_own_tensors(self.target):
            self._globals[result_setters(len(graph.outputs))] = None
            given = dict(enumerate(graph.outputs))
        is_onnx = any(isinstance(node.op, Foreign) for node in graph.nodes)
        head = f"func.func private @{symbol}({declared}) -> ({_types(graph.outputs)})"
        with self.region(f"{head} {_ONNX * is_onnx}"):
            self._body(graph, given)
        (self._onnx_entry if is_onnx else partial(write_entries, self))(graph, symbol)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            self.module(ir.Context()).operation.write_bytecode(file)

    def module(self, context: Any) -> Any:
        """The weights go in as they lie in memory, and never as text."""
        head = "".join(self._globals)
        module = ir.Module.parse(head + self.text + "".join(self._symbols.values()), context)
        symbols = ir.SymbolTable(module.operation)
        with context, ir.Location.unknown():
            self._name_ops(module, head.count("\n"))
            for symbol, data in self._weights.items():
                attributes = symbols[symbol].attributes
                attributes["initial_value"] = ir.DenseResourceElementsAttr.get_from_buffer(
                    data, symbol, attributes["type"].value, alignment=8
                )
        for symbol, node in self._foreign.items():
            symbols.erase(symbols[symbol])
            _import(node, symbol, module)
        if self._foreign:
            rewrite_ops(module.operation)
        module.operation.verify()
        return module

    def _onnx_entry(self, graph: Graph, symbol: str) -> None:
        names = [self.name() for _ in graph.inputs]
        declared = commas(f"{n}: {_torch(v)}" for n, v in zip(names, graph.inputs, strict=True))
        types, results = commas(map(_torch, graph.outputs)), [self.name() for _ in graph.outputs]
        with self.region(f"func.func @{quoted(graph.name)}({declared}) -> ({types}) {_ONNX}"):
            inputs = commas(each.name for each in map(self._from_torch, names, graph.inputs))
            kind = f"({_types(graph.inputs)}) -> ({_types(graph.outputs)})"
            self.line(f"{commas(results)} = func.call @{symbol}({inputs}) : {kind}")
            self.line(f"return {commas(map(self._to_torch, results, graph.outputs))} : {types}")

    def _body(self, graph: Graph, given: Mapping[int, Value]) -> None:
        placing, memory = Placing(graph, self.calls.takes), dict[int, str]()

        unchecked = [] if self.target.threads else _padded_sizes(graph)

        def use_sizes() -> None:
            """As soon as a size is known, so that this does not part the dispatches."""
            for place, value in given.items():
                if place not in memory and self._knows(value.shape):
                    memory[place] = result_memory(self, place, value)
            for size in [size for size in unchecked if self._knows([size])]:
                self._effect(Require(is_less(size, _MOST_ELEMENTS), _TOO_LARGE), ())
                unchecked.remove(size)

        for node in placing.nodes:
            use_sizes()
            first = len(self._lines) + 1
            if isinstance(node.op, Effect):
                self._effect(node.op, list(map(self._given, node.inputs)))
            elif isinstance(node.op, Foreign):
                self._tensors.update(zip(node.outputs, self._call_foreign(node), strict=True))
            else:
                self._lower(node, placing)
            name = (isinstance(node.op, Layer) and node.op.conv.name) or node.name
            self._node_names |= dict.fromkeys(range(first, len(self._lines) + 1), name)
        use_sizes()
        names = [each.name for each in map(self._given, graph.outputs)]
        for i, value in given.items():
            kind = self.sized(_tensor("", value))
            names[i] = self.op(f"hal.tensor.alias {names[i]} : {kind} to {memory[i]} : !hal.buffer")
        self.line(f"return {commas(names)} : {_types(graph.outputs)}")

    def _knows(self, sizes: Sequence[int]) -> bool:
        return all(atom.name in self.sizes for atom in unknowns(sizes))

    def _given(self, value: Value) -> Tensor:
        return self.reshape(self._tensors.get(value) or self.load(value), value.shape)

    def _effect(self, op: Effect, inputs: Sequence[Tensor]) -> None:
        if isinstance(op, Require):
            holds = self.op(f"arith.cmpi ne, {self.size(op.flag)}, {self.size(0)} : index")
            self.line(f"cf.assert {holds}, {quoted(op.message)}")
        elif isinstance(op, ReadSize) and op.of_axis:
            place = f"{inputs[0].name}, {self.size(op.place)}"
            self.sizes[op.unknown] = self.op(f"tensor.dim {place} : {inputs[0].type}")
        elif isinstance(op, ReadSize):
            x = inputs[0]
            item = self.extract(x, [self.size(int(n)) for n in np.unravel_index(op.place, x.shape)])
            cast = "arith.index_castui" if x.dtype in ("i1", "u8") else "arith.index_cast"
            self.sizes[op.unknown] = self.op(f"{cast} {item} : {x.element} to index")

    def _lower(self, node: Node, placing: Placing) -> None:
        """As a call of the back end's own kernel, if it has one, and otherwise as linalg."""
        own, tensors = placing.placed(node), self._tensors
        if placing.is_view(node) or not self.calls.takes(own):
            tensors[node.output] = self._otherwise(node, list(map(self._given, node.inputs)))
            return
        *read, written = (placing.homes.get(v, [v])[0] for v in (*node.inputs, node.output))
        inputs = [tensors.get(value) or self.load(value, 0) for value in read]
        if own.output.rows:
            inputs.append(tensors.get(written) or self._fresh(own.output.stored, written.dtype))
        tensors[written] = self.calls.call(own, inputs)

    def _fresh(self, shape: Sequence[int], dtype: str) -> Tensor:
        """IREE would hoist a `tensor.empty` as a constant, and copy that in every call."""
        tensor = Tensor("", tuple(shape), dtype)
        return replace(tensor, name=self.op(f"flow.tensor.alloca : {self.sized(tensor)}"))

    def _otherwise(self, node: Node, inputs: Sequence[Tensor]) -> Tensor:
        """A layer's linalg may still have a spec. Attention is worth widening for a kernel."""
        if isinstance(node.op, Layer) and node.op.extents:
            raise Unplannable(f"no kernel takes {node.name!r:.100} at run-time sizes")
        values = *node.inputs, node.output
        *wide, result = (Value(value.shape, "f32") for value in values)
        widened = Node(node.op, tuple(wide), (result,))
        if not (isinstance(node.op, Attention) and self.calls.takes(widened)):
            return write(node.op, self, inputs, node.output)
        inputs = [write(Cast(), self, [x], v) for x, v in zip(inputs, wide, strict=True)]
        return write(Cast(), self, [self.calls.call(widened, inputs)], node.output)

    def _name_ops(self, module: Any, lines_ahead: int) -> None:
        """After their nodes, for a profile and for the compiler's errors."""
        for function in (op for op in module.body.operations if op.operation.name == "func.func"):
            for op in (op for block in function.regions[0].blocks for op in block.operations):
                if name := self._node_names.get(op.location.start_line - lines_ahead):
                    op.operation.location = ir.Location.name(name)

    def _call_foreign(self, node: Node) -> list[Tensor]:
        if isinstance(node.op, Foreign) and node.op.type == "Gather":
            table, *rest = node.inputs  # An embedding's is a weight like any other.
            self._tensors[stand_in := Value(table.shape, table.dtype)] = self._given(table)
            node = replace(node, inputs=(stand_in, *rest))
        variables = [value for value in node.inputs if value.data is None]
        symbol, inputs = f"onnx_node_{len(self._foreign)}", map(self._given, variables)
        self._foreign[symbol] = node
        kind = f"({commas(map(_torch, variables))}) -> ({commas(map(_torch, node.outputs))})"
        self.define(f"func.func private @{symbol}{kind}\n")
        names = list(map(self._to_torch, (each.name for each in inputs), variables))
        results = [self.name() for _ in node.outputs]
        self.line(f"{commas(results)} = func.call @{symbol}({commas(names)}) : {kind}")
        return list(map(self._from_torch, results, node.outputs))

    def _from_torch(self, name: str, value: Value) -> Tensor:
        text = f"torch_c.to_builtin_tensor {name} : {_torch(value)} -> {_types([value])}"
        return _tensor(self.op(text), value)

    def _to_torch(self, name: str, value: Value) -> str:
        if value.data is not None and value.dtype == "u8":  # Or it would be folded as signed.
            name = self.op(f"util.optimization_barrier {name} : {_types([value])}")
        return self.op(f"torch_c.from_builtin_tensor {name} : {_types([value])} -> {_torch(value)}")


def _import(node: Node, symbol: str, module: Any) -> None:
    """Through IREE's own importer, as a function that holds the node's constants."""
    from iree.compiler.extras import onnx_importer

    assert isinstance(node.op, Foreign)
    model = alone(node.op, node.inputs, node.outputs)
    model.graph.name = symbol
    graph = onnx_importer.ModelInfo(model).main_graph
    onnx_importer.NodeImporter.define_function(graph, module.operation, private=True).import_all()


def _padded_sizes(graph: Graph) -> list[int]:
    """Of the tensors with run-time sizes. A layer may copy its input into whole vectors."""
    sizes = [value.size for node in graph.nodes for value in (*node.inputs, *node.outputs)]
    for op in (node.op for node in graph.nodes if isinstance(node.op, Layer)):
        source = op.actual.operands[0]
        is_copied = source.layout[-1] != "C" or source.shape[-1] // op.conv.groups % _VECTOR
        sizes += [_VECTOR * prod(source.shape)] if is_copied else []
    return [size for size in dict.fromkeys(sizes) if isinstance(size, Size)]


def _tensor(name: str, value: Value) -> Tensor:
    return Tensor(name, value.shape, value.dtype)


def _types(values: Sequence[Value]) -> str:
    return commas(shaped("tensor", value.shape, value.dtype) for value in values)


def _torch(value: Value) -> str:
    signed = {"i": f"s{value.dtype}", "u": f"ui{value.dtype[1:]}"}.get(value.dtype[0], value.dtype)
    element = "i1" if value.dtype == "i1" else signed
    return f"!torch.vtensor<[{','.join(map(str, value.shape))}],{element}>"
