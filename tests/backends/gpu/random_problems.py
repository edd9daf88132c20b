"""Seeded small problems, each with an architecture. Any 126 in a row cross it with all kinds."""

import random
from math import prod

from tests.emulator import ARCHS
from tests.problems import STEPS
from tuner_service.problem import ProblemError
from tuner_service.problem.parse import parse_problem

KINDS = ("ordinary", "pointwise", "any layout", "grouped", "depthwise", "tiny", "blocks")
_TYPES = [{"dtype": "f16"}] * 4 + [{"dtype": "bf16"}] * 2
_TYPES += [
    {"dtype": "f32"},
    {"dtype": "f32"},
    {"dtype": "i8"},
    {"dtype": "i8", "output_dtype": "i8"},
    {"dtype": "i8", "output_dtype": "f16"},
    {"dtype": "bf16", "output_dtype": "f32"},
    {"dtype": "f16", "filter_dtype": "f32"},
]
_CHANNELS = (3, 8, 16, 16, 17, 24, 32, 32, 40, 64)
# The emulator runs a reduction's steps one after another.
_MAX_DEPTH, _MAX_FLOPS = 600, 4e6


def random_case(seed):
    """An architecture, a kind and a problem."""
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    direction = ("fwd", "dgrad", "wgrad")[seed // len(ARCHS) % 3]
    while True:
        try:
            conv = parse_problem(_fields(rng, kind) | {"direction": direction})
        except ProblemError:
            continue
        if conv.flops <= min(_MAX_FLOPS, 2 * _MAX_DEPTH * prod(conv.operands[2].shape)):
            return ARCHS[seed % len(ARCHS)], kind, conv


def _fields(rng, kind):
    rank = rng.choice([1, 2, 2, 2, 3])
    fields = _channels(rng, kind) | _windows(rng, kind, rank) | _layouts(rng, kind, rank)
    for name, odds in (("input_ops", 0.15), ("filter_ops", 0.15), ("epilogue", 0.4)):
        if rng.random() < odds:
            fields[name] = rng.sample(STEPS, rng.randint(1, 3))
    return fields | rng.choice(_TYPES) | {"batch": rng.choice([1, 1, 2, 3, 4])}


def _channels(rng, kind):
    counts = {"tiny": (1, 1, 2, 3, 5), "grouped": (1, 2, 4, 7, 8, 16)}.get(kind, _CHANNELS)
    groups = rng.choice([2, 3, 4]) if kind == "grouped" else 1
    inputs, outputs = rng.choices(counts, k=2)
    if kind == "depthwise":
        groups, inputs, outputs = inputs, 1, rng.choice([1, 1, 1, 2])
    fields = {"groups": groups, "in_channels": groups * inputs, "out_channels": groups * outputs}

    def some(count):
        return rng.sample(range(count), rng.randint(1, count))

    if kind == "blocks":
        count = rng.randint(1, 3)
        fields["blocks"] = [{"in": some(inputs), "out": some(outputs)} for _ in range(count)]
    return fields


def _windows(rng, kind, rank):
    square = rng.random() < 0.5

    def axes(*choices):
        return [rng.choice(choices)] * rank if square else rng.choices(choices, k=rank)

    sizes = (1, 2, 3, 4) if kind == "tiny" else (*range(1, 36 // rank), *[8, 16] * 3)
    fields = {"input_size": rng.choices(sizes, k=rank), "stride": axes(1, 1, 1, 2, 2, 3)}
    if kind == "pointwise":
        return fields | {"kernel_size": 1, "padding": rng.choice([0, 0, 0, 0, 1])}
    left = axes(0, 1, 1, 2)
    return fields | {
        "kernel_size": axes(1, 2, 3, 3, 3, 5),
        "dilation": axes(1, 1, 1, 1, 2, 3),
        "pad_left": left,
        "pad_right": rng.choice([left, axes(0, 1, 2, 4)]),
    }


def _layouts(rng, kind, rank):
    spatial, names = "DHW"[3 - rank :], ("input_layout", "filter_layout", "output_layout")
    first, last = f"NC{spatial}", f"N{spatial}C"
    chosen = rng.choice(
        [(first, f"OI{spatial}", first), (last, f"O{spatial}I", last), (last, f"{spatial}IO", last)]
    )
    if kind == "any layout" or (kind != "ordinary" and rng.random() < 0.25):
        axes = (each + rng.choice(["", "G"]) for each in chosen)
        shuffled = ["".join(rng.sample(each, len(each))) for each in axes]
        chosen = [rng.choice([*pair, pair[1]]) for pair in zip(chosen, shuffled, strict=True)]
    return dict(zip(names, chosen, strict=True))
