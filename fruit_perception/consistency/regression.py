"""Fits calibration errors to the drift of the landmarks, by robust linear least squares.

The parameters are the corrections that would make every landmark static.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fruit_perception.consistency.keyframes import Keyframe, transform_points
from fruit_perception.util.compiled import kernel

YAW = 0
"""The right camera's rotation about its y axis, in radians. Positive lowers the disparity."""
SCALE = 1
"""The fraction by which the measured range exceeds the range from motion parallax."""
CLOCK = 2
"""The seconds to add to an image's stamp, to get its time on odometry's clock."""
SKEW = 3
"""The seconds by which the right image is exposed after the left."""
HAND_EYE = slice(4, 7)
"""The rotation vector, in the camera frame, to apply to the camera's transform. Radians."""
PARAMETER_COUNT = 7
INDEPENDENT_OBSERVATION_COUNT = 3
"""Of one landmark. The errors of its other observations repeat those."""
COMMON_DRIFT_RATIO = 2.0
"""Wind and odometry noise move all fruit together. Their drift over a window is taken as this many times
the residual."""
MIN_RESIDUAL_M = 0.001


class MotionFit(NamedTuple):
    """The likelihood of the parameters, in information form."""

    information: np.ndarray
    """(7, 7)"""
    gradient: np.ndarray
    """(7,) `information` times the least-squares solution."""
    baseline_m: float
    """How far the camera moved while it saw a typical landmark."""
    residual_m: float
    """The root-mean-square residual on one axis."""


@kernel
def compute_jacobians(
    pose: np.ndarray, twist: np.ndarray, points: np.ndarray, inverse_baseline: float
) -> np.ndarray:
    """Return (N, 3, 7): the derivative of each point's position in the target frame by each parameter.

    `twist` is the camera's linear and angular velocity in the target frame. `inverse_baseline` is 0 for
    a depth camera.
    """
    jacobians = np.empty((len(points), 3, PARAMETER_COUNT))
    positions = transform_points(pose, points)
    for row in range(len(points)):
        x, z = points[row, 0], points[row, 2]
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            ray = positions[row, i] - pose[i, 3]
            jacobians[row, i, YAW] = -ray * (z + x * x / z) * inverse_baseline
            jacobians[row, i, SCALE] = -ray
            rotation = twist[3 + j] * (positions[row, k] - pose[k, 3]) - twist[3 + k] * (
                positions[row, j] - pose[j, 3]
            )
            jacobians[row, i, CLOCK] = twist[i] + rotation
            for axis in range(3):
                b, c = (axis + 1) % 3, (axis + 2) % 3
                jacobians[row, i, 4 + axis] = pose[i, c] * points[row, b] - pose[i, b] * points[row, c]
        flow = 0.0  # the point's horizontal speed in the image, times z
        for i in range(3):
            flow -= (pose[i, 0] - x / z * pose[i, 2]) * jacobians[row, i, CLOCK]
        for i in range(3):
            jacobians[row, i, SKEW] = jacobians[row, i, SCALE] * flow * inverse_baseline
    return jacobians


@kernel
def compute_twist(before: np.ndarray, after: np.ndarray, duration_s: float) -> np.ndarray:
    """Return the (6,) velocity between two nearby poses, in the target frame."""
    twist = np.zeros(6)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        twist[i] = (after[i, 3] - before[i, 3]) / max(duration_s, 1e-6)
        for m in range(3):
            twist[3 + i] += (after[k, m] * before[j, m] - after[j, m] * before[k, m]) / max(
                2 * duration_s, 1e-6
            )
    return twist


@kernel
def _build_centred_rows(
    poses: np.ndarray,
    times_s: np.ndarray,
    ends: np.ndarray,
    points: np.ndarray,
    landmarks: np.ndarray,
    inverse_baseline: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3, 8) Jacobians and positions less their landmark's mean, and each landmark's count."""
    rows = np.empty((len(points), 3, PARAMETER_COUNT + 1))
    sums = np.zeros((landmarks.max() + 1, 3, PARAMETER_COUNT + 1))
    counts = np.zeros(len(sums))
    for frame, end in enumerate(ends):
        start, before, after = (
            ends[frame - 1] if frame else 0,
            max(frame - 1, 0),
            min(frame + 1, len(ends) - 1),
        )
        twist = compute_twist(poses[before], poses[after], times_s[after] - times_s[before])
        jacobians = compute_jacobians(poses[frame], twist, points[start:end], inverse_baseline)
        positions = transform_points(poses[frame], points[start:end])
        for row in range(start, end):
            counts[landmarks[row]] += 1
            for i in range(3):
                for a in range(PARAMETER_COUNT + 1):
                    value = jacobians[row - start, i, a] if a < PARAMETER_COUNT else positions[row - start, i]
                    rows[row, i, a] = value
                    sums[landmarks[row], i, a] += value
    for row, landmark in enumerate(landmarks):
        for i in range(3):
            for a in range(PARAMETER_COUNT + 1):
                rows[row, i, a] -= sums[landmark, i, a] / counts[landmark]
    return rows, counts[landmarks]


def fit_motion(keyframes: Sequence[Keyframe], inverse_baseline: float) -> MotionFit | None:
    """Return the likelihood that the `keyframes` give, or None if no landmark is in three of them."""
    points = np.concatenate([each.points for each in keyframes])
    landmarks = np.unique(np.concatenate([each.landmark_ids for each in keyframes]), return_inverse=True)[1]
    rows, counts = _build_centred_rows(
        np.array([each.pose for each in keyframes]),
        np.array([each.stamp_ns - keyframes[0].stamp_ns for each in keyframes]) * 1e-9,
        np.cumsum([len(each.points) for each in keyframes]),
        points,
        landmarks,
        inverse_baseline,
    )
    is_used = counts >= INDEPENDENT_OBSERVATION_COUNT
    if not is_used.any():
        return None
    rows, variances = rows[is_used].reshape(-1, PARAMETER_COUNT + 1), points[is_used, 4]
    prior_weights = INDEPENDENT_OBSERVATION_COUNT / counts[is_used] * np.median(variances) / variances
    weights, regularizer = prior_weights, 1e-7 * np.eye(PARAMETER_COUNT)
    for _ in range(2):
        normal = (rows.T * np.repeat(weights, 3)) @ rows
        solution = -np.linalg.solve(normal[:-1, :-1] + regularizer, normal[:-1, -1])
        squared = ((rows @ np.append(solution, 1)) ** 2).reshape(-1, 3).mean(axis=1)
        variance = max(1.27 * np.median(squared), MIN_RESIDUAL_M**2)  # 1.27: mean over median, for 3 axes
        weights = prior_weights / (1 + squared / (6 * variance))
    normal = (rows.T * np.repeat(weights, 3)) @ rows
    # The range over which each regressor varies, if it varies uniformly.
    spans = np.sqrt(12 * np.diag(normal)[:-1] / weights.sum()) + 1e-6
    common_noise = np.diag(variance * (COMMON_DRIFT_RATIO / spans) ** 2)
    information, gradient = normal[:-1, :-1] / variance, -normal[:-1, -1] / variance
    attenuation = np.linalg.inv(np.eye(PARAMETER_COUNT) + information @ common_noise)
    return MotionFit(attenuation @ information, attenuation @ gradient, spans[SCALE], variance**0.5)
