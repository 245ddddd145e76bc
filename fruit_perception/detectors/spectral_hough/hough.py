"""The randomised Hough transform for circles: each random triplet of edge points votes for its circle."""

import math

import numpy as np

from fruit_perception.detectors.common.conic import compute_circumcircle
from fruit_perception.util.compiled import kernel

TRIAL_COUNT = 3000
MAX_POINTS = 400
MAX_CIRCLES = 4
MAX_ACCUMULATOR_CELLS = 128
MAX_VERIFIED_VOTES = 12
"""A cell's mean circle is verified against all points after each of its first votes, up to this many."""
MIN_ARC_FRACTION = 0.25
"""Fraction of a circle that must have edge points on it."""


@kernel
def _is_inlier(points: np.ndarray, index: int, x: float, y: float, radius: float) -> bool:
    """Return whether the edge point `index` lies on the circle with a radial normal."""
    dx, dy = points[index, 0] - x, points[index, 1] - y
    distance = math.sqrt(dx * dx + dy * dy)
    is_radial = abs(dx * points[index, 2] + dy * points[index, 3]) > 0.94 * distance
    return is_radial & (abs(distance - radius) < 1 + 0.04 * radius)


@kernel
def _find_best_circle(
    points: np.ndarray, triplets: np.ndarray, min_radius: float, max_radius: float, min_arc_fraction: float
) -> tuple[float, float, float, float]:
    """Return x, y, radius and score of the best circle through `points`. The score is 0 if there is none."""
    count = len(points)
    cells, cell_count = np.zeros((MAX_ACCUMULATOR_CELLS, 4)), 0
    best = (0.0, 0.0, 0.0, 0.0)
    for trial in range(len(triplets)):
        a, b, c = (
            int(triplets[trial, 0] * count),
            int(triplets[trial, 1] * count),
            int(triplets[trial, 2] * count),
        )
        x, y, radius = compute_circumcircle(
            points[a, 0], points[a, 1], points[b, 0], points[b, 1], points[c, 0], points[c, 1]
        )
        if not (min_radius <= radius <= max_radius and _is_inlier(points, a, x, y, radius)):
            continue
        if not (_is_inlier(points, b, x, y, radius) and _is_inlier(points, c, x, y, radius)):
            continue
        cell = 0
        while (
            cell < cell_count
            and abs(cells[cell, 0] - x) + abs(cells[cell, 1] - y) + abs(cells[cell, 2] - radius)
            > 2 + 0.2 * radius
        ):
            cell += 1
        if cell == MAX_ACCUMULATOR_CELLS:
            continue
        cell_count = max(cell_count, cell + 1)
        cells[cell, 3] += 1
        votes = cells[cell, 3]
        x = cells[cell, 0] = cells[cell, 0] + (x - cells[cell, 0]) / votes
        y = cells[cell, 1] = cells[cell, 1] + (y - cells[cell, 1]) / votes
        radius = cells[cell, 2] = cells[cell, 2] + (radius - cells[cell, 2]) / votes
        if votes <= MAX_VERIFIED_VOTES:
            inlier_count = 0
            for i in range(count):
                inlier_count += _is_inlier(points, i, x, y, radius)
            # A small circle has a few inliers by chance, so the score favours large circles.
            arc_fraction = (inlier_count - 4) / (2 * math.pi * radius)
            if arc_fraction >= min_arc_fraction and arc_fraction * math.sqrt(radius) > best[3]:
                best = (x, y, radius, arc_fraction * math.sqrt(radius))
    return best


@kernel
def _find_circles(
    points: np.ndarray, triplets: np.ndarray, min_radius: float, max_radius: float, min_arc_fraction: float
) -> np.ndarray:
    """Find circles one at a time, and remove the inliers of each from `points` in place."""
    circles = np.zeros((MAX_CIRCLES, 3))
    count = len(points)
    for index in range(MAX_CIRCLES):
        if count < 10:
            return circles[:index]
        x, y, radius, score = _find_best_circle(
            points[:count], triplets[: 10 * count], min_radius, max_radius, min_arc_fraction
        )
        if score == 0:
            return circles[:index]
        circles[index, 0], circles[index, 1], circles[index, 2] = x, y, radius
        outlier_count = 0
        for i in range(count):
            if not _is_inlier(points, i, x, y, radius):
                for column in range(4):
                    points[outlier_count, column] = points[i, column]
                outlier_count += 1
        count = outlier_count
    return circles


def find_circles_in_box(
    edges: np.ndarray, box: tuple[float, ...], radii: tuple[float, float], random_triplets: np.ndarray
) -> np.ndarray:
    """Return (k, 3) x, y and radius of the circles within `radii`, all in pixels.

    `edges` is the result of `find_edge_points`, of which those in `box` (left, top, right, bottom) are used.
    `random_triplets` is (trials, 3), uniform in [0, 1).
    """
    rows = edges[slice(*np.searchsorted(edges[:, 1], (box[1], box[3])))]
    points = rows[(rows[:, 0] >= box[0]) & (rows[:, 0] < box[2])]
    stride = 1 + len(points) // MAX_POINTS
    min_radius, max_radius = map(float, radii)
    return _find_circles(
        points[::stride].copy(), random_triplets, min_radius, max_radius, MIN_ARC_FRACTION / stride
    )
