"""Splits touching fruit by a watershed of the distance transform."""

import cv2
import numpy as np

from fruit_perception.util.compiled import kernel

MAX_NECK_RATIO = 0.8
"""Two basins are split if the neck between them is narrower than this fraction of the smaller one."""


def split_touching_regions(mask: np.ndarray, max_neck_ratio: float = MAX_NECK_RATIO) -> np.ndarray:
    """Return a copy of an (H, W) uint8 `mask` of 0 and 1, with the watershed lines set to 0."""
    padded = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
    distances = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_3).ravel()
    pixels = np.flatnonzero(padded.view(bool))
    innermost_first = pixels[np.argsort(~(distances[pixels] * 4).astype(np.uint16), kind="stable")]
    _flood_basins(padded.ravel(), padded.shape[1], distances, innermost_first, max_neck_ratio)
    return padded[1:-1, 1:-1]


@kernel
def _find_root(parents: np.ndarray, basin: int) -> int:
    while parents[basin] != basin:
        parents[basin] = parents[parents[basin]]
        basin = parents[basin]
    return basin


@kernel
def _flood_basins(
    mask: np.ndarray, width: int, distances: np.ndarray, pixels: np.ndarray, max_neck_ratio: float
) -> None:
    """Grow a basin from each peak of `distances`. Merge them at wide necks; clear `mask` at narrow ones."""
    labels = np.zeros(len(mask), np.int32)
    parents = np.zeros(len(pixels) + 1, np.int32)
    peaks = np.zeros(len(pixels) + 1, np.float32)
    basin_count = 0
    for pixel in pixels:
        basin, max_distance = 0, 0.0
        for offset in (-1, 1, -width, width):
            if labels[pixel + offset] and distances[pixel + offset] > max_distance:
                basin = _find_root(parents, np.int64(labels[pixel + offset]))
                max_distance = distances[pixel + offset]
        if not basin:
            basin_count += 1
            basin = parents[basin_count] = basin_count
            peaks[basin_count] = distances[pixel]
        labels[pixel] = basin
        for offset in (-1, 1, -width, width, -width - 1, -width + 1, width - 1, width + 1):
            other = np.int64(labels[pixel + offset])
            if other == 0 or other == basin:
                continue
            other = _find_root(parents, other)
            # The later basin is the smaller one. The half pixel allows for a noisy boundary.
            if other != basin and distances[pixel] + 0.5 >= max_neck_ratio * peaks[max(basin, other)]:
                parents[max(basin, other)] = min(basin, other)
                basin = min(basin, other)
            elif other != basin and mask[pixel + offset]:
                mask[pixel] = 0
