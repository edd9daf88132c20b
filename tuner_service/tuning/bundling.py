"""Compiles a problem's most promising candidates for a device that is elsewhere."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tuner_service.backends import build, make_space
from tuner_service.compiler.emit import emit
from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.process.cores import usable_cpus
from tuner_service.records import DEFAULT, Module, Pins, Target, Trial
from tuner_service.tuning.bundle import Packed

from .explore import HEAVY_SPILLS
from .limits import dispatch_repeat

_COMPILE_TIMEOUT_S = 60


def compile_ahead(conv: Conv, target: Target, count: int, split_k: int | None = None) -> Packed:
    space = make_space(conv, target, Pins(split_k))
    software = any("llvmpipe" in flag for flag in target.flags)
    # Blocks can be summed in place, and a dispatch that does so cannot be repeated.
    repeat = 1 if conv.blocks else dispatch_repeat(conv, target, software)
    source = emit(conv, into_buffer=True)
    job = partial(build, source, target, repeat=repeat, timeout_s=_COMPILE_TIMEOUT_S)
    with ThreadPoolExecutor(len(usable_cpus())) as pool:
        default, *built = pool.map(job, [DEFAULT, *map(space.candidate, space.points[:count])])
    if isinstance(default, Trial):
        raise TunerError(f"{conv.notation}: IREE cannot compile it by default: {default.message}")
    distinct: dict[str, Module] = {default.binary: default}
    failures = []
    for outcome in built:
        if isinstance(outcome, Trial):
            failures.append(outcome)
        elif distinct.setdefault(outcome.binary, outcome) is not outcome:
            failures.append(outcome.trial("duplicate", "the same kernels as an earlier candidate"))
    _, *modules = distinct.values()
    modules.sort(key=lambda module: module.resources.get("spills", 0) >= HEAVY_SPILLS)
    return Packed(conv, default, modules, failures, space.default_config)
