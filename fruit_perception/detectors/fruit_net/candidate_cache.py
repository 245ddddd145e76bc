"""Caches results for a stream's candidates, so that a keyframe does not repeat the previous one's work."""

import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.camera.messages import NS_PER_SECOND
from fruit_perception.detectors.fruit_net.verification import Verify

MAX_VERIFICATIONS = 6
"""In one keyframe. It bounds the frame's time."""
MAX_AGE_NS = 2 * NS_PER_SECOND
MAX_DISTANCE = 0.4
"""In radii, between two circles of the same candidate."""
MAX_RADIUS_RATIO = 1.35

_ENTRY_DTYPE = np.dtype([("circle", float, 3), ("logit", float), ("stamp_ns", np.int64)])


def compute_circle_distances(circles: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the (n, m) center distances in radii of `circles`; infinite between circles of unlike size."""
    distances = cdist(circles[:, :2], others[:, :2]) / circles[:, 2:]
    distances[np.abs(np.log(circles[:, 2:] / others[:, 2])) > np.log(MAX_RADIUS_RATIO)] = np.inf
    return distances


def match_circles(circles: np.ndarray, others: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the index of the nearest of (m, 3) `others` for each of (n, 3) `circles`, or m for none."""
    limits = np.full(len(circles), max_distance)
    return np.column_stack([compute_circle_distances(circles, others), limits]).argmin(axis=1)


class CandidateCache:
    """A recent logit of each candidate of one camera, by position and size in the image."""

    def __init__(self) -> None:
        self._entries = np.zeros(0, _ENTRY_DTYPE)
        self._stamp_ns = 0

    def advance_time(self, stamp_ns: int) -> None:
        """Start a frame, and drop the expired entries."""
        self._entries = self._entries[self._entries["stamp_ns"] > stamp_ns - MAX_AGE_NS]
        self._stamp_ns = stamp_ns

    def clear(self) -> None:
        """Drop all entries."""
        self._entries = self._entries[:0]

    def get_centers(self) -> np.ndarray:
        """Return the (n, 2) centers of the entries, as a view in which the caller can move them."""
        return self._entries["circle"][:, :2]

    def get_entries(self, circles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cached logit of each of the (n, 3) `circles` and its age in nanoseconds, or NaN."""
        indices = match_circles(circles, self._entries["circle"], MAX_DISTANCE)
        ages_ns = self._stamp_ns - self._entries["stamp_ns"]
        return np.append(self._entries["logit"], np.nan)[indices], np.append(ages_ns, np.nan)[indices]

    def store_entries(self, circles: np.ndarray, logits: np.ndarray) -> None:
        """Add or replace the entries of (n, 3) `circles`."""
        entries = np.zeros(len(circles), _ENTRY_DTYPE)
        entries["circle"], entries["logit"], entries["stamp_ns"] = circles, logits, self._stamp_ns
        is_kept = match_circles(self._entries["circle"], circles, MAX_DISTANCE) == len(circles)
        self._entries = np.concatenate([self._entries[is_kept], entries])


class VerificationCache(CandidateCache):
    """Spreads the calls of `compute_logits` over the keyframes."""

    def __init__(self, compute_logits: Verify) -> None:
        super().__init__()
        self._compute_logits = compute_logits

    def verify(self, levels: list[np.ndarray], circles: np.ndarray) -> np.ndarray:
        """A `Verify` that runs the network on the first MAX_VERIFICATIONS `circles` without an entry."""
        logits, _ = self.get_entries(circles)
        indices = np.flatnonzero(np.isnan(logits))[:MAX_VERIFICATIONS]
        logits[indices] = self._compute_logits(levels, circles[indices])
        self.store_entries(circles[indices], logits[indices])
        return logits
