"""Mask clean-up: turns a per-pixel classification into solid regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True, eq=False)
class Components:
    """A cleaned (H, W) uint8 mask, and the (n, 1, 2) contour of each component that it was split into."""

    mask: np.ndarray
    contours: list[np.ndarray]


def find_contours(mask: np.ndarray, min_area: float) -> list[np.ndarray]:
    """Return the (n, 1, 2) outer contours of a uint8 `mask` that enclose at least `min_area` pixels."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return [contour for contour in contours if len(contour) > 7 and cv2.contourArea(contour) >= min_area]


def compute_min_area(min_radius: float) -> float:
    """Return the minimum area of a region in pixels: a quarter of a fruit of `min_radius` pixels."""
    return max(12.0, 0.25 * np.pi * min_radius**2)


def fill_contours(contours: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return a uint8 mask of height and width `shape[:2]` that is 1 on and inside each of `contours`."""
    return cv2.drawContours(np.zeros(shape[:2], np.uint8), contours, -1, (1,), cv2.FILLED)


def clean_mask(mask: np.ndarray, min_radius: float) -> np.ndarray:
    """Median-filter an (H, W) `mask`, remove small regions and fill small holes. Return uint8, 0 or 1.

    `min_radius` is that of the smallest fruit, in pixels. A large hole is kept: it is an occluding leaf, or
    the gap within a cluster of fruit.
    """
    # A median filter opens and closes at once and, unlike an opening, preserves the size of a disc.
    smoothed = cv2.medianBlur((mask != 0).view(np.uint8), 5 if min_radius >= 4.5 else 3)
    contours, hierarchy = cv2.findContours(smoothed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    areas = [cv2.contourArea(contour) for contour in contours]
    min_area = compute_min_area(min_radius)
    kept = []
    for index, contour in enumerate(contours):
        parent = hierarchy[0, index, 3]
        if parent < 0:
            if areas[index] >= min_area:
                kept.append(contour)
        elif areas[parent] >= min_area and areas[index] >= min(0.03 * areas[parent], 8 * min_area):
            kept.append(contour)
    return fill_contours(kept, mask.shape)
