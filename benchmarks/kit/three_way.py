"""IREE's default, our winner and PyTorch, in one race on the same data."""

from dataclasses import asdict
from functools import cache

import numpy as np

from tuner_service.runner.cases import random_values
from tuner_service.runner.estimate import is_settled
from tuner_service.runner.stopwatch import on_the_wall
from tuner_service.runner.timing import Contestant, race

_LEAST_S, _MOST_S = 1, 2
_AGREEMENT = 0.03
"""Of the result's scale: a few roundings of bf16."""


def race_three(found, conv, modules) -> dict:
    machine, rng = _machine(found.uri, found.threads), np.random.default_rng(0)
    values = [random_values(rng, shape, dtype, real=True) for shape, dtype in conv.arguments]
    arguments = [machine.upload(v, t) for v, (_, t) in zip(values, conv.arguments, strict=True)]
    result = machine.upload(np.zeros(conv.operands[2].shape, "f"), conv.output_dtype)
    field, facts = {}, {}
    for name, module in reversed(modules.items()):
        program = machine.load(module.vmfb)
        program.bind([*arguments, result.get_buffer()])
        program.call()
        field[name] = Contestant(on_the_wall(program.call), module.repeat)
    try:
        peer = _peer(found, conv, values, machine.download(result), modules["tuned"].repeat)
        field["peer"], facts["peer"] = peer
    except Exception as error:
        facts["error"] = f"no peer: {error}"[:400]
    names = [*reversed(field)]  # The peer first, so that the race settles the ratio to it.
    series = dict(zip(names, race([field[name] for name in names], _LEAST_S, _MOST_S), strict=True))
    return facts | {
        "times": {name: asdict(each.timing()) for name, each in series.items()},
        "settled": is_settled(
            *sorted((series[names[0]], series["tuned"]), key=lambda s: -s.seconds)
        ),
    }


@cache
def _machine(uri, threads):
    from tuner_service.runner.machine import Machine

    return Machine(uri, threads)


def _peer(found, conv, values, ours, repeat) -> tuple[Contestant, str]:
    import torch
    from peer import agreement, pytorch, repeated

    if found.threads:
        torch.set_num_threads(found.threads)
        device, library = "cpu", "oneDNN"
    else:
        device = f"cuda:{found.uri.partition('://')[2]}"
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.benchmark_limit = 0
        library = f"{'MIOpen' if torch.version.hip else 'cuDNN'} {torch.backends.cudnn.version()}"
    call, theirs = pytorch(conv, values, device)
    if not (difference := agreement(ours, theirs)) < _AGREEMENT:
        raise ValueError(f"its result differs from ours by {difference:.2g} of its scale")
    sampler = on_the_wall(repeated(call, repeat, device))
    return Contestant(sampler, repeat), f"{library} in PyTorch {torch.__version__}"
