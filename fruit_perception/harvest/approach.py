"""Plans a straight, collision-free approach to a fruit, and the gripper's poses on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fruit_perception.harvest.corridor import RADIUS_FACTORS, TargetView, measure_clearances
from fruit_perception.harvest.settings import HarvestSettings
from fruit_perception.harvest.tracks import compute_capsule_axes, compute_surface_distances

DOWN = np.array([0.0, 0.0, -1.0])

SUFFICIENT_CLEARANCE_FACTOR = 1.45
"""With this multiple of approach_clearance, a direction is not compared with the less preferred ones."""

# Candidate approach directions around the view direction, in order of preference. Beyond 45°, a corridor
# is mostly hidden behind the surrounding foliage.
_POLAR_ANGLES, _AZIMUTHS = np.radians(
    [(0, 0)]
    + [(polar, azimuth) for polar in (15, 30, 45) for azimuth in (0, 180, 45, 135, 225, 315, 90, 270)]
).T
_DIRECTIONS = np.column_stack(
    [
        np.sin(_POLAR_ANGLES) * np.cos(_AZIMUTHS),
        np.sin(_POLAR_ANGLES) * np.sin(_AZIMUTHS),
        np.cos(_POLAR_ANGLES),
    ]
)
_XZ_PLANE_DIRECTIONS = _DIRECTIONS[np.abs(_DIRECTIONS[:, 1]) < 1e-9]


@dataclass(frozen=True, eq=False)
class Box:
    """An oriented keep-out volume, such as the bin or the gripper."""

    pose: np.ndarray
    """(4, 4) transform from the box's frame, whose origin is its centre, to target_frame."""
    size: np.ndarray
    """(3,) full side lengths, in metres."""

    def compute_distance(self, points: np.ndarray) -> np.ndarray:
        """Return the distance in metres from each of (..., 3) `points` to the box; 0 inside it."""
        local_points = (points - self.pose[:3, 3]) @ self.pose[:3, :3]
        return np.linalg.norm(np.maximum(np.abs(local_points) - np.asarray(self.size) / 2, 0), axis=-1)


class Approach(NamedTuple):
    """A straight path to a fruit's centre."""

    direction: np.ndarray
    """(3,) unit vector toward the fruit."""
    clearance: float
    """The free radius around the path, in metres."""


def is_intersecting(tracks: np.ndarray, box: Box) -> np.ndarray:
    """Return (N,) bool: whether any part of each fruit in `tracks` lies in `box`."""
    axes, half_lengths = compute_capsule_axes(tracks)
    axis_points = tracks["position"] + np.linspace(-1, 1, 9)[:, None, None] * half_lengths[:, None] * axes
    return box.compute_distance(axis_points).min(axis=0) < tracks["diameter"] / 2


def _create_basis(z: np.ndarray, y_reference: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation whose z axis is along `z` and whose y axis is closest to `y_reference`."""
    x = np.cross(y_reference, z)
    if np.linalg.norm(x) < 1e-6:
        x = np.cross(np.eye(3)[np.abs(z).argmin()], z)
    x, z = x / np.linalg.norm(x), z / np.linalg.norm(z)
    return np.column_stack([x, np.cross(z, x), z])


def compute_known_clearances(
    track: np.ndarray,
    directions: np.ndarray,
    other_tracks: np.ndarray,
    keep_out: Sequence[Box],
    settings: HarvestSettings,
) -> np.ndarray:
    """Return the (D,) distances in metres from each path to `other_tracks` and the `keep_out` boxes.

    The result is at most twice `approach_clearance`, and 0 for a path that passes below `min_height`.
    """
    centre, length = track["position"], settings.approach_distance
    max_clearance = RADIUS_FACTORS[-1] * settings.approach_clearance
    standoffs = track["diameter"] / 2 + np.linspace(
        0, length, 2 + int(2 * length / settings.approach_clearance)
    )
    paths = centre - directions[:, None] * standoffs[:, None]
    distances = np.linalg.norm(other_tracks["position"] - centre, axis=1)
    neighbours = other_tracks[distances < standoffs[-1] + max_clearance + other_tracks["length"] / 2]
    clearances = compute_surface_distances(paths[..., None, :] - neighbours["position"], neighbours)
    clearances = clearances.min(axis=-1, initial=max_clearance)
    for box in keep_out:
        clearances = np.minimum(clearances, box.compute_distance(paths))
    return (clearances * (paths[..., 2] >= settings.min_height)).min(axis=1)


def plan_approach(
    track: np.ndarray,
    other_tracks: np.ndarray,
    keep_out: Sequence[Box],
    views: Sequence[TargetView],
    settings: HarvestSettings,
) -> Approach | None:
    """Return a clear approach to `track`, or None if every direction is blocked or unobserved in `views`.

    An elongated fruit is approached perpendicular to its long axis.
    """
    axis, _ = compute_capsule_axes(track)
    if axis.any():
        perpendicular = _create_basis(-axis, track["view_direction"])[:, 1]
        directions = _XZ_PLANE_DIRECTIONS @ _create_basis(perpendicular, -axis).T
    else:
        directions = _DIRECTIONS @ _create_basis(track["view_direction"], DOWN).T
    clearances = compute_known_clearances(track, directions, other_tracks, keep_out, settings)
    candidates = np.flatnonzero(clearances >= settings.approach_clearance)
    # The first candidate alone needs the depth of a much smaller window.
    for indices in (candidates[:1], candidates[1:]):
        if len(indices) and settings.check_obstacles:
            measured = measure_clearances(track, views, directions[indices], settings)
            clearances[indices] = np.minimum(clearances[indices], measured)
        if (clearances[indices] >= SUFFICIENT_CLEARANCE_FACTOR * settings.approach_clearance).any():
            break
    scores = np.minimum(clearances / settings.approach_clearance, SUFFICIENT_CLEARANCE_FACTOR)
    best = scores.argmax()
    return Approach(directions[best], float(clearances[best])) if scores[best] >= 1 else None


def compute_gripper_poses(
    track: np.ndarray, direction: np.ndarray, approach_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (4, 4) grasp and pre-grasp poses for an approach to `track` along `direction`.

    z points along the approach and y down, or along an elongated fruit, so the fingers close along x.
    """
    axis, _ = compute_capsule_axes(track)
    grasp = np.eye(4)
    grasp[:3] = np.column_stack([_create_basis(direction, -axis if axis.any() else DOWN), track["position"]])
    pre_grasp = grasp.copy()
    pre_grasp[:3, 3] -= (track["diameter"] / 2 + approach_distance) * direction
    return grasp, pre_grasp
