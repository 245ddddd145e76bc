"""Per-camera track state, and the registration that keeps a fruit's id despite hand-eye error.

A mounting error displaces a camera's observations by an amount that depends on its viewpoint. The camera
with the least error is a track's anchor. Every other camera keeps an offset from the track.
"""

import numpy as np
from scipy.spatial.distance import cdist

from fruit_perception.harvest.fusion import is_outlier

VIEW_DTYPE = np.dtype(
    [
        ("is_observed", np.int64),  # 0 until this camera has observed the track
        ("stamp_ns", np.int64),  # of this camera's newest observation
        ("position", float, 3),  # of that observation
        ("viewpoint", float, 3),  # the camera's position at that time
        ("offset", float, 3),  # this camera's observations minus the track's position
        ("far_offset", float),  # the largest length of `offset` beyond FAR_RANGE_M
    ]
)

NO_ANCHOR = -1
"""The `anchor_camera` of a track that the next camera to observe it will anchor."""
MAX_HAND_EYE_ERROR_RAD = np.radians(3.0)
OFFSET_TOLERANCE_M = 0.015
"""The difference between the offsets of neighbouring fruit that sway and depth noise explain."""
NEIGHBOURHOOD_M = 0.3
"""The standard deviation of the Gaussian weight with which an observation supports another's offset."""
MIN_SUPPORT_COUNT = 3
MAX_DIAMETER_RATIO = 1.25
MIN_SCORE_MARGIN = 0.15
"""Of two candidate pairs with closer scores, neither is accepted."""
ANCHOR_RANGE_RATIO = 0.85
CLOSE_RANGE_M = 0.3
"""A close-up of a reserved fruit, from less than that fraction of the anchor's range, replaces the anchor:
the mounting error is unknown, but at this range each degree is only 5 mm."""
FAR_RANGE_M = 0.5
ANCHOR_VARIANCE_RATIO = 0.5
"""Beyond close range, an observation with less than this fraction of the anchor's variance replaces it."""
MIN_OFFSET_M = 0.005
"""A smaller offset is within the error of a calibrated camera, so such observations are averaged."""
OFFSET_SMOOTHING = 0.3
CONCURRENT_NS = 500_000_000
"""An offset is updated only within this time of the anchor's last observation."""


