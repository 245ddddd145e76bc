"""Online calibration: estimates the rig's and the robot's errors, and decides which to correct or report."""

from typing import NamedTuple

import numpy as np

from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.consistency.hypotheses import compute_posterior
from fruit_perception.consistency.keyframes import MAX_KEYFRAME_COUNT, KeyframeWindow
from fruit_perception.consistency.regression import (
    CLOCK,
    HAND_EYE,
    PARAMETER_COUNT,
    SCALE,
    SKEW,
    YAW,
    fit_motion,
)
from fruit_perception.locate.row_offsets import YawEvidence

MIN_BASELINE_M = 0.1
"""Of the camera's motion. A fit over less does not replace the previous one."""
MIN_DURATION_NS = 750_000_000
"""Over less than half its period, sway is indistinguishable from a constant drift."""
STABLE_FIT_PERIOD_NS = 500_000_000
"""A verified rig is fitted less often, since the fit is the costliest step of the monitors."""
VERIFIED_BASELINE_M = 0.2
MIN_YAW_RAD = np.radians(0.015)
"""A smaller estimate is noise, and is not applied. It would move a fruit at 1 m by 4 mm."""
MAX_YAW_RAD = np.radians(0.55)
"""At 0.8 degrees the estimate erred by over three of its standard deviations."""
MIN_YAW_SIGNIFICANCE = 1.3
"""Standard deviations, for a correction to start."""
JUMP_RELATIVE_SIGMA = 0.1
"""Of a yaw change that was measured from a jump of the ranges."""
MAX_ERROR_FRACTION, MAX_HAND_EYE_ERROR_FRACTION = 0.03, 0.07
"""Of the range. An uncorrected error above these is a fault. An arm can close a hand-eye error of 4 degrees
by observing the fruit again at a shorter range."""
CLOCK_SIGMA_S = 0.015
"""Half a frame at 30 Hz: a stamp may mark any part of the exposure and readout. A steady drive hides it.
Every covariance includes it, so a smaller offset is not a fault, however fast the camera moves."""
FAULT_PROBABILITY, RECOVERY_PROBABILITY = 0.85, 0.4
ERROR_TO_SIGMA = 0.4
"""An uncorrected error then lies within the 95% region, which reaches 2.8 standard deviations."""
UNINFORMATIVE_SIGMAS = np.array([0.02, 0.3, 1.0, 0.005, 0.2, 0.2, 0.2])
"""The prior for the reported estimates. At a steady speed, skew and scale are not separable."""
_FAULT_PARAMETERS: dict[ConsistencyFault, int | slice] = {
    ConsistencyFault.RANGE_SCALE: SCALE,
    ConsistencyFault.CLOCK_OFFSET: CLOCK,
    ConsistencyFault.EXPOSURE_SKEW: SKEW,
    ConsistencyFault.HAND_EYE_ROTATION: HAND_EYE,
}
_FAULT_MASKS = np.array([np.isin(range(PARAMETER_COUNT), np.r_[each]) for each in _FAULT_PARAMETERS.values()])


class Likelihood(NamedTuple):
    """Of the 7 parameters, in information form."""

    information: np.ndarray
    gradient: np.ndarray

    def combine(self, other: "Likelihood") -> "Likelihood":
        """Return the product with an independent likelihood."""
        return Likelihood(self.information + other.information, self.gradient + other.gradient)


UNINFORMATIVE = Likelihood(np.zeros((PARAMETER_COUNT, PARAMETER_COUNT)), np.zeros(PARAMETER_COUNT))


def _to_likelihood(evidence: YawEvidence) -> Likelihood:
    information = np.zeros((PARAMETER_COUNT, PARAMETER_COUNT))
    information[YAW, YAW] = evidence.sigma_rad**-2
    return Likelihood(information, information[YAW] * evidence.yaw_rad)


