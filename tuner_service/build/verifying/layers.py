"""An ONNX model compared layer by layer. It runs in a child.

A probe is the model with the inputs of its layers as further outputs. ONNX Runtime computes each
from the probe's own earlier ones, so no difference is carried from one layer to the next.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from tuner_service.importers.onnx.shapes import arguments
from tuner_service.importers.reading import printable
from tuner_service.runtime.drivers import Found

from .amendments import ADDED
from .cases import Case
from .closeness import Array, Gap, Segment, gap, nudged, scaled, spread
from .reference import Reference, is_quantizer, load, nodes_between, reads
from .running import Site

_WEIGHTED = ("Conv", "MatMul", "Gemm", "LSTM", "GRU")
_FUSED_AHEAD = ("DequantizeLinear", "Pad")
_APPROXIMATED = {"Sigmoid", "Tanh", "Erf", "Gelu", "Elu", "Selu", "Celu", "Softplus", "Mish"}
_APPROXIMATED |= {"Sin", "Cos", "LSTM", "GRU", "RNN", "HardSigmoid", "HardSwish"}
_APPROXIMATION = 2e-6
"""Those ops are right to this absolute error, in ONNX Runtime too, however small the result."""
_NEAR_A_TIE = 2.0**-11
"""A scale is nudged by this share, which turns a rounding only near a tie."""


def write_probe(
    path: Path, probe: Path, unbroken: Collection[str], inside: Sequence[str]
) -> list[str]:
    """Returns its outputs. `unbroken` are the layers that take in the ops ahead of them."""
    model = load(path)
    graph, varying = model.graph, _varying(model.graph)
    makers = {name: node for node in graph.node for name in node.output}
    cuts = list(inside)
    for node in graph.node:
        weighted = any(word in node.op_type for word in _WEIGHTED)
        weights = node.input[3:4] if node.op_type.startswith("Q") else node.input[1:2]
        if weighted and varying.isdisjoint(weights) and _name(node)[:500] not in unbroken:
            name = node.input[0]
            while name in makers and makers[name].op_type in _FUSED_AHEAD:
                name = makers[name].input[0]
            cuts.append(name)
        if node.op_type == "DynamicQuantizeLinear":  # It has no scale to nudge, only these floats.
            cuts.append(node.input[0])
    own = [value.name for value in graph.output]
    needed = {name for node in nodes_between(graph, [], own) for name in node.output}
    added = [
        name
        for name in dict.fromkeys(cuts)
        if name in varying and name in needed and name not in own
    ]
    declared = {value.name: value for value in graph.value_info}
    graph.output.extend(declared.get(n) or helper.make_empty_tensor_value_info(n) for n in added)
    onnx.load_external_data_for_model(model, str(path.parent))
    onnx.save(model, probe, save_as_external_data=True, location="weights")
    return own + added


def compare(
    path: Path,
    found: Found,
    probe: Path,
    names: Sequence[str],
    case: Case,
    built: Sequence[Array],
    tolerance: float,
) -> tuple[list[Segment], Gap]:
    """The steps up to the first that departs, and the probe's distance from the build's outputs."""
    reference, probed, steps = Reference(path), Site(found).run(probe, case), []
    given = dict(zip((x.name for x in arguments(reference.model.graph)), case.inputs, strict=True))
    for step in steps_of(reference, given, dict(zip(names, probed, strict=True)), tolerance):
        steps.append(step)
        if step.gap.size > tolerance:
            break
    return steps, max(map(gap, probed, built))


def steps_of(
    reference: Reference, tensors: dict[str, Array], probed: Mapping[str, Array], tolerance: float
) -> Iterator[Segment]:
    graph = reference.model.graph
    unseen, all_scales = _varying(graph), _scales(graph)
    for name in (name for node in graph.node for name in node.output if name in probed):
        nodes = nodes_between(graph, [*tensors], [name])
        read = {each for node in nodes for each in reads(node)}
        given = {each: tensors[each] for each in tensors if each in read}
        rounds = any(map(is_quantizer, nodes))
        scales = {each: all_scales[each] for each in all_scales if rounds and each in read}
        run = reference.function({n: x.dtype for n, x in (given | scales).items()}, [name])
        (expected,) = run(given | scales)
        off = raw = gap(expected, probed[name])
        if raw.size > tolerance:
            slack = spread(expected, (run(each)[0] for each in _variants(given, scales)))
            if expected.dtype.kind == "f" and any(n.op_type in _APPROXIMATED for n in nodes):
                slack += _APPROXIMATION
            off = gap(expected, probed[name], slack)
        with np.errstate(over="ignore"):
            tensors[name] = probed[name].astype(expected.dtype)
        new = [node for node in nodes if not unseen.isdisjoint(node.output)]
        results = [each for node in new for each in node.output if each]
        unseen.difference_update(results)
        own = [node for node in new or nodes[-1:] if node.doc_string != ADDED]
        yield Segment(list(map(_label, own)), results, raw, off)


def _variants(given: dict[str, Array], scales: dict[str, Array]) -> Iterator[dict[str, Array]]:
    for arrays in nudged([*given.values()]):
        yield dict(zip(given, arrays, strict=True)) | scales
    for name, scale in scales.items():
        for sign in -1, 1:
            yield given | scales | {name: scaled(scale, 1 + sign * _NEAR_A_TIE)}


def _scales(graph: GraphProto) -> dict[str, Array]:
    read = {name for node in graph.node if _is_scaled(node) for name in node.input[1:]}
    found = (each for each in graph.initializer if each.name in read and len(each.dims) < 2)
    inline = (each for each in found if not each.external_data)
    arrays = {each.name: numpy_helper.to_array(each) for each in inline}
    return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}


def _is_scaled(node: NodeProto) -> bool:
    return is_quantizer(node) or node.op_type == "DequantizeLinear"


def _varying(graph: GraphProto) -> set[str]:
    """The tensors that depend on the arguments' values."""
    found = {value.name for value in arguments(graph)}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not found.isdisjoint(reads(node)):
            found.update(node.output)
    return found


def _name(node: NodeProto) -> str:
    return str(node.name or node.output[0].partition(f"/{ADDED}")[0])


def _label(node: NodeProto) -> str:
    return printable(f"{_name(node)!r:.200} ({node.op_type})")
