"""Di Zenzo's colour gradient, which responds to an edge between two hues of equal brightness."""

import cv2
import numpy as np

LOW_THRESHOLD, HIGH_THRESHOLD = 3.5, 7.0
"""Canny's hysteresis thresholds, in grey levels per pixel. The texture of a fruit's skin stays below them."""


def compute_colour_gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) gradient magnitude (levels per pixel) and angle (radians) of a BGR `image`."""
    dx, dy = (cv2.Sobel(image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (cv2.transform(a * b, np.ones((1, 3))) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    eigenvalue_gap, double_angle = cv2.cartToPolar(xx - yy, 2 * xy)
    return cv2.sqrt((xx + yy + eigenvalue_gap) / 2), double_angle / 2


def find_edge_points(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return (n, 4) x, y and unit normal of the Canny edges of `image` in an (H, W) `mask`, sorted by row."""
    magnitude, angle = compute_colour_gradient(cv2.GaussianBlur(image, (3, 3), 0))
    dx, dy = (component.astype(np.int16) for component in cv2.polarToCart(4 * magnitude, angle))
    edges = cv2.Canny(dx, dy, 4 * LOW_THRESHOLD, 4 * HIGH_THRESHOLD, L2gradient=True)
    rows, columns = np.nonzero(edges * (mask > 0))
    edge_angles = angle[rows, columns]
    return np.column_stack([columns, rows, np.cos(edge_angles), np.sin(edge_angles)]).astype(float)
