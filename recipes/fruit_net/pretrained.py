"""Loads the ImageNet weights of timm's `mobilenetv4_conv_small` into this project's layers."""

from pathlib import Path

from safetensors.torch import load_file
from torch import nn

# timm's names of each convolution and its normalization, in the order in which they run.
TIMM_LAYERS = [
    ("conv_stem", "bn1"),
    *((f"blocks.{block}.conv", f"blocks.{block}.bn1") for block in ("0.0", "0.1", "1.0", "1.1")),
    *(
        (f"blocks.{stage}.{block}.{part}.conv", f"blocks.{stage}.{block}.{part}.bn")
        for stage in (2, 3)
        for block in range(6)
        for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
    ),
    ("blocks.4.0.conv", "blocks.4.0.bn1"),
]


def load_pretrained_weights(module: nn.Module, path: Path) -> None:
    """Fill `module`, which has MobileNetV4's first layers with BGR input, from the safetensors file."""
    weights = load_file(path)
    weights["conv_stem.weight"] = weights["conv_stem.weight"].flip(1)
    names = [name for pair in TIMM_LAYERS for name in pair if f"{name}.weight" in weights]
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    for name, layer in zip(names, layers, strict=False):
        layer.load_state_dict({key: weights[f"{name}.{key}"] for key in layer.state_dict()})
