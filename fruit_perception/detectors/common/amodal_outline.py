"""Estimates a fruit's amodal outline (hidden part included) from a box or polygons, without the image."""

from collections.abc import Sequence
from enum import Enum, auto

import cv2
import numpy as np

from fruit_perception.detectors.common.conic import compute_circumcircle, fit_circle
from fruit_perception.detectors.common.outline import fit_moment_ellipse
from fruit_perception.detectors.contract import Ellipse

SAMPLE_COUNT = 48
_TRIPLET_OFFSETS = np.array([[0, 6, 12], [0, 10, 20], [0, 8, 28]])
_TRIPLETS = (np.arange(0, SAMPLE_COUNT, 2)[:, None, None] + _TRIPLET_OFFSETS).reshape(-1, 3) % SAMPLE_COUNT
"""Indices of the contour samples that define each circle hypothesis."""


class OutlineSupport(Enum):
    """How much of a fruit's boundary an amodal outline was fitted to."""

    WHOLE = auto()
    """The whole fruit is visible."""
    ARC = auto()
    """About half of the boundary is visible."""
    EXTENT = auto()
    """The outline only encloses the visible part."""


def compute_inscribed_ellipse(left: float, top: float, width: float, height: float) -> Ellipse:
    """Return the axis-aligned ellipse inscribed in a box, in pixels."""
    semi_axes = max(width, height, 1) / 2, max(min(width, height), 1) / 2
    return Ellipse(left + width / 2, top + height / 2, *semi_axes, np.pi / 2 * (height > width))


def _fit_consensus_circle(polygon: np.ndarray, max_radius: float) -> tuple[Ellipse, float] | None:
    """Fit a circle that contains `polygon` by sample consensus. Also return the fraction of it on inliers."""
    closed = np.vstack([polygon, polygon[:1]])
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum()]
    sample_positions = np.arange(SAMPLE_COUNT) / SAMPLE_COUNT * arc_lengths[-1]
    points = np.column_stack([np.interp(sample_positions, arc_lengths, axis) for axis in closed.T])
    circles = np.array([compute_circumcircle(*row) for row in points[_TRIPLETS].reshape(-1, 6).tolist()])
    radii = np.maximum(circles[:, 2], 1e-3)
    errors = np.linalg.norm(points - circles[:, None, :2], axis=2) / radii[:, None] - 1
    is_inlier = np.abs(errors) < 0.05
    votes = is_inlier.sum(axis=1) * (errors.max(axis=1) < 0.14) * (radii < max_radius)
    if not votes.any():
        return None
    inliers = is_inlier[votes.argmax()]
    circle = Ellipse(*fit_circle(points[inliers]))
    return circle, float(inliers.mean() * arc_lengths[-1] / (2 * np.pi * circle.semi_major))


def _fit_equal_area_ellipse(polygon: np.ndarray) -> Ellipse:
    ellipse = fit_moment_ellipse(polygon)
    scale = (cv2.contourArea(polygon) / (np.pi * ellipse.semi_major * ellipse.semi_minor)) ** 0.5
    return ellipse._replace(semi_major=scale * ellipse.semi_major, semi_minor=scale * ellipse.semi_minor)


def fit_amodal_outline(polygons: Sequence[np.ndarray], elongated: bool) -> tuple[Ellipse, OutlineSupport]:
    """Fit the outline of one fruit to the (n, 2) `polygons` of its visible parts, in their coordinates."""
    polygons = [polygon.astype(np.float32) for polygon in polygons]
    hull, largest = cv2.convexHull(np.concatenate(polygons)), max(polygons, key=cv2.contourArea)
    (x, y), enclosing_radius = cv2.minEnclosingCircle(hull)
    area = cv2.contourArea(largest)
    if area >= 4:
        solidity = area / cv2.contourArea(hull)
        if elongated:
            support = OutlineSupport.WHOLE if solidity > 0.85 else OutlineSupport.ARC
            return _fit_equal_area_ellipse(hull), support
        if solidity > 0.965 and area > 0.79 * np.pi * enclosing_radius**2:
            return _fit_equal_area_ellipse(largest), OutlineSupport.WHOLE
        if fit := _fit_consensus_circle(largest, 1.3 * enclosing_radius):
            circle, arc_fraction = fit
            if arc_fraction > 0.45 and circle.semi_major > 0.88 * enclosing_radius:
                return circle, OutlineSupport.ARC
    radius = max(enclosing_radius, 0.5)
    return Ellipse(x, y, radius, radius, 0.0), OutlineSupport.EXTENT
