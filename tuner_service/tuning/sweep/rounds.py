"""A sweep's rounds. In each, all is compiled first, and then timed on a quiet host."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress

from tuner_service.backends.devices import Device
from tuner_service.records import DEFAULT, Winner

from ..memory import check_memory
from ..workshop import Stopped, Workshop, open_workshop
from .builds import GROUP, Built, start_builds
from .gains import Standing, next_trials
from .layer import Layer, Order, Task

_SURE, _UNSURE = 0.7, 0.3
"""The share of the time left that a round is planned for: with measured costs, and without."""
_CHEAP_CALL_S, _SLOW_CALLS, _CALLS_TO_SETTLE = 0.05, 2, 1.3
_SETTLING_SHARE, _RACES_SHARE = 0.15, 0.35
"""Of the budget, at most: for the calls of slow defaults, and for all the later races."""
_LONGEST_RACE_S = 2.0


def sweep(
    tasks: Sequence[Task],
    device: Device,
    budget_s: float,
    should_stop: Callable[[], bool] = lambda: False,
) -> list[Winner | Exception | None]:
    """None for a task that was not reached. A stop ends it with the winners so far.

    The budget is overrun only until there is one winner.
    """
    layers: list[Layer] = []
    with suppress(Stopped), open_workshop(device, should_stop) as shop:
        layers = [Layer(task, shop) for task in tasks]
        rounds = _Rounds(shop, layers, budget_s)
        rounds.open_all()
        while True:
            while rounds.search():
                pass
            rounds.race_again()
            if not rounds.search():
                break
    return [layer.winner or layer.error for layer in layers] or [None] * len(tasks)


class _Rounds:
    def __init__(self, shop: Workshop, layers: list[Layer], budget_s: float) -> None:
        self._shop, self._layers, self._budget_s = shop, layers, budget_s
        self._layer_s, self._flop_s = 2.5, 1e-9
        """What the opening takes for a layer, and its default for a FLOP: guesses, at first."""

    @property
    def _left_s(self) -> float:
        return self._budget_s - self._shop.elapsed_s

    @property
    def _opened(self) -> list[Layer]:
        return [layer for layer in self._layers if layer.race_s and layer.is_live]

    def open_all(self) -> None:
        """The heaviest first, as far as the time goes."""
        waiting = sorted(self._layers, key=lambda each: -each.task.count * each.task.conv.flops)
        while waiting := [
            layer
            for layer in waiting
            if layer.is_live and (not self._opened or self._opening_s([layer]) < self._left_s)
        ]:
            count = min(len(waiting), GROUP * self._shop.compilers)
            planned_s = (_SURE if self._opened else _UNSURE) * self._left_s
            while count > 1 and self._opening_s(waiting[:count]) > planned_s:
                count -= 1
            self._open(waiting[:count])
            del waiting[:count]

    def search(self) -> bool:
        """One round, if there is time and anything to try."""
        shop, layers, kept_s = self._shop, self._opened, self._kept_s()
        seconds, most = self._left_s - kept_s, GROUP * shop.compilers
        # Trials that are chosen together cannot learn from one another.
        room = [
            shop.compilers * 2 * (each.can_search and 2 * each.session.compile_s < seconds)
            for each in layers
        ]
        orders: list[Order] = []
        for place in next_trials(list(map(self._standing, layers)), room, most, _SURE * seconds):
            with layers[place].failing():
                orders += filter(None, [layers[place].ask()])
        # What is already compiled is worth a short overrun.
        until_s = self._budget_s - kept_s
        self._try(orders, start_builds(shop, orders, until_s), until_s + kept_s / 4)
        return bool(orders)

    def race_again(self) -> None:
        """Where a newcomer leads, the largest gain first, and then where nothing was settled."""
        layers = self._undecided()
        spare_s = self._left_s - sum(map(_race_s, layers))
        confirmed = _affordable(layers, spare_s)
        spare_s -= _CALLS_TO_SETTLE * sum(layer.slow_call_s for layer in confirmed)
        most_s = min(max(spare_s, 0) / (len(layers) or 1), _LONGEST_RACE_S)
        for layer in _each(sorted(layers, key=lambda each: -each.unraced_gain_s)):
            if (
                layer in confirmed
                and _race_s(layer) + _SLOW_CALLS * layer.slow_call_s < self._left_s
            ):
                with layer.failing():
                    layer.race(most_s, _SLOW_CALLS)
            elif layer.unraced_gain_s:
                with layer.failing():
                    layer.race(0, 0)

    def _open(self, layers: list[Layer]) -> None:
        shop, started_s = self._shop, self._shop.elapsed_s
        defaults = [Order(layer, DEFAULT) for layer in layers]
        references = shop.run_pool.submit(self._compute_references, layers)
        building = start_builds(shop, defaults)
        for future in [shop.compile_pool.submit(_prepare, layer) for layer in layers]:
            shop.result(future)
        built = self._collect(building)
        shop.result(references)
        shop.preloaders.open()
        orders, running_s = [], shop.elapsed_s
        for order in defaults:
            if order.layer.is_live:
                with order.layer.failing():
                    order.layer.check_default(built[order])
                    orders += order.layer.opening()
        running_s = shop.elapsed_s - running_s
        self._try(orders, start_builds(shop, orders), math.inf, layers)
        self._layer_s = (shop.elapsed_s - started_s - running_s) / len(layers)
        self._flop_s = running_s / sum(layer.task.conv.flops for layer in layers)

    def _try(
        self,
        orders: list[Order],
        building: list[Future[Built]],
        until_s: float,
        opening: Sequence[Layer] = (),
    ) -> None:
        """A layer at a time, so that its data is loaded once."""
        built = self._collect(building)
        for layer in _each(dict.fromkeys([*opening, *(order.layer for order in orders)])):
            with layer.failing():
                for order in orders:
                    if order.layer is layer and order in built and not self._shop.is_past(until_s):
                        layer.try_out(order, built[order])
                if opening:
                    layer.race(0, _SLOW_CALLS if layer.slow_call_s < _CHEAP_CALL_S else 0)
                    self._shop.stop_at_s = self._budget_s

    def _collect(self, building: list[Future[Built]]) -> Built:
        return {order: m for future in building for order, m in self._shop.result(future).items()}

    def _compute_references(self, layers: list[Layer]) -> None:
        for layer in layers:
            with layer.failing():
                check_memory(layer.task.conv)
                for real in False, True:
                    if not self._shop.is_past(math.inf):
                        self._shop.runners[0].prepare(layer.task.conv, real=real)

    def _opening_s(self, layers: list[Layer]) -> float:
        return sum(self._layer_s + self._flop_s * layer.task.conv.flops for layer in layers)

    def _undecided(self) -> list[Layer]:
        layers = self._opened
        return [x for x in layers if x.unraced_gain_s or not (x.winner and x.winner.settled)]

    def _kept_s(self) -> float:
        layers = self._undecided()
        slow = _affordable(layers, _SETTLING_SHARE * self._budget_s)
        calls_s = _CALLS_TO_SETTLE * sum(layer.slow_call_s for layer in slow)
        return min(sum(map(_race_s, layers)) + calls_s, _RACES_SHARE * self._budget_s)

    def _standing(self, layer: Layer) -> Standing:
        conv = layer.task.conv
        moved = sum(operand.bytes for operand in conv.operands)
        cost_s = layer.session.compile_s / self._shop.compilers + layer.run_s + layer.race_s / 2
        return Standing(layer.task.count, conv.flops, moved, layer.best_s, layer.tried, cost_s)


def _prepare(layer: Layer) -> None:
    with layer.failing():
        layer.prepare()


def _each(layers: Iterable[Layer]) -> Iterator[Layer]:
    return (layer for layer in layers if layer.is_live)


def _race_s(layer: Layer) -> float:
    """With more finalists than its first."""
    return layer.race_s * (2 if layer.unraced_gain_s else 1.2)


def _affordable(layers: list[Layer], seconds: float) -> list[Layer]:
    """Those whose baseline can be called again, the cheapest first."""
    found = []
    for layer in sorted(layers, key=lambda each: each.slow_call_s):
        seconds -= _CALLS_TO_SETTLE * layer.slow_call_s
        if seconds >= 0 or not layer.slow_call_s:
            found.append(layer)
    return found
