"""The verdict on a build: against ONNX Runtime, or for MLIR against an untuned CPU build."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from tuner_service.backends.devices import Device, attach
from tuner_service.errors import InputError, TunerError
from tuner_service.process import isolation
from tuner_service.runtime import onnx_runtime
from tuner_service.runtime.lock import call_on

from ..applying import build_untuned
from ..building import Built, build_predicted
from ..flags import UserFlags
from ..model import Model
from ..report import Comparison
from .cases import Case, Expected, cases_for
from .closeness import Array, Gap, error_of, gap, nudged, spread, tolerance_for
from .probing import Probe

_QUANTIZED_TOLERANCE = 0.1
"""For MLIR. A value near a tie may round either way, and that step spreads through the layers."""


def onnx_runtimes_outputs(model: Model, inputs: Sequence[Array]) -> Expected:
    """It comes before the build, so that what is wrong with the request shows at once."""
    onnx_runtime.require("--verify of an ONNX model")
    found: Expected = isolation.call(
        f"{__package__}.expecting:expect",
        *(model.path, dict(model.dims), inputs),
        doing="--verify: running the model on ONNX Runtime",
    )
    return found


def verify_build(built: Built, device: Device, expected: Expected | None) -> list[Comparison]:
    verifier = _Verifier(built, device)
    return verifier.against_onnx_runtime(expected) if expected else verifier.against_untuned()


@dataclass
class _Verifier:
    built: Built
    device: Device

    def against_onnx_runtime(self, expected: Expected) -> list[Comparison]:
        """It ends at the first case that fails."""
        cases = expected.cases
        self._announce(cases)
        probe = Probe(self.built, self.device)
        given, results = self.built.options.tolerance, []
        precision = self.built.model.precision
        tolerance = max(expected.tolerance, tolerance_for([precision or ""]))
        outputs = self._run("outputs", self.device, self.built.module, cases)
        for case, right, got in zip(cases, expected.outputs, outputs, strict=False):
            off = self._gap(case, expected.names, right, got)
            result = self._result(case, off, tolerance, "ONNX Runtime")
            if precision:
                floats = (
                    pair for pair in zip(right, got, strict=True) if pair[0].dtype.kind == "f"
                )
                result = replace(result, precision_error=max(starmap(error_of, floats), default=0))
            if result.failed or (expected.quantized and given is None):
                result = probe.judged(result, case, got, outputs_decide=given is not None)
            results.append(result)
            if result.failed:
                return results
        return self._with_races(cases, results)

    def against_untuned(self) -> list[Comparison]:
        target, flags, check = self.device.target, self.built.options.flags, self.built.options
        contents, layers = self.built.survey, self.built.layers
        if count := len(contents.parameters):
            files = ", ".join(str(path) for _, path in check.parameters)
            source = f"from {files}" if files else "made up; --parameters FILE gives the real ones"
            self.built.model.listener.note(
                f"--verify: the external parameters ({count}) are {source}"
            )
        types = contents.computed_in.union(*((o.conv.dtype, o.conv.filter_dtype) for o in layers))
        quantized = any(layer.conv.quantized for layer in layers) and "f32" in types
        tolerance = _QUANTIZED_TOLERANCE if quantized else tolerance_for(types)
        # A GPU's untuned build may be the wrong one.
        on_gpu = target.threads is None
        host = attach("local-task") if on_gpu else self.device
        portable = UserFlags([], flags.beside(target), "") if on_gpu else flags
        # A long sum in 16 bits is too far off to hold anything against.
        widening = [x.adapter for x in contents.layers if x.adapter and x.adapter.widens]
        reference = build_untuned(self.built.mlir, host.target, portable, widening)
        cases, expected = self._accepted(host, reference)
        self._announce(cases)
        outputs, results = self._run("outputs", self.device, self.built.module, cases), []
        for case, right, got in zip(cases, expected, outputs, strict=True):
            names = list(map(str, range(len(right))))
            off = self._gap(case, names, right, got)
            if off.size > tolerance and check.tolerance is None:
                others = [replace(case, arguments=each) for each in nudged(case.arguments)]
                moved = self._run("outputs", host, reference, others)
                slacks = [spread(each, (run[i] for run in moved)) for i, each in enumerate(right)]
                off = self._gap(case, names, right, got, slacks)
            results.append(self._result(case, off, tolerance, "an untuned CPU build"))
        if any(each.failed for each in results):
            return results
        return self._with_races(cases, results, None if on_gpu or widening else reference)

    def _accepted(self, host: Device, reference: Path) -> tuple[list[Case], list[list[Array]]]:
        """The cases that the reference runs, and its outputs. A model need not take every size."""
        cases = list(
            cases_for(self.built.functions, self.built.model.dims, self.built.options.inputs)
        )
        if len(tuned := [case for case in cases if case.tuned]) < len(cases):
            with suppress(TunerError):
                return cases, self._run("outputs", host, reference, cases)
        try:
            return tuned, self._run("outputs", host, reference, tuned)
        except TunerError as error:
            if not any(case.sizes for case in tuned):
                raise
            titles = "; ".join(case.title for case in tuned)
            raise InputError(f"{error}\nIt ran {titles}. Give --input or --dim.") from None

    def _announce(self, cases: Sequence[Case]) -> None:
        listener = self.built.model.listener
        sizes = (", ".join(f"{n}={size}" for n, size in case.sizes.items()) for case in cases)
        if chosen := "; ".join(dict.fromkeys(filter(None, sizes))):
            listener.note(f"--verify: runs on random input with {chosen}")
        if not cases:
            listener.warn("--verify: no function takes a tensor, so nothing was compared")

    def _gap(
        self,
        case: Case,
        names: Sequence[str],
        expected: Sequence[Array],
        got: Sequence[Array],
        slacks: Sequence[Array] = (),
    ) -> Gap:
        if not any(np.isfinite(output).any() for output in expected):
            self.built.model.listener.warn(
                f"--verify: {case.title} gave no finite output to compare; give --input"
            )
        exact, gaps = self.built.options.tolerance is None, []
        for place, (name, right, ours) in enumerate(zip(names, expected, got, strict=True)):
            off = gap(right, ours, slacks[place] if slacks else 0, exact_integers=exact)
            gaps.append(Gap(off.size, f"the output {name!r:.100} {off.where}"))
        return max(gaps, default=Gap())

    def _result(self, case: Case, off: Gap, tolerance: float, reference: str) -> Comparison:
        given = self.built.options.tolerance
        tolerance = tolerance if given is None else given
        departure = off.where if off.size > tolerance else ""
        return Comparison(case.title, off.size, tolerance, reference, departure)

    def _with_races(
        self, cases: Sequence[Case], results: list[Comparison], untuned: Path | None = None
    ) -> list[Comparison]:
        layers, tuned = self.built.layers, [case for case in cases if case.tuned]
        applied = any(layer.status == "applied" for layer in layers)
        if not applied or any(layer.default_fault for layer in layers):
            return results
        try:
            modules = {"untuned": untuned or self._rival(), "tuned": self.built.module}
            races = self._run("races", self.device, modules | self._predicted(), tuned)
        except TunerError as error:
            self.built.model.listener.note(f"--verify: there is no untuned build to race: {error}")
            return results
        times = iter(races)
        return [
            replace(result, **next(times)) if case.tuned else result
            for case, result in zip(cases, results, strict=True)
        ]

    def _predicted(self) -> dict[str, Path]:
        with suppress(TunerError):
            return {"predicted": build_predicted(self.built, self.device.target)}
        return {}

    def _rival(self) -> Path:
        target, flags = self.device.target, self.built.options.flags
        try:
            return build_untuned(self.built.model.imported, target, flags)
        except InputError as error:
            if not self.built.mlir.planned:
                raise
            self.built.model.listener.warn(f"--verify: it races the untuned plan, since {error}")
            return build_untuned(self.built.mlir, target, flags)

    def _run(self, function: str, device: Device, module: object, cases: Sequence[Case]) -> Any:
        parameters = self.built.survey.parameters, self.built.options.parameters
        arguments = module, cases, device.found, *parameters
        name = f"{__package__}.running:{function}"
        return call_on(device.found, name, *arguments, doing="--verify: running the model")
