from collections import Counter

import numpy as np
import pytest
from landmark_drive import CAMERA, Drive, run_drive
from scipy.spatial.transform import Rotation

from fruit_perception.consistency.calibration import Likelihood, OnlineCalibration
from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.consistency.regression import CLOCK, HAND_EYE, compute_jacobians, compute_twist
from fruit_perception.consistency.report import estimate_calibration
from fruit_perception.locate.row_offsets import RowOffsetEstimator


def collect_errors(outcomes, start_time):
    """Return the errors and sigmas of the poses that would be published from `start_time` on."""
    published = [each for each in outcomes if each.time >= start_time and not each.fault]
    return [
        np.concatenate([[], *(getattr(each, name) for each in published)]) for name in ("errors", "sigmas")
    ]


def compute_wrong_fraction(outcomes, start_time=1):
    errors, sigmas = collect_errors(outcomes, start_time)
    return np.count_nonzero(errors > np.maximum(0.02, 3 * sigmas)) / sum(
        len(each.errors) for each in outcomes
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "values",
    [
        {},
        {"speed": 0.8},
        {"sway": 0.04},
        {"sway": 0.02, "speed": 0},
        {"sway": 0.01, "odometry_noise": 0.005},
        {"odometry_noise": 0.01},
        {"odometry_scale": 1.02},
        {"odometry_scale": 0.98, "sway": 0.005},
        {"odometry_jump": 0.1},
        {"odometry_jump": 0.3, "sway": 0.01},
        {"odometry_jump": 0.05, "speed": 0},
        {"odometry_jump": 0.15, "jump_duration": 0.2, "speed": 0},
    ],
    ids=str,
)
def test_monitor_neither_reports_nor_corrects_a_valid_rig(values, seed):
    outcomes, monitor, _ = run_drive(Drive(**values), seed)
    assert {each.fault for each in outcomes} == {None}
    assert monitor.calibration.yaw_rad == 0


@pytest.mark.parametrize(
    "values",
    [
        {"yaw_deg": 0.1},
        {"yaw_deg": -0.4},
        {"yaw_deg": 0.3, "sway": 0.01},
        {"yaw_deg": 0.2, "odometry_scale": 1.02, "stop_time": 2},
        {"yaw_deg": 0.3, "fault_start_s": 2},
    ],
    ids=str,
)
def test_monitor_corrects_yaw(values):
    drive = Drive(**values)
    outcomes, monitor, _ = run_drive(drive)
    assert np.degrees(monitor.calibration.yaw_rad) == pytest.approx(drive.yaw_deg, abs=0.04)
    errors, _ = collect_errors(outcomes, drive.fault_start_s + 1.5)
    assert np.mean(errors < 0.02) > 0.8
    assert compute_wrong_fraction(outcomes) < 0.02


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ({"odometry_freeze": (2, 9)}, ConsistencyFault.ODOMETRY_STATIC),
        ({"odometry_freeze": (2, 9), "stop_time": 3.5}, ConsistencyFault.ODOMETRY_STATIC),
        ({"odometry_scale": 0.5}, ConsistencyFault.MOTION_MISMATCH),
        ({"odometry_scale": 1.1}, ConsistencyFault.RANGE_SCALE),
        ({"hand_eye_deg": 6}, ConsistencyFault.HAND_EYE_ROTATION),
        ({"clock_offset": 0.25, "speed_variation": 0.5}, ConsistencyFault.CLOCK_OFFSET),
        ({"is_pose_static": True}, ConsistencyFault.TARGET_FRAME_MOVES),
    ],
    ids=str,
)
def test_monitor_names_fault(values, fault):
    outcomes, monitor, _ = run_drive(Drive(**values))
    assert Counter(each.fault for each in outcomes if each.time > 2.5).most_common(1)[0][0] is fault
    assert "{" not in monitor.message
    assert compute_wrong_fraction(outcomes) < 0.02


