"""Detects a gross disagreement between the motion in the image and odometry, within a few frames."""

import numpy as np

from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.consistency.keyframes import KeyframeWindow

MAX_DRIFT_FRACTION = 0.3
"""Of the motion. A smaller drift is left to the calibration fit."""
RECOVERY_DISTANCE_M = 0.08
RECENT_S = 1.0
MAX_BRANCH_DISPLACEMENT_M = 0.25
"""A branch may stay this far from where it was before a pick."""
MIN_SLIP_COSINE = 0.97
"""Between the drift and the motion. Wheel slip acts along the path, and a turned camera across it."""


class MotionCheck:
    """Holds a fault until the robot has moved consistently again. Fruit may sway by `max_sway_m`."""

    def __init__(self, max_sway_m: float) -> None:
        self._max_sway_m = max_sway_m
        self.reset()

    def reset(self) -> None:
        """Clear the fault and the history."""
        self.fault: ConsistencyFault | None = None
        self.distance_m = 0.0
        """The drift that raised `fault`."""
        self.recent_drift = np.zeros(3)
        """The largest drift over any span within the last RECENT_S."""
        self._unexplained = np.zeros(3)
        self._moved_ns, self._rest_pose = 0, np.eye(4)
        self._is_slip = self._has_odometry_moved = False

    def update_rest_state(self, stamp_ns: int, pose: np.ndarray, is_verified: bool) -> bool:
        """Return whether neither odometry nor the image has shown more than sway for RECENT_S.

        If so, clear a fault that has no effect at rest. `is_verified` says that the rig was once consistent.
        """
        if np.abs(pose - self._rest_pose).max() > self._max_sway_m:
            self._moved_ns, self._rest_pose, self._has_odometry_moved = stamp_ns, pose, True
        if stamp_ns - self._moved_ns <= RECENT_S * 1e9:
            return False
        if self.fault is ConsistencyFault.ODOMETRY_STATIC:
            if self._has_odometry_moved or np.linalg.norm(self._unexplained) < MAX_BRANCH_DISPLACEMENT_M:
                self.fault = None
        elif self.fault is ConsistencyFault.TARGET_FRAME_MOVES or (is_verified and self._is_slip):
            self.fault = None
        return True

    def update(self, window: KeyframeWindow, is_pose_static: bool) -> None:
        """Process the newest keyframe of `window`. On a fault, `window` is restarted."""
        newest, (drift, odometry, age_s) = window.keyframes[-1], window.accumulate_drift()
        if not len(drift):
            self.recent_drift, self._moved_ns = np.zeros(3), newest.stamp_ns
            return
        drift_m, odometry_m, image_m = np.linalg.norm([drift, odometry, odometry - drift], axis=2)
        recent = slice(max(1, np.searchsorted(age_s, RECENT_S)))
        self.recent_drift = drift[drift_m[recent].argmax()]
        if max(drift_m[recent].max(), odometry_m[recent].max()) > self._max_sway_m:
            self._moved_ns = newest.stamp_ns
        self._unexplained = self._unexplained + newest.drift
        if newest.is_jump:  # the next keyframe distinguishes an odometry correction from a fault
            return
        max_drift_m = np.maximum(2 * self._max_sway_m, MAX_DRIFT_FRACTION * np.maximum(odometry_m, image_m))
        if (drift_m > max_drift_m).any():
            span = int(np.argmax(drift_m > max_drift_m))
            if self.fault is None:
                self._unexplained = drift[span]
            self.fault = _classify_mismatch(odometry_m[span], image_m[span], is_pose_static)
            self.distance_m = float(drift_m[span])
            self._is_slip = (
                abs(drift[span] @ odometry[span]) > MIN_SLIP_COSINE * drift_m[span] * odometry_m[span]
            )
            self._has_odometry_moved = False
            window.restart()
        elif ((odometry_m > RECOVERY_DISTANCE_M) & (drift_m < 0.7 * MAX_DRIFT_FRACTION * odometry_m)).any():
            self.fault = None


def _classify_mismatch(odometry_m: float, image_m: float, is_pose_static: bool) -> ConsistencyFault:
    if is_pose_static:
        return ConsistencyFault.TARGET_FRAME_MOVES
    if odometry_m < MAX_DRIFT_FRACTION * image_m:
        return ConsistencyFault.ODOMETRY_STATIC
    return (
        ConsistencyFault.IMAGE_STATIC
        if image_m < MAX_DRIFT_FRACTION * odometry_m
        else ConsistencyFault.MOTION_MISMATCH
    )
