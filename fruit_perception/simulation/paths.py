"""Camera trajectories. A pose is the (4, 4) transform from the optical frame to the world frame."""

import numpy as np

from fruit_perception.simulation.orchard import CAMERA_HEIGHT_M
from fruit_perception.simulation.primitives import normalize_vectors


def looking_at(eye: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the pose, with zero roll, of a camera at the (3,) position `eye` that points at `target`."""
    forward = normalize_vectors(np.asarray(target, float) - eye)
    right = normalize_vectors(np.cross(forward, (0, 0, 1)))
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    return pose


def in_lane(x: float = 0.0) -> np.ndarray:
    """Return the pose of a camera in the lane that faces the row, `x` metres along it."""
    return looking_at(np.array([x, 0, CAMERA_HEIGHT_M]), np.array([x, 1, CAMERA_HEIGHT_M]))


def along_row(frames: int, speed: float = 0.2, rate: float = 30.0) -> list[np.ndarray]:
    """Return `frames` poses along the lane from x = 0, at `speed` m/s and `rate` Hz."""
    return [in_lane(speed * frame / rate) for frame in range(frames)]


def approach(target: np.ndarray, frames: int, start: float = 1.0, end: float = 0.15) -> list[np.ndarray]:
    """Return `frames` poses from `start` to `end` metres before the (3,) `target`, in geometric steps.

    The target is midway between the two cameras of the default rig, so that both keep it in view.
    """
    positions = [target - (0.03, depth, 0) for depth in np.geomspace(start, end, frames)]
    return [looking_at(position, position + np.array([0, 1, 0])) for position in positions]


def add_odometry_noise(pose: np.ndarray, seconds: float, sigma_m: float, seed: int = 0) -> np.ndarray:
    """Return `pose` with a smooth position error at time `seconds`.

    The error is a sum of sinusoids, with the standard deviation `sigma_m` on each axis.
    """
    frequencies_hz = np.geomspace(0.03, 2.0, 8)
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, (3, len(frequencies_hz)))
    noisy_pose = pose.copy()
    noisy_pose[:3, 3] += (
        sigma_m
        * np.sqrt(2 / len(frequencies_hz))
        * np.sin(2 * np.pi * frequencies_hz * seconds + phase).sum(axis=1)
    )
    return noisy_pose
