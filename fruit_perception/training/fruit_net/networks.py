"""The networks of a model. Both convolutional ones start with the stages of MobileNetV4-Conv-Small."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fruit_perception.detectors.fruit_net.features import FEATURE_COUNT
from fruit_perception.detectors.fruit_net.inputs import PATCH_SIZE
from fruit_perception.detectors.fruit_net.outputs import CLASSES


def create_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _upsample_features(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0)


class _InvertedBottleneck(nn.Sequential):
    """MobileNetV4's block. A depthwise kernel size of 0 leaves that convolution out."""

    def __init__(
        self, in_channels: int, expanded: int, out_channels: int, start_kernel: int, middle_kernel: int
    ) -> None:
        stride = 1 if in_channels == out_channels else 2
        start = (
            create_conv(in_channels, in_channels, start_kernel, groups=in_channels) if start_kernel else ()
        )
        super().__init__(
            *list(start)[:2],
            *create_conv(in_channels, expanded, 1),
            *(create_conv(expanded, expanded, middle_kernel, stride, expanded) if middle_kernel else ()),
            *list(create_conv(expanded, out_channels, 1))[:2],
        )
        self.is_residual = stride == 1

    def forward(self, features: Tensor) -> Tensor:
        output = super().forward(features)
        return features + output if self.is_residual else output


class Backbone(nn.ModuleList):
    """The first `stage_count` stages, with strides 2, 4, 8, 16 and 32."""

    def __init__(self, stage_count: int) -> None:
        stride16 = [(64, 192, 96, 5, 5), *[(96, 192, 96, 0, 3)] * 4, (96, 384, 96, 3, 0)]
        stride32 = [(96, 576, 128, 3, 3), (128, 512, 128, 5, 5), (128, 512, 128, 0, 5), (128, 384, 128, 0, 5)]
        stride32 += [(128, 512, 128, 0, 3)] * 2
        stages = [
            create_conv(3, 32, stride=2),
            nn.Sequential(create_conv(32, 32, stride=2), create_conv(32, 32, 1)),
            nn.Sequential(create_conv(32, 96, stride=2), create_conv(96, 64, 1)),
            *(
                nn.Sequential(*(_InvertedBottleneck(*block) for block in stage))
                for stage in (stride16, stride32)
            ),
        ]
        super().__init__(stages[:stage_count])

    def forward(self, features: Tensor) -> list[Tensor]:
        outputs = []
        for stage in self:
            features = stage(features)
            outputs.append(features)
        return outputs


class ProposalNetwork(nn.Module):
    """(n, 3, H, W) log brightness -> (n, 4, H/8, W/8) cells. H and W are multiples of 32."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone(5)
        self.neck32 = create_conv(128, 96, 1)
        self.neck16 = nn.Sequential(create_conv(96, 96, 5, groups=96), create_conv(96, 64, 1))
        self.neck8 = nn.Sequential(
            create_conv(64, 64, groups=64), create_conv(64, 32, 1), create_conv(32, 32)
        )
        self.head = nn.Conv2d(32, 4, 1)
        self.head.weight.data *= 0.1
        self.head.get_parameter("bias").data = torch.tensor([-4.0, 0, 0, 0.5])  # most cells are background

    def forward(self, image: Tensor) -> Tensor:
        *_, stride8, stride16, stride32 = self.backbone(image)
        features = self.neck8(
            stride8 + _upsample_features(self.neck16(stride16 + _upsample_features(self.neck32(stride32))))
        )
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float())


class RefinementNetwork(nn.Module):
    """(n, 3, PATCH_SIZE, PATCH_SIZE) log brightness -> (n, 7 + class_count) head, and mask logits."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.backbone = Backbone(4)
        self.embedding = nn.Sequential(
            nn.Flatten(),
            nn.Linear(96 * (PATCH_SIZE // 16) ** 2, 192, bias=False),
            nn.BatchNorm1d(192),
            nn.ReLU(),
        )
        self.head = nn.Linear(192, CLASSES.start)
        self.head.weight.data *= 0.1
        self.class_head = nn.Linear(192, class_count)
        self.decoder16 = create_conv(96, 64, 1)
        self.decoder8 = create_conv(64, 32)
        self.decoder4 = nn.Sequential(create_conv(32, 32), create_conv(32, 16, 1))
        self.lateral2 = create_conv(32, 16, 1)
        self.decoder2 = create_conv(16, 16, groups=16)
        self.mask_head = nn.Conv2d(16, 4, 1)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        # Standardizing each patch makes a fruit in deep shade look like one in the sun.
        centered = patches - patches.mean((1, 2, 3), keepdim=True)
        scale = torch.rsqrt((centered * centered).mean((1, 2, 3), keepdim=True) + 0.01)
        stride2, stride4, stride8, stride16 = self.backbone(centered * scale)
        embedding = self.embedding(stride16)
        features = self.decoder8(stride8 + _upsample_features(self.decoder16(stride16)))
        features = self.decoder4(stride4 + _upsample_features(features))
        features = self.decoder2(self.lateral2(stride2) + _upsample_features(features))
        masks = F.pixel_shuffle(self.mask_head(features), 2)[:, 0]
        with torch.autocast(patches.device.type, enabled=False):
            return torch.cat([self.head(embedding.float()), self.class_head(embedding.float())], 1), masks


def create_verifier(hidden_size: int = 64) -> nn.Sequential:
    """Return an untrained perceptron: (n, FEATURE_COUNT) ImageNet features -> (n, 1) logits."""
    return nn.Sequential(
        nn.BatchNorm1d(FEATURE_COUNT, eps=1e-4, momentum=None, affine=False),
        nn.Dropout(0.2),
        nn.Linear(FEATURE_COUNT, hidden_size),
        nn.ReLU(),
        nn.Linear(hidden_size, 1),
    )


class Networks(nn.Module):
    """The contents of one model file. `class_shapes` gives `round` or `elongated` for each class name."""

    def __init__(self, class_shapes: Mapping[str, str]) -> None:
        super().__init__()
        self.class_shapes = dict(class_shapes)
        self.proposal = ProposalNetwork()
        self.refinement = RefinementNetwork(len(class_shapes))

    def set_classes(self, class_shapes: Mapping[str, str]) -> None:
        """Replace the class output with an untrained one for other classes."""
        self.class_shapes = dict(class_shapes)
        self.refinement.class_head = nn.Linear(self.refinement.class_head.in_features, len(class_shapes))
