"""A U-Net of five levels, which goes up by transposed convolutions."""

import torch
from torch import nn

from .blocks import unit


def _pair(inputs, outputs):
    return nn.Sequential(unit(inputs, outputs, 3), unit(outputs, outputs, 3))


class _Level(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.inner = nn.Sequential(nn.MaxPool2d(2), _pair(width, 2 * width), inner, up)
        self.merge = _pair(2 * width, width)

    def forward(self, x):
        return self.merge(torch.cat([self.inner(x), x], 1))


def unet():
    levels = nn.Identity()
    for width in (256, 128, 64, 32):
        levels = _Level(width, levels)
    return nn.Sequential(_pair(3, 32), levels, nn.Conv2d(32, 2, 1)), (1, 3, 128, 128)
