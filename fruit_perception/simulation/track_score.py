"""Scores a tracker's ids and fused positions against ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fruit_perception.evaluation.positions import MIN_VISIBLE_FRACTION, PositionScore
from fruit_perception.fruit import Fruit


@dataclass
class TrackScore:
    """Accumulates over frames. A true fruit is identified by its row, which must be the same in each."""

    single_frame: PositionScore = field(default_factory=PositionScore)
    """Score of the single-frame observations."""
    fused: PositionScore = field(default_factory=PositionScore)
    """Score of the fused positions of the fruit that each frame observed."""
    last_ids: dict[int, int] = field(default_factory=dict)
    """The latest track id of each true fruit."""
    id_switch_count: int = 0
    visible_indices: set[int] = field(default_factory=set)
    """Indices of the true fruit that were at least half visible in any frame."""

    def add(
        self,
        observations: Sequence[Fruit],
        map_fruits: Sequence[Fruit],
        centres: np.ndarray,
        diameters: np.ndarray,
        visible: np.ndarray,
    ) -> None:
        """Score a frame's `observations`, and `map_fruits` after its update.

        The truth at that time is (N, 3) `centres`, (N,) `diameters` in metres and (N,) `visible` fractions.
        """
        self.visible_indices.update(np.flatnonzero(visible >= MIN_VISIBLE_FRACTION).tolist())
        for index, true_index in self.single_frame.add(observations, centres, diameters, visible):
            if track_id := observations[index].id:
                self.id_switch_count += self.last_ids.get(true_index, track_id) != track_id
                self.last_ids[true_index] = track_id
        observed_ids = {observation.id for observation in observations}
        self.fused.add(
            [fruit for fruit in map_fruits if fruit.id in observed_ids], centres, diameters, visible
        )

    @property
    def tracked_fraction(self) -> float:
        """Fraction of the visible true fruit that received an id."""
        return len(self.visible_indices & set(self.last_ids)) / max(1, len(self.visible_indices))
