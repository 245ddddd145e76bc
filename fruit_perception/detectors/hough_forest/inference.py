"""Greedy maximum a posteriori inference: which centres exist, and which patch belongs to which."""

from dataclasses import dataclass

import cv2
import numpy as np

from fruit_perception.detectors.hough_forest.pyramid import MAX_OFFSET, Pyramid
from fruit_perception.detectors.hough_forest.votes import add_gains


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """An accepted fruit centre."""

    centre: tuple[int, int]
    """x, y in the atlas."""
    gain: float
    """The increase in log probability from accepting it."""
    patches: np.ndarray
    """Indices of the patches that are assigned to it when inference ends."""


def infer_centres(
    pyramid: Pyramid, cells: np.ndarray, votes: np.ndarray, min_gain: float, max_count: int
) -> list[Hypothesis]:
    """Accept up to `max_count` centres greedily, reassigning patches, while the gain exceeds `min_gain`.

    `cells` is (n, 2) x, y of the patches, `votes` is from `cast_votes`, and `min_gain` is the paper's lambda.
    Each patch starts as background. A patch that shows an accepted fruit on another level is suppressed.
    """
    accumulator = np.zeros(pyramid.atlas.shape[:2], np.float32)
    current_votes, assignments = np.zeros(len(cells), np.float32), np.full(len(cells), -1)
    add_gains(accumulator, cells, votes, current_votes, np.arange(len(cells)), 1)
    levels, pixels = pyramid.get_level_indices(cells[:, 1]), np.zeros(cells.shape)
    for index, level in enumerate(pyramid.levels):
        pixels[levels == index] = level.map_to_image(cells[levels == index])

    accepted: list[tuple[tuple[int, int], float]] = []
    while len(accepted) < max_count:
        _, gain, _, (x, y) = cv2.minMaxLoc(accumulator)
        if gain <= min_gain:
            break
        offsets = (x, y) - cells
        in_range = np.flatnonzero(np.maximum(*np.abs(offsets.T)) <= MAX_OFFSET)
        new_votes = votes[in_range, offsets[in_range, 1] + MAX_OFFSET, offsets[in_range, 0] + MAX_OFFSET]
        is_better = new_votes > current_votes[in_range]
        moved = in_range[is_better]
        add_gains(accumulator, cells, votes, current_votes, moved, -1)
        current_votes[moved], assignments[moved] = new_votes[is_better], len(accepted)
        add_gains(accumulator, cells, votes, current_votes, moved, 1)

        level_index = levels[moved[0]]
        unassigned = np.flatnonzero((levels != level_index) & (assignments < 0) & np.isfinite(current_votes))
        suppressed = unassigned[
            _is_covered(
                pyramid.levels[level_index].map_to_atlas(pixels[unassigned]) - (x, y), -offsets[moved]
            )
        ]
        add_gains(accumulator, cells, votes, current_votes, suppressed, -1)
        current_votes[suppressed] = np.inf
        accepted.append(((x, y), gain))
    return [
        Hypothesis(centre, gain, np.flatnonzero(assignments == index))
        for index, (centre, gain) in enumerate(accepted)
    ]


def _is_covered(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return which (n, 2) `points` lie in or between the (m, 2) `cells`. Both are relative to a centre."""
    radius = MAX_OFFSET + 1
    occupied = np.zeros((2 * radius + 1, 2 * radius + 1), bool)
    occupied[cells[:, 1] + radius, cells[:, 0] + radius] = True
    occupied[1:-1, 1:-1] |= (
        occupied[:-2, 1:-1] & occupied[2:, 1:-1] | occupied[1:-1, :-2] & occupied[1:-1, 2:]
    )
    x, y = np.clip(np.rint(points), -radius, radius).astype(int).T + radius
    return occupied[y, x]
