"""Checks IREE's known faults, then tunes each layer and races it with the default and PyTorch."""

import argparse
import multiprocessing
import os
import sys
import time
from pathlib import Path

from three_way import race_three

from tuner_service.errors import TunerError
from tuner_service.records import DEFAULT, Module
from tuner_service.runner.lock import claim
from tuner_service.tuning.bundle import unpack
from tuner_service.tuning.standalone import device_for, run_packed, saving

KIT = Path(__file__).parent
_FAULT_S, _RACE_S, _RACE_TIMEOUT_S = 10, 4, 90
_VERDICTS = {"wrong_result": "confirmed", "measured": "refuted"}


class Racer:
    """One child for all layers, since PyTorch takes seconds to start. A failure costs a new one."""

    def __init__(self) -> None:
        self._pool = None

    def race(self, timeout_s: float, *arguments: object) -> dict:
        self._pool = self._pool or multiprocessing.get_context("spawn").Pool(1)
        try:
            return self._pool.apply_async(race_three, arguments).get(timeout_s)
        except Exception as error:
            self.close()
            return {"error": f"{type(error).__name__}: {error}"[:400]}

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()
            self._pool = None


def default_status(run) -> str:
    statuses = [trial.status for trial in run.trials if trial.knobs == DEFAULT.knobs]
    return statuses[-1] if statuses else run.error


def check_faults(device, deadline: float) -> dict[str, dict]:
    found = {}
    for packed in unpack(KIT / "faults.pyz")[1]:
        run = run_packed(packed, device, _FAULT_S, deadline)
        status = default_status(run)
        verdict = _VERDICTS.get(status, f"undecided ({status})")
        print(f"Miscompile, {packed.conv.name}: {verdict}", flush=True)
        found[packed.conv.name] = {"verdict": verdict, **run.to_json()}
    return found


def contestants(packed, run) -> dict[str, Module]:
    """A wrong default is still timed. One that faults is not."""
    default = packed.defaults[0]
    tuned = packed.build(run.winner.candidate, repeat=0)
    runs = default_status(run) in _VERDICTS
    return {"tuned": tuned} | ({"default": default} if runs else {})


def run_kit(uri: str | None, limit_s: float, output: Path) -> bool:
    deadline = time.monotonic() + limit_s
    target, layers = unpack(KIT / "layers.pyz")
    device = device_for(target, uri)
    os.environ.update(device.found.environment)  # For the racer.
    print(f"Device {device.uri}: {device.target.id}", flush=True)
    with saving(output, device.target) as save:
        save(miscompiles=check_faults(device, deadline))
        return run_layers(layers, device, deadline, save)


def run_layers(layers, device, deadline: float, save) -> bool:
    entries, racer, passed = [], Racer(), True
    for packed in layers:
        share_s = (deadline - time.monotonic()) / (len(layers) - len(entries)) - _RACE_S
        if share_s <= 0:
            print(f"The time limit left {len(layers) - len(entries)} layers out.")
            passed = False
            break
        run = run_packed(packed, device, share_s, deadline - _RACE_S)
        race = {"error": run.error}
        if run.winner:
            timeout_s = min(_RACE_TIMEOUT_S, deadline - time.monotonic())
            with claim([device.found], lambda: None):
                race = racer.race(timeout_s, device.found, packed.conv, contestants(packed, run))
        times = ", ".join(
            f"{name} {t['median_us']:.1f} us" for name, t in race.get("times", {}).items()
        )
        print(f"{packed.conv.name}: {run.summary}\n  {times} {race.get('error', '')}", flush=True)
        entries.append(run.to_json() | {"race": race})
        save(runs=entries)
        passed = passed and run.is_sound and "times" in race
    racer.close()
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python KIT", description=__doc__)
    parser.add_argument("--device", metavar="URI", help="by default the first that fits")
    parser.add_argument("--time-limit", type=float, default=510, metavar="SECONDS")
    parser.add_argument("-o", "--output", type=Path, default=Path("kit-results.json"))
    given = parser.parse_args()
    try:
        sound = run_kit(given.device, given.time_limit, given.output)
    except (TunerError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"{'Passed' if sound else 'FAILED'}. Next: python benchmarks/gpu.py table {given.output}")
    sys.exit(0 if sound else 1)
