"""Finds the circles whose arcs form a region's contour, by sample consensus.

An occluding leaf leaves a straight or concave edge, so the vertices of the convex hull lie on the true
outline. Each triplet of vertices gives a circle hypothesis, and the one with the most inliers is kept. The
search repeats on the points outside that circle, which may belong to a second fruit.
"""

import math

import numpy as np

from fruit_perception.detectors.common.conic import compute_circumcircle
from fruit_perception.util.compiled import kernel

MAX_CONTOUR_POINTS = 96
MAX_CIRCLES = 3
MIN_ARC_FRACTION = 0.2
"""Fraction of a circle that the contour must follow. A shorter arc does not constrain the radius."""


@kernel
def _sample_contour(contour: np.ndarray) -> np.ndarray:
    """Return (n, 4) evenly spaced points of `contour`: x, y and the outward unit normal."""
    count = min(len(contour), MAX_CONTOUR_POINTS)
    span = max(2, len(contour) // 40)
    points = np.zeros((count, 4))
    for i in range(count):
        index = i * len(contour) // count
        after, before = (index + span) % len(contour), index - span
        dx, dy = contour[after, 0] - contour[before, 0], contour[after, 1] - contour[before, 1]
        length = math.sqrt(dx * dx + dy * dy) + 1e-9
        points[i, 0], points[i, 1] = contour[index, 0], contour[index, 1]
        points[i, 2], points[i, 3] = -dy / length, dx / length
    return points


@kernel
def _count_inliers(points: np.ndarray, is_unassigned: np.ndarray, x: float, y: float, radius: float) -> float:
    """Return the weighted count of unassigned points that lie on the circle with a radial normal."""
    tolerance = 0.8 + 0.06 * radius
    total = 0.0
    for i in range(len(points)):
        dx, dy = points[i, 0] - x, points[i, 1] - y
        distance = math.sqrt(dx * dx + dy * dy)
        residual = (distance - radius) / tolerance
        is_radial = dx * points[i, 2] + dy * points[i, 3] > 0.9 * distance
        total += is_unassigned[i] * is_radial * max(0.0, 1 - residual * residual)
    return total


@kernel
def find_contour_circles(
    contour: np.ndarray, hull: np.ndarray, min_radius: float, max_radius: float
) -> np.ndarray:
    """Return (k, 3) x, y and radius in pixels, best first, for an (n, 2) int32 contour and its hull."""
    points = _sample_contour(contour)
    spacing = 1.1 * len(contour) / len(points)  # a step along an 8-connected contour averages 1.1 px
    is_unassigned = np.ones(len(points))
    circles = np.zeros((MAX_CIRCLES, 3))
    vertex_count = len(hull)
    for index in range(MAX_CIRCLES):
        best_score = 0.0
        stride = max(1, vertex_count // 3)
        while stride >= max(1, vertex_count // 16):
            for a in range(0, vertex_count, 1 + vertex_count // 24):
                b, c = (a + stride) % vertex_count, (a + 2 * stride) % vertex_count
                ax, ay, bx, by = float(hull[a, 0]), float(hull[a, 1]), float(hull[b, 0]), float(hull[b, 1])
                x, y, radius = compute_circumcircle(ax, ay, bx, by, float(hull[c, 0]), float(hull[c, 1]))
                if not min_radius <= radius + 0.5 <= max_radius:
                    continue
                arc_length = spacing * _count_inliers(points, is_unassigned, x, y, radius)
                arc_fraction = arc_length / (2 * math.pi * radius)
                if arc_fraction >= MIN_ARC_FRACTION and arc_length * arc_fraction > best_score:
                    best_score = arc_length * arc_fraction
                    circles[index, 0], circles[index, 1], circles[index, 2] = x, y, radius
            stride = stride * 2 // 3
        if best_score == 0:
            return circles[:index]
        unassigned_length = 0.0
        for i in range(len(points)):
            dx, dy = points[i, 0] - circles[index, 0], points[i, 1] - circles[index, 1]
            is_unassigned[i] *= math.sqrt(dx * dx + dy * dy) > 1.12 * circles[index, 2] + 1
            unassigned_length += is_unassigned[i] * spacing
        if unassigned_length < 1.5 * circles[index, 2] and unassigned_length < 0.2 * spacing * len(points):
            return circles[: index + 1]
    return circles
