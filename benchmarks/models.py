"""Races whole models: IREE's default, ours untuned and tuned, ONNX Runtime and OpenVINO."""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import engines
from commands import tuner
from networks import NETWORKS, export
from peer import agreement
from rivals import in_turns, timer
from roofline import limits_of

from tuner_service.backends.devices import Device, attach
from tuner_service.runtime.machine import Machine

DEVICES = {"one": "local-sync", "all": "local-task"}
PEERS = {"ONNX Runtime": engines.onnx_runtime, "OpenVINO": engines.openvino}
OURS = "predicted", "tuned"
RIVALS = "default", *OURS, *PEERS
TOLERANCE = 1e-4
QUANTIZED_TOLERANCE = 0.15
"""Values near a tie round either way, and each such step spreads through the later layers."""


@dataclass
class Row:
    model: str
    tolerance: float
    ms: dict[str, float] = field(default_factory=dict)
    error: float = 0
    """The larger of our builds'."""
    build_s: dict[str, float] = field(default_factory=dict)
    """Under "again" is a second predicted build, which finds the first one's cache."""
    sizes: tuple[int, int] = 0, 0
    """Of the ONNX file and of our module."""

    def share(self, build: str) -> float:
        return min(self.ms[peer] for peer in PEERS) / self.ms[build]


def default_build(model: Path, device: Device, output: Path) -> bool:
    tools, imported = Path(sys.executable).parent, output.with_suffix(".mlir")
    steps = (
        [tools / "iree-import-onnx", model, "-o", imported],
        [tools / "iree-compile", imported, *device.target.flags, "-o", output],
    )
    return all(subprocess.run(step, capture_output=True).returncode == 0 for step in steps)


def our_build(build: str, model: Path, device: Device, output: Path, budget: float, row: Row):
    home, here = Path(tempfile.mkdtemp(prefix=build, dir=output.parent)), ("--device", device.uri)
    command = "compile", model, *here, "-o", output
    if build == "tuned":
        row.build_s["tuned"] = tuner(home, "tune", model, *here, "--total-budget", budget)[1]
        tuner(home, *command)
        return
    row.build_s["predicted"] = tuner(home, *command, "--accept", "predicted")[1]
    row.build_s["again"] = tuner(home, *command, "--accept", "predicted")[1]
    row.sizes = model.stat().st_size, output.stat().st_size


def race(model: Path, device: Device, folder: Path, options: argparse.Namespace) -> Row:
    quantized = engines.is_quantized(model)
    row = Row(model.stem, QUANTIZED_TOLERANCE if quantized else TOLERANCE)
    inputs, threads = engines.random_inputs(model), device.target.threads
    machine, running = Machine(device.uri, threads), {}
    for build in (each for each in ("default", *OURS) if each not in options.without):
        output = folder / f"{model.stem}-{device.uri}-{build}.vmfb"
        started = time.monotonic()
        if build in OURS:
            our_build(build, model, device, output, options.budget, row)
        elif default_build(model, device, output):
            row.build_s[build] = time.monotonic() - started
        else:
            print(f"IREE's default does not build {model.stem}", file=sys.stderr)
            continue
        running[build] = engines.iree(output, inputs, machine)
    running |= {peer: start(model, inputs, threads) for peer, start in PEERS.items()}
    right = engines.unfused(model, inputs) if quantized else running["ONNX Runtime"][1]
    for name, (_, outputs) in running.items():
        pairs = zip(outputs, right, strict=True)
        errors = [agreement(got, expected) for got, expected in pairs]
        error = max(errors) if all(each >= 0 for each in errors) else float("inf")
        if name in OURS:
            row.error = max(row.error, error)
        elif error > row.tolerance:
            print(f"{name} is off by {error:.0e} on {model.stem}", file=sys.stderr)
    seconds = in_turns([timer(call) for call, _ in running.values()], options.rounds)
    row.ms = {name: 1e3 * each for name, each in zip(running, seconds, strict=True)}
    return row


def show(*cells: str) -> None:
    print(f"| {cells[0]:16} | {' | '.join(f'{cell:>15}' for cell in cells[1:])} |", flush=True)


def table(models: list[Path], device: Device, folder: Path, options) -> list[Row]:
    target, limits, rows = device.target, limits_of(device), []
    ours = [build for build in OURS if build not in options.without]
    rivals = [name for name in RIVALS if name not in options.without]
    print(f"\n{target.model} ({target.isa}), threads: {target.threads}: {limits}. Times in ms.\n")
    heads = *rivals, "roofline", *(f"share {build}" for build in ours), "error"
    show("model", *heads)
    show("---", *["--:"] * len(heads))
    for model in models:
        rows.append(row := race(model, device, folder, options))
        times = (f"{row.ms[name]:.2f}" if name in row.ms else "-" for name in rivals)
        shares = (f"{row.share(build):.2f}" for build in ours)
        show(row.model, *times, f"{1e3 * limits.least_s(model):.2f}", *shares, f"{row.error:.0e}")
    for kind, tolerance in ("f32", TOLERANCE), ("int8", QUANTIZED_TOLERANCE):
        if some := [row for row in rows if row.tolerance == tolerance]:
            means = (geometric_mean(row.share(build) for row in some) for build in ours)
            show(
                f"{kind}, geometric mean", *[""] * len(rivals), "", *(f"{m:.2f}" for m in means), ""
            )
    print()
    show("model", "stock s", "predicted s", "again s", "tuning s", "ONNX MB", "module MB")
    show("---", *["--:"] * 6)
    for row in rows:
        seconds = (row.build_s.get(name) for name in ("default", "predicted", "again", "tuned"))
        sizes = (size / 1e6 for size in row.sizes)
        show(row.model, *(f"{each:.1f}" if each else "-" for each in (*seconds, *sizes)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"ONNX files, or of {', '.join(NETWORKS)}")
    parser.add_argument("--threads", nargs="+", choices=DEVICES, default=list(DEVICES))
    parser.add_argument("--without", nargs="+", choices=["default", *OURS], default=[])
    parser.add_argument("--budget", type=float, default=120, help="seconds of tuning a model")
    parser.add_argument("--rounds", type=int, default=15, help="turns that each rival gets")
    parser.add_argument("--keep", type=Path, help="leave the models, modules and databases here")
    options = parser.parse_args()
    for name in options.models:
        if name not in NETWORKS and not Path(name).is_file():
            parser.error(f"{name} is neither a file nor one of {', '.join(NETWORKS)}")
    if not find_spec("openvino"):
        parser.error("OpenVINO is not installed: run `make model-benchmark`")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        models = [
            export(name, folder / f"{name}.onnx") if name in NETWORKS else Path(name)
            for name in options.models or NETWORKS
        ]
        devices = [attach(DEVICES[threads]) for threads in options.threads]
        rows = [row for device in devices for row in table(models, device, folder, options)]
    if wrong := {row.model for row in rows if row.error > row.tolerance}:
        raise SystemExit(f"too far from ONNX Runtime: {', '.join(sorted(wrong))}")


if __name__ == "__main__":
    main()
