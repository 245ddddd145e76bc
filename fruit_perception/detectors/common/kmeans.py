"""Weighted k-means."""

import numpy as np

from fruit_perception.util.compiled import kernel

MAX_ITERATIONS = 50


@kernel
def fit_kmeans(points: np.ndarray, weights: np.ndarray, centres: np.ndarray, tolerance: float) -> np.ndarray:
    """Run Lloyd's algorithm on (n, d) `points` with (n,) `weights`, and return their (n,) cluster labels.

    The (k, d) `centres` are updated in place, until the inertia falls by less than the fraction `tolerance`.
    """
    labels = np.zeros(len(points), np.uint8)
    previous_inertia = np.inf
    for _ in range(MAX_ITERATIONS):
        sums, total_weights = np.zeros(centres.shape), np.zeros(len(centres))
        inertia = 0.0
        for i in range(len(points)):
            nearest, min_distance = 0, np.inf
            for k in range(len(centres)):
                distance = 0.0
                for axis in range(points.shape[1]):
                    distance += (points[i, axis] - centres[k, axis]) ** 2
                if distance < min_distance:
                    nearest, min_distance = k, distance
            labels[i] = nearest
            inertia += weights[i] * min_distance
            total_weights[nearest] += weights[i]
            for axis in range(points.shape[1]):
                sums[nearest, axis] += weights[i] * points[i, axis]
        if inertia >= (1 - tolerance) * previous_inertia:
            break
        previous_inertia = inertia
        for k in range(len(centres)):
            for axis in range(points.shape[1] if total_weights[k] else 0):
                centres[k, axis] = sums[k, axis] / total_weights[k]
    return labels