def offset_tracks(tracks: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Translate (N,) `tracks` in place by (N, 3) `offsets`, and return them."""
    tracks["position"] += offsets
    tracks["last_position"] += offsets
    return tracks


def compute_lever_arms(tracks: np.ndarray, views: np.ndarray, camera_position: np.ndarray) -> np.ndarray:
    """Return (N, 2) metres that, times a mounting error, bound the error of each predicted observation.

    The first column assumes that one camera has the error, and the second that both have.
    """
    lever_arms = np.repeat(np.linalg.norm(views["viewpoint"] - camera_position, axis=1)[:, None], 2, axis=1)
    if (is_new := views["is_observed"] == 0).any():
        ranges = np.linalg.norm(tracks["position"][is_new] - camera_position, axis=1)
        anchor_ranges = tracks["anchor_range"][is_new]
        lever_arms[is_new] = np.column_stack([np.maximum(ranges, anchor_ranges), ranges + anchor_ranges])
    return lever_arms


def register_tracks(
    tracks: np.ndarray, lever_arms: np.ndarray, observations: np.ndarray, max_sway: float
) -> tuple[np.ndarray, np.ndarray]:
    """Match the (N,) `tracks` that the camera has not observed from near its viewpoint, by consensus.

    A mounting error displaces neighbouring fruit alike, so a pair needs neighbours with the same offset.
    Returns the (N, 3) offsets from the tracks to their observations (zero without a match), and (M,) bool:
    whether each of `observations` fits two tracks equally well.
    """
    offsets, is_ambiguous = np.zeros((len(tracks), 3)), np.zeros(len(observations), bool)
    max_errors = MAX_HAND_EYE_ERROR_RAD * lever_arms
    is_unregistered = (max_errors[:, 0] > max_sway / 2) & (tracks["id"] > 0) & (tracks["is_picked"] == 0)
    if not (is_unregistered.any() and len(observations)):
        return offsets, is_ambiguous
    positions = observations["position"]
    distances = cdist(positions, tracks["position"])
    is_pair = ~is_unregistered & (distances < tracks["diameter"] / 3)
    size_errors = np.abs(np.log(observations["diameter"][:, None] / tracks["diameter"]))
    is_pair |= (
        (is_unregistered & ~is_pair.any(axis=1, keepdims=True))
        & (distances < max_errors[:, 1] + OFFSET_TOLERANCE_M)
        & (size_errors < np.log(MAX_DIAMETER_RATIO))
    )
    if not is_pair[:, is_unregistered].any():
        return offsets, is_ambiguous

    indices, track_indices = np.nonzero(is_pair)
    pair_offsets, separations = (
        positions[indices] - tracks["position"][track_indices],
        cdist(positions, positions),
    )
    tolerances = OFFSET_TOLERANCE_M + MAX_HAND_EYE_ERROR_RAD * separations[indices][:, indices]
    voters, first_pairs = np.unique(indices, return_index=True)
    is_supported = np.logical_or.reduceat(cdist(pair_offsets, pair_offsets) < tolerances, first_pairs, axis=1)
    weights = np.exp(-0.5 * (separations[indices][:, voters] / NEIGHBOURHOOD_M) ** 2)
    support = (weights * is_supported).sum(axis=1) / weights.sum(axis=1)
    lengths, diameters = distances[is_pair], tracks["diameter"][track_indices]
    # Without a consensus, an offset of one diameter may be a touching neighbour.
    max_lengths = np.minimum(max_errors[track_indices, 0] + OFFSET_TOLERANCE_M, 0.9 * diameters)
    is_plausible = (is_supported.sum(axis=1) >= MIN_SUPPORT_COUNT) | (lengths < max_lengths)
    scores = support - 0.4 * lengths / diameters - size_errors[is_pair]
    is_candidate = is_unregistered[track_indices] & is_plausible & (support > 0.5)
    for pair in np.argsort(-scores):
        if is_candidate[pair]:
            is_conflict = is_candidate & ((indices == indices[pair]) | (track_indices == track_indices[pair]))
            is_tied = is_conflict & (scores > scores[pair] - MIN_SCORE_MARGIN)
            if np.count_nonzero(is_tied) > 1:
                is_ambiguous[indices[is_tied]] = True
            else:
                offsets[track_indices[pair]] = pair_offsets[pair]
            is_candidate &= ~is_conflict
    return offsets, is_ambiguous


def anchor_observations(
    table: np.ndarray,
    views_by_camera: list[np.ndarray],
    rows: np.ndarray,
    observations: np.ndarray,
    camera_position: np.ndarray,
    max_anchor_age_ns: int,
) -> np.ndarray:
    """Update the anchors and views of `rows` with one camera's `observations`, one for each row.

    Returns the observations without that camera's offsets, for fusion.
    """
    if not len(rows):
        return observations
    camera_index, stamp_ns = observations["camera_index"][0], observations["stamp_ns"][0]
    views, ranges = views_by_camera[camera_index], observations["anchor_range"]
    residuals = observations["position"] - table["position"][rows]
    is_anchor, is_reserved = table["anchor_camera"][rows] == camera_index, table["is_reserved"][rows] > 0
    is_nearer = ranges < np.minimum(ANCHOR_RANGE_RATIO * table["anchor_range"][rows], CLOSE_RANGE_M)
    # The target's neighbours are often cut off by the border of a close-up; one was located 18 mm off.
    is_nearer &= is_reserved
    is_more_certain = (np.minimum(table["anchor_range"][rows], ranges) > CLOSE_RANGE_M) & (
        observations["anchor_variance"] < ANCHOR_VARIANCE_RATIO * table["anchor_variance"][rows]
    )
    if is_more_certain.any():
        # A larger disagreement is a mounting error, which the less noisy camera is just as likely to have.
        is_more_certain &= ~is_outlier(residuals, table["observation_covariance"][rows])
    anchor_ages_ns = stamp_ns - table["anchor_stamp_ns"][rows]
    # An offered fruit keeps its anchor, since the gripper may hide it from the wrist camera alone.
    is_expired = (anchor_ages_ns > max_anchor_age_ns) & ~is_reserved
    is_expired |= table["anchor_camera"][rows] == NO_ANCHOR
    is_new_view = np.linalg.norm(views["viewpoint"][rows] - camera_position, axis=1) > NEIGHBOURHOOD_M
    is_new_view |= views["is_observed"][rows] == 0
    if (was_close_up := is_anchor & is_new_view & (table["anchor_range"][rows] < CLOSE_RANGE_M)).any():
        # A close-up is nearly right whichever camera has the error, so the one that agrees best takes over.
        all_views = np.array([each.take(rows) for each in views_by_camera])
        is_concurrent = (all_views["is_observed"] > 0) & (
            abs(stamp_ns - all_views["stamp_ns"]) < CONCURRENT_NS
        )
        distances = np.where(is_concurrent, np.linalg.norm(all_views["offset"], axis=2), np.inf)
        distances[camera_index] = np.linalg.norm(residuals, axis=1)
        table["anchor_camera"][rows[was_close_up]] = distances.argmin(axis=0)[was_close_up]
        is_anchor = table["anchor_camera"][rows] == camera_index
    # An offset that shrinks with the range is this camera's own mounting error, so the anchor is better.
    max_own_errors = np.minimum(
        0.7 * views["far_offset"][rows], MAX_HAND_EYE_ERROR_RAD * ranges + MIN_OFFSET_M
    )
    is_better = (is_nearer | is_more_certain) & (np.linalg.norm(residuals, axis=1) >= max_own_errors)
    is_replaced = np.where(is_anchor, is_nearer | is_new_view, is_better | is_expired)
    if is_replaced.any():
        replaced_rows, shifts = rows[is_replaced], residuals[is_replaced]
        shifts[np.linalg.norm(shifts, axis=1) < MIN_OFFSET_M] = 0
        for field_name in ("position", "last_position", "anchor_shift"):
            table[field_name][replaced_rows] += shifts
        for other_views in views_by_camera:
            other_views["offset"][replaced_rows] -= shifts
        table["anchor_camera"][replaced_rows], table["anchor_range"][replaced_rows] = (
            camera_index,
            ranges[is_replaced],
        )
        table["covariance"][replaced_rows] = observations["covariance"][is_replaced]
        is_anchor |= is_replaced
    table["anchor_stamp_ns"][rows[is_anchor]] = stamp_ns
    table["anchor_variance"][rows[is_anchor]] = observations["anchor_variance"][is_anchor]
    updates_anchor_range = is_anchor & (~is_reserved | (ranges > table["anchor_range"][rows]))
    table["anchor_range"][rows[updates_anchor_range]] = ranges[updates_anchor_range]

    offsets = np.zeros_like(residuals)
    if not is_anchor.all():
        gains = np.where(is_new_view, 1.0, OFFSET_SMOOTHING * (anchor_ages_ns < CONCURRENT_NS))
        offsets = views["offset"][rows] + gains[:, None] * (residuals - views["offset"][rows])
        offsets[is_anchor] = 0
    views["offset"][rows] = offsets
    is_far = ranges > FAR_RANGE_M
    views["far_offset"][rows] = np.maximum(
        views["far_offset"][rows], is_far * np.linalg.norm(offsets, axis=1)
    )
    record_views(views, rows, observations, camera_position)
    return offset_tracks(observations, -offsets * (np.linalg.norm(offsets, axis=1) > MIN_OFFSET_M)[:, None])


def record_views(
    views: np.ndarray, rows: np.ndarray, observations: np.ndarray, camera_position: np.ndarray
) -> None:
    """Store `observations` as the newest ones of `rows` in one camera's `views`."""
    views["is_observed"][rows], views["stamp_ns"][rows] = 1, observations["stamp_ns"]
    views["position"][rows], views["viewpoint"][rows] = observations["position"], camera_position
