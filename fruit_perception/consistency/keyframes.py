"""Tracks fruit landmarks across keyframes independently of odometry, and measures their drift.

A fruit is static in the target frame. If camera and odometry agree, its measured position does not change.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from fruit_perception.util.compiled import kernel

MIN_LANDMARK_COUNT = 3
MAX_LANDMARK_COUNT = 32
MAX_KEYFRAME_COUNT = 40
MAX_MISS_COUNT = 3
"""Keyframes for which an occluded fruit keeps its landmark."""
_ID, _MISS_COUNT = 5, 6
"""The columns that a landmark adds to `Keyframe.points`."""
KEYFRAME_DISTANCE_M = 0.015
"""A frame becomes a keyframe after this much motion, so a stop does not flush the evidence of a drive."""
MATCH_DISTANCE_M = 0.025
"""Across the viewing ray. Two fruit are farther apart than this."""
MATCH_RANGE_FRACTION = 0.2
"""Along the ray, and for the diameter. A stereo yaw error scales both."""
MAX_RANGE_JUMP_FRACTION = 1.0
MAX_DEVIATION_M = 0.02
MAX_JUMP_DURATION_NS = 250_000_000
"""TF interpolates a jump over one period of its publisher."""
MIN_JUMP_M, JUMP_RATIO = 0.012, 4.0
"""A drift between two frames above this length, and this many times the usual one, is a discontinuity."""
MIN_RANGE_JUMP_FRACTION = 0.01


@dataclass(eq=False)
class Keyframe:
    """The fruit of one frame. Lengths are metres."""

    stamp_ns: int
    pose: np.ndarray
    """(4, 4) from the camera to the target frame."""
    points: np.ndarray
    """(N, 5): x, y and z in the camera frame, the diameter, and the position variance."""
    landmark_ids: np.ndarray
    """(N,)"""
    drift: np.ndarray
    """(3,) the mean displacement of the fruit in the target frame since the previous keyframe."""
    odometry_step: np.ndarray
    """(3,) the displacement that the fruit would have had if the image had not changed."""
    scale_changes: np.ndarray
    """(2,) the median logarithmic change of the fruit's range, beyond odometry's, and of their diameter."""
    is_jump: bool = False
    """Whether `drift` may be part of a discontinuity, which a later keyframe confirms."""


class Drift(NamedTuple):
    """Accumulated (K, 3) displacements from each keyframe to the newest, the shortest span first."""

    fruit: np.ndarray
    odometry: np.ndarray
    age_s: np.ndarray
    """(K,)"""


@kernel
def transform_points(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply the (4, 4) `pose` to the first three columns of `points`, and return (N, 3)."""
    result = np.empty((len(points), 3))
    for row in range(len(points)):
        for i in range(3):
            result[row, i] = pose[i, 3]
            for j in range(3):
                result[row, i] += pose[i, j] * points[row, j]
    return result


@kernel
def _match_with_translation(
    old: np.ndarray,
    new: np.ndarray,
    is_compatible: np.ndarray,
    origin: np.ndarray,
    shift: np.ndarray,
    range_fraction: float,
) -> np.ndarray:
    """Return the index in `old` of each point of `new`, or -1. `origin` is the camera position."""
    matches, is_taken = np.full(len(new), -1), np.zeros(len(old), np.bool_)
    for n in range(len(new)):
        best_cost = 1.0
        for o in range(len(old)):
            if is_taken[o] or not is_compatible[n, o]:
                continue
            squared_distance = dot = squared_range = 0.0
            for i in range(3):
                error, ray = new[n, i] - shift[i] - old[o, i], new[n, i] - origin[i]
                squared_distance, dot = squared_distance + error**2, dot + error * ray
                squared_range += ray**2
            radial = dot**2 / squared_range
            cost = (squared_distance - radial) / MATCH_DISTANCE_M**2
            cost += radial / (range_fraction**2 * squared_range)
            if cost < best_cost:
                best_cost, matches[n] = cost, o
        if matches[n] >= 0:
            is_taken[matches[n]] = True
    return matches


