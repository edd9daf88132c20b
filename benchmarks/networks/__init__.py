"""Well-known networks with seeded random weights, exported to ONNX as PyTorch users do."""

import warnings
from pathlib import Path

import torch
from torch import nn

from . import audio, classifiers, restoration, segmentation, text
from .quantizing import quantize

NETWORKS = {
    "resnet50": classifiers.resnet50,
    "mobilenet_v2": classifiers.mobilenet_v2,
    "efficientnet_b0": classifiers.efficientnet_b0,
    "convnext_t": classifiers.convnext_t,
    "unet": segmentation.unet,
    "whisper_tiny": audio.whisper_tiny_encoder,
    "hifigan": audio.hifigan_v2,
    "resnet50_int8": classifiers.resnet50,
    "mobilenet_v2_int8": classifiers.mobilenet_v2,
}
THIN = {
    "fsrcnn": restoration.fsrcnn,
    "plain_16": restoration.plain_16,
    "plain_32": restoration.plain_32,
}
_ALL = NETWORKS | THIN | {"minilm": text.minilm, "vit_s": classifiers.vit_s}
ON_GPUS = "resnet50", "mobilenet_v2", "convnext_t", "unet", "vit_s"
_WEIGHTED = nn.Conv1d, nn.Conv2d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.Linear


def seeded(name: str) -> tuple[nn.Module, torch.Tensor]:
    """The network, ready for inference, and an input."""
    torch.manual_seed(0)
    network, given = _ALL[name]()
    example = given if torch.is_tensor(given) else torch.randn(given)
    _calibrate(network.eval(), example)
    return network, example


def export(name: str, path: Path, dynamic: dict[int, str] | None = None) -> Path:
    network, example = seeded(name)
    axes = {"dynamic_axes": {"x": dynamic}} if dynamic else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, (example,), path, input_names=["x"], dynamo=False, **axes)
    if name.endswith("_int8"):
        quantize(path, tuple(example.shape))
    return path


@torch.no_grad()
def _calibrate(network: nn.Module, example: torch.Tensor) -> None:
    """Scales each layer's result to 1, so that the input still matters at the last one."""

    def rescale(layer, _, result):
        scale = result.square().mean().rsqrt()
        for parameter in layer.parameters():
            parameter *= scale
        return result * scale

    for layer in network.modules():
        # An exporter merges equal parameters, which no trained network has.
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            layer.weight.uniform_(0.7, 1.3)
            layer.bias.normal_(0, 0.2)
    weighted = [layer for layer in network.modules() if isinstance(layer, _WEIGHTED)]
    hooks = [layer.register_forward_hook(rescale) for layer in weighted]
    network(example)
    for hook in hooks:
        hook.remove()
