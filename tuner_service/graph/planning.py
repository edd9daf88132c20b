"""From a model's graph to its plan, which depends on nothing else."""

import pickle
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tuner_service.importers.onnx.shapes import is_convolution
from tuner_service.problem.sizes import is_static, value_at

from .graph import FLOATS, Builder, Graph
from .ops import Foreign, Layer, Pointwise, Reshape, Transpose
from .passes.activations import find_activations
from .passes.attention import find_attention
from .passes.dilations import without_dilations
from .passes.fusion import fuse
from .passes.layouts import carry_layouts
from .passes.norms import affines_as_rows, find_norms
from .passes.precision import narrowed
from .passes.products import products_as_layers
from .passes.projections import join_projections
from .passes.quantized.narrowing import keep_bytes
from .passes.quantized.reading import FORMS, read_quantization
from .passes.quantized.requantizing import requantize_in_layers
from .passes.repeats import without_repeats
from .passes.transposes import join_transpositions
from .passes.volumes import flatten_volumes, lay_columns_down
from .plan import Plan, PlannedLayer
from .reading import read_file
from .rules import apply_rules
from .rules.convolutions import problem_of
from .subgraphs import subgraphs
from .unsupported import Unplannable

PASSES: list[Callable[[Graph], Graph]] = [
    read_quantization,
    apply_rules,
    flatten_volumes,
    lay_columns_down,
    without_dilations,
    keep_bytes,
    find_activations,
    find_norms,
    find_attention,
    carry_layouts,
    join_transpositions,
    affines_as_rows,
    products_as_layers,
    requantize_in_layers,
    fuse,
    join_projections,
]


def planned(graph: Graph) -> Graph:
    with np.errstate(all="ignore"):
        for each in PASSES:
            graph = each(graph)
    for node in graph.nodes:
        if isinstance(node.op, Foreign) and is_convolution(node.op.proto) and node.op.for_rules:
            raise Unplannable(f"no problem describes {node.name!r}")
        if isinstance(node.op, Foreign) and not node.op.for_iree:
            raise Unplannable(f"no rule takes {node.name!r}")
    return graph


def plan_file(
    path: Path,
    dims: Mapping[str, int],
    typical: Mapping[str, int],
    stored: Path | None,
    precision: str | None = None,
) -> Plan:
    """The entry point of a child. Only with a file for the graph does it need the weights."""
    graph = planned(read := read_file(path, dims, bool(stored), typical))
    graph = narrowed(graph, precision) if precision else graph
    if stored:
        with stored.open("wb") as file:
            pickle.dump(graph := without_repeats(graph), file, pickle.HIGHEST_PROTOCOL)
    out, foreign = Builder(graph), [(n, n.op) for n in read.nodes if isinstance(n.op, Foreign)]
    convs = {
        node.name[:500]: problem_of(out, op, *node.inputs[:2])
        for node, op in foreign
        if op.type in ("Conv", "ConvTranspose") and op.for_rules
    }
    layers = [
        PlannedLayer(op.conv, op.product, convs.get(op.conv.name or ""), bool(op.extents))
        for op in (node.op for node in graph.nodes)
        if isinstance(op, Layer)
    ]
    left = (n for n in graph.nodes if isinstance(n.op, Foreign) and is_convolution(n.op.proto))
    return Plan(
        layers,
        [tuple(map(out.typical, x.shape)) for x in graph.inputs],
        nodes_in_floats(graph) if any(op.type in FORMS for _, op in foreign) else [],
        sum(value_at(node.other_flops, graph.typical) for node in graph.nodes),
        list(dict.fromkeys(node.name for node in left)),
        all(
            is_static(value.shape)
            for node in graph.nodes
            for value in (*node.inputs, *node.outputs)
        ),
        subgraphs(graph),
    )


def nodes_in_floats(plan: Graph) -> list[str]:
    """Layers first. Not the elementwise ones, which IREE joins into passes from bytes to bytes."""
    # Nor the range that a dynamic quantization finds.
    ranges = {node.name for node in plan.nodes if node.outputs[0].size == 1}
    nodes = (
        node
        for node in sorted(plan.nodes, key=lambda node: not isinstance(node.op, Layer))
        if not isinstance(node.op, Pointwise | Reshape | Transpose)
        and not (isinstance(node.op, Foreign) and node.op.pointwise)
        and node.name not in ranges
        and any(value.dtype in FLOATS for value in node.inputs[:1])
    )
    return list(dict.fromkeys(node.name for node in nodes))
