"""Where a built model's time goes, by the names that its ops have in the model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tuner_service.backends.devices import Device
from tuner_service.errors import TunerError
from tuner_service.process import isolation
from tuner_service.records.module import Command
from tuner_service.runtime.lock import claim

from .applying import traces_of
from .building import Built
from .dispatch_names import submissions
from .dynamic.choosing import AT
from .report import Part, Profile

_KERNEL_PREFIX = re.compile(r"^((tuned|kernel)_[0-9a-f]+|.*_dispatch_\d+)_")


def profile_build(built: Built, device: Device) -> list[Profile]:
    """A function that cannot be profiled gets a warning: the build is good without."""
    named, found = submissions(traces_of(built.module)), []
    options, listener = built.options, built.model.listener
    for function, types in built.functions.items():
        try:
            with claim([device.found], lambda: None) as folder:
                timed = isolation.call(
                    "tuner_service.runtime.profiler:profile",
                    *(device.found, built.module, function.partition(AT)[0], types, options.inputs),
                    *(built.survey.parameters, options.parameters, folder),
                    doing="running it",
                )
            found.append(Profile(function, _parts(timed, named)))
        except TunerError as error:
            listener.warn(f"--profile: {function} has no profile: {error}")
    if not built.functions:
        listener.warn("--profile: no function takes a tensor, so nothing was run")
    return found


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
