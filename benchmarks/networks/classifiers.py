"""Image classifiers, with the layers that their papers list."""

import torch
from torch import nn

from .blocks import Permute, Residual, unit

_IMAGE = 1, 3, 224, 224


def _head(channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)


def resnet50():
    layers, width = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for narrow, repeats, first in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first] + [1] * (repeats - 1):
            wide, shortcut = 4 * narrow, None
            if width != wide:
                shortcut = unit(width, wide, 1, stride, activation=nn.Identity)
            body = (
                unit(width, narrow, 1),
                unit(narrow, narrow, 3, stride),
                unit(narrow, wide, 1, activation=nn.Identity),
            )
            layers += [Residual(*body, shortcut=shortcut), nn.ReLU()]
            width = wide
    return nn.Sequential(*layers, *_head(width)), _IMAGE


class _SqueezeExcite(nn.Module):
    def __init__(self, width, narrow):
        super().__init__()
        down, up = nn.Conv2d(width, narrow, 1), nn.Conv2d(narrow, width, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), down, nn.SiLU(), up, nn.Sigmoid())

    def forward(self, x):
        return self.gate(x) * x


def _inverted_residuals(stages, activation, excite):
    """A stage is its expansion, kernel, width, number of blocks and first stride."""
    layers, width = [unit(3, 32, 3, 2, activation=activation)], 32
    for expansion, kernel, outputs, repeats, first in stages:
        for stride in [first] + [1] * (repeats - 1):
            wide = width * expansion
            body = [unit(width, wide, 1, activation=activation)] if expansion > 1 else []
            body.append(unit(wide, wide, kernel, stride, wide, activation))
            if excite:
                body.append(_SqueezeExcite(wide, width // 4))
            body.append(unit(wide, outputs, 1, activation=nn.Identity))
            skips = stride == 1 and width == outputs
            layers.append(Residual(*body) if skips else nn.Sequential(*body))
            width = outputs
    last = unit(width, 1280, 1, activation=activation)
    return nn.Sequential(*layers, last, *_head(1280)), _IMAGE


def mobilenet_v2():
    early = [(1, 3, 16, 1, 1), (6, 3, 24, 2, 2), (6, 3, 32, 3, 2), (6, 3, 64, 4, 2)]
    late = [(6, 3, 96, 3, 1), (6, 3, 160, 3, 2), (6, 3, 320, 1, 1)]
    return _inverted_residuals(early + late, nn.ReLU6, excite=False)


def efficientnet_b0():
    early = [(1, 3, 16, 1, 1), (6, 3, 24, 2, 2), (6, 5, 40, 2, 2), (6, 3, 80, 3, 2)]
    late = [(6, 5, 112, 3, 1), (6, 5, 192, 4, 2), (6, 3, 320, 1, 1)]
    return _inverted_residuals(early + late, nn.SiLU, excite=True)


class _LayerScale(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale = nn.Parameter(torch.empty(width, 1, 1).uniform_(0.1, 0.5))

    def forward(self, x):
        return self.scale * x


def _channel_norm(width):
    return nn.Sequential(Permute(0, 2, 3, 1), nn.LayerNorm(width, 1e-6), Permute(0, 3, 1, 2))


def _convnext_block(width):
    return Residual(
        nn.Conv2d(width, width, 7, padding=3, groups=width),
        Permute(0, 2, 3, 1),
        nn.LayerNorm(width, 1e-6),
        nn.Linear(width, 4 * width),
        nn.GELU(),
        nn.Linear(4 * width, width),
        Permute(0, 3, 1, 2),
        _LayerScale(width),
    )


def convnext_t():
    layers = [nn.Conv2d(3, 96, 4, 4), _channel_norm(96)]
    for width, repeats in [(96, 3), (192, 3), (384, 9), (768, 3)]:
        if width > 96:
            layers += [_channel_norm(width // 2), nn.Conv2d(width // 2, width, 2, 2)]
        layers += [_convnext_block(width) for _ in range(repeats)]
    pool, *classify = _head(768)
    return nn.Sequential(*layers, pool, _channel_norm(768), *classify), _IMAGE


class _SelfAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        parts = self.qkv(x).reshape(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts.unbind(0))
        return self.out(mixed.transpose(1, 2).reshape(x.shape))


class _Vit(nn.Module):
    def __init__(self, width, heads, depth):
        super().__init__()
        self.patches, blocks = nn.Conv2d(3, width, 16, 16), []
        self.token, self.places = (nn.Parameter(torch.randn(1, n, width)) for n in (1, 197))
        for _ in range(depth):
            mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            blocks.append(Residual(nn.LayerNorm(width), _SelfAttention(width, heads)))
            blocks.append(Residual(nn.LayerNorm(width), *mlp))
        self.blocks, self.head = nn.Sequential(*blocks, nn.LayerNorm(width)), nn.Linear(width, 1000)

    def forward(self, x):
        tokens = self.token.expand(x.shape[0], -1, -1), self.patches(x).flatten(2).transpose(1, 2)
        return self.head(self.blocks(torch.cat(tokens, 1) + self.places)[:, 0])


def vit_s():
    return _Vit(384, 6, 12), _IMAGE
