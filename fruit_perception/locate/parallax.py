"""Finds detections that stay fixed in the image while the scene moves: lens flare, or dirt on the lens."""

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.util.compiled import kernel

KEYFRAME_COUNT, MAX_KEYFRAME_DETECTIONS = 24, 64
KEYFRAME_SPACING_M = 0.015
"""A keyframe needs this camera translation, so a standing robot keeps its keyframes."""
FIXED_TOLERANCE, SIZE_TOLERANCE = 0.15, 0.2
"""In radii: how far the centre and the radius of a flare's ellipse vary between frames."""
MATCH_TOLERANCE = 0.4
"""In radii: how far a fruit may be from its reprojection into a keyframe. Less motion than twice this is
not evaluated."""


class ParallaxCheck:
    """Compares the detections of one camera with those of its recent keyframes."""

    def __init__(self) -> None:
        self._poses = np.zeros((KEYFRAME_COUNT, 4, 4))
        self._circles = np.zeros((KEYFRAME_COUNT, MAX_KEYFRAME_DETECTIONS, 3))
        self._counts = np.zeros(KEYFRAME_COUNT, np.int64)
        self._newest_index = 0

    def find_fixed_detections(self, frame: Frame, ellipses: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return (N,) bool: which (N, 5) `ellipses` show no parallax. Also record `frame` as a keyframe.

        `positions` is (N, 3) in `frame.frame_id`, NaN if unknown. A keyframe counts only if most detections
        moved as the pose predicts, so a frozen image or wrong odometry is left to the consistency monitor.
        """
        pose, keyframes = np.array(frame.pose, float, order="C"), (self._poses, self._circles, self._counts)
        is_fixed = _find_fixed(*keyframes, np.array(frame.camera, float), ellipses, positions)
        self._newest_index = _add_keyframe(*keyframes, self._newest_index, pose, ellipses)
        return is_fixed


@kernel
def _add_keyframe(
    poses: np.ndarray,
    circles: np.ndarray,
    counts: np.ndarray,
    index: int,
    pose: np.ndarray,
    ellipses: np.ndarray,
) -> int:
    """Add a keyframe after the one at `index` if the camera has moved enough. Return the newest index."""
    squared_distance = 0.0
    for i in range(3):
        squared_distance += (pose[i, 3] - poses[index, i, 3]) ** 2
    if counts[index] and squared_distance < KEYFRAME_SPACING_M**2:
        return index
    index = (index + 1) % len(poses)
    counts[index] = min(len(ellipses), circles.shape[1])
    for i in range(16):
        poses[index, i // 4, i % 4] = pose[i // 4, i % 4]
    for n in range(counts[index]):
        circles[index, n, 0], circles[index, n, 1] = ellipses[n, 0], ellipses[n, 1]
        circles[index, n, 2] = ellipses[n, 3]
    return index


@kernel
def _find_circle(circles: np.ndarray, x: float, y: float, tolerance_px: float) -> int:
    """Return the index of one of (M, 3) `circles` whose centre is within `tolerance_px` of (x, y), or -1."""
    for index in range(len(circles)):
        if (circles[index, 0] - x) ** 2 + (circles[index, 1] - y) ** 2 < tolerance_px**2:
            return index
    return -1


@kernel
def _find_fixed(
    poses: np.ndarray,
    circles: np.ndarray,
    counts: np.ndarray,
    camera: np.ndarray,
    ellipses: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    """Return (N,) bool: whether more keyframes have a detection at its pixel than at its reprojection."""
    votes, is_candidate = np.zeros(len(ellipses), np.int64), np.zeros(len(ellipses), np.bool_)
    point = np.empty(3)
    for k in range(len(poses)):
        keyframe_circles, moved_count, candidate_count = circles[k, : counts[k]], 0, 0
        for n in range(len(ellipses)):
            x, y, radius = ellipses[n, 0], ellipses[n, 1], ellipses[n, 3]
            is_candidate[n] = False
            for i in range(3):
                point[i] = 0
                for j in range(3):
                    point[i] += poses[k, j, i] * (positions[n, j] - poses[k, j, 3])
            u, v = camera[0] * point[0] / point[2] + camera[2], camera[1] * point[1] / point[2] + camera[3]
            if not (point[2] > 0 and (u - x) ** 2 + (v - y) ** 2 > (2 * MATCH_TOLERANCE * radius) ** 2):
                continue
            if _find_circle(keyframe_circles, u, v, MATCH_TOLERANCE * radius) >= 0:
                moved_count += 1
                votes[n] -= 1
                continue
            match = _find_circle(keyframe_circles, x, y, FIXED_TOLERANCE * radius)
            if match >= 0:
                is_candidate[n] = abs(keyframe_circles[match, 2] - radius) < SIZE_TOLERANCE * radius
                candidate_count += 1
        if moved_count > candidate_count:
            for n in range(len(ellipses)):
                votes[n] += is_candidate[n]
    return votes > 0
