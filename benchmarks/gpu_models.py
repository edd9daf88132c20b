"""Races whole models in f16 against `torch.compile` with cuDNN, frozen weights and CUDA graphs.

Both sides take and give tensors on the card, and a call ends when the card has finished.
"""

import copy
import json
import os
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

import torch
from networks import ON_GPUS, seeded
from networks.blocks import unit
from rivals import in_turns, timer

from tuner_service import compile_model, tune_model
from tuner_service.backends.devices import Device
from tuner_service.errors import InputError, TunerError
from tuner_service.files import write_atomically

BATCHES, _TARGET_BATCH, _MEAN, _LOWEST = (32, 1), 32, 1.2, 0.9
_TOLERANCE = 0.03
"""Of the largest result, against PyTorch in f32."""
_TUNING_SHARE, _LEAST_BUDGET_S = 0.3, 10


def race_models(device: Device, output: Path, deadline: float) -> bool:
    """Whether all ran and were right. On an emulated card it rehearses with one tiny model."""
    rehearsal = device.found.model.startswith("Emulated")
    if not (rehearsal or (device.target.backend == "cuda" and torch.cuda.is_available())):
        raise InputError("--models needs an NVIDIA card, and a PyTorch that can use it")
    os.environ.update(device.found.environment)
    cases = [("tiny", 2)] if rehearsal else [(name, n) for n in BATCHES for name in ON_GPUS]
    rows = [{"model": name, "batch": n, "error": "it was not reached"} for name, n in cases]
    with tempfile.TemporaryDirectory(prefix="tuner-gpu-") as home:
        os.environ["TUNER_DATA_DIR"] = home
        for done, row in enumerate(rows):
            if (share_s := (deadline - time.monotonic()) / (len(rows) - done)) <= 0:
                break
            try:
                budget_s = 0 if rehearsal else _TUNING_SHARE * share_s
                row |= _race(row["model"], row["batch"], device, Path(home), budget_s)
            except (TunerError, RuntimeError) as error:
                row["error"] = " ".join(str(error).split())[:300]
            write_atomically(output / "models.json", json.dumps(rows).encode())
    write_atomically(output / "models.md", (table := _table(rows, device, rehearsal)).encode())
    print(table)
    return not any(row["error"] for row in rows)


@torch.no_grad()
def _race(name: str, batch: int, device: Device, folder: Path, budget_s: float) -> dict:
    tiny = torch.nn.Sequential(unit(3, 8, 3), torch.nn.MaxPool2d(2)).eval(), torch.randn(1, 3, 8, 8)
    network, example = tiny if name == "tiny" else seeded(name)
    place = "cpu" if name == "tiny" else f"cuda:{device.uri.partition('://')[2]}"
    x, path = torch.randn(batch, *example.shape[1:], device=place).half(), folder / "model.onnx"
    half = copy.deepcopy(network.to(place)).half()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(half, (x,), path, dynamo=False)
    if budget_s >= _LEAST_BUDGET_S:
        tune_model(path, device=device.uri, total_budget=budget_s)
    compiled = compile_model(path, device=device.uri, accept="predicted")
    ours, peer, last = compiled.load(), half, x.contiguous(memory_format=torch.channels_last)
    if x.is_cuda:
        torch.backends.cudnn.benchmark = True
        options = {"freezing": True, "triton.cudagraphs": True}
        peer = torch.compile(half.to(memory_format=torch.channels_last), options=options)

    def theirs() -> None:
        peer(last)
        if x.is_cuda:
            torch.cuda.synchronize(x.device)

    right = network(x.float())
    off = float((ours(x) - right).abs().max() / right.abs().max())
    for _ in range(3):  # It records its graph in the second call.
        theirs()
    times = in_turns([timer(lambda: ours(x)), timer(theirs)], 15 if x.is_cuda else 1)
    torch.compiler.reset()
    return {
        "ours_us": 1e6 * times[0],
        "torch_us": 1e6 * times[1],
        "coverage": str(compiled.coverage),
        "error": "" if off <= _TOLERANCE else f"its results are off by {off:.1e}",
    }


def _table(rows: list[dict], device: Device, rehearsal: bool) -> str:
    lines = [f"{device.target.id}, PyTorch {torch.__version__}", ""]
    if rehearsal:
        lines += ["**A rehearsal on the emulator. No time is a measurement.**", ""]
    lines += ["| Model | Batch | Ours, µs | torch.compile, µs | Speed |", "|---|--:|--:|--:|--:|"]
    speeds = []
    for row in rows:
        cells = [row["error"], "", ""]
        if not row["error"]:
            speed = row["torch_us"] / row["ours_us"]
            cells = [f"{row['ours_us']:.0f}", f"{row['torch_us']:.0f}", f"{speed:.2f}"]
            speeds += [speed] * (row["batch"] == _TARGET_BATCH)
        lines.append(f"| {row['model']} | {row['batch']} | {' | '.join(cells)} |")
    if speeds:
        mean = f"geometric mean {geometric_mean(speeds):.2f} (target {_MEAN})"
        lines += ["", f"Batch {_TARGET_BATCH}: {mean}, lowest {min(speeds):.2f} (target {_LOWEST})"]
    return "\n".join(lines) + "\n"
