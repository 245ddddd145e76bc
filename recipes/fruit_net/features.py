"""Exports the network of the ImageNet features: python -m recipes.fruit_net.features BACKBONE OUTPUT."""

from pathlib import Path

import click
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fruit_perception.detectors.fruit_net.features import PATCH_SIZE
from fruit_perception.training.fruit_net.export import export_image_graph
from fruit_perception.training.fruit_net.networks import Backbone, create_conv
from recipes.fruit_net.pretrained import load_pretrained_weights


class FeatureNetwork(nn.Module):
    """(n, 3, PATCH_SIZE, PATCH_SIZE) log brightness -> (n, k) features of MobileNetV4's last three stages."""

    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        self.backbone, self.expansion = Backbone(5), create_conv(128, 960, 1)
        load_pretrained_weights(self, weights_path)

    def forward(self, patches: Tensor) -> Tensor:
        pixels = (patches + 4.5).exp() - 16
        gain = (110 / (pixels.mean((1, 2, 3), keepdim=True) + 1)).clamp(1, 3)  # brightens deep shade
        *_, stride16, stride32 = self.backbone(((pixels * gain).clamp(max=255) - 118) / 58)
        pooled = F.avg_pool2d(stride16, 3, 1).flatten(1), self.expansion(stride32).mean((2, 3))
        return torch.cat([*pooled, stride32.flatten(1)], 1)


@click.command()
@click.argument("backbone", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
def main(backbone: Path, output: Path) -> None:
    """BACKBONE is the safetensors file of timm's `mobilenetv4_conv_small.e2400_r224_in1k`."""
    graph = export_image_graph(FeatureNetwork(backbone).eval(), PATCH_SIZE, ["features"], {0: "patches"})
    output.write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    main()
