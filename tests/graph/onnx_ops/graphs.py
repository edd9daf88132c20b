"""Seeded random graphs. Several that share an opset and a kind of sizes make one model."""

import random
from dataclasses import dataclass

import numpy as np
from onnx import helper

from tests.graph.onnx_ops.draft import KINDS, Draft, Unfit
from tests.graph.onnx_ops.steps import STEPS, view
from tests.graph.random_graphs import STEPS as PATTERNS

TOGETHER = 10
"""So many seeds in a row can be joined."""
_OPSETS = (9, 10, 11, 13, 13, 15, 17, 17, 17, 18, 18, 19, 20, 21, 22, 23, 24, 26)
_SIZES = ("fixed", "batch", "any", "fixed")
_LARGEST, _BATCHES = 1500, (2, 1, 3)
_LARGE = [8, 9, 16, 19, 32, 34, 65], [2, 3, 8, 16, 18, 32]
"""Spatial sizes, and channels."""


@dataclass(frozen=True)
class Graph:
    seed: int
    draft: Draft
    outputs: list


def sizes_of(seed):
    """Which of the inputs' sizes are dynamic."""
    return _SIZES[seed // TOGETHER % len(_SIZES)]


def random_graph(seed, steps=STEPS, length=4, halves=0.1, large=False):
    """`halves` is the share of graphs in f16. Those with outliers are never.

    `large` ones fill IREE's vectors and tiles, and often read a view.
    """
    shared, r = random.Random(seed // TOGETHER), random.Random(-1 - seed)
    sizes, kind = sizes_of(seed), r.choice(KINDS)
    dtype = np.float16 if kind != "outliers" and r.random() < halves else np.float32
    s = Draft(seed, shared.choice(_OPSETS), dtype, kind, sizes)
    made, results = [_argument(s, r, sizes, large)], []
    largest = _LARGEST * (100 if large else 1)
    for _ in range(r.randint(2, length)):
        step = r.choice(PATTERNS if steps is STEPS and r.random() < 0.25 else steps)
        for _ in range(8):
            x = made[-1] if r.random() < 0.6 else r.choice(made)
            if large and r.random() < 0.4:
                made.append(x := next(iter(_tried(view, s, r, x, x, largest)), x))
            peer = r.choice([each for each in made if s.shapes_of(each) == s.shapes_of(x)])
            if found := _tried(step, s, r, x, peer, largest):
                results += found
                made += (
                    y for y in found if s.dtype_of(y) == dtype and len(s.shape(y)) in range(2, 6)
                )
                break
    read = {name for node in s.part(results)[0] for name in node.input}
    outputs = [y for y in dict.fromkeys(results) if y not in read or r.random() < 0.3]
    return Graph(seed, s, outputs or [s("Neg", made[0])])


def _argument(s, r, sizes, large):
    lengths, channels = _LARGE if large else ([4, 5, 6, 7], [1, 3, 4, 6])
    spatial = [r.choice(lengths) for _ in range(r.choice([1, 2, 2, 2, 2, 3]))]
    if large and len(spatial) == 3:
        spatial[:2] = 3, 8
    axes = [(size,) * s.calls for size in (r.choice([1, 2]), r.choice(channels), *spatial)]
    s.names[_BATCHES] = "batch"
    if sizes == "batch" or (sizes == "any" and r.random() < 0.6):
        axes[0] = _BATCHES
    for axis in range(2, len(axes)) if sizes == "any" else ():
        if axis == len(axes) - 1 or r.random() < 0.6:
            axes[axis] = tuple(r.sample(lengths[:5] if large else range(3, 9), s.calls))
            s.names[axes[axis]] = f"{s.prefix}axis{axis}"
    return s.argument(list(zip(*axes, strict=True)))


def _tried(step, s, r, x, peer, largest):
    try:
        with np.errstate(all="ignore"):
            found = step(s, r, x, peer)
            found = [found] if isinstance(found, str) else found
            shapes = [s.shapes_of(y) for y in found]
    except (Unfit, ValueError, IndexError):
        return []
    if any(np.prod(shape) > largest for each in shapes for shape in each):
        return []
    return found


def joined(graphs):
    """The model, and for each call its arguments, and what is known of its results."""
    parts = [graph.draft.part(graph.outputs) for graph in graphs]
    nodes, arguments, results, weights = (
        [x for part in each for x in part] for each in zip(*parts, strict=True)
    )
    opsets = [helper.make_opsetid("", graphs[0].draft.opset)]
    whole = helper.make_graph(nodes, "net", arguments, results, weights)

    def known(place, call):
        pairs = zip(graphs, parts, strict=True)
        return [g.draft.known(info.name)[call] for g, part in pairs for info in part[place]]

    calls = [([x.value for x in known(1, i)], known(2, i)) for i in range(graphs[0].draft.calls)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=10), calls
