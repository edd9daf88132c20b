"""Seeded random problems that cover the whole contract."""

import random

from tuner_service.problem import ProblemError
from tuner_service.problem.parse import parse_problem

STEPS = [
    "bias",
    "relu",
    "residual",
    "scale",
    {"op": "scale", "value": 0.37},
    {"op": "leaky_relu", "alpha": 0.1},
    {"op": "clamp", "min": -2, "max": 6},
]
TYPES = [{}] * 5 + [
    {"dtype": "f16"},
    {"dtype": "bf16"},
    {"dtype": "bf16", "output_dtype": "f32"},
    {"dtype": "f16", "filter_dtype": "f32"},
    {"dtype": "i8"},
    {"dtype": "i8", "output_dtype": "i8"},
    {"dtype": "i8", "output_dtype": "f16"},
]


def random_problem(seed, *, types=True, steps=True, blocks=True, channels=4):
    rng = random.Random(seed)
    while True:
        fields = _geometry(rng, channels) | {"direction": ("fwd", "dgrad", "wgrad")[seed % 3]}
        if types:
            fields |= rng.choice(TYPES)
        for name in ("input_ops", "filter_ops", "epilogue"):
            if steps and rng.random() < 0.2:
                fields[name] = rng.sample(STEPS, rng.randint(1, 3))
        if blocks and rng.random() < 0.2:
            fields |= {"groups": 1, "blocks": _blocks(rng, fields)}
        try:
            return parse_problem(fields)
        except ProblemError:
            continue


def _geometry(rng, channels):
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 3])
    spatial = "DHW"[3 - rank :]

    def axes(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    def layout(outer, channel):
        shuffled = rng.sample(
            every := outer + channel + spatial + rng.choice(["", "G"]), len(every)
        )
        return rng.choice([outer + channel + spatial, outer + spatial + channel, "".join(shuffled)])

    per_group = rng.choice([1, channels, channels, channels])
    return {
        "batch": rng.randint(1, 3),
        "groups": groups,
        "in_channels": groups * rng.randint(1, per_group),
        "out_channels": groups * rng.randint(1, per_group),
        "input_size": axes(*range(1, 30 // rank)),
        "kernel_size": axes(1, 2, 3, 3, 4),
        "stride": axes(1, 1, 1, 2, 2, 3),
        "dilation": axes(1, 1, 1, 2, 3),
        "pad_left": axes(0, 0, 1, 1, 2, 4),
        "pad_right": axes(0, 0, 1, 1, 2, 4),
        "input_layout": layout("N", "C"),
        "filter_layout": layout("O", "I"),
        "output_layout": layout("N", "C"),
    }


def _blocks(rng, fields):
    def some(count):
        return rng.sample(range(count), rng.randint(1, count))

    return [
        {"in": some(fields["in_channels"]), "out": some(fields["out_channels"])}
        for _ in range(rng.randint(1, 4))
    ]
