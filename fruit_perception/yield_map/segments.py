"""Divides the counted fruit into rows, and each row into segments of one metre."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fruit_perception.yield_map.tracklets import Tracklet

MIN_ROW_GAP_M = 0.8
"""Two rows have a lane at least this wide, with no fruit in it."""
MIN_ALIGNED_COSINE = 0.95
"""Steps at a larger angle to the rows are turns from one lane to the next."""
STEP_LENGTH_M = 1.0
"""The trajectory is sampled at this distance, which exceeds the motion of an arm that carries the camera."""


class Segment(NamedTuple):
    """One metre of a row. The field names are the columns of row_yield.csv."""

    row: int
    """From 1."""
    metre: int
    """From 0, at the row's first fruit."""
    x: float
    y: float
    """Of the segment's centre, in the target frame."""
    fruit_count: int
    diameter_p10: float
    diameter_median: float
    diameter_p90: float
    mean_ripeness: float
    """These four are NaN where nothing was measured."""


def _estimate_row_direction(trajectory: Sequence[Sequence[float]], points: np.ndarray) -> np.ndarray:
    """Return the (2,) main direction of travel; for a robot that stood, the main axis of (N, 2) `points`."""
    samples = [np.array(position[:2]) for position in trajectory[:1]]
    for position in trajectory:
        if math.dist(position[:2], samples[-1]) > STEP_LENGTH_M:
            samples.append(np.array(position[:2]))
    if len(samples) > 1:
        steps = np.diff(samples, axis=0)
        vectors = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    else:
        vectors = points - points.mean(axis=0)
    direction = np.linalg.eigh(vectors.T @ vectors)[1][:, -1]
    if (
        is_aligned := np.abs(vectors @ direction) > MIN_ALIGNED_COSINE * np.linalg.norm(vectors, axis=1)
    ).any():
        direction = np.linalg.eigh(vectors[is_aligned].T @ vectors[is_aligned])[1][:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()])


def summarize_segments(fruits: Sequence[Tracklet], trajectory: Sequence[Sequence[float]]) -> list[Segment]:
    """Return every metre of the straight, parallel rows of `fruits`. `trajectory` is a camera's positions."""
    if not fruits:
        return []
    points = np.array([fruit.position[:2] for fruit in fruits])
    diameters, ripeness = np.array([(fruit.diameter, fruit.ripeness) for fruit in fruits]).T
    direction = _estimate_row_direction(trajectory, points)
    normal = np.array([-direction[1], direction[0]])
    along, across = points @ direction, points @ normal
    order, segments = np.argsort(across), []
    for row, members in enumerate(
        np.split(order, np.flatnonzero(np.diff(across[order]) > MIN_ROW_GAP_M) + 1), 1
    ):
        start = along[members].min()
        metres = (along[members] - start).astype(int)
        for metre in range(metres.max() + 1):
            segment_indices = members[metres == metre]
            x, y = (start + metre + 0.5) * direction + np.median(across[members]) * normal
            low, median, high = (
                np.percentile(diameters[segment_indices], [10, 50, 90])
                if len(segment_indices)
                else [np.nan] * 3
            )
            valid_ripeness = ripeness[segment_indices][~np.isnan(ripeness[segment_indices])]
            segments.append(
                Segment(
                    row,
                    metre,
                    x,
                    y,
                    len(segment_indices),
                    low,
                    median,
                    high,
                    valid_ripeness.mean() if len(valid_ripeness) else np.nan,
                )
            )
    return segments
