"""Fits the vertical disparities of stereo matches, to estimate the right camera's rotation.

To first order, a point at the normalized right-image position (x, y) lies
`pitch + roll * x + zoom * y + yaw * x * y` below its row in the left image.
"""

from typing import NamedTuple

import numpy as np

from fruit_perception.camera.frame import Misalignment
from fruit_perception.util.compiled import kernel

PITCH, ROLL, ZOOM, YAW = range(4)
PRIOR_SIGMAS = np.array([0.02, 0.005, 0.002, 0.02])
MATCH_SIGMA = 2e-4
"""Of one normalized row offset: 0.1 px at a focal length of 600 px on orchard-stereo, and a margin."""
LENS_SIGMA_RAD = 6e-4
"""The yaw that the remaining distortion of a calibrated lens is assumed to imitate. It is not measured."""
MEMORY_S = 1.5
INDEPENDENT_FRAME_COUNT = 3
"""Within MEMORY_S. A fruit's other matches repeat their errors."""
MIN_MISALIGNMENT_RAD = 7e-4
"""A pitch or a roll above this shows that the rig has changed since its calibration."""


class YawEvidence(NamedTuple):
    """The right camera's yaw, as estimated from the row offsets."""

    yaw_rad: float
    sigma_rad: float
    is_misaligned: bool


@kernel
def _accumulate_matches(
    moments: np.ndarray, matches: np.ndarray, parameters: np.ndarray, decay: float
) -> None:
    """Decay the (5, 5) `moments` of the regressors and the offset, and add `matches` with Cauchy weights."""
    moments *= decay
    row = np.ones(5)
    for x, y, offset in matches:
        row[1], row[2], row[3], row[4] = x, y, x * y, offset
        residual = (
            offset - parameters[PITCH] - parameters[ROLL] * x - parameters[ZOOM] * y - parameters[YAW] * x * y
        )
        weight = 1 / (1 + (residual / (4 * MATCH_SIGMA)) ** 2)
        for a in range(5):
            for b in range(5):
                moments[a, b] += weight * row[a] * row[b]


class RowOffsetEstimator:
    """A robust recursive least-squares fit that forgets within about MEMORY_S."""

    def __init__(self) -> None:
        self.parameters = np.zeros(4)
        """PITCH, ROLL, ZOOM and YAW, as of the last `solve_parameters`."""
        self.sigmas = PRIOR_SIGMAS
        self._applied = np.zeros(4)
        self.restart_count = 0
        self._stamp_ns, self._newest_matches = 0, np.empty((0, 3))
        self._moments, self._frame_weight = np.zeros((5, 5)), 0.0

    def discard_history(self) -> None:
        """Discard the matches of all frames but the newest, since the rig has changed."""
        _accumulate_matches(self._moments, self._newest_matches, self.parameters, 0.0)
        self._frame_weight = min(self._frame_weight, 1.0)

    def restart(self, misalignment: Misalignment) -> None:
        """Discard the earlier matches, and start the fit from `misalignment`."""
        self._newest_matches = self._newest_matches[:0]
        self.discard_history()
        self.restart_count += 1
        self._applied = self.parameters = np.array(
            [misalignment.pitch, misalignment.roll, 0.0, misalignment.yaw]
        )

    def add_matches(self, stamp_ns: int, matches: np.ndarray) -> None:
        """Add one frame's (N, 3) matches: x, y and the row offset, all divided by the focal length."""
        decay = float(np.exp(-abs(stamp_ns - self._stamp_ns) * 1e-9 / MEMORY_S))
        self._newest_matches = np.ascontiguousarray(matches)
        _accumulate_matches(self._moments, self._newest_matches, self.parameters, decay)
        self._stamp_ns, self._frame_weight = stamp_ns, decay * self._frame_weight + 1

    def solve_parameters(self) -> None:
        """Update `parameters` and `sigmas`."""
        moments = self._moments / (MATCH_SIGMA**2 * max(1.0, self._frame_weight / INDEPENDENT_FRAME_COUNT))
        covariance = np.linalg.inv(moments[:4, :4] + np.diag(PRIOR_SIGMAS**-2))
        self.parameters, self.sigmas = covariance @ moments[:4, 4], np.sqrt(np.diag(covariance))
        significant = self.parameters * (np.abs(self.parameters) - 2 * self.sigmas > MIN_MISALIGNMENT_RAD)
        # With few fruit, pitch and roll cannot be separated, and the last correction stays.
        self._applied = np.where(
            (significant != 0) | (self.sigmas < MIN_MISALIGNMENT_RAD / 2), significant, self._applied
        )

    def estimate_yaw(self) -> YawEvidence:
        """Solve, and return the evidence. Without matches, its `sigma_rad` is infinite."""
        if not self._frame_weight:
            return YawEvidence(0.0, np.inf, False)
        self.solve_parameters()
        is_misaligned = any(self.get_misalignment(0.0))
        return YawEvidence(self.parameters[YAW], np.hypot(self.sigmas[YAW], LENS_SIGMA_RAD), is_misaligned)

    def get_misalignment(self, yaw_rad: float) -> Misalignment:
        """Return `yaw_rad` with the pitch and the roll, each of which is 0 unless it is significant."""
        return Misalignment(float(self._applied[PITCH]), float(self._applied[ROLL]), yaw_rad)
