"""Builds many layers' candidates in few compiles."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from tuner_service.backends import backend_of, make_spec
from tuner_service.compiler.emit import emit_trial
from tuner_service.compiler.invoke import CompileError
from tuner_service.compiler.together import build_together, can_share
from tuner_service.records import DEFAULT, Module, Trial

from ..compiling import parameters_of
from ..session import PATIENCE_S
from ..workshop import Workshop
from .layer import Order

GROUP = 8
_CONSTANT_BYTES = 4 * 2**20
"""Of a group: whichever function is wanted, loading the module packs the filters of all."""

Built = dict[Order, Module | Trial]


def start_builds(
    shop: Workshop, orders: Sequence[Order], give_up_at_s: float = math.inf
) -> list[Future[Built]]:
    """The orders are all for defaults, or none is."""
    groups = sorted(grouped(orders, shop), key=len, reverse=True)
    return [shop.compile_pool.submit(_build, shop, group, give_up_at_s) for group in groups]


def grouped(orders: Sequence[Order], shop: Workshop) -> list[list[Order]]:
    """As many groups as keep the compilers busy. A GPU's repeat count is one for a module."""
    sharing = [o for o in orders if shop.device.found.uses_cpu and can_share(o.candidate)]
    count = shop.compilers * math.ceil(len(sharing) / (GROUP * shop.compilers))
    groups: list[list[Order]] = [[] for _ in range(count)]
    for order in sharing:
        fitting = [group for group in groups if not group or _fits(order, group)]
        if not fitting:
            groups += (fitting := [[]])
        min(fitting, key=len).append(order)
    return [*filter(None, groups), *([order] for order in orders if order not in sharing)]


def _fits(order: Order, group: list[Order]) -> bool:
    def claims(each: Order) -> set[object]:
        return {each.layer, *(entry.signature for entry in each.candidate.entries)}

    sizes = (parameters_of(each.layer.task.conv, "").values() for each in (*group, order))
    apart = all(claims(order).isdisjoint(claims(each)) for each in group)
    return apart and len(group) < GROUP and sum(map(sum, sizes)) <= _CONSTANT_BYTES


def _build(shop: Workshop, group: list[Order], give_up_at_s: float) -> Built:
    """A group that fails is halved, until the fault has only its own candidate to blame."""
    built: Built = {}
    # Even alone, a default shows its config that way.
    if len(group) > 1 or (shop.device.found.uses_cpu and group[0].candidate == DEFAULT):
        try:
            built |= _shared(shop, group, give_up_at_s)
        except CompileError:
            if len(group) > 1:
                one, other = (_build(shop, group[half::2], give_up_at_s) for half in (0, 1))
                return one | other
    for order in group:
        if order not in built and not shop.is_past(give_up_at_s):
            with order.layer.failing():
                alone = order.layer.session.build(order.candidate, _timeout_s(order), give_up_at_s)
                # A compile that the end of the budget cut short says nothing about its candidate.
                if isinstance(alone, Module) or not shop.is_past(give_up_at_s):
                    built[order] = alone
    return built


def _shared(shop: Workshop, group: list[Order], give_up_at_s: float) -> dict[Order, Module]:
    if shop.is_past(give_up_at_s):
        return {}
    named = {f"layer{number}": order for number, order in enumerate(group)}
    convs = {name: order.layer.task.conv for name, order in named.items()}
    modules = build_together(
        "".join(emit_trial(conv, name) for name, conv in convs.items()),
        make_spec(shop.device.target, [e for order in group for e in order.candidate.entries]),
        {name: order.candidate for name, order in named.items()},
        backend_of(shop.device.target).describe,
        scratch=shop.scratch,
        timeout_s=sum(map(_timeout_s, group)),
        cancelled=partial(shop.is_past, give_up_at_s),
    )
    sizes = {
        k: size for name, conv in convs.items() for k, size in parameters_of(conv, name).items()
    }
    return {named[name]: replace(module, parameters=sizes) for name, module in modules.items()}


def _timeout_s(order: Order) -> float:
    """A layer's first candidate may be its only one."""
    if order.row is None or not order.layer.winner:
        return PATIENCE_S
    return order.layer.session.compile_timeout_s
