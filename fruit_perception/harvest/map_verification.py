"""Decides whether a loaded map is valid in the current target_frame, which may have been reset."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.harvest.camera_views import MAX_DIAMETER_RATIO

MIN_MATCH_COUNT, MIN_MATCH_FRACTION = 3, 0.4
"""In a canopy of 100 fruit per cubic metre, 1% of the observations match by chance."""
REJECTION_FRAME_COUNT, REJECTION_TIME_NS = 10, 3_000_000_000


@dataclass
class MapVerification:
    """Counts the frames that show fruit but do not match the map."""

    mismatch_count: int = 0
    first_mismatch_ns: int | None = None

    def check_frame(self, tracks: np.ndarray, observations: np.ndarray, max_sway: float) -> bool | None:
        """Return True if `observations` match the `tracks` in view, False to reject the map, or else None."""
        if not len(observations):
            return None
        is_match = cdist(observations["position"], tracks["position"]) < 0.6 * max_sway
        is_match &= np.abs(np.log(observations["diameter"][:, None] / tracks["diameter"])) < np.log(
            MAX_DIAMETER_RATIO
        )
        max_count = min(len(observations), len(tracks))
        min_count = max(1, min(MIN_MATCH_COUNT, max_count), ceil(MIN_MATCH_FRACTION * max_count))
        if np.count_nonzero(is_match.any(axis=0)) >= min_count:
            return True
        stamp_ns = int(observations["stamp_ns"][0])
        self.mismatch_count += 1
        if self.first_mismatch_ns is None:
            self.first_mismatch_ns = stamp_ns
        has_timed_out = abs(stamp_ns - self.first_mismatch_ns) >= REJECTION_TIME_NS
        return False if has_timed_out and self.mismatch_count >= REJECTION_FRAME_COUNT else None
