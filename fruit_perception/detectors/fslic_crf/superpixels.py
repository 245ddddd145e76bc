"""Fast SLIC superpixels."""

from typing import Literal

import numpy as np

from fruit_perception.detectors.fslic_crf.assignment import (
    FIXED_POINT_SCALE,
    assign_pixels,
    assign_rows,
    update_centres,
)
from fruit_perception.detectors.fslic_crf.connectivity import enforce_connectivity

COMPACTNESS = 10
ITERATION_COUNT = 3
ROW_STRIDE = 3
"""An iteration updates the centres from every third row, starting at a different row each time."""

SearchStrategy = Literal["rows", "pixels", "pruned"]
"""How the nearest centre is found. All give the same labels, and "rows" is the fastest."""


def find_seeds(lab: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, columns) y and x of the lowest gradient in the central 3x3 pixels of each grid cell."""
    height, width = lab.shape[:2]
    offsets = np.arange(-2, 3)
    ys, xs = (
        np.clip((np.arange(0, side, step) + step // 2)[:, None] + offsets, 0, side - 1)
        for side in (height, width)
    )
    block = lab.take(ys.T, axis=0).take(xs.T, axis=2).transpose(4, 0, 2, 1, 3).astype(np.int32, order="C")
    dx, dy = block[:, 1:-1, 2:] - block[:, 1:-1, :-2], block[:, 2:, 1:-1] - block[:, :-2, 1:-1]
    lowest = (dx * dx + dy * dy).sum(axis=0, dtype=np.int32).reshape(9, len(ys), len(xs)).argmin(axis=0)
    return ys[np.arange(len(ys))[:, None], 1 + lowest // 3], xs[np.arange(len(xs)), 1 + lowest % 3]


def cluster_pixels(
    lab: np.ndarray, step: int, search: SearchStrategy = "rows"
) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means on colour and position. Return (H, W) int32 labels and the (labels, 5) weighted centres."""
    height, width = lab.shape[:2]
    coordinates = np.rint(np.arange(max(height, width)) * FIXED_POINT_SCALE * COMPACTNESS / step).astype(
        np.float32
    )
    ys, xs = find_seeds(lab, step)
    centres = np.dstack(
        [FIXED_POINT_SCALE * lab[ys, xs].astype(np.float32), coordinates[xs], coordinates[ys]]
    )
    labels = np.empty((height, width), np.int32)

    def assign_labels(rows: np.ndarray) -> None:
        if search == "rows":
            assign_rows(lab, coordinates, centres, step, rows, labels)
        else:
            assign_pixels(lab, coordinates, centres, step, rows, labels, search == "pruned")

    for iteration in range(ITERATION_COUNT):
        rows = np.arange(iteration % ROW_STRIDE, height, ROW_STRIDE)
        assign_labels(rows)
        update_centres(lab, coordinates, centres, rows, labels)
    assign_labels(np.arange(height))
    return labels, centres.reshape(-1, 5)


def compute_superpixels(
    lab: np.ndarray, step: int, search: SearchStrategy = "rows"
) -> tuple[np.ndarray, int]:
    """Return (H, W) int32 labels of connected SLIC superpixels about `step` pixels across, and their count.

    `lab` is (H, W, 3) uint8, in OpenCV's 8-bit Lab.
    """
    labels, centres = cluster_pixels(lab, step, search)
    return labels, enforce_connectivity(labels, centres, step * step // 4)
