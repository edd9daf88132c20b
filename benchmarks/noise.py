"""Whether stored speedups hold: against a re-run on a quiet host, and beside busy loops.

Each layer is tuned from nothing. Its winner and IREE's default are then rebuilt by stock
`iree-compile` and timed again, on the wall clock and in another process than the tuner's. Beside
the busy loops each layer is retuned, and also tuned into an empty database; those winners are
re-run once the loops have ended.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from commands import SUITE, tuner
from rivals import rebuilt, timer, without_specs

from tuner_service.backends.devices import attach
from tuner_service.importers import read_file
from tuner_service.runtime.cases import make_case
from tuner_service.runtime.machine import Machine

LIMIT, TURN_S = 0.15, 0.05


def tune(home: Path, conv, uri: str, budget_s: float, *more: str) -> dict:
    options = "--device", uri, "--budget", budget_s, *more
    (result,), _ = tuner(home, "tune", json.dumps(conv.to_json()), *options)
    return result


def off_by(machine: Machine, conv, result: dict, seconds: float) -> float:
    """The stored speedup against that of the first deciles of a new race."""
    case, flags = make_case(conv, real=True), result["compile_flags"]
    timers = [timer(rebuilt(machine, conv, f, case)[0].call) for f in (without_specs(flags), flags)]
    samples, end = ([], []), time.monotonic() + seconds
    while time.monotonic() < end or len(samples[0]) < 10:
        for each, taken in zip(timers, samples, strict=True):
            # A turn outlasts the first calls, which find the other's data in the caches.
            turn_ends = time.monotonic() + TURN_S
            taken.append(each(1))
            while time.monotonic() < turn_ends:
                taken.append(each(1))
    default_s, tuned_s = (np.quantile(taken, 0.1) for taken in samples)
    return result["speedup"] / (default_s / tuned_s) - 1


@contextmanager
def busy_loops(count: int, most_s: float):
    spin = f"import time\nend = time.monotonic() + {most_s}\nwhile time.monotonic() < end: pass"
    loops = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def shown(result: dict, error: float) -> str:
    return (
        f"{result['speedup']:.2f}x{'' if result['settled'] else ' unsettled'}, off by {error:+.0%}"
    )


def quiet(home, machine, uri, convs, given) -> tuple[list[dict], bool]:
    results, errors = [], []
    for conv in convs:
        results.append(result := tune(home, conv, uri, given.budget))
        errors.append(off_by(machine, conv, result, given.rerun))
        print(f"{uri} quiet {conv.name}: {shown(result, errors[-1])}", flush=True)
    settled = [error for error, result in zip(errors, results, strict=True) if result["settled"]]
    worst = max(settled, key=abs, default=0)
    print(f"{uri} quiet: {len(settled)} of {len(convs)} settled, the worst of those {worst:+.0%}\n")
    return results, len(settled) >= len(convs) - 1 and abs(worst) <= LIMIT


def busy(home, machine, uri, convs, before, given) -> bool:
    lost, errors = 0, []
    for conv, earlier in zip(convs, before, strict=True):
        with busy_loops(given.loops, 20 * given.budget + 120):
            again = tune(home, conv, uri, given.budget, "--retune")
            fresh = tune(home / conv.key, conv, uri, given.budget)
        lost += earlier["status"] == "tuned" and again["status"] != "tuned"
        for how, result in ("retuned", again), ("fresh", fresh):
            error = off_by(machine, conv, result, given.rerun)
            errors += [error] if result["settled"] else []
            print(f"{uri} busy {conv.name}, {how}: {shown(result, error)}", flush=True)
    worst = max(errors, key=abs, default=0)
    print(
        f"{uri} beside {given.loops} busy loops: {lost} winners lost, "
        f"{len(errors)} of {2 * len(convs)} settled, the worst of those {worst:+.0%}\n"
    )
    return not lost and abs(worst) <= LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=20, help="seconds a layer")
    parser.add_argument("--rerun", type=float, default=3, help="seconds a re-run")
    parser.add_argument("--loops", type=int, default=5, help="0 leaves the busy part out")
    parser.add_argument(
        "--busy-every", type=int, default=1, metavar="N", help="only each Nth layer"
    )
    parser.add_argument("--device", action="append", help="local-sync and local-task by default")
    parser.add_argument("--only", action="append", metavar="NAME")
    given = parser.parse_args()
    convs = [i.conv for i in read_file(SUITE).items if not given.only or i.conv.name in given.only]
    met = True
    for uri in given.device or ["local-sync", "local-task"]:
        machine, some = (
            Machine(uri, attach(uri).target.threads),
            slice(None, None, given.busy_every),
        )
        with tempfile.TemporaryDirectory() as folder:
            results, held = quiet(Path(folder), machine, uri, convs, given)
            met &= held
            if given.loops:
                met &= busy(Path(folder), machine, uri, convs[some], results[some], given)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
