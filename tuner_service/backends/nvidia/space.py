"""All candidates on an NVIDIA card: the generated kernels, and IREE's own pipelines."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from tuner_service.codegen.calls import function_of
from tuner_service.codegen.family import by_cost
from tuner_service.codegen.ordering import Share, interleave
from tuner_service.compiler.emit import is_anchored, roots
from tuner_service.compiler.root import Root
from tuner_service.graph.graph import Node
from tuner_service.graph.ops import Layer
from tuner_service.problem import Conv
from tuner_service.problem.keys import simplest
from tuner_service.records import Candidate, Entry, Knobs, Target

from ..gpu.attributes import blank_config
from ..gpu.card import Card
from ..gpu.space import GpuSpace
from . import nvrtc
from .kernels import has_kernels, is_unconfirmed
from .kernels.async_mma import AsyncFma, AsyncMma
from .kernels.chip import Chip
from .kernels.computation import Computation, of_problem, of_root
from .kernels.depthwise import RegisterFilter
from .kernels.dispatches import Dispatch, Launcher, problem_entry, root_entry
from .kernels.family import NvidiaFamily
from .kernels.narrow.forward import NarrowGroups
from .kernels.narrow.wgrad import NarrowWgrad
from .kernels.warpgroup import WarpgroupMma

FAMILIES: dict[str, type[NvidiaFamily[Any]]] = {
    each.__name__: each
    for each in (RegisterFilter, NarrowGroups, NarrowWgrad, WarpgroupMma, AsyncMma, AsyncFma)
}
_MOST_PRODUCTS = 64
_IREE_DELAY, _IREE_SPACING = 9, 3
"""In generated points. IREE's tensor-core kernels keep values on the stack, so they come later."""


class Kernels:
    """All families on one computation."""

    def __init__(self, computation: Computation, chip: Chip, split_k: int | None) -> None:
        lhs, rhs, _ = computation.arrays
        self.families = {
            name: family(computation, chip, split_k)
            for name, family in FAMILIES.items()
            if lhs.dtype == rhs.dtype and len(computation.products) <= _MOST_PRODUCTS
        }

    @cached_property
    def points(self) -> Sequence[Knobs]:
        return by_cost(f for f in self.families.values() if not f.needs_nvrtc or nvrtc.version())

    def config(self, knobs: Knobs) -> dict[str, Any]:
        family = self.families[str(knobs["pipeline"])]
        config = blank_config("", [int(knobs["threads"]), 1, 1])
        config |= family.config(family.point(knobs)) | knobs
        return config | ({"nvrtc": nvrtc.version()} if family.needs_nvrtc else {})

    def dispatches(self, knobs: Knobs) -> list[Dispatch]:
        family = self.families[str(knobs["pipeline"])]
        return family.emit(family.point(knobs))


def refitted(node: Node, op: Layer, chip: Chip, knobs: Knobs | None) -> str | None:
    """For run-time sizes or wider rows, with the knobs that won without those, or predicted."""
    (x, *others), actual = node.inputs, simplest(cast(Conv, op.actual))
    if actual.quantized or op.gathered or not is_anchored(op.conv) or any(v.rows for v in others):
        return None
    computation = of_problem(actual)
    for position, value in (0, x), (2, node.output):
        array, operand = computation.arrays[position], actual.operands[position]
        if value.rows and (operand.layout[-1], operand.shape[-1]) != ("C", value.rows.width):
            return None
        computation = computation.with_array(position, replace(array, rows=value.rows))
    typical = Kernels(of_problem(simplest(op.conv)) if op.extents else computation, chip, None)
    points = typical.points
    if op.extents:
        # A split suits only the size that it was chosen for.
        usable = (p for p in points if FAMILIES[str(p["pipeline"])].takes_any_size)
        points = [each for each in usable if each.get("split_k", 1) == 1]
    if not points or (knobs and knobs not in points):
        return None
    chosen = knobs or points[0]
    family = typical.families[str(chosen["pipeline"])]
    sequence = type(family)(computation, chip, None).emit(family.point(chosen))
    if x.rows and actual.input_ops and not sequence[0].has_input_steps:
        return None
    with function_of(out := Launcher(), node) as (inputs, result):
        out.give(out.convolve_with(sequence, actual, inputs, result))
    return out.text


class GeneratedSpace:
    """One kernel computes a whole problem. Blocks and quantization get one for each root op."""

    def __init__(self, conv: Conv, target: Target, units: int, split_k: int | None) -> None:
        self._conv, self._chip, self._split_k = conv, Chip(target.arch, units), split_k
        self._roots = roots(conv) if has_kernels(target) else []
        self._whole = is_anchored(conv) and not (simplest(conv).blocks or conv.quantized)
        self.points: Sequence[Knobs] = []
        if self._roots:
            computation = of_problem(simplest(conv)) if self._whole else of_root(self._roots[0])
            self.kernels = Kernels(computation, self._chip, split_k)
            self.points = self.kernels.points

    def candidate(self, knobs: Knobs) -> Candidate:
        dispatches = self.kernels.dispatches(knobs)
        if not self._whole:
            entries = [root_entry(self._roots[0], dispatches), *self._other_entries]
        else:
            entries = [problem_entry(self._conv, dispatches)]
            if not self._conv.constant_filter:
                # MLIR from another front end has no anchor, and gets the main root op alone.
                entries += _entry_like(self._roots[0], self._main_root, knobs)
        return Candidate(knobs, tuple(entries), self.kernels.config(knobs))

    @cached_property
    def _main_root(self) -> Kernels:
        return Kernels(of_root(self._roots[0]), self._chip, self._split_k)

    @cached_property
    def _other_entries(self) -> list[Entry]:
        others = ((root, Kernels(of_root(root), self._chip, None)) for root in self._roots[1:])
        return [entry for root, kernels in others for entry in _entry_like(root, kernels, {})]


def _entry_like(root: Root, kernels: Kernels, knobs: Knobs) -> list[Entry]:
    """With these knobs if the op has them, else with its best ones that need no check."""
    usable = [knobs] if knobs in kernels.points else []
    usable += (each for each in kernels.points if not is_unconfirmed(each))
    return [root_entry(root, kernels.dispatches(each)) for each in usable[:1]]


class NvidiaSpace(GpuSpace):
    def __init__(self, conv: Conv, target: Target, card: Card, split_k: int | None) -> None:
        super().__init__(conv, target, card, split_k)
        self._generated = GeneratedSpace(conv, target, card.units, split_k)
        iree = Share(self.points, _IREE_SPACING, _IREE_DELAY)
        self.points = interleave([Share(self._generated.points), iree])

    def config(self, knobs: Knobs) -> dict[str, Any]:
        if knobs["pipeline"] in FAMILIES:
            return self._generated.kernels.config(knobs)
        return super().config(knobs)

    def candidate(self, knobs: Knobs) -> Candidate:
        if knobs["pipeline"] in FAMILIES:
            return self._generated.candidate(knobs)
        return super().candidate(knobs)
