"""Networks of thin layers on large images."""

from itertools import pairwise

from torch import nn


def _stack(channels: list[int], taps: list[int]) -> nn.Module:
    layers = []
    for (inputs, outputs), size in zip(pairwise(channels), taps, strict=True):
        layers += [nn.Conv2d(inputs, outputs, size, padding=size // 2), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def fsrcnn():
    """With a sub-pixel layer at its end."""
    return _stack([1, 56, *[12] * 5, 56, 4], [5, 1, *[3] * 4, 1, 3]), (1, 1, 360, 640)


def plain_16():
    return _stack([3, *[16] * 7, 3], [3] * 8), (1, 3, 360, 640)


def plain_32():
    return _stack([1, *[32] * 5, 1], [3] * 6), (1, 1, 360, 360)