def test_monitor_recovers_when_odometry_resumes():
    outcomes, _, _ = run_drive(Drive(odometry_freeze=(1.5, 3)))
    faulty_times = [each.time for each in outcomes if each.fault]
    assert 1.5 < faulty_times[0] < 2 and 3 <= faulty_times[-1] < 4
    assert compute_wrong_fraction(outcomes) < 0.02


def test_monitor_keeps_hand_eye_fault_at_rest():
    outcomes, _, _ = run_drive(Drive(hand_eye_deg=7, fault_start_s=2, stop_time=5.5, duration=7.5))
    assert outcomes[-1].fault is ConsistencyFault.HAND_EYE_ROTATION


def test_monitor_accepts_branch_that_stays_displaced():
    outcomes, _, _ = run_drive(Drive(odometry_freeze=(0, 9), stop_time=0.6, duration=2.5))
    assert (outcomes[12].fault, outcomes[-1].fault) == (ConsistencyFault.ODOMETRY_STATIC, None)


def test_monitor_accepts_static_transform_once_robot_stands():
    outcomes, _, _ = run_drive(Drive(is_pose_static=True, stop_time=2))
    assert outcomes[25].fault is ConsistencyFault.TARGET_FRAME_MOVES
    assert outcomes[-1].fault is None


def test_estimate_calibration_reports_only_what_the_motion_shows():
    def estimate(**values):
        _, monitor, rows = run_drive(Drive(**values))
        return estimate_calibration(monitor.calibration, rows, CAMERA.fx)

    estimates = estimate(clock_offset=0.06, speed_variation=0.6, hand_eye_deg=2)
    for name, expected in {"clock_offset_s": 0.06, "hand_eye_y_deg": -2, "disparity_offset_px": 0}.items():
        assert abs(estimates[name].value - expected) < 3 * estimates[name].sigma
    assert estimates["clock_offset_s"].sigma < 0.02
    assert "hand_eye_x_deg" not in estimates  # the direction of travel
    assert "clock_offset_s" not in estimate()  # a steady speed
    assert estimate(speed=0).keys() == {"vertical_offset_px", "disparity_offset_px"}


@pytest.mark.parametrize("seed", range(5))
def test_compute_jacobians_matches_finite_differences(seed):
    rng, step = np.random.default_rng(seed), 1e-6
    pose, later = np.eye(4), np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), rng.normal(size=3)])
    later[:3, :3] = Rotation.from_rotvec(step * rng.normal(size=3)).as_matrix() @ pose[:3, :3]
    later[:3, 3] = pose[:3, 3] + step * rng.normal(size=3)
    points, rotation = rng.uniform((-0.5, -0.5, 0.5), (0.5, 0.5, 2), (4, 3)), rng.normal(size=3)
    jacobians = compute_jacobians(pose, compute_twist(pose, later, step), points, 16.0)
    motion = (points @ (later - pose)[:3, :3].T + (later - pose)[:3, 3]) / step
    assert jacobians[:, :, CLOCK] == pytest.approx(motion, abs=1e-4)
    rotated = (Rotation.from_rotvec(step * rotation).apply(points) - points) @ pose[:3, :3].T / step
    assert jacobians[:, :, HAND_EYE] @ rotation == pytest.approx(rotated, abs=1e-4)


@pytest.mark.parametrize(("offset_s", "expected"), [(0.008, None), (0.03, ConsistencyFault.CLOCK_OFFSET)])
def test_calibration_tolerates_only_the_stated_clock_error_on_a_fast_wrist(offset_s, expected):
    information = np.diag([1e8] * 7)
    calibration = OnlineCalibration(0.02)
    calibration._motion = Likelihood(information, information[CLOCK] * offset_s)
    twist, points = np.array([0, 0, 1.5, 0, 0, 0]), np.array([[0, 0, 0.2, 0.07, 1e-6]])
    jacobians = compute_jacobians(np.eye(4), twist, points, 0.0)
    calibration.update_estimate(RowOffsetEstimator().estimate_yaw(), jacobians)
    assert calibration.fault is expected
