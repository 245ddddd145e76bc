"""The three least-squares circles that the method's paper compares: convex hull, contour, trimmed contour."""

import cv2
import numpy as np

from fruit_perception.detectors.common.cleanup import fill_contours, find_contours
from fruit_perception.detectors.common.conic import fit_circle
from fruit_perception.detectors.contract import Detection, Ellipse

MIN_DISTANCE_RATIO = 0.9
"""The trimmed fit drops points nearer to the hull's centre than this fraction of their mean distance."""


def fit_mask_circle(detection: Detection, outline_fit: str) -> Ellipse:
    """Fit a circle to the mask of `detection`. `outline_fit` is "hull", "contour" or "trimmed"."""
    mask = detection.mask.astype(np.uint8)
    contours = find_contours(mask, 0)
    if not contours:
        return detection.ellipse
    points = np.concatenate(contours)[:, 0]
    hull_mask = fill_contours([cv2.convexHull(points)], mask.shape)
    x, y, radius, _, _ = fit_circle(
        points if outline_fit == "contour" else find_contours(hull_mask, 0)[0][:, 0]
    )
    if outline_fit == "trimmed":
        distances = np.hypot(*(points - (x, y)).T)
        x, y, radius, _, _ = fit_circle(points[distances >= MIN_DISTANCE_RATIO * distances.mean()])
    radius += 0.5  # a contour passes through the centres of the outermost pixels
    return Ellipse(x + detection.left, y + detection.top, radius, radius, 0.0)
