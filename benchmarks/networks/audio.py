"""Networks that read a mel spectrogram of 80 bands."""

import torch
from torch import nn

from .blocks import Permute, Residual


class _Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)

    def forward(self, x):
        batch, tokens, width = x.shape
        q, k, v = (
            project(x).view(batch, tokens, self.heads, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.out(mixed.transpose(1, 2).reshape(batch, tokens, width))


class _Positions(nn.Module):
    def __init__(self, tokens, width):
        super().__init__()
        angles = torch.arange(tokens)[:, None] * torch.logspace(0, -4, width // 2)
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], 1))

    def forward(self, x):
        return x + self.table


def whisper_tiny_encoder():
    width = 384
    layers = [nn.Conv1d(80, width, 3, 1, 1), nn.GELU(), nn.Conv1d(width, width, 3, 2, 1), nn.GELU()]
    layers += [Permute(0, 2, 1), _Positions(1500, width)]
    for _ in range(4):
        perceptron = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers.append(Residual(nn.LayerNorm(width), _Attention(width, 6)))
        layers.append(Residual(nn.LayerNorm(width), *perceptron))
    return nn.Sequential(*layers, nn.LayerNorm(width)), (1, 80, 3000)


def _dilated_pair(width, kernel, dilation):
    return Residual(
        nn.LeakyReLU(0.1),
        nn.Conv1d(width, width, kernel, padding=kernel // 2 * dilation, dilation=dilation),
        nn.LeakyReLU(0.1),
        nn.Conv1d(width, width, kernel, padding=kernel // 2),
    )


class _ReceptiveFields(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(_dilated_pair(width, kernel, dilation) for dilation in (1, 3, 5)))
            for kernel in (3, 7, 11)
        )

    def forward(self, x):
        short, middle, long = (branch(x) for branch in self.branches)
        return (short + middle + long) / 3


def hifigan_v2():
    layers, width = [nn.Conv1d(80, 128, 7, padding=3)], 128
    for stride in (8, 8, 2, 2):
        up = nn.ConvTranspose1d(width, width // 2, 2 * stride, stride, stride // 2)
        width //= 2
        layers += [nn.LeakyReLU(0.1), up, _ReceptiveFields(width)]
    last = nn.Conv1d(width, 1, 7, padding=3)
    return nn.Sequential(*layers, nn.LeakyReLU(), last, nn.Tanh()), (1, 80, 128)
