"""What Winograd's range check costs: each model is built with it and without, and they take turns.

python benchmarks/range_check.py [resnet50 unet model.onnx layers] [--rounds 100]

`layers` are a few planned ones, and those of the CPU suite whose first candidate is a Winograd
kernel. Times are of one thread's own clock, so other load on the host weighs little. The builds
without the check are not safe, and exist only here.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from unittest import mock

import engines
from commands import SUITE
from networks import NETWORKS, export
from rivals import rebuilt

from tuner_service import compile_model
from tuner_service.backends import isolated, make_space, make_spec, make_target
from tuner_service.backends.cpu.channels_last.schemes import Scheme
from tuner_service.backends.cpu.register_tiled import family
from tuner_service.problem.parse import parse_problem
from tuner_service.runtime.cases import make_case
from tuner_service.runtime.machine import Machine

Call = Callable[[], object]
MOST = 0.05
PLANNED = [
    {"name": f"planned_{channels}_{size}", "in_channels": channels, "out_channels": channels}
    | {"input_size": size, "kernel_size": 3, "padding": 1, "epilogue": ["bias", "relu"]}
    | {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
    for channels, size in ((16, 128), (32, 112), (64, 56))
]
"""Thin layers, where the check weighs most."""


@contextmanager
def unchecked() -> Iterator[None]:
    with (
        mock.patch.object(Scheme, "is_exact", True),
        mock.patch.object(family, "repaired", lambda *arguments: arguments[-1]),
    ):
        yield


def first_candidates(target, asked, pins, child=None):
    """In this process, where `unchecked` holds."""
    spaces = (make_space(conv, target, pins) for conv, _ in asked)
    return [space.candidate(space.points[0]) for space in spaces]


def model_calls(model: Path, folder: Path, machine: Machine) -> list[Call]:
    modules = [folder / f"{model.stem}-{name}.vmfb" for name in ("without", "with")]
    for module, state in zip(modules, (unchecked(), nullcontext()), strict=True):
        with state, mock.patch.object(isolated, "stand_ins", first_candidates):
            compile_model(model, module, device="local-sync", accept="predicted")
    if len({module.read_bytes() for module in modules}) == 1:
        raise SystemExit(f"{model.stem} has no Winograd kernel")
    return [engines.iree(module, engines.random_inputs(model), machine)[0] for module in modules]


def layer_calls(folder: Path, machine: Machine) -> Iterator[tuple[str, list[Call]]]:
    target = make_target("cpu")
    for fields in *PLANNED, *map(json.loads, SUITE.read_text().splitlines()):
        space = make_space(conv := parse_problem(fields), target)
        if (knobs := space.points[0]).get("algorithm") != "winograd":
            continue
        calls, case = [], make_case(conv, real=True)
        for state in unchecked(), nullcontext():
            with state:
                flags = make_spec(target, space.candidate(knobs).entries).write(folder)
            calls.append(rebuilt(machine, conv, flags, case)[0].call)
        yield f"{conv.name} ({knobs['pipeline']})", calls


def race(name: str, calls: list[Call], rounds: int) -> float:
    """The cost is the median of the rounds' ratios, each from two neighbouring turns."""
    samples: list[list[float]] = [[], []]
    for turn in range(rounds):
        for i in turn % 2, 1 - turn % 2:
            calls[i]()
            started = time.thread_time()
            calls[i]()
            samples[i].append(time.thread_time() - started)
    cost = median(after / before for before, after in zip(*samples, strict=True)) - 1
    before, after = (1e3 * median(each) for each in samples)
    print(f"| {name} | {before:.2f} | {after:.2f} | {cost:+.1%} |", flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "unet", "layers"])
    parser.add_argument("--rounds", type=int, default=100)
    options, machine, costs = parser.parse_args(), Machine("local-sync"), {}
    print("| | Without, ms | With, ms | Cost |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        empty = {"TUNER_DATABASE_URL": f"sqlite:///{folder}/tuner.db", "TUNER_SERVER": ""}
        for name in options.models:
            if name == "layers":
                for layer, calls in layer_calls(folder, machine):
                    race(layer, calls, 10 * options.rounds)
                continue
            model = export(name, folder / f"{name}.onnx") if name in NETWORKS else Path(name)
            with mock.patch.dict("os.environ", empty):
                costs[name] = race(name, model_calls(model, folder, machine), options.rounds)
    if over := [name for name, cost in costs.items() if cost > MOST]:
        raise SystemExit(f"over {MOST:.0%} of the model's time: {', '.join(over)}")


if __name__ == "__main__":
    main()
