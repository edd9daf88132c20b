"""What the layer suite would lose with `ChannelsLast` as the only CPU generator, on one thread."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from commands import SUITE
from rivals import in_turns, rebuilt, timer

from tuner_service.backends import make_space, make_spec
from tuner_service.backends.devices import attach
from tuner_service.problem.parse import parse_problem
from tuner_service.runtime.cases import make_case
from tuner_service.runtime.machine import Machine

KEPT, OTHER = "ChannelsLast", "RegisterTiled"


def best_times(conv, target, machine) -> dict[tuple[str, str], float]:
    """By generator and algorithm, the best of its first three points."""
    space, points, case = make_space(conv, target), defaultdict(list), make_case(conv, real=True)
    for knobs in space.points:
        if knobs["pipeline"] in (KEPT, OTHER):
            points[knobs["pipeline"], knobs["algorithm"]].append(knobs)
    raced, timers = [(kind, knobs) for kind, own in points.items() for knobs in own[:3]], []
    for _, knobs in raced:
        with tempfile.TemporaryDirectory() as folder:
            flags = make_spec(target, space.candidate(knobs).entries).write(Path(folder))
            timers.append(timer(rebuilt(machine, conv, flags, case)[0].call))
    times = list(zip(raced, in_turns(timers, 7), strict=True))
    return {kind: min(s for (own, _), s in times if own == kind) for kind in points}


def main() -> None:
    target, machine, losses = attach("local-sync").target, Machine("local-sync"), []
    print(f"| Layer | {KEPT} against the best of both | Best |\n|---|--:|---|")
    for conv in map(parse_problem, map(json.loads, SUITE.read_text().splitlines())):
        times = best_times(conv, target, machine)
        if kept := [seconds for (generator, _), seconds in times.items() if generator == KEPT]:
            best = min(times, key=times.__getitem__)
            losses.append(min(kept) / times[best])
            print(f"| {conv.name} | {losses[-1]:.2f} | {' '.join(best)} |", flush=True)
    print(f"| Geometric mean of {len(losses)} | {geometric_mean(losses):.2f} | |")


if __name__ == "__main__":
    main()
