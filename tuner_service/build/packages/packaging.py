"""Builds each of a model's regions, joins them, and measures their shares of a call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner_service.backends.devices import Device
from tuner_service.errors import InputError, TunerError
from tuner_service.graph.regions.region import Region
from tuner_service.process import isolation
from tuner_service.records import Target
from tuner_service.runtime import onnx_runtime
from tuner_service.runtime.lock import call_on
from tuner_service.runtime.package import Package, Part

from ..building import choose_target
from ..model import Model, kind_of
from ..modules import compile_module
from ..options import BuildOptions
from ..report import Compiled, RegionReport
from ..signatures import KEEP_F64
from ..verifying.cases import Case, Expected
from ..verifying.comparing import onnx_runtimes_outputs
from .cutting import model_of, regions_of


def compile_package(model: Model, options: BuildOptions) -> Compiled:
    if kind_of(model.path) != "onnx":
        raise InputError(f"{model.path}: a package is made of an ONNX model; write -o NAME.vmfb")
    target, device = choose_target(options, model.listener)
    regions = regions_of(model)
    packager = _Packager(model, options, target, device)
    if len(regions) == 1 and regions[0].ours:
        return packager.whole(regions[0])
    onnx_runtime.require(f"a package of {model.path}")
    return packager.cut(regions)


@dataclass(frozen=True)
class _Packager:
    model: Model
    options: BuildOptions
    target: Target
    device: Device | None

    def whole(self, region: Region) -> Compiled:
        model, options = self.model, self.options
        expected = onnx_runtimes_outputs(model, options.inputs) if options.verify else None
        built = compile_module(model, options, self.target, self.device, expected)
        part = Part("region1.vmfb", region.inputs, region.outputs, region.nodes, built.module)
        report = RegionReport("region1", True, region.nodes, [])
        return replace(built, module=self._package([part]).to_bytes(), regions=[report])

    def cut(self, regions: Sequence[Region]) -> Compiled:
        models = {x.path: model_of(x, self.model) for x in regions if x.ours}
        regions = [replace(x, ours=x.ours and self._gains(models[x.path])) for x in regions]
        parts = {x.path: self._in_child("onnx_part", x) for x in regions if not x.ours}
        names = [info.name for info in self._package([]).signature.inputs]
        cases, expected, built = self._cases(), dict[Path, Expected](), []
        if self.options.verify or self.options.profile:
            arguments = regions, dict(self.model.dims), names, cases
            expected = self._in_child("expected_of_regions", *arguments)
        for x in (each for each in regions if each.ours):
            built.append(self._compiled(models[x.path], expected.get(x.path)))
            file = x.path.with_suffix(".vmfb").name
            parts[x.path] = Part(file, x.inputs, x.outputs, x.nodes, built[-1].module)
        package = self._package([parts[x.path] for x in regions]).to_bytes()
        times = self._times(package, names, cases[0]) if cases else [None] * len(regions)
        return Compiled(
            self.target,
            package,
            [layer for each in built for layer in each.layers],
            [cause for each in built for cause in each.unsupported],
            [comparison for each in built for comparison in each.comparisons],
            self.model.listener.warnings,
            sum(each.other_flops for each in built),
            [profile for each in built for profile in each.profiles],
            [
                RegionReport(x.path.stem, x.ours, x.nodes, x.obstacles, time_us)
                for x, time_us in zip(regions, times, strict=True)
            ],
        )

    def _gains(self, region: Model) -> bool:
        """On a CPU, ONNX Runtime is faster than what is built op by op."""
        if region.plan or not self.target.threads:
            return True
        self.model.listener.warn(f"{region.path.stem} has no plan, so ONNX Runtime runs it")
        return False

    def _compiled(self, region: Model, expected: Expected | None) -> Compiled:
        options = replace(self.options, inputs=[*expected.cases[0].inputs] if expected else [])
        return compile_module(region, options, self.target, self.device, expected)

    def _package(self, parts: Sequence[Part]) -> Package:
        (signature,) = self.model.manifest(self.target, [KEEP_F64]).functions.values()
        return Package(signature, self.target.threads, parts)

    def _cases(self) -> Sequence[Case]:
        """The whole model's inputs: the user's, or random ones. None for a device elsewhere."""
        options = self.options
        try:
            return onnx_runtimes_outputs(self.model, options.inputs).cases if self.device else []
        except TunerError as error:
            if options.verify:
                raise
            cause = str(error).removeprefix("--verify: ")
            if options.profile or options.inputs:
                raise InputError(cause) from None
            self.model.listener.warn(f"the regions are not timed: {cause}")
            return []

    def _times(self, package: bytes, names: Sequence[str], case: Case) -> Any:
        assert self.device
        if not self.options.inputs:
            sizes = "".join(f", {name}={size}" for name, size in case.sizes.items())
            self.model.listener.note(f"The regions are timed on random input{sizes}; see --input")
        (path := self.model.scratch / "package").write_bytes(package)
        inputs = dict(zip(names, case.inputs, strict=True))
        found, function = self.device.found, f"{__package__}.running:region_times"
        return call_on(found, function, path, found.uri, inputs, doing="timing the regions")

    def _in_child(self, function: str, *arguments: object) -> Any:
        name, doing = f"{__package__}.running:{function}", f"running {self.model.path}"
        return isolation.call(name, *arguments, doing=doing)
