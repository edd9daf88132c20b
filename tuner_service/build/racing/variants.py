"""Lowers and runs the variants of one subgraph. It runs in a child."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from tuner_service.compiler.deferred import Deferred
from tuner_service.graph.graph import Node
from tuner_service.graph.ops import Banded, Layer
from tuner_service.graph.plan import Subgraph
from tuner_service.graph.subgraphs import key_of, unpickled
from tuner_service.records import DEFAULT, Knobs, Target
from tuner_service.runtime.drivers import Found
from tuner_service.runtime.estimate import Series
from tuner_service.runtime.timing import Contestant, race

from ..lowering.kernels import Kernels
from ..lowering.module import ModuleWriter
from ..mlir import Mlir
from ..verifying.cases import Case
from ..verifying.closeness import error_of
from ..verifying.running import Site

Variant = dict[str, Knobs]
"""As `Kernels.nodes`. The empty one is the prediction."""


def lowered(
    subgraph: Subgraph, target: Target, kernels: Kernels, most: int, scratch: Path
) -> list[tuple[Variant, Mlir]]:
    """The prediction, and up to `most` variants with other code."""
    found: dict[str, tuple[Variant, Mlir]] = {}
    for variant in _variants(unpickled(subgraph)[1], ModuleWriter(target, kernels)):
        text, mlir = _written(subgraph, target, replace(kernels, nodes=variant), scratch)
        found.setdefault(text, (variant, mlir))
        if len(found) > most:
            break
    return list(found.values())


def reference(subgraph: Subgraph, target: Target, kernels: Kernels, scratch: Path) -> Mlir:
    """On IREE's own code, with none of our kernels."""
    graph, open_nodes = unpickled(subgraph)
    nodes = dict.fromkeys(map(key_of, (*graph.nodes, *open_nodes)), DEFAULT.knobs)
    return _written(subgraph, target, replace(kernels, layers={}, nodes=nodes), scratch)[1]


def timed(
    subgraph: Subgraph, modules: Sequence[Path], device: Found, seconds: float
) -> list[Series]:
    """With warm filters: every variant reads them once, and cold samples are few and noisy."""
    site, case = Site(device), _case(subgraph)
    return race([Contestant(site.bound(module, case).sample) for module in modules], seconds)


def difference(subgraph: Subgraph, right: Path, module: Path, device: Found) -> float:
    """As a share of the largest result."""
    site, case = Site(device), _case(subgraph)
    return max(map(error_of, site.run(right, case), site.run(module, case)))


def _variants(nodes: list[Node], out: ModuleWriter) -> Iterator[Variant]:
    """Each fusion comes once before any comes with its second knobs."""
    fused = [key_of(node) for node in nodes if isinstance(node.op, Banded | Layer)]
    apart = dict.fromkeys(fused, DEFAULT.knobs)
    each = [[apart | {key_of(x): knobs} for knobs in out.calls.points(x)] for x in nodes]
    yield from ({}, apart)
    yield from filter(None, chain.from_iterable(zip_longest(*each)))


def _written(
    subgraph: Subgraph, target: Target, kernels: Kernels, scratch: Path
) -> tuple[str, Mlir]:
    path = Path(tempfile.mkdtemp(dir=scratch), "subgraph.mlirbc")
    out = ModuleWriter(target, kernels, deferred := Deferred(path.with_name("weights")))
    out.model(unpickled(subgraph)[0])
    out.save(path)
    return out.text, Mlir(Path(subgraph.name), path, scratch, planned=True, deferred=deferred)


def _case(subgraph: Subgraph) -> Case:
    rng, (graph, _) = np.random.default_rng(1), unpickled(subgraph)
    return Case(graph.name, [rng.standard_normal(x.shape, np.float32) for x in graph.inputs])
