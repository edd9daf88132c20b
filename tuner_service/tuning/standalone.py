"""`python BUNDLE`: checks and races a bundle's modules on a host without the compiler."""

import argparse
import json
import math
import sys
import time
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tuner_service.backends.cpu.device import cpu_features
from tuner_service.backends.devices import select
from tuner_service.errors import InputError, TunerError
from tuner_service.files import write_atomically
from tuner_service.records import Module, Target, Trial, Winner
from tuner_service.runner.drivers import Found
from tuner_service.runner.lock import claim
from tuner_service.runner.runner import Runner
from tuner_service.runner.trials import FINALISTS, candidate_timeout_s, run_final, run_trial

from .bundle import Packed, unpack

RESULTS_HEADER = {"format": "tuner-results", "version": 1}


def run_bundle(path: Path, uri: str | None, limit_s: float, output: Path) -> bool:
    """Whether every problem got a winner and no result was wrong. The file grows as it goes."""
    deadline = time.monotonic() + limit_s
    built_for, problems = unpack(path)
    found = select(uri or _driver(built_for))[0]
    target = _attached(built_for, found)
    print(f"Device {found.uri}: {target.id}", flush=True)
    runs: list[dict[str, Any]] = []
    passed = True

    def save() -> None:
        results = RESULTS_HEADER | {"target": target.to_json(), "runs": runs}
        write_atomically(output, json.dumps(results).encode())

    save()
    with claim([found], lambda: None) as scratch:
        for done, packed in enumerate(problems):
            share_s = (deadline - time.monotonic()) / (len(problems) - done)
            if share_s <= 0:
                print(f"The time limit left {len(problems) - done} problems out.")
                return False
            runner = Runner(
                found.uri, found.threads, packed.conv, scratch, lambda: time.monotonic() > deadline
            )
            trials, winner = list(packed.failures), None
            try:
                winner = _race(runner, packed, share_s, trials)
                print(f"{packed.conv.notation}: {summary(winner, trials)}", flush=True)
            except TunerError as error:
                cause = "the time limit was reached" if time.monotonic() > deadline else error
                print(f"{packed.conv.notation}: failed: {cause}", flush=True)
            finally:
                runner.close()
                listed = [trial.to_json() for trial in trials]
                runs.append(
                    {
                        "problem": packed.conv.to_json(),
                        "trials": listed,
                        "winner": winner and winner.to_json(),
                    }
                )
                save()
            passed = passed and is_sound(winner, trials)
    return passed


def summary(winner: Winner, trials: list[Trial]) -> str:
    statuses = [trial.status for trial in trials]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
    times = f"{winner.baseline.median_us:.1f} us -> {winner.best.median_us:.1f} us"
    return f"{winner.status}, {times} ({winner.speedup:.2f}x); {counts}"


def is_sound(winner: Winner | None, trials: list[Trial]) -> bool:
    """A winner, a candidate beside the default that ran right, and none that ran wrong."""
    statuses = [trial.status for trial in trials]
    return bool(winner) and statuses.count("measured") > 1 and "wrong_result" not in statuses


def _race(runner: Runner, packed: Packed, seconds: float, trials: list[Trial]) -> Winner:
    race_s = min(0.15 * seconds, 1.0)
    deadline = time.monotonic() + 0.8 * seconds
    runner.start()
    default = run_trial(runner, packed.default, math.inf, seconds)
    trials.append(default)
    if not default.timing:
        raise TunerError(f"IREE's default has no valid time ({default.status}): {default.message}")
    timeout_s = candidate_timeout_s(default)
    leaders: list[tuple[float, Module]] = []
    for module in packed.modules:
        if time.monotonic() > deadline - race_s - 5 * default.run_s:
            break
        best_us = leaders[0][0] if leaders else default.timing.median_us
        trials.append(trial := run_trial(runner, module, best_us, timeout_s))
        if trial.timing:
            leaders = sorted([*leaders, (trial.timing.median_us, module)], key=lambda p: p[0])
    return run_final(
        runner,
        packed.conv,
        packed.default,
        [module for _, module in leaders[:FINALISTS]],
        seconds=race_s,
        call_timeout_s=timeout_s,
        default_config=packed.default_config,
        on_trial=trials.append,
    )


def _driver(target: Target) -> str:
    if target.backend != "cpu":
        return target.backend
    return "local-sync" if target.threads == 1 else "local-task"


def _attached(target: Target, found: Found) -> Target:
    """The bundle's target with this device's model, unless it was built for another."""
    runtime = metadata.version("iree-base-runtime")
    if runtime.split(".")[:2] != target.compiler.split(".")[:2]:
        raise InputError(
            f"it needs iree-base-runtime {target.compiler}, and {runtime} is installed"
        )
    if target.backend == "cpu":
        fits = found.threads == target.threads and target.isa in cpu_features()
    else:
        fits = found.arch == target.arch
    if not fits or target.model not in ("", found.model):
        raise InputError(
            f"the bundle is for {target.id}, and {found.uri} is another target "
            f"({found.arch}, {found.model})"
        )
    return replace(target, model=found.model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", metavar="URI", help="by default the first of the bundle's kind")
    parser.add_argument("--time-limit", type=float, default=280, metavar="SECONDS")
    parser.add_argument("-o", "--output", type=Path, default=Path("results.json"))
    given = parser.parse_args()
    try:
        passed = run_bundle(Path(sys.argv[0]), given.device, given.time_limit, given.output)
    except (TunerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"{'Passed' if passed else 'FAILED'}. Store it with: tuner import {given.output}")
    sys.exit(0 if passed else 1)
