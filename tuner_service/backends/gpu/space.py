"""All candidates of a problem on a GPU."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any, Protocol

import numpy as np
from iree.compiler.dialects import iree_codegen

from tuner_service.compiler.dispatches import Dispatch, find_dispatches
from tuner_service.compiler.emit import emit, roots
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Target

from .attributes import Builder, Reader
from .family import Family, Points
from .gemm import Gemm, as_written, implicit
from .hardware import Gpu, describe_gpu
from .mma import mma_tilings
from .split import choose_splits, split_dispatches, split_entry
from .threads import thread_tilings

_MOST_POINTS = 24_000
"""Of the usual method. The least promising are cut, and other methods get fewer."""
_OTHERS_SHARE = 8
_DEFAULT_METHOD = "default"
_DEFAULT_HANDICAP = 1.0
_WORST_SPLIT_HANDICAP = 2.5


class Tilings(Protocol):
    @property
    def gemm(self) -> Gemm: ...

    def family(self, split_k: int, most: int) -> Family | None: ...


Methods = Callable[[Dispatch, Gpu], Iterable[Tilings]]
"""The ways to lower an op, the usual one first."""


class OpSpace:
    """The configs of one root op."""

    def __init__(
        self, dispatch: Dispatch, target: Target, methods: Methods, split_k: int, most: int
    ) -> None:
        self.dispatch = dispatch
        self._reader = Reader()
        self._methods: dict[object, tuple[Family, Gemm]] = {}
        for tilings in methods(dispatch, describe_gpu(dispatch, target)):
            if family := tilings.family(split_k, most // _OTHERS_SHARE if self._methods else most):
                self._methods[family.fixed["method"]] = family, tilings.gemm
        if split_k == 1 and dispatch.default_lowering is not None:
            self._methods[_DEFAULT_METHOD] = self._default()

    @property
    def families(self) -> list[Family]:
        return [family for family, _ in self._methods.values()]

    def config(self, knobs: Knobs) -> dict[str, Any]:
        family, gemm = self._methods[knobs["method"]]
        return self._reader.config(family.info(knobs), gemm)

    def info(self, knobs: Knobs) -> Any:
        return self._methods[knobs["method"]][0].info(knobs)

    def closest(self, knobs: Knobs) -> Knobs:
        if knobs["method"] in self._methods:
            return self._methods[knobs["method"]][0].closest(knobs)
        return min(self.families, key=lambda family: family.handicap).closest(knobs)

    def _default(self) -> tuple[Family, Gemm]:
        """Word for word, since it may use what no other point does."""
        info, gemm = default_info(self.dispatch)
        config = self._reader.config(info, gemm)
        knobs = {"pipeline": config["pipeline"], "method": _DEFAULT_METHOD}
        knobs["threads"] = prod(config["workgroup_size"])
        if config["mma_kind"]:
            knobs |= {k: config[k] for k in ("mma_kind", "subgroup_m_count", "subgroup_n_count")}
            for name, loops in (("tile_m", gemm.m), ("tile_n", gemm.n)):
                knobs[name] = prod(config["workgroup"][loop] for loop in loops)
        handicap = min((each.handicap for each in self.families), default=0) + _DEFAULT_HANDICAP
        return Family(knobs, {}, np.zeros(1), lambda _: info, handicap=handicap), gemm


def default_info(dispatch: Dispatch) -> tuple[Any, Gemm]:
    parts = dispatch.default_lowering, dispatch.default_translation
    gemm = implicit(dispatch) if "use_igemm_convolution = true" in str(parts[1]) else None
    info = iree_codegen.CompilationInfoAttr.get(*parts, dispatch.module.context)
    return info, gemm or as_written(dispatch)


class GpuSpace:
    def __init__(self, conv: Conv, target: Target, split_k: int | None, methods: Methods) -> None:
        self._target, self._methods = target, methods
        self._roots = roots(conv) if conv.direction == "wgrad" else []
        splits = choose_splits(self._roots[0], split_k) if self._roots else [1]
        with ThreadPoolExecutor(1) as pool:
            cut = pool.submit(split_dispatches, self._roots, [s for s in splits if s > 1], target)
            whole = find_dispatches(emit(conv), target)
        self._dispatches = {1: whole} | cut.result()
        self._most = {parts: _MOST_POINTS // len(splits) for parts in splits}
        self._ops: dict[tuple[int, int], OpSpace] = {}
        families = self._families([parts for parts in splits if self._dispatches[parts]])
        self.points = Points(families)
        if split_k not in (None, 1) and not families:
            raise InputError("split_k: this problem has no reduction to cut; only 1 can be used")

    @cached_property
    def default_config(self) -> dict[str, Any]:
        for dispatch in self._dispatches[1][:1]:
            if dispatch.default_lowering is not None:
                return Reader().config(*default_info(dispatch))
        return DEFAULT.config

    def config(self, knobs: Knobs) -> dict[str, Any]:
        """Much quicker than the whole candidate."""
        return knobs | self._op(int(knobs.get("split_k", 1)), 0).config(knobs)

    def candidate(self, knobs: Knobs) -> Candidate:
        parts = int(knobs.get("split_k", 1))
        entries = [split_entry(root, parts) for root in self._roots if parts > 1]
        for position, dispatch in enumerate(self._dispatches[parts]):
            op = self._op(parts, position)
            if op.families:
                entries.append(dispatch.entry(op.info(op.closest(knobs) if position else knobs)))
        return Candidate(knobs, tuple(entries), self.config(knobs))

    def _families(self, splits: list[int]) -> list[Family]:
        """A split is as promising as the best point of its usual method."""
        found = {parts: each for parts in splits if (each := self._op(parts, 0).families)}
        best = min((each[0].cost[0] for each in found.values()), default=0)
        families = []
        for parts, each in found.items():
            behind = min((each[0].cost[0] - best) / 2, _WORST_SPLIT_HANDICAP)
            knob: Knobs = {"split_k": parts} if self._roots else {}
            families += [
                replace(family, fixed=family.fixed | knob, handicap=family.handicap + behind)
                for family in each
            ]
        return families

    def _op(self, parts: int, position: int) -> OpSpace:
        if (parts, position) not in self._ops:
            dispatch = self._dispatches[parts][position]
            self._ops[parts, position] = OpSpace(
                dispatch, self._target, self._methods, parts, self._most[parts]
            )
        return self._ops[parts, position]


def _methods(dispatch: Dispatch, gpu: Gpu) -> list[Tilings]:
    builder = Builder(dispatch.module.context, gpu)
    return [*mma_tilings(dispatch, gpu, builder), *thread_tilings(dispatch, gpu, builder)]


def make_space(conv: Conv, target: Target, split_k: int | None = None) -> GpuSpace:
    return GpuSpace(conv, target, split_k, _methods)
