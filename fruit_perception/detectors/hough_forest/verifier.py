"""Classifies whole detections. The forest sees only patches, to which any dark blob resembles a fruit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fruit_perception.detectors.common.mlp import Layers, predict_logits
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.fruit_net import features as imagenet
from fruit_perception.detectors.hough_forest.long_axis import find_contour_points
from fruit_perception.detectors.hough_forest.pyramid import MAX_OFFSET, Pyramid

# The features are part of the model format.
FEATURE_COUNT = 210
RING_RADII = np.array([0.25, 0.55, 0.8, 1.0, 1.25, 1.6, 2.1, 3.0])
"""In radii of the outline. The first three rings are inside it, and the last four outside."""
SECTOR_SAMPLES = 8
DIAMETER_CELLS = 20
"""The rings are sampled on the level where the outline's diameter is nearest to this."""
MIN_ACCOMPANIED_LOGIT = -5.0
"""The fruit threshold in an image that has an accepted fruit. Compared with 0, it adds about 0.03 of F1."""
_BEARINGS = ((np.arange(4 * SECTOR_SAMPLES) + 0.5) / SECTOR_SAMPLES - 0.5) * np.pi / 2
_RINGS = RING_RADII[:, None, None] * np.column_stack([np.cos(_BEARINGS), np.sin(_BEARINGS)])


def _compute_detection_features(pyramid: Pyramid, detection: Detection) -> np.ndarray:
    x, y, major, minor, angle = detection.ellipse
    cos, sin = np.cos(angle % np.pi), np.sin(angle % np.pi)
    axes = np.array([[major * cos, major * sin], [-minor * sin, minor * cos]])
    diameter = 2 * (major * minor) ** 0.5
    level = min(pyramid.levels, key=lambda each: abs(diameter / each.cell_size[0] - DIAMETER_CELLS))
    cells = np.rint(level.map_to_atlas(_RINGS @ axes + (x, y))).astype(int) - (MAX_OFFSET, level.top)
    clipped = cells.clip(0, (level.columns - 1, level.rows - 1))
    rings = pyramid.atlas[level.window][clipped[..., 1], clipped[..., 0]].astype(np.float32)
    # The sectors are the lower end, one side, the upper end and the other side.
    sectors = rings.reshape(len(RING_RADII), 4, SECTOR_SAMPLES, -1)
    skin = np.median(rings[:3, :, :4], axis=(0, 1))
    skin_distances = np.log1p(np.linalg.norm(sectors[4:, ..., :4] - skin, axis=-1))
    border = find_contour_points(detection.mask, detection.left, detection.top)[:, 0]
    border_radii = np.linalg.norm((border - (x, y)) @ np.linalg.inv(axes), axis=1)
    parts = (
        rings.mean(axis=1),
        rings.std(axis=1),
        skin_distances.mean(axis=2),
        skin_distances.min(axis=2),
        sectors[2:6, ..., 1].mean(axis=2),
        np.log1p(np.abs(rings[4, :, :4] - rings[2, :, :4])).mean(axis=0),
        np.percentile(border_radii, (2, 15, 35, 50, 65, 85, 98)),
        np.mean(np.abs(border_radii - 1) < 0.06 + 0.5 / minor),
        (cells != clipped).any(axis=2)[[4, 7]].mean(axis=1),
        (detection.score, detection.visible, np.log(major / minor), sin),
    )
    return np.concatenate([np.ravel(part) for part in parts])


def compute_features(pyramid: Pyramid, detections: Sequence[Detection]) -> np.ndarray:
    """Return (n, FEATURE_COUNT) float32: each outline's shape, and the channels on concentric rings."""
    rows = [_compute_detection_features(pyramid, detection) for detection in detections]
    return np.array(rows, np.float32).reshape(len(rows), FEATURE_COUNT)


@dataclass(frozen=True, eq=False)
class Verifier:
    """Two classifiers of `compute_features` and one of ImageNet features. They accept above a logit of 0."""

    fruit_classifier: Layers
    """Whether the detection is on a fruit."""
    centre_classifier: Layers
    """Whether its centre is that of one whole fruit, and not of a fragment or a cluster."""
    appearance_classifier: Layers
    """As `fruit_classifier`, from ImageNet features. The two logits are averaged."""

    def __post_init__(self) -> None:
        feature_counts = FEATURE_COUNT, FEATURE_COUNT, imagenet.FEATURE_COUNT
        for layers, feature_count in zip(vars(self).values(), feature_counts, strict=True):
            logits = predict_logits(layers, np.ones((1, feature_count), np.float32))
            if not layers or not np.isfinite(logits).all():
                raise ValueError("a classifier has no layers, or weights that are not finite")

    def filter_detections(
        self, pyramid: Pyramid, detections: Sequence[Detection], imagenet_features: np.ndarray
    ) -> list[Detection]:
        """Return the `detections` that are fruit. An uncertain fruit or centre is marked `doubtful`."""
        features = compute_features(pyramid, detections)
        appearance_logits = predict_logits(self.appearance_classifier, imagenet_features)
        fruit_logits = (predict_logits(self.fruit_classifier, features) + appearance_logits) / 2
        centre_logits = predict_logits(self.centre_classifier, features)
        if not np.any(fruit_logits > 0):
            return []
        return [
            replace(detection, doubtful=bool(min(fruit_logit, centre_logit) <= 0))
            for detection, fruit_logit, centre_logit in zip(
                detections, fruit_logits, centre_logits, strict=True
            )
            if fruit_logit > MIN_ACCOMPANIED_LOGIT
        ]
