"""Where a built model's time goes, by the names that its ops have in the model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from tuner_service.backends.devices import Device
from tuner_service.errors import TunerError
from tuner_service.importers.sizes import Dims
from tuner_service.records.module import Command
from tuner_service.runtime.lock import call_on

from .applying import TRACES
from .building import Built
from .dispatch_names import submissions
from .report import Part, Profile
from .verifying.cases import cases_for

_PROFILE = "tuner_service.runtime.profiler:profile"
_KERNEL_PREFIX = re.compile(r"^((tuned|kernel)_[0-9a-f]+|.*_dispatch_\d+)_")


def profile_build(built: Built, device: Device) -> list[Profile]:
    """A function that cannot be profiled gets a warning: the build is good without."""
    named, found = submissions(built.module.with_name(TRACES)), []
    options, listener = built.options, built.model.listener
    parameters = built.survey.parameters, options.parameters
    cases = cases_for(built.functions, {**_typical(built), **built.model.dims}, options.inputs)
    for case in (each for each in cases if each.tuned):
        try:
            arguments = device.found, built.module, case.function, case.arguments, *parameters
            timed = call_on(device.found, _PROFILE, *arguments, doing="running it")
            found.append(Profile(case.title, _parts(timed, named)))
        except TunerError as error:
            listener.warn(f"--profile: {case.title} has no profile: {error}")
    if not built.functions:
        listener.warn("--profile: no function takes a tensor, so nothing was run")
    return found


def _typical(built: Built) -> Dims:
    """The sizes that a plan's layers are keyed at."""
    shapes = built.model.plan.shapes if built.model.plan else ()
    pairs = zip(chain(*built.functions.values()), shapes, strict=False)
    sizes = (each for x, shape in pairs for each in zip(x.shape or (), shape, strict=False))
    return {name: size for name, size in sizes if isinstance(name, str)}


def _parts(timed: Sequence[list[Command]], named: Sequence[list[tuple[str, str]]]) -> list[Part]:
    groups: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for name, command in _with_names(timed, named):
        kernel = _KERNEL_PREFIX.sub("", command.kernel) or f"({command.op})"
        groups[name, "" if name else kernel].update({kernel: command.time_us})
    parts = [Part(name, list(times), times.total()) for (name, _), times in groups.items()]
    return sorted(parts, key=lambda part: -part.time_us)


def _with_names(
    timed: Sequence[list[Command]], named: Sequence[list[tuple[str, str]]]
) -> Iterator[tuple[str, Command]]:
    """A submission is known by its kernels. Those that are alike are taken to run in turn."""
    alike, turns = defaultdict(list), Counter[tuple[str, ...]]()
    for dispatches in named:
        alike[tuple(kernel for kernel, _ in dispatches)].append([name for _, name in dispatches])
    for commands in timed:
        kernels = tuple(command.kernel for command in commands if command.kernel)
        fitting = alike.get(kernels, [[]])
        names = iter(fitting[turns[kernels] % len(fitting)])
        turns[kernels] += 1
        yield from ((next(names, "") if each.kernel else "", each) for each in commands)
