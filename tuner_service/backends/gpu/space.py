"""All candidates of a problem on a GPU."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any, Protocol

import numpy as np

from tuner_service.compiler.dispatches import Dispatch, find_dispatches
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import CompileError
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Target

from .attributes import Builder, Reader, blank_config, default_info, uses_im2col
from .card import Card
from .family import Family, Points
from .forms import Form, find_forms
from .gemm import Gemm, as_written, implicit
from .hardware import Gpu, describe_gpu, is_plain
from .mma import mma_tilings
from .threads import thread_tilings

_MOST_POINTS = 24_000
"""Of the usual method. The least promising are cut, and other methods get fewer."""
_OTHERS_SHARE = 8
_OTHERS_THINNING = 1.5
_DEFAULT_METHOD = "default"
_DEFAULT_HANDICAP = 1.0
_ONLY_REWRITTEN: Knobs = {"pipeline": "default", "method": "rewritten"}
"""For an op with nothing to tune, which IREE gets wrong as it is written."""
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
        self, dispatch: Dispatch, gpu: Gpu, methods: Methods, form: Form, most: int
    ) -> None:
        self._reader = Reader()
        self._methods: dict[object, tuple[Family, Gemm]] = {}
        for tilings in methods(dispatch, gpu):
            share = most // _OTHERS_SHARE if self._methods else most
            if family := tilings.family(form.parts, share):
                self._methods[family.fixed["method"]] = family, tilings.gemm
        if form.usual and dispatch.default_lowering is not None:
            self._add_default(dispatch, gpu)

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

    def _add_default(self, dispatch: Dispatch, gpu: Gpu) -> None:
        """Word for word, since it may use what no other point does. Not if it meets a fault."""
        gemm = implicit(dispatch) if uses_im2col(dispatch) else as_written(dispatch)
        if not gemm or gemm.copies_taps:
            return
        config = self._reader.config(info := default_info(dispatch), gemm)
        knobs = {"pipeline": config["pipeline"], "method": _DEFAULT_METHOD}
        knobs["threads"] = prod(config["workgroup_size"])
        if config["mma_kind"]:
            grouped = bool(gemm.batch) and not is_plain(config["mma_kind"])
            if gpu.card.mma_missing or gpu.stores_wrongly(gemm) or grouped:
                return
            knobs |= {k: config[k] for k in ("mma_kind", "subgroup_m_count", "subgroup_n_count")}
            for name, loops in (("tile_m", gemm.m), ("tile_n", gemm.n)):
                knobs[name] = prod(config["workgroup"][loop] for loop in loops)
        handicap = min((each.handicap for each in self.families), default=0) + _DEFAULT_HANDICAP
        family = Family(knobs, {}, np.zeros(1), lambda _: info, handicap=handicap)
        self._methods[_DEFAULT_METHOD] = family, gemm


class GpuSpace:
    def __init__(
        self, conv: Conv, target: Target, card: Card, split_k: int | None, methods: Methods
    ) -> None:
        self._conv, self._target, self._card, self._methods = conv, target, card, methods
        self._forms = {form.parts: form for form in find_forms(conv, target, card, split_k)}
        self._ops: dict[tuple[int, int], OpSpace] = {}
        families = self._families()
        if not families and any(form.rewrites for form in self._forms.values()):
            families = [Family(_ONLY_REWRITTEN, {}, np.zeros(1), lambda _: None)]
        self.points = Points(families)

    @cached_property
    def default_config(self) -> dict[str, Any]:
        plain = [form for form in self._forms.values() if form.usual and not form.rewrites]
        try:
            found = (
                plain[0].dispatches if plain else find_dispatches(emit(self._conv), self._target)
            )
        except CompileError:
            return DEFAULT.config
        for dispatch in found[:1]:
            if dispatch.default_lowering is not None:
                gemm = uses_im2col(dispatch) and implicit(dispatch, even_if_wrong=True)
                return Reader().config(default_info(dispatch), gemm or as_written(dispatch))
        return DEFAULT.config

    def config(self, knobs: Knobs) -> dict[str, Any]:
        """Much quicker than the whole candidate."""
        if knobs == _ONLY_REWRITTEN:
            return knobs | blank_config("default", [])
        return knobs | self._op(int(knobs.get("split_k", 1)), 0).config(knobs)

    def candidate(self, knobs: Knobs) -> Candidate:
        form = self._forms.get(int(knobs.get("split_k", 0))) or next(iter(self._forms.values()))
        entries = list(form.rewrites)
        for position, dispatch in enumerate(form.dispatches):
            op = self._op(form.parts, position)
            if op.families:
                entries.append(dispatch.entry(op.info(op.closest(knobs) if position else knobs)))
        return Candidate(knobs, tuple(entries), self.config(knobs))

    def _families(self) -> list[Family]:
        """A split is as promising as the best point of its usual method."""
        splits = [parts for parts, form in self._forms.items() if form.dispatches]
        found = {parts: each for parts in splits if (each := self._op(parts, 0).families)}
        best = min((each[0].cost[0] for each in found.values()), default=0)
        families = []
        for parts, each in found.items():
            behind = min((each[0].cost[0] - best) / 2, _WORST_SPLIT_HANDICAP)
            named = self._conv.direction == "wgrad" or splits != [1]
            knob: Knobs = {"split_k": parts} if named else {}
            usual = min(family.handicap for family in each)
            for family in each:
                thinning = 1 if family.handicap == usual else _OTHERS_THINNING
                fixed, handicap = family.fixed | knob, family.handicap + behind
                families.append(replace(family, fixed=fixed, handicap=handicap, thinning=thinning))
        return families

    def _op(self, parts: int, position: int) -> OpSpace:
        if (parts, position) not in self._ops:
            form = self._forms[parts]
            whole = parts == 1 and self._conv.direction != "wgrad"
            most = _MOST_POINTS if whole else _MOST_POINTS // len(self._forms)
            gpu = describe_gpu(dispatch := form.dispatches[position], self._card)
            self._ops[parts, position] = OpSpace(dispatch, gpu, self._methods, form, most)
        return self._ops[parts, position]


def _methods(dispatch: Dispatch, gpu: Gpu) -> list[Tilings]:
    builder = Builder(dispatch.module.context, gpu)
    return [*mma_tilings(dispatch, gpu, builder), *thread_tilings(dispatch, gpu, builder)]


def make_space(conv: Conv, target: Target, card: Card, split_k: int | None = None) -> GpuSpace:
    return GpuSpace(conv, target, card, split_k, _methods)
