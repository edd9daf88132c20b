"""Races `torch.compile(backend="tuner")` against eager PyTorch, call by call from Python."""

import argparse
import copy
import os
import tempfile
import time
import warnings

import torch
from networks import NETWORKS, seeded
from peer import agreement
from rivals import in_turns, timer

from tuner_service.backends.devices import attach
from tuner_service.torch_backend import EagerWarning

DEVICES = {"one": "local-sync", "all": "local-task"}


@torch.no_grad()
def race(name: str, device: str, budget: float | None, rounds: int) -> str:
    torch.set_num_threads(attach(device).target.threads)
    torch.compiler.reset()
    model, x = seeded(name)
    options = {"device": device} | ({"total_budget": budget} if budget else {})
    compiled, started = torch.compile(model, backend="tuner", options=options), time.monotonic()
    error = agreement(compiled(x).numpy(), model(x).numpy())
    first = time.monotonic() - started
    memory = torch.channels_last if x.ndim == 4 else torch.contiguous_format
    last, x_last = copy.deepcopy(model).to(memory_format=memory), x.to(memory_format=memory)
    calls = lambda: model(x), lambda: last(x_last), lambda: compiled(x)
    eager, channels_last, ours = (1e3 * s for s in in_turns(list(map(timer, calls)), rounds))
    return (
        f"| {name} | {device} | {eager:.1f} | {channels_last:.1f} | {ours:.1f} "
        f"| {eager / ours:.2f} | {channels_last / ours:.2f} | {error:.0e} | {first:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--threads", nargs="+", choices=DEVICES, default=list(DEVICES))
    parser.add_argument("--budget", type=float, help="seconds of tuning a model; none by default")
    parser.add_argument("--rounds", type=int, default=15, help="turns that each rival gets")
    options = parser.parse_args()
    warnings.simplefilter("error", EagerWarning)
    print("| Model | Device | Eager, ms | Channels last, ms | Ours, ms | x eager", end=" ")
    print("| x channels last | Error | First call, s |\n|---|---|" + "--:|" * 7)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(TUNER_DATA_DIR=home, TUNER_DATABASE_URL=f"sqlite:///{home}/tuner.db")
        os.environ.pop("TUNER_SERVER", None)
        for threads in options.threads:
            for name in options.models or ("mobilenet_v2", "resnet50"):
                print(race(name, DEVICES[threads], options.budget, options.rounds), flush=True)


if __name__ == "__main__":
    main()
