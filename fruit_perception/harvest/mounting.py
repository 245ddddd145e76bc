"""Estimates the cameras' mounting errors from the fruit that two of them observe at the same time.

A camera's error has 7 parameters: a rotation vector and a translation in its own frame, and a range scale.
One pair of viewpoints seldom shows which camera is wrong. A camera is corrected only once that is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.transform import Rotation

from fruit_perception.camera.frame import Frame
from fruit_perception.fruit import Fruit
from fruit_perception.util.dataclass_copy import replace_fields
from fruit_perception.util.gaussians import condition_priors

PARAMETER_COUNT = 7
CALIBRATED_SIGMAS = np.array([*[np.radians(0.1)] * 3, *[0.002] * 3, 0.005])
MISCALIBRATED_SIGMAS = np.array([*[np.radians(1.5)] * 3, *[0.01] * 3, 0.02])
MISCALIBRATION_ODDS, MIN_PROBABILITY = 0.25, 0.9
DIFFERENCE_SIGMA_M = 0.005
"""Between two cameras' positions of one fruit, from sway and the errors of outline and depth."""
COMMON_VARIANCE_FRACTION = 0.4
"""Of the observations' mean covariance. The errors of stamps and odometry are common to a frame's fruit."""
MIN_FRUIT_COUNT, MAX_FRUIT_COUNT = 3, 16
"""In one comparison of two frames. Two fruit can both be matched to their neighbours."""
MAX_COMPARISON_COUNT = 24
MIN_POSE_CHANGE, UPDATE_PERIOD_NS = 0.1, 2_000_000_000
"""Until their relative pose has changed by this many metres or radians, two cameras repeat the same errors.
Their comparison then replaces the previous one, if that is older than the period or much less certain."""
MAX_DEVIATION_M = 0.035
"""From the median difference. Beyond it, the cameras have probably observed two neighbouring fruit."""
MIN_CHANGE_LOG_ODDS = 3.0
MIN_CORRECTION_CHANGE = 0.003
"""In metres or radians."""


class CameraObservations(NamedTuple):
    """One camera's observations of N fruit, with its current correction applied."""

    camera_name: str
    pose: np.ndarray
    """(4, 4) from the camera to target_frame."""
    positions: np.ndarray
    """(N, 3) in target_frame."""


@dataclass(eq=False)
class _Comparison:
    camera_names: tuple[str, str]
    stamp_ns: int
    relative_pose: np.ndarray
    variance: float
    rows: np.ndarray
    """(3 N, 15) whitened: the Jacobians by both cameras' parameters, then the uncorrected differences."""


class _Fit(NamedTuple):
    errors: dict[str, np.ndarray]
    """The (6,) expected rotation and translation errors of each camera."""
    miscalibrated_names: set[str]
    log_evidence: float


def _compute_jacobians(observations: CameraObservations) -> np.ndarray:
    """Return (N, 3, 7): the derivative of each observed position by the camera's parameters."""
    rays, rotation = observations.positions - observations.pose[:3, 3], observations.pose[:3, :3]
    by_rotation = np.cross(rotation.T, rays[:, None]).transpose(0, 2, 1)
    return np.concatenate([by_rotation, np.broadcast_to(rotation, by_rotation.shape), rays[..., None]], 2)


def describe_correction(errors: np.ndarray) -> str:
    """Return the warning for the (6,) result of `get_correction`; empty if it is negligible."""
    if np.abs(errors).max() < MIN_CORRECTION_CHANGE:
        return ""
    angle_rad, distance_m = np.linalg.norm(errors.reshape(2, 3), axis=1)
    return (
        f"this camera disagrees with the others, and its poses are corrected by {np.degrees(angle_rad):.1f} "
        f"degrees and {1000 * distance_m:.0f} mm: repeat its hand-eye calibration"
    )


def _fit_errors(comparisons: Sequence[_Comparison]) -> _Fit:
    """Average over the hypotheses that no camera, one camera or every camera is miscalibrated."""
    names = sorted({name for each in comparisons for name in each.camera_names})
    columns = np.arange(len(names) * PARAMETER_COUNT).reshape(len(names), -1)
    normal = np.zeros((columns.size + 1, columns.size + 1))
    for each in comparisons:
        block = np.append(columns[[names.index(name) for name in each.camera_names]], -1)
        normal[np.ix_(block, block)] += each.rows.T @ each.rows
    is_miscalibrated = np.vstack([np.zeros(len(names)), np.eye(len(names)), np.ones(len(names))])
    sigmas = np.where(is_miscalibrated[..., None], MISCALIBRATED_SIGMAS, CALIBRATED_SIGMAS)
    priors = MISCALIBRATION_ODDS ** is_miscalibrated.sum(axis=1)
    posterior = condition_priors(
        normal[:-1, :-1], normal[:-1, -1], sigmas.reshape(len(sigmas), -1), priors / priors.sum()
    )
    errors = (posterior.probabilities @ posterior.means)[columns[:, :6]]
    is_known = posterior.probabilities @ is_miscalibrated > MIN_PROBABILITY
    return _Fit(dict(zip(names, errors, strict=True)), set(compress(names, is_known)), posterior.log_evidence)


