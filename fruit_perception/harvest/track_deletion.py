"""Decides from depth probes whether an unobserved fruit was removed or is only occluded."""

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.locate.depth_probe import probe_depth
from fruit_perception.locate.settings import LocateSettings

PROBE_PERIOD_NS = 200_000_000
"""Each camera probes once per period, since probing costs more than the rest of tracking."""
MAX_PROBES_PER_PERIOD = 6
GOLDEN_ANGLE_RAD = 2.4
DELETION_FREE_SPACE_COUNT = 3
"""Free-space measurements, with no observation between them, that delete a track."""
MAX_SHORT_TRACK_OBSERVATIONS, SHORT_TRACK_DELETION_MISSES = 6, 150
"""A track with so few observations is deleted after that many misses, or false positives would accumulate."""


def probe_tracks(
    tracks: np.ndarray, is_missed: np.ndarray, frame: Frame, ranges: LocateSettings, period_index: int
) -> None:
    """Update `miss_count` and `free_space_count` of the (N,) `tracks` that `frame` has no observation of.

    Both count only where the track is in view and (N,) `is_missed` is true. Free space is counted where
    the measured depth is beyond the centre, so occlusion, darkness and a failed detection never count.
    The tracks are probed round-robin as `period_index` increases.
    """
    points = (tracks["position"] - frame.pose[:3, 3]) @ frame.pose[:3, :3]
    depths = points[:, 2].copy()
    points[:, 2] = np.maximum(depths, ranges.min_range)
    pixels, radii = frame.camera.project(points), tracks["diameter"] / 2
    radii_px = frame.camera.fx * radii / points[:, 2]
    border_distances = np.minimum(pixels, frame.image.shape[1::-1] - pixels).min(axis=1)
    is_in_view = (depths >= ranges.min_range) & (depths <= ranges.max_range) & (border_distances > radii_px)
    tracks["miss_count"] += is_in_view & is_missed
    if not is_in_view.any():
        return

    probed = np.roll(np.flatnonzero(is_in_view), -period_index * MAX_PROBES_PER_PERIOD)[
        :MAX_PROBES_PER_PERIOD
    ]
    # The probe's position varies, since a fixed one had no valid depth behind 45% of removed fruit.
    angle = GOLDEN_ANGLE_RAD * (period_index % 1000)
    offsets = 0.2 * (period_index % 3) * radii_px[probed, None] * (np.cos(angle), np.sin(angle))
    measured_depths = probe_depth(frame, pixels[probed] + offsets, 0.3 * radii_px[probed], ranges)
    tolerances = 2 * np.sqrt(np.einsum("nii->n", tracks["observation_covariance"][probed]))
    tracks["free_space_count"][probed] += is_missed[probed] & (measured_depths > depths[probed] + tolerances)
    is_on_surface = np.abs(measured_depths - (depths[probed] - radii[probed])) < radii[probed] / 2
    tracks["free_space_count"][probed[is_on_surface]] = 0


def is_occluded(track: np.ndarray, frame: Frame, ranges: LocateSettings) -> bool:
    """Return whether `frame` measures a surface in front of `track`."""
    point = (track["position"] - frame.pose[:3, 3]) @ frame.pose[:3, :3]
    if point[2] < ranges.min_range or not is_in_image(track["position"][None], frame)[0]:
        return False
    radius_px = 0.15 * frame.camera.fx * track["diameter"] / point[2]
    depths = probe_depth(frame, frame.camera.project(point[None]), np.array([radius_px]), ranges)
    return bool(depths[0] < point[2] - track["diameter"])


def is_in_image(positions: np.ndarray, frame: Frame) -> np.ndarray:
    """Return (N,) bool: whether each of the (N, 3) `positions` projects into the image of `frame`."""
    points = (positions - frame.pose[:3, 3]) @ frame.pose[:3, :3]
    points[:, 2] = np.maximum(points[:, 2], 1e-9)
    pixels = frame.camera.project(points)
    return ((pixels >= 0) & (pixels < frame.image.shape[1::-1])).all(axis=1)


def is_removed(tracks: np.ndarray) -> np.ndarray:
    """Return (N,) bool: whether each confirmed track's fruit was removed or was a false positive."""
    is_short = tracks["observation_count"] <= MAX_SHORT_TRACK_OBSERVATIONS
    is_false_positive = is_short & (tracks["miss_count"] >= SHORT_TRACK_DELETION_MISSES)
    return is_false_positive | (tracks["free_space_count"] >= DELETION_FREE_SPACE_COUNT)
