"""Fuses observations into tracks, with a robust Kalman filter on each fruit's rest position."""

import numpy as np

from fruit_perception.util.compiled import kernel

RANDOM_WALK_M = 0.0005
"""Standard deviation of a rest position's drift in target_frame after one second."""
MAX_PROCESS_SIGMA_M = 0.01
SYSTEMATIC_VARIANCE_FRACTION = 0.7
"""The fraction of an observation's variance that repeats in later ones, which averaging cannot remove.
At 0.35, the 95% regions of fruit_net's fruit had 89% coverage in a simulated 10 mm sway."""
CORRELATED_VARIANCE_INFLATION = 2.0
"""The filter follows the slowest motion, so the innovations omit it. At 1, the 95% regions had 89%
coverage in a 10 mm sway."""
SETTLING_TIME_S = 1.0
"""The filter converges to a displaced fruit in about this time, which is slower than the fruit sways."""
MOTION_DEADBAND = 4.0
"""Motion variance up to this multiple of the observation variance is not added to the observation noise.
Adding it increased the error of stationary fruit by 0.2 mm."""
CHI_SQUARED_95 = 7.815
"""The squared Mahalanobis distance that contains 95% of a 3D normal distribution."""
AVERAGING_WINDOW = 30
"""In observations."""
APPEARANCE_SMOOTHING = 0.3
"""The weight of a new observation in the moving averages of the view-dependent fields."""


