"""K-means clustering of an image's colours into fruit, foliage, and soil or sky.

It runs on a 2D colour histogram, which has a few thousand occupied bins, instead of on the pixels.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from fruit_perception.detectors.common.colour import (
    apply_colour_table,
    compute_colour_index,
    get_bin_colours,
    to_log_colours,
)
from fruit_perception.detectors.common.kmeans import fit_kmeans

FRUIT_CLUSTER = 2
"""Clusters are sorted by colour index, so the last one is the fruit."""
YELLOWNESS_BINS = 32
YELLOWNESS_BIN_WIDTH = 3.0
"""The width of a yellowness bin, in steps of the colour index."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """The colours of an image, and their clusters."""

    colour_index: np.ndarray
    """(H, W) uint8: the crop's colour index."""
    yellowness: np.ndarray
    """(H, W) uint8: the bin on the blue-to-yellow axis, which separates sky from foliage."""
    histogram: np.ndarray
    bin_labels: np.ndarray
    """(256, YELLOWNESS_BINS): the pixel count and the cluster of each bin."""

    def get_labels(self) -> np.ndarray:
        """Return (H, W) uint8: the cluster of each pixel."""
        return self.bin_labels.ravel().take(
            self.colour_index.astype(np.uint16) * YELLOWNESS_BINS + self.yellowness
        )


@cache
def _get_yellowness_table() -> np.ndarray:
    blue, green, _ = to_log_colours(get_bin_colours()).T
    return np.clip(10 + 12 * (green - blue), 0, YELLOWNESS_BINS - 1).astype(np.uint8)


def cluster_colours(image: np.ndarray, colour: str) -> Clusters:
    """Cluster the colours of an (H, W, 3) BGR `image` with k = 3, for fruit of `colour`."""
    colour_index = compute_colour_index(image, colour)
    yellowness = apply_colour_table(image, _get_yellowness_table())
    histogram = cv2.calcHist(
        [colour_index, yellowness], [0, 1], None, [256, YELLOWNESS_BINS], [0, 256, 0, YELLOWNESS_BINS]
    )
    bins = np.nonzero(histogram)
    points, weights = np.column_stack(bins) * (1.0, YELLOWNESS_BIN_WIDTH), histogram[bins].astype(float)
    # Fruit are a few percent of the pixels, so one centre starts at the 99.8th percentile of the index.
    centres = points[np.searchsorted(np.cumsum(weights), weights.sum() * np.array([0.2, 0.7, 0.998]))]
    labels = fit_kmeans(points, weights, centres, 1e-3)
    bin_labels = np.zeros(histogram.shape, np.uint8)
    bin_labels[bins] = np.argsort(np.argsort(centres[:, 0], kind="stable"))[labels]
    return Clusters(colour_index, yellowness, histogram, bin_labels)
