"""Builds a fruit's outline and detection from its visible pixels."""

import cv2
import numpy as np

from fruit_perception.detectors.contract import Detection, Ellipse


def fit_moment_ellipse(polygon: np.ndarray) -> Ellipse:
    """Return the ellipse with the centroid and second moments of an (n, 2) `polygon` of pixel centres."""
    moments = cv2.moments(polygon)
    area = moments["m00"]
    if area == 0:
        (x, y), radius = cv2.minEnclosingCircle(polygon)
        return Ellipse(x, y, radius + 0.5, 0.5, 0.0)
    mean, half_difference = (moments["mu20"] + moments["mu02"]) / 2, (moments["mu20"] - moments["mu02"]) / 2
    deviation = float(np.hypot(half_difference, moments["mu11"]))
    eigenvalues = mean + deviation, mean - deviation
    # The polygon passes through the centres of the outermost pixels, 0.3 px inside the region's boundary.
    semi_major, semi_minor = (2 * (max(0.0, eigenvalue) / area) ** 0.5 + 0.3 for eigenvalue in eigenvalues)
    angle = float(np.arctan2(moments["mu11"], half_difference)) / 2
    return Ellipse(moments["m10"] / area, moments["m01"] / area, semi_major, semi_minor, angle)


def create_trimmed_detection(
    patch: np.ndarray, left: int, top: int, ellipse: Ellipse, score: float
) -> Detection:
    """Create a detection from a non-empty bool `patch` at (`left`, `top`), cropped to its bounding box."""
    x, y, width, height = cv2.boundingRect(patch.view(np.uint8))
    return Detection(patch[y : y + height, x : x + width], left + x, top + y, ellipse, score)