@kernel
def compute_mahalanobis_product(covariance: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """Return `a @ inv(covariance) @ b` for a symmetric (3, 3) `covariance`, by cofactor expansion."""
    total = determinant = 0.0
    for i in range(3):
        i1, i2 = (i + 1) % 3, (i + 2) % 3
        for j in range(3):
            j1, j2 = (j + 1) % 3, (j + 2) % 3
            cofactor = covariance[i1, j1] * covariance[i2, j2] - covariance[i1, j2] * covariance[i2, j1]
            total += a[i] * cofactor * b[j]
            determinant += covariance[i, j] * cofactor / 3
    return total / determinant


@kernel
def fuse_observations(table: np.ndarray, rows: np.ndarray, observations: np.ndarray) -> None:
    """Update each track `table[rows[n]]` in place with `observations[n]`. Negative `rows` are skipped.

    An observation from a camera with more latency may be older than its track. It is then fused with no
    process noise for elapsed time, and does not replace the track's newest observation.
    """
    prior, innovation_covariance, innovation = np.empty((3, 3)), np.empty((3, 3)), np.empty(3)
    for n in range(len(observations)):
        if rows[n] < 0:
            continue
        track, observation = table[rows[n]], observations[n]
        elapsed_s = max(observation["stamp_ns"] - track["stamp_ns"], 0) * 1e-9
        rate = 1 / min(track["observation_count"] + 1, AVERAGING_WINDOW)
        for i in range(3):
            innovation[i] = observation["position"][i] - track["position"][i]
            lag_product = innovation[i] * (track["last_position"][i] - track["position"][i])
            track["correlated_variance"][i] += rate * (lag_product - track["correlated_variance"][i])
            for j in range(3):
                prior[i, j] = track["covariance"][i, j]
                innovation_covariance[i, j] = prior[i, j] + observation["covariance"][i, j]
            motion_variance = max(track["motion_variance"][i], 0.0)
            excess_variance = innovation[i] ** 2 - innovation_covariance[i, i]
            track["motion_variance"][i] += rate * (excess_variance - track["motion_variance"][i])
            process_noise = (
                RANDOM_WALK_M**2 * elapsed_s + motion_variance * (elapsed_s / SETTLING_TIME_S) ** 2
            )
            process_noise = min(process_noise, MAX_PROCESS_SIGMA_M**2)
            # Newly detected motion affected the earlier observations too, so their weight is reduced.
            process_noise += (
                max(track["motion_variance"][i] - motion_variance, 0.0) / track["observation_count"]
            )
            prior[i, i] += process_noise
            sway_variance = max(motion_variance - MOTION_DEADBAND * observation["covariance"][i, i], 1e-10)
            innovation_covariance[i, i] += process_noise + sway_variance

        # Outliers are down-weighted, so that one wrong stereo match cannot displace a track.
        squared_distance = compute_mahalanobis_product(innovation_covariance, innovation, innovation)
        inlier_weight = CHI_SQUARED_95 / max(squared_distance, CHI_SQUARED_95)
        for i in range(3):
            correction = compute_mahalanobis_product(innovation_covariance, prior[i], innovation)
            track["position"][i] += inlier_weight * correction
            for j in range(3):
                reduction = compute_mahalanobis_product(innovation_covariance, prior[i], prior[j])
                track["covariance"][i, j] = prior[i, j] - inlier_weight * reduction
        _average_attributes(track, observation, inlier_weight)

        track["observation_count"] += 1
        track["miss_count"], track["free_space_count"], track["is_position_invalid"] = 0, 0, 0
        if observation["stamp_ns"] >= track["stamp_ns"]:
            track["stamp_ns"], track["camera_index"] = observation["stamp_ns"], observation["camera_index"]
            for i in range(4):
                track["box"][i] = observation["box"][i]
            for i in range(3):
                track["last_position"][i] = observation["position"][i]


@kernel
def _average_attributes(track: np.void, observation: np.void, inlier_weight: float) -> None:
    """Update the shape by inverse-variance weighting, and the view-dependent fields by a moving average."""
    track["weight"] = (1 - 1 / AVERAGING_WINDOW) * track["weight"] + inlier_weight * observation["weight"]
    gain = inlier_weight * observation["weight"] / track["weight"]
    axis_dot_product = 0.0
    for i in range(3):
        axis_dot_product += track["axis"][i] * observation["axis"][i]
    for i in range(3):
        aligned_axis = track["axis"][i] if axis_dot_product >= 0 else -track["axis"][i]
        track["axis"][i] = aligned_axis + gain * (observation["axis"][i] - aligned_axis)
        direction_change = observation["view_direction"][i] - track["view_direction"][i]
        track["view_direction"][i] += APPEARANCE_SMOOTHING * direction_change
        track["colour"][i] += APPEARANCE_SMOOTHING * (observation["colour"][i] - track["colour"][i])
        for j in range(3):
            covariance_change = observation["covariance"][i, j] - track["observation_covariance"][i, j]
            track["observation_covariance"][i, j] += gain * covariance_change
    track["diameter"] += gain * (observation["diameter"] - track["diameter"])
    track["length"] += gain * (observation["length"] - track["length"])
    track["visible"] += APPEARANCE_SMOOTHING * (observation["visible"] - track["visible"])
    track["ripeness"] += APPEARANCE_SMOOTHING * (observation["ripeness"] - track["ripeness"])
    track["score"] += APPEARANCE_SMOOTHING * (observation["score"] - track["score"])


def compute_total_covariances(tracks: np.ndarray) -> np.ndarray:
    """Return the (N, 3, 3) covariances of the current positions, including systematic error and sway."""
    sway = CORRELATED_VARIANCE_INFLATION * np.maximum(tracks["correlated_variance"], 0)[:, None] * np.eye(3)
    systematic = SYSTEMATIC_VARIANCE_FRACTION * tracks["observation_covariance"]
    return (1 - SYSTEMATIC_VARIANCE_FRACTION) * tracks["covariance"] + systematic + sway


def is_outlier(offsets: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return (N,) bool: whether each of (N, 3) `offsets` is outside the 95% region of its covariance."""
    whitened = np.linalg.solve(covariances + 1e-12 * np.eye(3), offsets[..., None])[..., 0]
    return (offsets * whitened).sum(axis=1) > CHI_SQUARED_95


def is_displaced(tracks: np.ndarray, min_distance_m: float) -> np.ndarray:
    """Return (N,) bool: whether the newest observation is an outlier over `min_distance_m` from its track."""
    offsets = tracks["last_position"] - tracks["position"]
    is_far = np.linalg.norm(offsets, axis=1) > min_distance_m
    return is_far & is_outlier(offsets, tracks["observation_covariance"])
