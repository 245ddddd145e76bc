"""The point cloud of a frame without its fruit, for a motion planner's occupancy map."""

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.harvest.corridor import SURFACE_MARGIN_M
from fruit_perception.harvest.dense_depth import compute_depth_patch
from fruit_perception.harvest.tracks import compute_surface_distances

VOXEL_SIZE_M = 0.01
FOCUS_DEPTH_M = 0.6


def compute_obstacle_points(
    frame: Frame, tracks: np.ndarray, max_range: float, avoid_leaves: bool
) -> np.ndarray:
    """Return (N, 3) points in `frame.frame_id`, one for each occupied voxel within `max_range` metres.

    The points on `tracks` are removed, and those on leaves unless `avoid_leaves` is set.
    """
    height, width = frame.image.shape[:2]
    patch = compute_depth_patch(frame, (0, 0, width, height), FOCUS_DEPTH_M, VOXEL_SIZE_M / 3)
    is_obstacle = (patch.depth <= max_range) & (avoid_leaves | ~patch.find_leaves())
    points = patch.compute_points()[is_obstacle] @ frame.pose[:3, :3].T
    # Voxel indices relative to the camera fit in 21 bits each.
    keys = (np.floor(points / VOXEL_SIZE_M).astype(np.int64) + 2**20) @ np.array([1, 2**21, 2**42])
    points = points[np.unique(keys, return_index=True)[1]] + frame.pose[:3, 3]
    for track in tracks:
        points = points[compute_surface_distances(points - track["position"], track) > 2 * SURFACE_MARGIN_M]
    return points
