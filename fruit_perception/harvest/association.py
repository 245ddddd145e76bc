"""Data association: assigns observations to tracks. Both are arrays of `tracks.TRACK_DTYPE`."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fruit_perception.harvest.fusion import compute_mahalanobis_product
from fruit_perception.util.compiled import kernel

GATE_SIGMAS = 4.0
SEARCH_RADIUS_M = 0.25
"""No observation is assigned to a track farther than this plus `max_sway`, whatever its covariance."""
CONFIRMED_TRACK_BONUS = 4.0
"""Prefers a confirmed track to a tentative one, which may have started from an outlier of the same fruit."""
MIN_TRANSLATION_INLIERS = 4
AMBIGUITY_TIMEOUT_MISSES = 10
"""Two seconds of depth probe periods."""
MERGED_DIAMETER_RATIO = 1.15
"""Two apples that were detected as one measured 1.2 to 1.5 diameters."""


@kernel
def _compute_affinities(
    table: np.ndarray, rows: np.ndarray, observations: np.ndarray, max_sway: float
) -> np.ndarray:
    """Return (observations, rows): the squared gate minus the squared Mahalanobis distance; 0 outside it."""
    affinities = np.zeros((len(observations), len(rows)))
    covariance, innovation = np.empty((3, 3)), np.empty(3)
    for m in range(len(rows)):
        track = table[rows[m]]
        # The track of a picked fruit must not be assigned the fruit that was behind it.
        max_distance = track["diameter"] / 2 if track["is_picked"] else SEARCH_RADIUS_M + max_sway
        for n in range(len(observations)):
            observation, squared_distance, last_squared_distance = observations[n], 0.0, 0.0
            for i in range(3):
                squared_distance += (observation["position"][i] - track["position"][i]) ** 2
                last_squared_distance += (observation["position"][i] - track["last_position"][i]) ** 2
            if min(squared_distance, last_squared_distance) > max_distance**2:
                continue
            # A swaying or gripped fruit is nearer to its last observation than to its rest position.
            is_at_rest = squared_distance <= 2 * last_squared_distance
            prediction = track["position"] if is_at_rest else track["last_position"]
            for i in range(3):
                innovation[i] = observation["position"][i] - prediction[i]
                for j in range(3):
                    covariance[i, j] = observation["covariance"][i, j] + track["covariance"][i, j]
                covariance[i, i] += (max_sway / GATE_SIGMAS) ** 2
            margin = GATE_SIGMAS**2 - compute_mahalanobis_product(covariance, innovation, innovation)
            if margin > 0:
                affinities[n, m] = margin + (CONFIRMED_TRACK_BONUS if track["id"] else 0.0)
    return affinities


def associate_observations(
    table: np.ndarray, rows: np.ndarray, observations: np.ndarray, max_sway: float
) -> np.ndarray:
    """Assign (N,) `observations` one-to-one to the tracks `table[rows]`, by gated global nearest neighbour.

    Returns the (N,) rows of `table`, with -1 for an unassigned observation. `max_sway` is in metres.
    """
    affinities = _compute_affinities(table, rows, observations, max_sway)
    indices, track_indices = linear_sum_assignment(affinities, maximize=True)
    assigned_rows = np.full(len(observations), -1)
    assigned_rows[indices] = np.where(affinities[indices, track_indices] > 0, rows[track_indices], -1)
    return assigned_rows


def estimate_translation(observations: np.ndarray, tracks: np.ndarray) -> np.ndarray | None:
    """Return the (3,) translation in metres that aligns `tracks` with most `observations`, or None.

    It is the consensus of the offsets of all nearby pairs, and measures a jump in odometry.
    """
    indices, track_indices = np.nonzero(cdist(observations["position"], tracks["position"]) < SEARCH_RADIUS_M)
    offsets = observations["position"][indices] - tracks["position"][track_indices]
    min_inliers = max(MIN_TRANSLATION_INLIERS, 0.6 * len(observations))
    if len(offsets) < min_inliers:
        return None
    hypotheses = offsets[:: 1 + len(offsets) // 200]
    inlier_masks = cdist(hypotheses, offsets) < 0.25 * np.median(observations["diameter"])
    is_inlier = inlier_masks[inlier_masks.sum(axis=1).argmax()]
    return np.median(offsets[is_inlier], axis=0) if is_inlier.sum() >= min_inliers else None


def find_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (N, M) bool: whether two tracks are closer than their mean radius, and so are one fruit."""
    mean_radii = 0.25 * (first["diameter"][:, None] + second["diameter"])
    return cdist(first["position"], second["position"]) < mean_radii


def find_ambiguous_observations(
    table: np.ndarray, rows_in_view: np.ndarray, observations: np.ndarray, assigned_rows: np.ndarray
) -> np.ndarray:
    """Return (N,) bool: whether each observation lies between its assigned track and an unassigned one.

    That happens when two touching fruit are detected as one. After AMBIGUITY_TIMEOUT_MISSES a track accepts
    such an observation if it has the track's size, since the fruit may have moved.
    """
    is_ambiguous = np.zeros(len(observations), bool)
    indices, rows = np.flatnonzero(assigned_rows >= 0), assigned_rows[assigned_rows >= 0]
    positions, diameters = observations["position"][indices], observations["diameter"][indices]
    offsets = np.linalg.norm(positions - table["last_position"][rows], axis=1)
    is_offset = (offsets > 0.25 * table["diameter"][rows]) & (
        table["miss_count"][rows] < AMBIGUITY_TIMEOUT_MISSES
    )
    is_oversized = diameters > MERGED_DIAMETER_RATIO * table["diameter"][rows]
    if (is_offset | is_oversized).any():
        unassigned = table.take(np.setdiff1d(rows_in_view, rows))
        neighbours = unassigned["position"][(unassigned["id"] > 0) & (unassigned["is_picked"] == 0)]
        distances = cdist(positions, neighbours).min(axis=1, initial=np.inf)
        is_ambiguous[indices] = is_offset & (distances < 1.5 * offsets) | is_oversized & (
            distances < 0.65 * diameters
        )
    return is_ambiguous
