"""Races subgraphs on this machine once their layers have winners, and stores the choices."""

import time
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner_service.backends import backend_of, isolated
from tuner_service.errors import TunerError
from tuner_service.graph.plan import Subgraph
from tuner_service.process.cores import usable_cpus
from tuner_service.process.isolation import Child
from tuner_service.records import Choice, Options
from tuner_service.runtime.estimate import Series, beats, is_settled
from tuner_service.runtime.lock import claim
from tuner_service.text import printable

from ..applying import build_plain
from ..lowering.kernels import Kernels
from ..verifying.closeness import tolerance_for
from ..winners import choices_of, look_up

if TYPE_CHECKING:
    from tuner_service.connection.local import LocalSite

_MOST_VARIANTS, _MOST_SHARE, _LAYER_S = 7, 0.4, 1.5
_RACE_S, _TIMEOUT_S, _SLACK = 0.4, 600, 1.3


@dataclass(frozen=True)
class Racing:
    site: "LocalSite"
    subgraphs: Sequence[Subgraph]
    options: Options
    retune: bool

    def share_s(self, budget_s: float, layers: int) -> float:
        """What to keep of a total budget. A first winner for each layer goes before that."""
        spare_s = max(budget_s - _LAYER_S * layers, 0)
        return min(_SLACK * sum(map(_usual_s, self._wanted(()))), _MOST_SHARE * spare_s)

    def run(self, deadline: float, renewed: Container[str]) -> None:
        """The heaviest first, as far as they fit ahead of a deadline on `time.monotonic`."""
        site, device, listener = self.site, self.site.device.found, self.site.listener
        if not (wanted := self._wanted(renewed)):
            return
        done: list[Choice] = []
        with claim([device], lambda: None) as scratch, closing(Child(device.environment)) as child:
            for subgraph in (x for x in wanted if time.monotonic() + _usual_s(x) < deadline):
                try:
                    done.append(_Race(self, subgraph, child, scratch).choice())
                except TunerError as error:
                    name = printable(f"{subgraph.name!r:.100}")
                    listener.warn(f"{name} keeps its predicted kernels: {error}")
                    continue
                site.service.store_choice(site.target, done[-1])
        listener.note(_summary(done, len(wanted)))

    def _wanted(self, renewed: Container[str]) -> list[Subgraph]:
        """A choice is out of date once one of its layers has another winner."""
        target, distinct = self.site.target, {each.key: each for each in self.subgraphs}
        if not backend_of(target).operation_points:
            return []
        known = {each.key for each in choices_of(self.site.service, target, list(distinct))}
        wanted = (
            each
            for each in distinct.values()
            if self.retune or each.key not in known or any(x.key in renewed for x in each.convs)
        )
        return sorted(wanted, key=lambda each: -each.work)


@dataclass(frozen=True)
class _Race:
    racing: Racing
    subgraph: Subgraph
    child: Child
    scratch: Path

    def choice(self) -> Choice:
        """A variant must beat the prediction in two races, and agree with IREE's own code."""
        target, kernels, subgraph = self.racing.site.target, self._kernels(), self.subgraph
        most = min(self.racing.options.max_trials or _MOST_VARIANTS, _MOST_VARIANTS)
        lowered = self._call("lowered", target, kernels, most, self.scratch)
        variants, sources = zip(*lowered, strict=True)
        kept = Choice(subgraph.key, subgraph.name, backend_of(target).generator, {})
        if len(variants) == 1:
            return kept
        with ThreadPoolExecutor(len(usable_cpus())) as pool:
            modules = list(pool.map(partial(build_plain, target=target), sources))
        predicted, *_ = first = self._timed(modules)
        place = min(range(len(first)), key=lambda each: first[each].seconds)
        if not beats(predicted, first[place]):
            return kept
        # The best of many is often lucky, also in where its memory happens to lie.
        predicted, best = self._timed([modules[0], modules[place]])
        if not (beats(predicted, best) and is_settled(predicted, best)):
            return kept
        right = build_plain(self._call("reference", target, kernels, self.scratch), target)
        off = self._call("difference", right, modules[place], self.racing.site.device.found)
        if off > tolerance_for([]):
            raise TunerError(f"the result of a faster variant is off by {off:.1e} of its scale")
        return replace(kept, knobs=variants[place], speedup=predicted.seconds / best.seconds)

    def _kernels(self) -> Kernels:
        site, pins, convs = self.racing.site, self.racing.options.pins, self.subgraph.convs
        won = look_up(site.service, site.target, convs, pins.winograd).winners
        layers = {key: each.candidate for key, each in won.items() if each.status == "tuned"}
        rest = [conv for conv in convs if conv.key not in layers]
        firsts = isolated.stand_ins(site.target, [(conv, ()) for conv in rest], pins, self.child)
        layers |= {conv.key: first for conv, first in zip(rest, firsts, strict=True) if first}
        return Kernels(layers, {}, pins)

    def _timed(self, modules: Sequence[Path]) -> list[Series]:
        return list(self._call("timed", modules, self.racing.site.device.found, _RACE_S))

    def _call(self, name: str, *arguments: object) -> Any:
        function = f"{__package__}.variants:{name}"
        return self.child.call(
            function, self.subgraph, *arguments, doing="racing it", timeout_s=_TIMEOUT_S
        )


def _usual_s(subgraph: Subgraph) -> float:
    """Its compiles, and the calls of its races."""
    return 5 + subgraph.work / 3e9


def _summary(done: Sequence[Choice], wanted: int) -> str:
    gains = sorted(each.speedup for each in done if each.knobs)
    span = " to ".join(dict.fromkeys(f"{gain:.2f}x" for gain in gains[:1] + gains[-1:]))
    won = (
        f"; {len(gains)} gained, by {span}" if gains else "; none beat its prediction" * bool(done)
    )
    return f"Fusions and ops between layers: {len(done)} of {wanted} raced{won}."