class OnlineCalibration:
    """The calibration state of one camera."""

    def __init__(self, odometry_scale_sigma: float) -> None:
        self.yaw_rad = 0.0
        """The correction to apply to the right camera."""
        self.error_moment = np.zeros((PARAMETER_COUNT, PARAMETER_COUNT))
        """The covariance that models the uncorrected errors."""
        self.fault: ConsistencyFault | None = None
        self.fault_value = 0.0
        self._odometry_scale_sigma = odometry_scale_sigma
        max_scale_error = max(MAX_ERROR_FRACTION, 2 * odometry_scale_sigma)
        self._error_limits = (
            max_scale_error,
            MAX_ERROR_FRACTION,
            MAX_ERROR_FRACTION,
            MAX_HAND_EYE_ERROR_FRACTION,
        )
        self._motion = self._history = UNINFORMATIVE
        self._jump = UNINFORMATIVE
        """The yaw of a verified rig, plus its jumps since. A full window of keyframes replaces it."""
        self._verified_motion: Likelihood | None = None
        self._history_end_ns = self._fitted_ns = -1
        self._baseline_m = 0.0
        self._is_extrinsic_change_suspected = False

    @property
    def is_verified(self) -> bool:
        """Whether a drive has shown the camera and odometry to agree."""
        return self._verified_motion is not None

    def fit_window(self, window: KeyframeWindow, inverse_baseline: float) -> None:
        """Replace the evidence from motion with that of `window`, if the camera moved enough in it."""
        newest = window.keyframes[-1]
        if newest.stamp_ns - window.keyframes[0].stamp_ns < MIN_DURATION_NS:
            return
        is_stable = self.is_verified and not self.fault
        if is_stable and 0 < newest.stamp_ns - self._fitted_ns < STABLE_FIT_PERIOD_NS:
            return
        self._fitted_ns = newest.stamp_ns
        if np.ptp([each.pose[:3, 3] for each in window.keyframes], axis=0).max() < MIN_BASELINE_M / 3:
            return
        fit = fit_motion(window.keyframes, inverse_baseline)
        if fit is None or fit.baseline_m < MIN_BASELINE_M:
            return
        if window.keyframes[0].stamp_ns > self._history_end_ns:  # windows that share no keyframe
            self._history, self._history_end_ns = (
                self._history.combine(self._motion),
                window.keyframes[-1].stamp_ns,
            )
        # The fit is relative to the applied yaw.
        self._motion = Likelihood(fit.information, fit.gradient + fit.information[YAW] * self.yaw_rad)
        self._baseline_m, self._is_extrinsic_change_suspected = fit.baseline_m, False
        if len(window.keyframes) == MAX_KEYFRAME_COUNT:
            self._jump = UNINFORMATIVE

    def invalidate_motion_evidence(self, yaw_change_rad: float | None = None) -> None:
        """Discard the evidence from motion, since the rig has changed: by `yaw_change_rad`, if measured."""
        if yaw_change_rad is not None and (self.is_verified or self._jump is not UNINFORMATIVE):
            sigma_rad = np.hypot(self.error_moment[YAW, YAW] ** 0.5, JUMP_RELATIVE_SIGMA * yaw_change_rad)
            self._jump = _to_likelihood(YawEvidence(self.yaw_rad + yaw_change_rad, sigma_rad, True))
        else:
            self._jump = UNINFORMATIVE
        self._motion = self._history = UNINFORMATIVE
        self._verified_motion, self._baseline_m, self._is_extrinsic_change_suspected = None, 0.0, True

    def restore_verified_evidence(self) -> None:
        """Discard a range scale fault of a verified rig. It was wheel slip or skew, which end at rest."""
        if self.fault is ConsistencyFault.RANGE_SCALE:
            self._motion = self._verified_motion or self._motion

    def update_estimate(self, rows: YawEvidence, jacobians: np.ndarray) -> None:
        """Update the correction and the fault. `jacobians` is (N, 3, 7), of the fruit now in view."""
        likelihood = self._motion.combine(self._jump).combine(_to_likelihood(rows))
        is_misaligned = rows.is_misaligned or self._is_extrinsic_change_suspected
        probabilities, means, covariances, _ = compute_posterior(
            *likelihood, self._odometry_scale_sigma, is_misaligned
        )
        yaw_rad = float(probabilities @ means[:, YAW])
        variance = probabilities @ (covariances[:, YAW, YAW] + (means[:, YAW] - yaw_rad) ** 2)
        is_significant = self.yaw_rad or yaw_rad**2 > MIN_YAW_SIGNIFICANCE**2 * variance
        self.yaw_rad = yaw_rad if is_significant and abs(yaw_rad) > MIN_YAW_RAD else 0.0
        errors = means.copy()
        errors[:, YAW] -= self.yaw_rad
        self.error_moment = ERROR_TO_SIGMA**2 * (errors.T * probabilities) @ errors
        self.error_moment[YAW, YAW] += probabilities @ covariances[:, YAW, YAW]

        self._update_fault(probabilities, errors, np.einsum("nia,nib->ab", jacobians, jacobians))
        if abs(self.yaw_rad) > MAX_YAW_RAD:
            self.fault, self.fault_value = ConsistencyFault.STEREO_YAW, float(np.degrees(self.yaw_rad))

    def _update_fault(self, probabilities: np.ndarray, errors: np.ndarray, normal: np.ndarray) -> None:
        """`errors` is (H, 7). `normal` maps them to the fruit's summed squared position errors."""
        parts = errors[:, None] * _FAULT_MASKS
        parts[..., CLOCK] *= np.abs(parts[..., CLOCK]) > CLOCK_SIGMA_S
        fractions = np.sqrt(((parts @ normal) * parts).sum(axis=2) / normal[SCALE, SCALE])
        is_excessive = fractions > self._error_limits
        probability = probabilities @ is_excessive.any(axis=1)
        if probability < (RECOVERY_PROBABILITY if self.fault else FAULT_PROBABILITY):
            self.fault = None
            if self._baseline_m > VERIFIED_BASELINE_M and probability < 0.1:
                self._verified_motion = self._motion
            return
        fault_probabilities = probabilities @ is_excessive
        index = int(fault_probabilities.argmax())
        mean = (probabilities * is_excessive[:, index]) @ errors / fault_probabilities[index]
        self.fault, parameters = list(_FAULT_PARAMETERS.items())[index]
        is_rotation = self.fault is ConsistencyFault.HAND_EYE_ROTATION
        self.fault_value = float(
            np.degrees(np.linalg.norm(mean[parameters])) if is_rotation else mean[parameters]
        )

    def estimate_parameters(self, rows: YawEvidence) -> tuple[np.ndarray, np.ndarray]:
        """Return the (7,) parameters and standard deviations from all the evidence, with almost no prior."""
        information, gradient = self._history.combine(self._motion).combine(_to_likelihood(rows))
        sigmas = UNINFORMATIVE_SIGMAS.copy()
        if self.fault is not ConsistencyFault.RANGE_SCALE:
            sigmas[SCALE] = self._odometry_scale_sigma
        covariance = np.linalg.inv(information + np.diag(sigmas**-2))
        return covariance @ gradient, np.sqrt(np.diag(covariance))
