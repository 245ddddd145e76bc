"""Builds the trees of a Hough forest from labelled patches."""

from dataclasses import dataclass

import numpy as np

from fruit_perception.detectors.hough_forest.forest import PATCH_SHAPE, Forest
from fruit_perception.detectors.hough_forest.pyramid import CHANNEL_COUNT, PATCH_CELLS
from fruit_perception.util.compiled import kernel

MAX_DEPTH = 20
MIN_SPLIT_PATCHES = 64
VOTES_PER_LEAF = 6
CANDIDATE_COUNT = 260
MAX_EVALUATION_PATCHES = 800
"""The patches on which a node compares its candidate tests."""
BIN_COUNT = 16


@dataclass(frozen=True, eq=False)
class TrainingPatches:
    """Training patches."""

    values: np.ndarray
    """(n, PATCH_VALUE_COUNT) uint8."""
    targets: np.ndarray
    """(n, 3) float32: 1 and the x, y offset to the centre in cells for fruit; zeros for background."""


def _draw_candidate_tests(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, 2) indices a, b into a flattened patch, in one channel and biased toward the centre."""
    sigma = rng.choice([1.0, 3.0, 6.0], (count, 2, 1))
    cells = np.rint(rng.normal(PATCH_CELLS // 2, sigma, (count, 2, 2))).astype(int) % PATCH_CELLS
    tests = np.ravel_multi_index(
        (cells[..., 0], cells[..., 1], rng.integers(CHANNEL_COUNT, size=(count, 1))), PATCH_SHAPE
    )
    is_single = rng.random(count) < 0.4
    tests[is_single, 1] = tests[is_single, 0]
    return tests


@kernel
def find_best_split(
    values: np.ndarray, targets: np.ndarray, indices: np.ndarray, tests: np.ndarray, by_offset: bool
) -> tuple[int, int]:
    """Return the index and threshold of the best of the (k, 2) `tests` for the patches `indices`.

    It minimises the variance of the offsets if `by_offset`, or else the Gini impurity. Both are sums of
    squares about each side's mean. The index is -1 if no test splits the patches.
    """
    responses = np.empty((len(tests), len(indices)), np.int16)
    for i in range(len(indices)):
        patch = values[indices[i]]
        for test in range(len(tests)):
            a, b = tests[test, 0], tests[test, 1]
            responses[test, i] = np.int16(patch[a]) - np.int16(patch[b]) * (a != b)
    node_targets = np.zeros((len(indices), 2))
    total_x = total_y = 0.0
    for i in range(len(indices)):
        node_targets[i, 0] = targets[indices[i], 1 if by_offset else 0]
        node_targets[i, 1] = targets[indices[i], 2] if by_offset else 0
        total_x, total_y = total_x + node_targets[i, 0], total_y + node_targets[i, 1]
    best, best_test, threshold = -1.0, -1, 0
    sums = np.empty((BIN_COUNT, 3))
    for test in range(len(tests)):
        low, high = 255, -255
        for response in responses[test]:
            low, high = min(low, response), max(high, response)
        width = (high - low) // BIN_COUNT + 1
        sums[:] = 0
        for i in range(len(indices)):
            bin_index = np.uint32((responses[test, i] - low + 0.5) * (1 / width))
            sums[bin_index, 0] += 1
            sums[bin_index, 1] += node_targets[i, 0]
            sums[bin_index, 2] += node_targets[i, 1]
        count = x = y = 0.0
        for cut in range(BIN_COUNT - 1):
            count, x, y = count + sums[cut, 0], x + sums[cut, 1], y + sums[cut, 2]
            right_count = len(indices) - count
            if min(count, right_count) >= 6:
                explained = (x * x + y * y) / count + ((total_x - x) ** 2 + (total_y - y) ** 2) / right_count
                if explained > best:
                    best, best_test, threshold = explained, test, low + (cut + 1) * width - 1
    return best_test, threshold


class ForestBuilder:
    """Builds a forest one tree at a time."""

    def __init__(self, colour_table: np.ndarray, rng: np.random.Generator) -> None:
        self._colour_table, self._rng = colour_table, rng
        self._candidates = _draw_candidate_tests(50_000, rng)
        self._roots: list[int] = []
        self._tests: list[tuple[int, int, int]] = []
        self._children: list[list[int]] = []
        self._leaf_probabilities: list[float] = []
        self._offsets: list[np.ndarray] = []

    def add_tree(self, patches: TrainingPatches, indices: np.ndarray) -> None:
        """Train a tree on the `patches` with the `indices`, which must be in random order."""
        self._roots.append(self._build_node(patches, indices, 0))

    def build_forest(self) -> Forest:
        """Return the trees so far as a forest."""
        return Forest(
            np.array(self._roots, np.int32),
            np.array(self._tests, np.int16).reshape(-1, 3),
            np.array(self._children, np.int32).reshape(-1, 2),
            np.rint(255 * np.array(self._leaf_probabilities)).astype(np.uint8),
            np.rint(self._offsets).astype(np.int8),
            self._colour_table,
        )

    def _build_node(self, patches: TrainingPatches, indices: np.ndarray, depth: int) -> int:
        positives = indices[patches.targets[indices, 0] > 0]
        fruit_fraction = len(positives) / len(indices)
        if depth < MAX_DEPTH and len(indices) >= MIN_SPLIT_PATCHES and fruit_fraction > 0.02:
            # The higher a node's fruit fraction, the more often it splits by offset rather than by class.
            by_offset = (
                len(positives) >= MIN_SPLIT_PATCHES // 2 and self._rng.random() < 0.8 * fruit_fraction**2
            )
            start = self._rng.integers(len(self._candidates) - CANDIDATE_COUNT)
            tests = self._candidates[start : start + CANDIDATE_COUNT]
            evaluated = (positives if by_offset else indices)[:MAX_EVALUATION_PATCHES]
            best_test, threshold = find_best_split(
                patches.values, patches.targets, evaluated, tests, by_offset
            )
            if best_test >= 0:
                a, b = tests[best_test]
                above = (
                    patches.values[indices, a].astype(int) - patches.values[indices, b] * (a != b) > threshold
                )
                node = len(self._tests)
                self._tests.append((a, b, threshold))
                self._children.append([])
                self._children[node] = [
                    self._build_node(patches, indices[side], depth + 1) for side in (~above, above)
                ]
                return node
        self._leaf_probabilities.append(fruit_fraction)
        voters = (
            np.resize(positives, VOTES_PER_LEAF) if len(positives) else indices[:1].repeat(VOTES_PER_LEAF)
        )
        self._offsets.append(patches.targets[voters, 1:])
        return ~(len(self._leaf_probabilities) - 1)
