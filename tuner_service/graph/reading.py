"""An ONNX model as a graph of foreign nodes, and such a node as a model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from tuner_service.importers.onnx.shapes import arguments, graphs, is_convolution, size_name
from tuner_service.problem.sizes import Atom, Size, unknowns, value_at

from .graph import Graph, Node, Value
from .onnx.files import load
from .onnx.geometry import sliced
from .onnx.inference import proto_of
from .onnx.iree_forms import IREE
from .onnx.reading import read
from .onnx.tensors import CODES, Body, Call, Tensor
from .onnx.writing import as_graph, empty_model, read_inside
from .ops import Effect, Foreign, FromSizes, ReadSize, Require
from .passes.quantized.reading import FORMS
from .rules import RULES
from .unsupported import Unplannable

PLANNED = {op: form for op, (form, _) in RULES.items()} | dict(FORMS)


_SIZES_AS_INPUTS = ("Reshape", "Expand", "Range", "Slice", "Pad")
_TYPICAL_LENGTHS = 128, 1024, 16384
_TYPICAL_SIDE = 224


def read_file(
    path: Path, dims: Mapping[str, int], weights: bool, typical: Mapping[str, int] = {}
) -> Graph:
    """`typical` has values for some of the sizes that `dims` leaves dynamic."""
    return read_graph(load(path, dims), path, weights, typical)


def read_graph(
    model: ModelProto,
    origin: Path = Path("model"),
    weights: bool = True,
    typical: Mapping[str, int] = {},
) -> Graph:
    """Without `weights`, ones stand in for large external data: the plan's problems are alike."""
    body, reader = read(model, origin, weights, PLANNED), _Reader()
    for call in body.calls:
        reader.add(call)
    reader.define(size for tensor in (*body.inputs, *body.outputs) for size in tensor.shape)
    inputs, outputs = (tuple(map(reader.value, each)) for each in (body.inputs, body.outputs))
    values = _typical_sizes(model, body, reader, typical)
    return Graph(model.graph.name, inputs, outputs, tuple(reader.nodes), values)


class _Reader:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.defined: set[Atom] = set()
        self._values: dict[Tensor, Value] = {}

    def value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:
            self._values[tensor] = value = Value(tensor.shape, tensor.dtype, tensor.constant)
            if tensor.constant is not tensor.data:
                self.define(sizes := tuple(tensor.elements()))
                self.nodes.append(Node(FromSizes(sizes), (), (value,)))
        return self._values[tensor]

    def define(self, sizes: Iterable[int]) -> None:
        for atom in sorted({*unknowns(sizes)} - self.defined):
            self.defined.add(atom)
            source, place = atom.parts
            self._effect(ReadSize(atom.name, atom.kind == "axis", place), self.value(source))

    def add(self, call: Call) -> None:
        if not call.outputs:
            self.define(flags := call.given[0].elements())
            self._effect(Require(flags[0], call.attributes["message"]))
            return
        captured = list(dict.fromkeys(read_inside(call)))
        self.define(size for tensor in (*call.given, *captured) for size in tensor.shape)
        op, sizes = _foreign(call, captured), [size for y in call.outputs for size in y.shape]
        if call.op in _SIZES_AS_INPUTS:
            sizes += (
                size for tensor in call.given[1:3] if tensor.rank for size in tensor.elements()
            )
            self.define(sizes)
        inputs, outputs = (
            tuple(map(self.value, x)) for x in ([*call.given, *captured], call.outputs)
        )
        self.nodes.append(Node(op, inputs, outputs, call.name))
        self.define(sizes)

    def _effect(self, op: Effect, *inputs: Value) -> None:
        self.nodes.append(Node(op, inputs, (Value((), "i1"),)))


def _typical_sizes(
    model: ModelProto, body: Body, reader: _Reader, given: Mapping[str, int]
) -> dict[str, int]:
    """A batch of 1, and the shortest usual length that passes the model's own checks."""
    axes = [
        (atom.name, size_name(argument.name, axis, dim), axis, tensor.rank)
        for argument, tensor in zip(arguments(model.graph), body.inputs, strict=False)
        for axis, dim in enumerate(argument.type.tensor_type.shape.dim[: tensor.rank])
        for atom in reader.defined
        if atom.parts == [tensor, axis] and atom.kind == "axis"
    ]
    batches = {name for _, name, _, _ in axes if "batch" in name.lower()}
    batches = batches or {name for _, name, axis, rank in axes if axis == 0 and rank > 1}
    flags = [node.op.flag for node in reader.nodes if isinstance(node.op, Require)]

    def values(length: int) -> dict[str, int]:
        named = {name: _TYPICAL_SIDE if rank == 4 else length for _, name, _, rank in axes}
        named |= dict.fromkeys(batches, 1) | dict(given)
        return {a.name: length for a in reader.defined} | {a: named[name] for a, name, _, _ in axes}

    tried = list(map(values, _TYPICAL_LENGTHS))
    return max(tried, key=lambda each: sum(value_at(flag, each) != 0 for flag in flags))


def _foreign(call: Call, captured: list[Tensor]) -> Foreign:
    names = [f"in{place}" if each else "" for place, each in enumerate(call.inputs)]
    bodies = {name: each for name, each in call.attributes.items() if isinstance(each, Body)}
    inner = {name: as_graph(body, name) for name, body in bodies.items()}
    nodes = (node for outer in inner.values() for graph in graphs(outer) for node in graph.node)
    if any(map(is_convolution, nodes)):
        raise Unplannable("it has convolutions inside its control flow")
    proto = proto_of(call, names, [f"out{place}" for place in range(len(call.outputs))])
    proto.attribute.extend(helper.make_attribute(*each) for each in inner.items())
    attributes = {name: each for name, each in call.attributes.items() if name not in bodies}
    for_iree = call.op in IREE and not IREE[call.op].objection(call)
    planned = call.op in PLANNED and not PLANNED[call.op].objection(call)
    for_rules = planned or all(tensor.is_static for tensor in (*call.given, *call.outputs))
    if call.op == "Slice":
        attributes["parts"] = sliced(call.inputs)
    if call.op == "Pad":
        attributes["pads"] = call.given[1].elements()
    return Foreign(call.op, attributes, proto, for_iree, for_rules, [x.name for x in captured])


def alone(op: Foreign, inputs: Sequence[Value], outputs: Sequence[Value]) -> ModelProto:
    """Its constants are part of it, and the other inputs are its arguments."""
    graph = (model := empty_model()).graph
    graph.name = "node"
    graph.node.append(op.proto)
    names = [*filter(None, op.proto.input), *op.captured]
    for name, value in zip(names, inputs, strict=True):
        if value.data is None:
            graph.input.append(_declared(name, value))
        else:
            graph.initializer.append(numpy_helper.from_array(value.data, name))
    graph.output.extend(map(_declared, op.proto.output, outputs))
    return model


def _declared(name: str, value: Value) -> ValueInfoProto:
    shape = [None if isinstance(size, Size) else size for size in value.shape]
    return helper.make_tensor_value_info(name, CODES[value.dtype], shape)
