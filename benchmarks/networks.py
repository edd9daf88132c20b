"""Three networks with seeded random weights, exported to ONNX as PyTorch users do."""

import warnings
from pathlib import Path

import torch
from torch import nn


def _unit(inputs, outputs, kernel, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class _Residual(nn.Module):
    def __init__(self, body, shortcut, activation):
        super().__init__()
        self.body, self.shortcut, self.activation = body, shortcut, activation

    def forward(self, x):
        return self.activation(self.body(x) + self.shortcut(x))


def _classifier(channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)


def resnet18():
    layers, width = [_unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // width
        last = _unit(outputs, outputs, 3, activation=nn.Identity)
        shortcut = nn.Identity()
        if stride > 1:
            shortcut = _unit(width, outputs, 1, stride, activation=nn.Identity)
        body = nn.Sequential(_unit(width, outputs, 3, stride), last)
        layers.append(_Residual(body, shortcut, nn.ReLU()))
        width = outputs
    return nn.Sequential(*layers, *_classifier(width)), (1, 3, 224, 224)


def mobilenet_v2():
    layers, width = [_unit(3, 32, 3, 2, activation=nn.ReLU6)], 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
    for expansion, outputs, repeats, first in [
        *stages,
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]:
        for stride in [first] + [1] * (repeats - 1):
            wide = width * expansion
            body = nn.Sequential(
                *[_unit(width, wide, 1, activation=nn.ReLU6)] * (expansion > 1),
                _unit(wide, wide, 3, stride, wide, nn.ReLU6),
                _unit(wide, outputs, 1, activation=nn.Identity),
            )
            skips = stride == 1 and width == outputs
            layers.append(_Residual(body, nn.Identity(), nn.Identity()) if skips else body)
            width = outputs
    head = _unit(width, 1280, 1, activation=nn.ReLU6)
    return nn.Sequential(*layers, head, *_classifier(1280)), (1, 3, 224, 224)


class _Level(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.inner = nn.Sequential(nn.MaxPool2d(2), _unit(width, 2 * width, 3), inner, up)
        self.merge = _unit(2 * width, width, 3)

    def forward(self, x):
        return self.merge(torch.cat([x, self.inner(x)], 1))


def unet():
    levels = _Level(16, _Level(32, nn.Identity()))
    return nn.Sequential(_unit(3, 16, 3), levels, nn.Conv2d(16, 2, 1)), (1, 3, 128, 128)


NETWORKS = {"resnet18": resnet18, "mobilenet_v2": mobilenet_v2, "unet": unet}


def export(name: str, path: Path, half: bool = False) -> Path:
    torch.manual_seed(0)
    network, shape = NETWORKS[name]()
    # With real statistics the input still matters at the last layer.
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    network(torch.randn(4, *shape[1:]))
    network.eval()
    example = torch.randn(shape)
    if half:
        network, example = network.half(), example.half()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, (example,), path, input_names=["x"], dynamo=False)
    return path
