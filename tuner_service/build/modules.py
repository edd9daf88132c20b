"""A model as one module, built, verified and profiled."""

from tuner_service.backends.devices import Device
from tuner_service.records import Target

from .building import build
from .model import Model
from .options import BuildOptions
from .profiling import profile_build
from .report import Compiled
from .verifying.cases import Expected
from .verifying.comparing import verify_build


def compile_module(
    model: Model,
    options: BuildOptions,
    target: Target,
    device: Device | None,
    expected: Expected | None,
) -> Compiled:
    built = build(model, target, options)
    comparisons = verify_build(built, device, expected) if options.verify and device else []
    profiles = profile_build(built, device) if options.profile and device else []
    warnings = model.listener.warnings
    facts = built.untunable, comparisons, warnings, built.survey.other_flops, profiles
    manifest = model.manifest(target, options.flags.others)
    return Compiled(target, manifest.added_to(built.module.read_bytes()), built.layers, *facts)
