"""Measures a card: tunes each layer, and races the winner with IREE's default and cuDNN.

On an emulated device it rehearses, with shrunken layers and PyTorch's CPU as the peer.
"""

import argparse
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from commands import run_tuner
from gpu_layers import FAULTS, LAYERS, shrunken
from gpu_race import Racer
from gpu_report import failures, report

from tuner_service.backends import backend_of
from tuner_service.backends.devices import Device, attach
from tuner_service.compiler.invoke import tool
from tuner_service.errors import InputError, TunerError
from tuner_service.files import write_atomically
from tuner_service.problem import Conv

_FAULTS_SHARE = 0.15
"""Of the time limit, at most."""
_FIRST_OVERHEAD_S = 12
"""What a layer takes beside its job's budget, until that has been seen."""
_LEAST_BUDGET_S, _LEAST_PATIENCE_S, _ENDING_S = 2, 60, 2
_REHEARSAL_TRIALS = 3
_VERDICTS = {"ok": "refuted", "wrong_result": "confirmed", "compile_error": "confirmed"}
_FAILURES = (TunerError, subprocess.TimeoutExpired, OSError)


class Run:
    def __init__(self, device: Device, home: Path, output: Path, deadline: float) -> None:
        self._device, self._home, self._output, self._deadline = device, home, output, deadline
        self.results = {
            "target": device.target.to_json(),
            "rehearsal": device.found.model.startswith("Emulated"),
            "missing": backend_of(device.target).missing(device.target),
            "faults": {},
            "layers": {},
        }

    @property
    def _left_s(self) -> float:
        return self._deadline - time.monotonic()

    def check_faults(self, faults: dict[str, Conv], most_s: float) -> None:
        """A job without a search checks the default, and if that fails, a candidate."""
        target, end = self._device.target, time.monotonic() + most_s
        for name, conv in faults.items():
            if not (cause := backend_of(target).default_fault(conv, target)):
                continue
            entry = self.results["faults"][name] = {"problem": conv.to_json(), "cause": cause}
            try:
                job = self._tune(conv, ["--max-trials", 0], end - time.monotonic())
                entry |= {"verdict": _VERDICTS[job["default_status"]], "job": job}
            except _FAILURES as error:
                entry |= {"verdict": "undecided", "error": _cause(error)}
            print(f"Fault {name}: {entry['verdict']} {entry.get('error', '')}", flush=True)
            self.save()

    def measure_layers(self, layers: dict[str, Conv], racer: Racer, options: list[object]) -> None:
        """Each gets an equal share of the time that is left."""
        overheads, entries = [_FIRST_OVERHEAD_S], self.results["layers"]
        for done, (name, conv) in enumerate(layers.items()):
            share_s, started = self._left_s / (len(layers) - done), time.monotonic()
            if share_s <= 0:
                return
            budget_s = round(max(share_s - median(overheads), _LEAST_BUDGET_S), 1)
            entry = entries[name] = {"problem": conv.to_json(), "budget_s": budget_s}
            end = min(started + max(1.5 * share_s, _LEAST_PATIENCE_S), self._deadline)
            try:
                self._measure(conv, entry, racer, ["--budget", budget_s, *options], end)
            except _FAILURES as error:
                entry["error"] = _cause(error)
            entry["wall_s"] = time.monotonic() - started
            overheads.append(max(entry["wall_s"] - budget_s, 0))
            times = entry.get("kernels_us") or entry.get("call_us", {})
            shown = ", ".join(f"{who} {us:.1f} us" for who, us in times.items())
            print(f"{name} ({entry['wall_s']:.0f} s): {shown} {entry.get('error', '')}", flush=True)
            self.save()

    def save(self) -> None:
        write_atomically(self._output / "results.json", json.dumps(self.results).encode())
        write_atomically(self._output / "table.md", report(self.results).encode())

    def _measure(self, conv: Conv, entry: dict, racer: Racer, options: list, end: float) -> None:
        """What it finds goes into `entry` at once, so that a failure loses no earlier step."""
        job = entry["job"] = self._tune(conv, options, end - time.monotonic(), may_fail=True)
        builds = {"tuned": job["compile_flags"]} if job["compile_flags"] else {}
        if job["default_status"] == "ok":
            builds["default"] = self._device.target.flags
        with ThreadPoolExecutor() as pool:
            trials = pool.submit(self._export, job["job"], end)
            source = self._command("emit", json.dumps(conv.to_json()), end=end)
            modules = {who: pool.submit(_compile, source, f, end) for who, f in builds.items()}
            entry["trials"] = trials.result()
        if job["error"]:
            raise TunerError(job["error"])
        racer.race(conv, {who: each.result() for who, each in modules.items()}, entry, end)

    def _tune(self, conv: Conv, options: list, timeout_s: float, *, may_fail: bool = False) -> dict:
        arguments = "tune", json.dumps(conv.to_json()), "--device", self._device.uri, *options
        done = run_tuner(self._home, *arguments, "--json", timeout_s=max(timeout_s, 0))
        if not done.stdout or (done.returncode and not may_fail):
            raise TunerError(done.stderr.decode(errors="replace"))
        return json.loads(done.stdout)[0]

    def _export(self, job: str, end: float) -> list[dict]:
        """Saves all that is stored, and returns that job's trials in order."""
        self._command("export", path := self._output / "export.jsonl", end=end)
        lines = map(json.loads, path.read_bytes().splitlines())
        own = [line for line in lines if line.get("type") == "trial" and line["job_id"] == job]
        return [line["trial"] for line in sorted(own, key=lambda line: line["number"])]

    def _command(self, *arguments: object, end: float) -> bytes:
        done = run_tuner(self._home, *arguments, timeout_s=end - time.monotonic())
        if done.returncode:
            raise TunerError(done.stderr.decode(errors="replace"))
        return done.stdout


