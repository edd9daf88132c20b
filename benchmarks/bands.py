"""What bands gain: each network's predicted build takes turns with one whose layers stay apart."""

import argparse
import os
import tempfile
from contextlib import closing
from pathlib import Path

import engines
from networks import THIN, export
from peer import agreement
from rivals import in_turns, timer

from tuner_service import compile_model
from tuner_service.backends import backend_of
from tuner_service.backends.devices import Device, attach
from tuner_service.build.layers import planned_layers
from tuner_service.connection import open_database
from tuner_service.graph.ops import Banded
from tuner_service.graph.subgraphs import key_of, unpickled
from tuner_service.records import DEFAULT, Choice, Target
from tuner_service.runtime.machine import Machine


def choose_apart(model: Path, target: Target) -> None:
    with closing(open_database()) as service:
        for subgraph in planned_layers(model, {}).subgraphs:
            chains = [key_of(x) for x in unpickled(subgraph)[1] if isinstance(x.op, Banded)]
            apart, generator = dict.fromkeys(chains, DEFAULT.knobs), backend_of(target).generator
            service.store_choice(target, Choice(subgraph.key, "", generator, apart))


def race(model: Path, device: Device, rounds: int) -> None:
    os.environ["TUNER_DATABASE_URL"] = f"sqlite:///{model}-{device.uri}.db"
    banded, apart = (model.with_suffix(f".{name}.vmfb") for name in ("banded", "apart"))
    compile_model(model, banded, device=device.uri, accept="predicted")
    choose_apart(model, device.target)
    compile_model(model, apart, device=device.uri, accept="predicted")
    if b"_bands_" in apart.read_bytes():
        raise SystemExit(f"{model.stem} has a chain that no choice can part")
    inputs, threads = engines.random_inputs(model), device.target.threads
    machine = Machine(device.uri, threads)
    running = [engines.iree(module, inputs, machine) for module in (apart, banded)]
    running.append(engines.onnx_runtime(model, inputs, threads))
    if not 0 <= (error := agreement(running[1][1][0], running[2][1][0])) < 1e-4:
        raise SystemExit(f"{model.stem} is off by {error:.0e}")
    times = in_turns([timer(call) for call, _ in running], rounds)
    cells = *(f"{1e3 * each:.2f}" for each in times), f"{times[0] / times[1]:.2f}"
    print(f"| {model.stem} | {threads} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mobilenet_v2", *THIN])
    parser.add_argument("--rounds", type=int, default=41)
    options, os.environ["TUNER_SERVER"] = parser.parse_args(), ""
    print("| Model | Threads | Apart, ms | In bands | ONNX Runtime | Gain |")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            model = export(name, Path(folder, f"{name}.onnx"))
            for uri in "local-sync", "local-task":
                race(model, attach(uri), options.rounds)


if __name__ == "__main__":
    main()
