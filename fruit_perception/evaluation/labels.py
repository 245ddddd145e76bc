"""Labelled photos, independent of the file format. The origin is COCO's: the corner of the first pixel."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np


def compute_bounding_box(points: np.ndarray) -> tuple[float, float, float, float]:
    """Return x, y, width and height of the box that bounds (N, 2) `points`."""
    x, y, width, height = map(float, (*points.min(axis=0), *np.ptp(points, axis=0)))
    return x, y, width, height


@dataclass(frozen=True, eq=False)
class Label:
    """One labelled fruit."""

    box: tuple[float, float, float, float]
    """x, y, width, height in pixels."""
    outline: tuple[np.ndarray, ...] = ()
    """(N, 2) polygons of the visible part; empty for a box label."""
    circle: tuple[float, float, float] | None = None
    """x, y and radius of the whole fruit, if labelled."""
    visible: float = 1.0
    """Visible fraction of the fruit."""
    class_name: tuple[str, str] = ("", "")
    """The id and the name of its class."""

    def render_mask(self, height: int, width: int) -> np.ndarray:
        """Rasterize `outline` to a (height, width) bool mask of the pixels whose centres it contains."""
        supersampling = 4  # fillPoly sets every pixel that an edge touches
        mask = np.zeros((height, width), bool)
        points = np.concatenate(self.outline)
        left, top = np.clip(np.floor(points.min(axis=0)), 0, (width - 1, height - 1)).astype(int)
        right, bottom = np.clip(np.ceil(points.max(axis=0)), (left + 1, top + 1), (width, height)).astype(int)
        patch = np.zeros(((bottom - top) * supersampling, (right - left) * supersampling), np.uint8)
        for polygon in self.outline:
            cv2.fillPoly(
                patch, [np.round((polygon - (left, top)) * supersampling - 0.5).astype(np.int32)], (255,)
            )
        coverage = cv2.resize(patch, (right - left, bottom - top), interpolation=cv2.INTER_AREA)
        mask[top:bottom, left:right] = coverage > 128
        return mask


@dataclass(frozen=True, eq=False)
class LabelledPhoto:
    """A photo's path, size in pixels and labels."""

    path: Path
    width: int
    height: int
    labels: tuple[Label, ...]