class MountingEstimator:
    """The evidence on all cameras of one map, by camera name."""

    def __init__(self) -> None:
        self._comparisons: list[_Comparison] = []
        self._estimated_errors: dict[str, np.ndarray] = {}
        """The (6,) rotation and translation errors of each camera that is known to be miscalibrated."""
        self._applied_errors: dict[str, np.ndarray] = {}

    def get_correction(self, camera_name: str) -> np.ndarray:
        """Return the (6,) rotation vector and translation that `correct_frame` removes from a camera."""
        return self._applied_errors.get(camera_name, np.zeros(6))

    def update_correction(self, camera_name: str) -> bool:
        """Adopt the camera's newest estimate if that differs noticeably, and return whether it did."""
        errors = self._estimated_errors.get(camera_name, np.zeros(6))
        has_changed = bool(abs(errors - self.get_correction(camera_name)).max() >= MIN_CORRECTION_CHANGE)
        if has_changed:
            self._applied_errors[camera_name] = errors
        return has_changed

    def correct_frame(self, camera_name: str, frame: Frame, fruits: list[Fruit]) -> tuple[Frame, list[Fruit]]:
        """Return a camera's `frame` and its `fruits` without the mounting error that is known."""
        if (errors := self._applied_errors.get(camera_name)) is None:
            return frame, fruits
        correction = np.eye(4)
        correction[:3, :3], correction[:3, 3] = Rotation.from_rotvec(-errors[:3]).as_matrix(), -errors[3:]
        pose = frame.pose @ correction
        rotation = pose[:3, :3] @ frame.pose[:3, :3].T
        return replace_fields(frame, pose=pose), [
            replace_fields(
                fruit,
                position=rotation @ (fruit.position - frame.pose[:3, 3]) + pose[:3, 3],
                axis=None if fruit.axis is None else rotation @ fruit.axis,
            )
            for fruit in fruits
        ]

    def compare_observations(
        self, stamp_ns: int, first: CameraObservations, second: CameraObservations, covariance: np.ndarray
    ) -> None:
        """Add the evidence of two concurrent frames. `covariance` is (3, 3): the sum of their mean ones."""
        first, second = sorted((first, second), key=lambda each: each.camera_name)
        names, variance = (first.camera_name, second.camera_name), float(covariance.trace())
        relative_pose = np.linalg.solve(first.pose, second.pose)
        previous = self._find_comparison(names, relative_pose)
        if (
            previous
            and abs(stamp_ns - previous.stamp_ns) < UPDATE_PERIOD_NS
            and 2 * variance > previous.variance
        ):
            return
        if (rows := self._whiten_differences(first, second, covariance)) is None:
            return
        newest = _Comparison(
            names, stamp_ns, previous.relative_pose if previous else relative_pose, variance, rows
        )
        if self._has_mounting_changed(newest):
            self._comparisons, self._estimated_errors = [], {}
        others = [each for each in self._comparisons if each is not previous]
        self._comparisons = [*others, newest][-MAX_COMPARISON_COUNT:]
        fit = _fit_errors(self._comparisons)
        self._estimated_errors |= {
            name: errors
            for name, errors in fit.errors.items()
            if name in fit.miscalibrated_names or name in self._estimated_errors
        }

    def _find_comparison(self, names: tuple[str, str], relative_pose: np.ndarray) -> _Comparison | None:
        for each in self._comparisons:
            if each.camera_names == names and abs(relative_pose - each.relative_pose).max() < MIN_POSE_CHANGE:
                return each
        return None

    def _has_mounting_changed(self, newest: _Comparison) -> bool:
        """Whether `newest` contradicts the earlier comparisons, as after a collision or a new calibration."""
        if not self._comparisons:
            return False
        separate = _fit_errors(self._comparisons).log_evidence + _fit_errors([newest]).log_evidence
        return separate - _fit_errors([*self._comparisons, newest]).log_evidence > MIN_CHANGE_LOG_ODDS

    def _whiten_differences(
        self, first: CameraObservations, second: CameraObservations, covariance: np.ndarray
    ) -> np.ndarray | None:
        """Return `_Comparison.rows`, or None if too few fruit match."""
        jacobians = _compute_jacobians(first), -_compute_jacobians(second)
        differences = first.positions - second.positions
        is_inlier = np.linalg.norm(differences - np.median(differences, axis=0), axis=1) < MAX_DEVIATION_M
        if np.count_nonzero(is_inlier) < MIN_FRUIT_COUNT:
            return None
        for jacobian, each in zip(jacobians, (first, second), strict=True):
            differences += jacobian[..., :6] @ self.get_correction(each.camera_name)
        rows = np.concatenate([*jacobians, differences[..., None]], 2)[is_inlier][:MAX_FRUIT_COUNT]
        noise = np.tile(COMMON_VARIANCE_FRACTION * covariance, (len(rows), len(rows)))
        noise += DIFFERENCE_SIGMA_M**2 * np.eye(len(noise))
        return solve_triangular(np.linalg.cholesky(noise), rows.reshape(len(noise), -1), lower=True)
