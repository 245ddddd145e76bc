"""Drives past noisy point observations of fruit, so that a long run of the monitor needs no rendering."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from fruit_perception.camera.frame import Frame, Pinhole, RightView
from fruit_perception.consistency.monitor import ConsistencyMonitor
from fruit_perception.consistency.settings import ConsistencySettings
from fruit_perception.fruit import Fruit
from fruit_perception.locate.row_offsets import RowOffsetEstimator
from fruit_perception.simulation.paths import add_odometry_noise, in_lane

CAMERA, BASELINE_M, RATE_HZ = Pinhole(610, 610, 424, 240), 0.063, 15


@dataclass(frozen=True)
class Drive:
    """A drive along a row with 12 fruit a metre. Times are seconds, and lengths are metres."""

    duration: float = 6.0
    speed: float = 0.25
    stop_time: float = np.inf
    speed_variation: float = 0.0
    sway: float = 0.0
    odometry_noise: float = 0.0
    odometry_scale: float = 1.0
    odometry_jump: float = 0.0
    """At 3 s."""
    jump_duration: float = 0.01
    odometry_freeze: tuple[float, float] = (np.inf, np.inf)
    clock_offset: float = 0.0
    hand_eye_deg: float = 0.0
    yaw_deg: float = 0.0
    fault_start_s: float = 0.0
    is_pose_static: bool = False

    def compute_distance(self, time):
        time = min(time, self.stop_time)
        return self.speed * (time + self.speed_variation * np.sin(3 * time) / 3)

    def compute_odometry(self, time, seed):
        start, end = self.odometry_freeze
        distance = self.compute_distance(start if start <= time < end else time - self.clock_offset)
        pose = add_odometry_noise(in_lane(distance * self.odometry_scale), time, self.odometry_noise, seed)
        pose[:2, 3] += (
            np.clip((time - 3) / self.jump_duration, 0, 1)
            * self.odometry_jump
            * np.array([np.cos(seed), np.sin(seed)])
        )
        pose[:3, :3] = (
            pose[:3, :3]
            @ Rotation.from_euler(
                "y", self.hand_eye_deg * (time >= self.fault_start_s), degrees=True
            ).as_matrix()
        )
        return in_lane() if self.is_pose_static else pose


class FrameOutcome(NamedTuple):
    time: float
    fault: object
    errors: np.ndarray
    """Of each fruit, against where it is in the true world frame."""
    sigmas: np.ndarray


def run_drive(drive, seed=0):
    """Return the outcome of each frame, the monitor and its row estimator."""
    rng, monitor, rows = (
        np.random.default_rng(seed),
        ConsistencyMonitor(ConsistencySettings(), 0.045, True),
        RowOffsetEstimator(),
    )
    length = drive.speed * drive.duration + 2
    rest = rng.uniform((-1, 0.85, 1.15), (length - 1, 1.2, 1.85), (int(12 * length), 3))
    diameters, bias, row_bias = (
        rng.uniform(0.06, 0.09, len(rest)),
        rng.normal(0, 0.0012, rest.shape),
        rng.normal(0, 1e-4, len(rest)),
    )
    outcomes = []
    for time in np.arange(0, drive.duration, 1 / RATE_HZ):
        phase = 2 * np.pi * np.array([0.7, 0.53, 1.1]) * time + (rest @ (3, 2, 2.5))[:, None] + seed
        truth, pose = (
            rest + drive.sway * np.array([1, 0.6, 0.3]) * np.sin(phase),
            in_lane(drive.compute_distance(time)),
        )
        points = (truth + bias + rng.normal(0, (0.001, 0.002, 0.001), rest.shape) - pose[:3, 3]) @ pose[
            :3, :3
        ]
        is_seen = (np.abs(points[:, :2] / points[:, 2:]) < (0.6, 0.38)).all(axis=1) & (
            rng.random(len(rest)) < 0.9
        )
        points, yaw = points[is_seen], np.radians(drive.yaw_deg) * (time >= drive.fault_start_s)
        x, y = (points[:, 0] - BASELINE_M) / points[:, 2], points[:, 1] / points[:, 2]
        image = rng.integers(0, 255, (4, 4, 3), np.uint8)
        frame = Frame(
            round(1e9 * time),
            "odom",
            image,
            CAMERA,
            RightView(image, BASELINE_M, CAMERA.cx),
            drive.compute_odometry(time, seed),
        )
        frame = replace(frame, is_pose_static=drive.is_pose_static)
        rows.add_matches(
            frame.stamp_ns,
            np.column_stack([x, y, yaw * x * y + row_bias[is_seen] + rng.normal(0, 1e-4, len(x))]),
        )
        inverse_depth_error = (1 + x * x) / BASELINE_M
        monitor.update(
            frame,
            _measure_fruits(
                frame, points, diameters[is_seen], (yaw - monitor.calibration.yaw_rad) * inverse_depth_error
            ),
            rows,
        )
        fruits = _measure_fruits(
            frame, points, diameters[is_seen], (yaw - monitor.calibration.yaw_rad) * inverse_depth_error
        )
        monitor.add_uncertainty(frame, fruits)
        errors = np.linalg.norm([fruit.position for fruit in fruits] - truth[is_seen], axis=1)
        outcomes.append(
            FrameOutcome(
                time,
                monitor.fault,
                errors,
                np.sqrt(np.linalg.eigvalsh([fruit.covariance for fruit in fruits])[:, -1]),
            )
        )
    return outcomes, monitor, rows


def _measure_fruits(frame, points, diameters, inverse_depth_errors):
    scales = 1 / (1 - inverse_depth_errors * points[:, 2])
    positions = points * scales[:, None] @ frame.pose[:3, :3].T + frame.pose[:3, 3]
    return [
        Fruit(position, 0.003**2 * np.eye(3), diameter, diameter, None, 1, 1, (1, 0, 0))
        for position, diameter in zip(positions, diameters * scales, strict=True)
    ]
