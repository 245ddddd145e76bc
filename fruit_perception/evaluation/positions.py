"""Scores 3D poses against ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.evaluation.scoring import assign_pairs
from fruit_perception.fruit import Fruit

MAX_MATCH_DISTANCE_M = 0.05
MIN_VISIBLE_FRACTION = 0.5
CHI2_95 = 7.815  # three degrees of freedom


@dataclass
class PositionScore:
    """Accumulates over frames. Recall and errors count only fruit that are at least half visible."""

    expected_count: int = 0
    pose_count: int = 0
    false_positives: int = 0
    errors: list[float] = field(default_factory=list)
    """Distance from each matched centre to the true centre, in metres."""
    diameter_errors: list[float] = field(default_factory=list)
    """Signed, in metres."""
    covered_count: int = 0
    """Number of matches whose 95% confidence ellipsoid contains the true centre."""

    def add(
        self, fruits: Sequence[Fruit], centres: np.ndarray, diameters: np.ndarray, visible: np.ndarray
    ) -> list[tuple[int, int]]:
        """Score one frame's `fruits`, and return the matched (fruit, truth) index pairs.

        The truth is (N, 3) `centres`, (N,) `diameters` in metres and (N,) `visible` fractions.
        """
        positions = np.reshape([fruit.position for fruit in fruits], (-1, 3))
        distances = cdist(positions, np.reshape(centres, (-1, 3)))
        pairs = assign_pairs(distances, distances <= MAX_MATCH_DISTANCE_M)
        self.expected_count += int(np.count_nonzero(np.asarray(visible) >= MIN_VISIBLE_FRACTION))
        self.pose_count += len(fruits)
        self.false_positives += len(fruits) - len(pairs)
        for fruit_index, true_index in pairs:
            if visible[true_index] >= MIN_VISIBLE_FRACTION:
                error = positions[fruit_index] - centres[true_index]
                self.errors.append(float(distances[fruit_index, true_index]))
                self.diameter_errors.append(fruits[fruit_index].diameter - float(diameters[true_index]))
                self.covered_count += bool(
                    error @ np.linalg.solve(fruits[fruit_index].covariance, error) <= CHI2_95
                )
        return pairs

    @property
    def recall(self) -> float:
        return len(self.errors) / max(1, self.expected_count)

    @property
    def false_positive_rate(self) -> float:
        return self.false_positives / max(1, self.pose_count)

    @property
    def coverage(self) -> float:
        return self.covered_count / max(1, len(self.errors))

    def compute_error_mm(self, percentile: float = 50) -> float:
        """Return a `percentile` of the centre errors; NaN if nothing matched."""
        return 1000 * float(np.percentile(self.errors or [np.nan], percentile))

    @property
    def diameter_error_mm(self) -> float:
        """The median absolute diameter error."""
        return 1000 * float(np.median(np.abs(self.diameter_errors or [np.nan])))

    def __str__(self) -> str:
        counts = f"recall {self.recall:.3f}, false positives {self.false_positives} of {self.pose_count}"
        if not self.errors:
            return counts
        return (
            f"{counts}, centre error "
            f"{self.compute_error_mm():.1f} mm (95th percentile {self.compute_error_mm(95):.1f}), "
            f"diameter error {self.diameter_error_mm:.1f} mm, coverage of the 95% region {self.coverage:.0%}"
        )
