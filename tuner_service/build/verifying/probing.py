"""Builds probes of an ONNX model, to judge it layer by layer and to find the node that is wrong."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner_service.backends.devices import Device
from tuner_service.errors import TunerError
from tuner_service.process import isolation
from tuner_service.runtime.lock import call_on
from tuner_service.text import first_of

from ..building import Built, build
from ..model import open_model
from ..report import Comparison
from .cases import Case
from .closeness import Array, Gap, Segment

_CHILD = f"{__package__}.layers"
_MOST_NAMED = 12


@dataclass
class Probe:
    built: Built
    device: Device
    _probes: dict[tuple[str, ...], tuple[Path, list[str]]] = field(default_factory=dict)

    def judged(
        self, whole: Comparison, case: Case, outputs: Sequence[Array], *, outputs_decide: bool
    ) -> Comparison:
        """A model that amplifies rounding is right if each of its layers is."""
        limit = whole.tolerance
        try:
            steps, drift = self._steps(case, outputs, limit)
        except TunerError as error:
            cause = f"it could not be compared layer by layer: {error}"
            return _refused(whole, cause) if whole.failed else whole
        if steps and (last := steps[-1]).gap.size > limit:
            step = self._narrowed(last, case, outputs, limit)
            worst = whole if whole.failed else replace(whole, difference=step.gap.size)
            return _refused(worst, _first(step, step.gap))
        if outputs_decide:
            first = next((step for step in steps if step.raw.size > limit), None)
            return _refused(whole, _first(first, first.raw) if first else "no single layer does")
        if whole.failed and drift.size > limit:
            return _refused(whole, "no layer departs once their results are outputs too")
        worst_layer = max((step.gap.size for step in steps), default=0)
        return replace(whole, difference=worst_layer, departure="", layers=len(steps))

    def _narrowed(
        self, step: Segment, case: Case, outputs: Sequence[Array], limit: float
    ) -> Segment:
        """To one node. A fault of fusion goes away when the nodes are taken apart."""
        if len(step.nodes) < 2:
            return step
        try:
            steps, _ = self._steps(case, outputs, limit, tuple(step.tensors))
        except TunerError:
            return step
        return steps[-1] if steps[-1].gap.size > limit else step

    def _steps(
        self, case: Case, outputs: Sequence[Array], limit: float, inside: tuple[str, ...] = ()
    ) -> tuple[list[Segment], Gap]:
        """Up to the first that departs. And how far the probe's outputs are from the build's."""
        if inside not in self._probes:
            self._probes[inside] = self._build(inside)
        device, probe = self.device.found, self._probes[inside]
        arguments = self.built.model.path, device, *probe, case, outputs, limit
        steps, drift = call_on(device, f"{_CHILD}:compare", *arguments, doing="running it")
        return steps, drift

    def _build(self, inside: tuple[str, ...]) -> tuple[Path, list[str]]:
        """The module and the names of its outputs."""
        model, convs = self.built.model, [layer.conv for layer in self.built.survey.layers]
        model.listener.note("--verify: builds it again, to compare it layer by layer")
        # These take in the ops ahead of them, and would get other kernels without.
        unbroken = {conv.name or "" for conv in convs if conv.input_ops and not conv.quantized}
        path = Path(tempfile.mkdtemp(dir=model.scratch), "probe.onnx")
        names = isolation.call(
            f"{_CHILD}:write_probe", model.path, path, unbroken, inside, doing="writing it"
        )
        with open_model(path, model.dims, weights=True, precision=model.precision) as probe:
            module = build(probe, self.device.target, self.built.options).module
            return module.replace(path.with_suffix(".vmfb")), names


def _refused(whole: Comparison, cause: str) -> Comparison:
    return replace(whole, departure="\n".join(filter(None, [whole.departure, cause])))


def _first(step: Segment, off: Gap) -> str:
    listed = first_of(step.nodes, _MOST_NAMED)
    if len(step.nodes) == 1:
        return f"the first node that departs is {listed}: its result {off.where}"
    return f"the first nodes that depart, together, are {listed}: their result {off.where}"
