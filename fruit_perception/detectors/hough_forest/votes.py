"""Each patch's votes for the centres around it, and their sum in the Hough space."""

import numpy as np

from fruit_perception.detectors.hough_forest.pyramid import MAX_OFFSET
from fruit_perception.util.compiled import kernel

VOTE_SIDE = 2 * MAX_OFFSET + 1
BACKGROUND_DENSITY = 0.01
"""The weight of a background vote relative to a vote for one cell: about 1 / the cell count of a fruit."""


@kernel
def cast_votes(leaves: np.ndarray, leaf_probabilities: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return (n, VOTE_SIDE, VOTE_SIDE) float32 log p(centre

    patch) - log p(background

    patch), or 0 if less.

    `leaves` is (n, trees); `leaf_probabilities` and `offsets` are the forest's. Each offset is smoothed by a
    3x3 binomial window.
    """
    patch_count, tree_count = leaves.shape
    votes = np.zeros((patch_count, VOTE_SIDE, VOTE_SIDE), np.float32)
    for patch in range(patch_count):
        background = 0.02 * tree_count  # keeps the odds finite
        for tree in range(tree_count):
            background += 1 - leaf_probabilities[leaves[patch, tree]] / 255
        odds = votes[patch]
        for tree in range(tree_count):
            leaf = leaves[patch, tree]
            weight = leaf_probabilities[leaf] / (
                255 * 16 * offsets.shape[1] * background * BACKGROUND_DENSITY
            )
            for vote in range(offsets.shape[1]):
                x, y = MAX_OFFSET + offsets[leaf, vote, 0], MAX_OFFSET + offsets[leaf, vote, 1]
                for dy in range(-1, 2):
                    for dx in range(-1, 2):
                        odds[np.uint32(y + dy), np.uint32(x + dx)] += weight * (2 - abs(dy)) * (2 - abs(dx))
        for y in range(VOTE_SIDE):
            for x in range(VOTE_SIDE):
                odds[y, x] = np.log(odds[y, x]) if odds[y, x] > 1 else 0
    return votes


@kernel
def add_gains(
    accumulator: np.ndarray,
    cells: np.ndarray,
    votes: np.ndarray,
    current_votes: np.ndarray,
    patches: np.ndarray,
    sign: int,
) -> None:
    """Add to `accumulator` `sign` times the excess of the `votes` of `patches` over their `current_votes`."""
    for patch in patches:
        left, top = cells[patch, 0] - MAX_OFFSET, cells[patch, 1] - MAX_OFFSET
        for y in range(VOTE_SIDE):
            row = accumulator[top + y, left:]
            for x in range(VOTE_SIDE):
                row[x] += np.float32(sign) * max(votes[patch, y, x] - current_votes[patch], np.float32(0))