@kernel
def _compare_sizes(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return (len(new), len(old)) bool: whether two sizes may be those of one fruit."""
    is_similar = np.empty((len(new), len(old)), np.bool_)
    for n in range(len(new)):
        for o in range(len(old)):
            is_similar[n, o] = abs(new[n] - old[o]) < MATCH_RANGE_FRACTION * new[n]
    return is_similar


@kernel
def match_landmarks(
    old_pose: np.ndarray, old_points: np.ndarray, pose: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Match two sets of `Keyframe.points`. If few match, search for a jump of the ranges or of odometry.

    Returns the index in `old_points` of each point, or -1, and (2, 3): `Keyframe.drift` and `odometry_step`.
    """
    old, new = transform_points(old_pose, old_points), transform_points(pose, points)
    is_compatible = _compare_sizes(old_points[:, 3].copy(), points[:, 3].copy())
    origin, shift = pose[:3, 3].copy(), np.zeros(3)
    matches = _match_with_translation(old, new, is_compatible, origin, shift, MATCH_RANGE_FRACTION)
    required_count = max(MIN_LANDMARK_COUNT, 0.6 * min(len(old), len(new)))
    if (matches >= 0).sum() < required_count:
        has_same_angle = _compare_sizes(old_points[:, 3] / old_points[:, 2], points[:, 3] / points[:, 2])
        candidate = _match_with_translation(old, new, has_same_angle, origin, shift, MAX_RANGE_JUMP_FRACTION)
        if (candidate >= 0).sum() >= required_count:
            matches = candidate
    if (matches >= 0).sum() < required_count:
        for n in range(min(4, len(new))):
            for o in range(len(old)):
                for i in range(3):
                    shift[i] = new[n, i] - old[o, i]
                candidate = _match_with_translation(
                    old, new, is_compatible, origin, shift, MATCH_RANGE_FRACTION
                )
                # One match holds by construction, and with few fruit a second can hold by chance.
                if (candidate >= 0).sum() >= max(
                    required_count, (matches >= 0).sum() + 2, min(4, len(old), len(new))
                ):
                    matches = candidate
    rows = np.flatnonzero(matches >= 0)
    displacements = np.zeros((2, 3))
    if len(rows) < max(MIN_LANDMARK_COUNT, 0.6 * required_count):
        return np.full(len(new), -1), displacements
    carried, values = transform_points(pose, old_points), np.empty(len(rows))
    for i in range(3):
        for k, row in enumerate(rows):
            values[k] = new[row, i] - old[matches[row], i]
            displacements[1, i] += (carried[matches[row], i] - old[matches[row], i]) / len(rows)
        # A clipped mean, since medians of fruit that sway out of phase do not sum to zero over a period.
        median = np.median(values)
        for value in values:
            displacements[0, i] += min(max(value, median - MAX_DEVIATION_M), median + MAX_DEVIATION_M) / len(
                rows
            )
    return matches, displacements


@kernel
def _measure_scale_changes(
    old_pose: np.ndarray, old_points: np.ndarray, pose: np.ndarray, points: np.ndarray, matches: np.ndarray
) -> np.ndarray:
    """Return `Keyframe.scale_changes` for the `matches` of `match_landmarks`."""
    rows, old = np.flatnonzero(matches >= 0), transform_points(old_pose, old_points)
    if not len(rows):
        return np.zeros(2)
    changes = np.empty((2, len(rows)))
    for k, row in enumerate(rows):
        old_squared_range = new_squared_range = 0.0
        for i in range(3):
            old_squared_range += (old[matches[row], i] - pose[i, 3]) ** 2
            new_squared_range += points[row, i] ** 2
        changes[0, k] = np.log(new_squared_range / old_squared_range) / 2
        changes[1, k] = np.log(points[row, 3] / old_points[matches[row], 3])
    return np.array([np.median(changes[0]), np.median(changes[1])])


def measure_range_jump(jump_frames: Iterable[Keyframe]) -> float:
    """Return the logarithmic jump of the measured ranges in `jump_frames`; 0 if odometry or the fruit jumped.

    A diameter is the range times an angle, so only an error of the range changes it in proportion.
    """
    range_change, diameter_change = np.sum([each.scale_changes for each in jump_frames], axis=0).tolist()
    is_range_error = abs(range_change) > MIN_RANGE_JUMP_FRACTION and diameter_change / range_change > 0.5
    return range_change if is_range_error else 0.0


@kernel
def _update_landmarks(
    old_pose: np.ndarray,
    old: np.ndarray,
    pose: np.ndarray,
    points: np.ndarray,
    matches: np.ndarray,
    drift: np.ndarray,
    first_id: int,
) -> np.ndarray:
    """Return `points` with their landmark ids, then the unmatched rows of `old`, predicted into `pose`."""
    landmarks, is_matched = np.zeros((len(points) + len(old), old.shape[1])), np.zeros(len(old), np.bool_)
    for row, match in enumerate(matches):
        for column in range(_ID):
            landmarks[row, column] = points[row, column]
        landmarks[row, _ID] = first_id + row
        if match >= 0:
            landmarks[row, _ID], is_matched[match] = old[match, _ID], True
    count, positions = len(points), transform_points(old_pose, old)
    for row in range(len(old)):
        if is_matched[row] or old[row, _MISS_COUNT] >= MAX_MISS_COUNT or matches.max() < 0:
            continue
        for i in range(3):
            for j in range(3):
                landmarks[count, i] += pose[j, i] * (positions[row, j] + drift[j] - pose[j, 3])
        for column in range(3, old.shape[1]):
            landmarks[count, column] = old[row, column] + (column == _MISS_COUNT)
        count += 1
    return landmarks[:count]


@kernel
def _correct_yaw(points: np.ndarray, yaw_per_baseline: float) -> None:
    for point in points:
        scale = 1 + yaw_per_baseline * (point[2] + point[0] ** 2 / point[2])
        for column in range(4):
            point[column] /= scale


class KeyframeWindow:
    """The newest keyframes of one camera."""

    def __init__(self) -> None:
        self.keyframes: deque[Keyframe] = deque(maxlen=MAX_KEYFRAME_COUNT)
        self.range_jump = 0.0
        """The `measure_range_jump` of a discontinuity that the newest keyframe confirmed."""
        self._landmarks = np.zeros((0, _MISS_COUNT + 1))
        """In the newest keyframe's camera frame: its points, then those that it missed."""
        self._next_id = 0
        self._pending_drift = [0.0] * 3
        """Of the previous frame since the newest keyframe."""
        self._mean_step_m = MIN_JUMP_M / JUMP_RATIO

    def add_frame(self, stamp_ns: int, pose: np.ndarray, points: np.ndarray) -> bool:
        """Take a frame's `Keyframe.points`, the most reliable first. Return whether it became a keyframe."""
        if len(points) < MIN_LANDMARK_COUNT:
            return False
        points, self.range_jump = points[:MAX_LANDMARK_COUNT], 0.0
        previous = self.keyframes[-1] if self.keyframes else None
        previous_pose, landmarks = (
            (previous.pose, self._landmarks) if previous else (pose, self._landmarks[:0])
        )
        matches, displacements = match_landmarks(previous_pose, landmarks, pose, points)
        drift, odometry_step = displacements.tolist()
        step_m, self._pending_drift = math.dist(drift, self._pending_drift), drift
        is_jump = step_m > max(MIN_JUMP_M, JUMP_RATIO * self._mean_step_m)
        self._mean_step_m += 0.2 * (min(step_m, 2 * self._mean_step_m + 0.002) - self._mean_step_m)
        follows_jump = previous is not None and previous.is_jump
        is_static = max(math.hypot(*drift), math.hypot(*odometry_step)) < KEYFRAME_DISTANCE_M
        if is_static and not (is_jump or follows_jump) and matches.max() >= 0:
            return False
        if follows_jump:
            jump_frames = list(takewhile(lambda each: each.is_jump, reversed(self.keyframes)))
            is_jump = JUMP_RATIO * step_m > max(math.hypot(*each.drift) for each in jump_frames)
            if not is_jump:  # odometry was corrected, or the stereo extrinsics changed
                self.range_jump = measure_range_jump(jump_frames)
                self.restart()
            elif stamp_ns - jump_frames[-1].stamp_ns > MAX_JUMP_DURATION_NS:  # it is a steady drift
                is_jump, self._mean_step_m = False, step_m
        scale_changes = _measure_scale_changes(previous_pose, landmarks, pose, points, matches)
        self._landmarks = _update_landmarks(
            previous_pose, landmarks, pose, points, matches, displacements[0], self._next_id
        )
        self._next_id, self._pending_drift = self._next_id + len(points), [0.0] * 3
        ids = self._landmarks[: len(points), _ID]
        self.keyframes.append(
            Keyframe(stamp_ns, pose, points, ids, displacements[0], displacements[1], scale_changes, is_jump)
        )
        return True

    def restart(self) -> None:
        """Keep only the newest keyframe."""
        while len(self.keyframes) > 1:
            self.keyframes.popleft()
        self.keyframes[0].is_jump = False

    def apply_yaw_change(self, change_rad: float, baseline_m: float) -> None:
        """Rescale the stored fruit to what they measure once the yaw correction grows by `change_rad`."""
        for points in (self._landmarks, *(keyframe.points for keyframe in self.keyframes)):
            _correct_yaw(points, change_rad / baseline_m)
        for old, new in pairwise(self.keyframes):
            new.drift = match_landmarks(old.pose, old.points, new.pose, new.points)[1][0]

    def accumulate_drift(self) -> Drift:
        """Return the drift over each span that ends at the newest keyframe."""
        keyframes = list(reversed(self.keyframes))
        steps = np.reshape([(each.drift, each.odometry_step) for each in keyframes[:-1]], (-1, 2, 3))
        age_s = np.array([keyframes[0].stamp_ns - each.stamp_ns for each in keyframes[1:]]) * 1e-9
        totals = steps.cumsum(axis=0)
        return Drift(totals[:, 0], totals[:, 1], age_s)
