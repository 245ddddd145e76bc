"""Checks a camera against odometry, with the fruit in each frame as the calibration target."""

from collections.abc import Sequence

import numpy as np

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.consistency.calibration import CLOCK_SIGMA_S, ERROR_TO_SIGMA, OnlineCalibration
from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.consistency.frozen_images import FrozenImageDetector
from fruit_perception.consistency.keyframes import KeyframeWindow, measure_range_jump
from fruit_perception.consistency.motion_check import RECENT_S, MotionCheck
from fruit_perception.consistency.regression import (
    CLOCK,
    HAND_EYE,
    PARAMETER_COUNT,
    compute_jacobians,
    compute_twist,
    fit_motion,
)
from fruit_perception.consistency.settings import ConsistencySettings
from fruit_perception.fruit import Fruit
from fruit_perception.locate.row_offsets import RowOffsetEstimator
from fruit_perception.util.compiled import kernel

ESTIMATE_PERIOD_NS = 290_000_000


@kernel
def _to_camera_frame(pose: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return (N, 5) rows for `Keyframe.points`, with only the position filled in."""
    points = np.zeros((len(positions), 5))
    for row in range(len(positions)):
        for i in range(3):
            for j in range(3):
                points[row, i] += pose[j, i] * (positions[row, j] - pose[j, 3])
    return points


@kernel
def _propagate_covariance(
    jacobians: np.ndarray, moment: np.ndarray, drift: np.ndarray, variance: float
) -> np.ndarray:
    """Return (N, 3, 3): `J @ moment @ J.T`, plus the term for `drift`, plus an isotropic `variance`."""
    covariances = np.empty((len(jacobians), 3, 3))
    for row, jacobian in enumerate(jacobians):
        for i in range(3):
            for j in range(3):
                covariances[row, i, j] = ERROR_TO_SIGMA**2 * drift[i] * drift[j] + variance * (i == j)
            for b in range(PARAMETER_COUNT):
                product = 0.0
                for a in range(PARAMETER_COUNT):
                    product += jacobian[i, a] * moment[a, b]
                for j in range(3):
                    covariances[row, i, j] += product * jacobian[j, b]
    return covariances


def _get_inverse_baseline(frame: Frame) -> float:
    return 1 / frame.ranging.baseline if isinstance(frame.ranging, RightView) else 0.0


def _to_yaw_change(frame: Frame, points: np.ndarray, range_jump: float) -> float | None:
    """Return the yaw in radians that explains the logarithmic `range_jump`; None for a depth camera."""
    if not isinstance(frame.ranging, RightView):
        return None
    x, z = points[:, 0], points[:, 2]
    return float(np.expm1(range_jump) * frame.ranging.baseline / np.median(z + x * x / z))


class ConsistencyMonitor:
    """The monitor of one camera. `has_odometry` says that the frames' poses are in a target frame."""

    def __init__(self, settings: ConsistencySettings, max_sway_m: float, has_odometry: bool) -> None:
        self.fault: ConsistencyFault | None = None
        self.message = ""
        """The likely cause of `fault`, and the fix."""
        self.has_range_jump = False
        """Whether all ranges have just jumped, as when the rig is knocked. The map must not follow that."""
        self.calibration = OnlineCalibration(settings.odometry_scale_sigma)
        self._settings, self._has_odometry = settings, has_odometry
        self._frozen_images, self._window = FrozenImageDetector(), KeyframeWindow()
        self._motion_check = MotionCheck(max_sway_m)
        self._previous: tuple[int, np.ndarray] | None = None
        self._estimated_ns: int | None = None
        self._has_new_keyframe, self._row_restart_count = False, 0
        self._stated_moment = np.zeros((PARAMETER_COUNT, PARAMETER_COUNT))
        self._stated_moment[HAND_EYE, HAND_EYE] = (
            has_odometry * np.radians(settings.hand_eye_sigma) ** 2 * np.eye(3)
        )
        self._stated_moment[CLOCK, CLOCK] = CLOCK_SIGMA_S**2
        self._twist, self._drift = np.zeros(6), np.zeros(3)

    def update(self, frame: Frame, fruits: Sequence[Fruit], rows: RowOffsetEstimator) -> None:
        """Process `frame`. `fruits` were located with `calibration.yaw_rad`, which this may change."""
        pose = np.array(frame.pose, float, order="C")
        previous_ns, previous_pose = self._previous or (frame.stamp_ns, pose)
        if frame.stamp_ns < previous_ns:
            self.discard_keyframes()
            self._motion_check.reset()
            previous_pose = pose
        self._previous, self._drift, self.has_range_jump = (frame.stamp_ns, pose), np.zeros(3), False
        self._twist = compute_twist(previous_pose, pose, (frame.stamp_ns - previous_ns) * 1e-9)
        if rows.restart_count != self._row_restart_count:  # the stereo extrinsics changed
            self._row_restart_count, self._estimated_ns = rows.restart_count, None
            self.discard_keyframes()
            self.calibration.invalidate_motion_evidence()
        is_checked = self._settings.check_consistency
        frozen_fault = self._frozen_images.check_frame(frame) if is_checked else None
        if frozen_fault:
            self.discard_keyframes()
        elif fruits:
            points = _to_camera_frame(pose, np.array([fruit.position for fruit in fruits]))
            if is_checked and self._has_odometry:
                points[:, 3] = [fruit.diameter for fruit in fruits]
                points[:, 4] = [sum(fruit.covariance.diagonal().tolist()) / 3 + 1e-12 for fruit in fruits]
                self._drift = self._check_motion(frame, pose, points, rows)
            if self._window.range_jump or not self.has_range_jump:  # an unconfirmed jump would bias the fit
                self._update_calibration(frame, pose, points, rows)
        self._set_fault(frozen_fault, "right" if isinstance(frame.ranging, RightView) else "depth")

    def discard_keyframes(self) -> None:
        """Clear the keyframes, whose landmarks are not comparable with later observations."""
        self._window.keyframes.clear()

    def add_uncertainty(self, frame: Frame, fruits: Sequence[Fruit]) -> None:
        """Add the errors of the rig, the mounting and odometry to the covariances of `fruits`, in place."""
        if not fruits:
            return
        pose = np.array(frame.pose, float, order="C")
        points = _to_camera_frame(pose, np.array([fruit.position for fruit in fruits]))
        additions = _propagate_covariance(
            compute_jacobians(pose, self._twist, points, _get_inverse_baseline(frame)),
            self.calibration.error_moment + self._stated_moment,
            self._drift,
            self._has_odometry * self._settings.odometry_sigma**2,
        )
        for fruit, addition in zip(fruits, additions, strict=True):
            np.add(fruit.covariance, addition, out=fruit.covariance)

    def _check_motion(
        self, frame: Frame, pose: np.ndarray, points: np.ndarray, rows: RowOffsetEstimator
    ) -> np.ndarray:
        """Update the keyframes and the motion check, and return the (3,) drift of the last RECENT_S."""
        window, check = self._window, self._motion_check
        if window.add_frame(frame.stamp_ns, pose, points[np.argsort(points[:, 4])]):
            self._has_new_keyframe = True
            if window.range_jump:
                self.calibration.invalidate_motion_evidence(_to_yaw_change(frame, points, window.range_jump))
                rows.discard_history()
                self._estimated_ns, self.has_range_jump = None, True
            elif (newest := window.keyframes[-1]).is_jump:
                self.has_range_jump = bool(measure_range_jump([newest]))
            check.update(window, frame.is_pose_static)
        if check.update_rest_state(frame.stamp_ns, pose, self.calibration.is_verified):
            self.calibration.restore_verified_evidence()
        is_recent = window.keyframes and frame.stamp_ns - window.keyframes[-1].stamp_ns < RECENT_S * 1e9
        return check.recent_drift if is_recent and not frame.is_pose_static else np.zeros(3)

    def _update_calibration(
        self, frame: Frame, pose: np.ndarray, points: np.ndarray, rows: RowOffsetEstimator
    ) -> None:
        stamp_ns, inverse_baseline = frame.stamp_ns, _get_inverse_baseline(frame)
        if self._estimated_ns is not None and abs(stamp_ns - self._estimated_ns) < ESTIMATE_PERIOD_NS:
            return
        if self._has_new_keyframe and self._window.keyframes and not self._motion_check.fault:
            self.calibration.fit_window(self._window, inverse_baseline)
        self._estimated_ns, self._has_new_keyframe = stamp_ns, False
        previous_yaw_rad = self.calibration.yaw_rad
        jacobians = compute_jacobians(pose, self._twist, points, inverse_baseline)
        self.calibration.update_estimate(rows.estimate_yaw(), jacobians)
        if self.calibration.yaw_rad != previous_yaw_rad and inverse_baseline:
            self._window.apply_yaw_change(self.calibration.yaw_rad - previous_yaw_rad, 1 / inverse_baseline)

    def _set_fault(self, frozen_fault: ConsistencyFault | None, ranging_name: str) -> None:
        """Report the first fault that holds. The message is kept while the fault lasts."""
        candidates = (
            (frozen_fault, ranging_name),
            (self._motion_check.fault, self._motion_check.distance_m),
            (self.calibration.fault, self.calibration.fault_value),
        )
        fault, value = next((each for each in candidates if each[0]), (None, 0.0))
        if fault is not self.fault:
            self.fault, self.message = fault, fault.description.format(value=value) if fault else ""


def warm_up_monitor() -> None:
    """Compile or load the monitor's kernels."""
    window, pose = KeyframeWindow(), np.eye(4)
    points = _to_camera_frame(pose, np.eye(3) + 1)
    points[:, 3:] = 0.1
    window.add_frame(0, pose, points)
    window.apply_yaw_change(0.0, 1.0)
    fit_motion(window.keyframes, 1.0)
    jacobians = compute_jacobians(pose, compute_twist(pose, pose, 1.0), points, 1.0)
    _propagate_covariance(jacobians, np.eye(PARAMETER_COUNT), np.zeros(3), 1.0)
    RowOffsetEstimator().add_matches(0, np.zeros((1, 3)))