def _compile(source: bytes, flags: list[str], end: float) -> bytes:
    command = [tool("iree-compile"), "-", *flags]
    done = subprocess.run(
        command, input=source, capture_output=True, timeout=end - time.monotonic()
    )
    if done.returncode:
        raise TunerError(f"iree-compile failed: {done.stderr.decode(errors='replace')[:600]}")
    return done.stdout


def _cause(error: Exception) -> str:
    if isinstance(error, subprocess.TimeoutExpired):
        return "its time ran out"
    return " ".join(str(error).split())[-600:]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", metavar="URI", help="by default the best GPU")
    parser.add_argument("--time-limit", type=float, default=480, metavar="SECONDS")
    parser.add_argument("--max-trials", type=int, metavar="N", help="for each layer")
    parser.add_argument(
        "--only",
        action="append",
        choices=[*LAYERS, *FAULTS],
        metavar="NAME",
        help="a layer or a fault of gpu_layers.py; it may be repeated",
    )
    parser.add_argument("--models", action="store_true", help="race whole models, and no layers")
    default = Path(__file__).with_name("out") / "gpu"
    parser.add_argument("-o", "--output", type=Path, default=default, metavar="FOLDER")
    return parser.parse_args()


def measure(given: argparse.Namespace) -> dict:
    deadline = time.monotonic() + given.time_limit - _ENDING_S
    device = attach(given.device)
    if device.target.backend not in ("cuda", "hip"):
        raise InputError(f"{device.uri} is no CUDA or HIP device; `tuner devices` lists them")
    print(f"Device {device.uri}: {device.target.id}", flush=True)
    layers, faults = (
        {name: conv for name, conv in each.items() if name in (given.only or each)}
        for each in (LAYERS, FAULTS)
    )
    given.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tuner-gpu-") as home:
        run, most = Run(device, Path(home), given.output.resolve(), deadline), given.max_trials
        if rehearsal := run.results["rehearsal"]:
            layers = {name: shrunken(conv) for name, conv in layers.items()}
            most = _REHEARSAL_TRIALS if most is None else most
        run.results["layers"] = {
            name: {"problem": conv.to_json(), "error": "it was not reached"}
            for name, conv in layers.items()
        }
        run.save()
        # PyTorch starts while the faults are checked.
        with Racer(device.found, rehearsal, given.output.resolve() / "race.log") as racer:
            run.check_faults(faults, _FAULTS_SHARE * given.time_limit)
            run.measure_layers(layers, racer, [] if most is None else ["--max-trials", most])
    return run.results


def main() -> None:
    given = _arguments()
    try:
        if given.models:
            from gpu_models import race_models

            deadline = time.monotonic() + given.time_limit
            raise SystemExit(int(not race_models(attach(given.device), given.output, deadline)))
        results = measure(given)
    except (TunerError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    print(f"\n{report(results)}\nWrote results.json, table.md and export.jsonl to {given.output}")
    raise SystemExit(int(bool(failures(results))))


if __name__ == "__main__":
    main()
