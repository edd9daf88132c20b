"""Tunes whole ONNX models on one thread, and races them with IREE's default and ONNX Runtime."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from commands import tuner
from networks import NETWORKS, export
from peer import agreement
from rivals import in_turns, timer

from tuner_service.backends import make_space, make_target, spec_for
from tuner_service.backends.devices import attach
from tuner_service.jobs.service import Service
from tuner_service.models.building import build_model
from tuner_service.models.loading import open_model
from tuner_service.models.user_flags import UserFlags
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Evidence, Timing, Winner
from tuner_service.records.outcome import new_id
from tuner_service.runner.machine import Machine
from tuner_service.settings import Settings
from tuner_service.store import problems, sql, winners

BUDGETS = {"resnet18": 600, "mobilenet_v2": 200, "unet": 60}
HERE = "--device", "local-sync"


def race(name: str, folder: Path, budget: float) -> None:
    path, home = export(name, folder / f"{name}.onnx"), folder / name
    _, tuning_s = tuner(home, "tune", path, *HERE, "--total-budget", budget)
    report, _ = tuner(home, "compile", path, *HERE, "-o", folder / "tuned.vmfb")
    tuner(folder / "empty", "compile", path, *HERE, "-o", folder / "default.vmfb")
    statuses = Counter(each["status"] for each in report for _ in range(each["count"]))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, machine = onnxruntime.InferenceSession(path, options), Machine("local-sync")
    x = np.random.default_rng(0).standard_normal(session.get_inputs()[0].shape, np.float32)
    programs = [
        machine.load((folder / f"{build}.vmfb").read_bytes(), "main_graph")
        for build in ("default", "tuned")
    ]
    for program in programs:
        program.bind([machine.upload(x, "f32")])
    error = agreement(machine.download(programs[1].call()[0]), session.run(None, {"x": x})[0])
    timers = [*(timer(p.call) for p in programs), timer(lambda: session.run(None, {"x": x}))]
    default, tuned, theirs = (1e3 * seconds for seconds in in_turns(timers))
    print(
        f"{name}: tuned in {tuning_s:.0f} s, {dict(statuses)}, off by {error:.1e} of the scale\n"
        f"  default {default:.1f} ms, tuned {tuned:.1f} ms, ONNX Runtime {theirs:.1f} ms: "
        f"{default / tuned:.1f}x the default, {theirs / tuned:.2f} of ONNX Runtime",
        flush=True,
    )
    if name == "resnet18":
        overhead(path, home)


def overhead(path: Path, home: Path) -> None:
    """`tuner compile`, ONNX import included, against `iree-compile` on the imported model."""
    service, target = (
        Service(Settings(data_dir=home, database_url=None)),
        attach("local-sync").target,
    )
    with open_model(path, {}, weights=True) as model:
        keys = [layer.conv.key for layer in model.survey(target.flags).layers]
        with service.database.write() as db:
            stored = winners.current(db, target.id, keys)
            winners.load_entries(db, stored.values())
            real = [view.to_record() for view in stored.values()]
            _add_copies(db, target, real[0], 10_000)
        flags = spec_for(target, real).write(model.scratch)
        output = model.scratch / "out.vmfb"
        stock = [Path(sys.executable).with_name("iree-compile"), model.mlir, *flags, "-o", output]
        pairs = []
        for _ in range(3):
            started = time.monotonic()
            subprocess.run(stock, check=True)
            pairs.append(
                (time.monotonic() - started, tuner(home, "compile", path, *HERE, "-o", output)[1])
            )
    alone, ours = np.median(pairs, axis=0)
    print(f"  iree-compile {alone:.1f} s, tuner compile {ours:.1f} s: {ours - alone:+.1f} s")


def _add_copies(db, target, winner: Winner, count: int) -> None:
    """Filler for the tables: one winner, filed under other problems."""
    sizes = {"in_channels": 8, "input_size": 9, "kernel_size": 3}
    convs = [parse_problem(sizes | {"out_channels": 1 + i}) for i in range(count)]
    problems.save(db, convs)
    copies = [replace(winner, id=new_id()) for _ in convs]
    pairs = zip(convs, copies, strict=True)
    winners.merge(db, [(winners.row_of(conv, target, w, sql.now(db)), w) for conv, w in pairs])


def gpu_specs(folder: Path) -> None:
    """Compiled only: does each convolution's first candidate apply inside the model?"""
    path = export("resnet18", folder / "half.onnx", half=True)
    unmeasured = Timing(1, 0, 0), Timing(1, 0, 0), Evidence(0, 0, (), 0)
    for target in map(make_target, ("gfx942", "sm_80")):
        with open_model(path, {}, weights=True) as model:
            layers = model.survey(target.flags).layers
            spaces = {conv.key: make_space(conv, target) for conv in {each.conv for each in layers}}
            firsts = {
                k: Winner("tuned", s.candidate(s.points[0]), *unmeasured) for k, s in spaces.items()
            }
            _, outcomes = build_model(model, layers, target, UserFlags.parse([]), firsts)
        applied = sum(each.count for each in outcomes if each.status == "applied")
        print(f"resnet18 in f16 on {target.arch}: {applied} of {len(layers)} applied", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(NETWORKS)}, gpu; all by default")
    parser.add_argument("--budget", type=float, help="seconds for each model")
    parser.add_argument("--keep", type=Path, help="copy the models and databases here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts or [*NETWORKS, "gpu"]:
            if part == "gpu":
                gpu_specs(Path(folder))
            else:
                race(part, Path(folder), arguments.budget or BUDGETS[part])
        if arguments.keep:
            shutil.copytree(folder, arguments.keep, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
