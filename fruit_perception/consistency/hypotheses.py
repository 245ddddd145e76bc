"""Compares the error hypotheses for a landmark drift by Bayesian model averaging.

A yawed right camera and an odometry scale error both make the stereo range differ from the parallax range.
Only the yaw grows with range and shifts rows in the image corners, so only that is corrected.
"""

from typing import NamedTuple

import numpy as np

from fruit_perception.consistency.regression import CLOCK, HAND_EYE, PARAMETER_COUNT, SCALE, SKEW, YAW
from fruit_perception.util.gaussians import Posterior, condition_priors

DRIFTED_YAW_SIGMA_RAD, MISALIGNED_YAW_SIGMA_RAD = np.radians([0.1, 0.35])
NOMINAL_CLOCK_SIGMA_S, NOMINAL_HAND_EYE_SIGMA_RAD = 0.01, np.radians(0.3)
NEGLIGIBLE_SIGMA = 1e-6


class ErrorHypothesis(NamedTuple):
    """An error model, which widens the zero-mean prior of `parameters` to `sigma`."""

    parameters: int | slice
    sigma: float
    prior_probability: float


HYPOTHESES = (
    ErrorHypothesis(YAW, NEGLIGIBLE_SIGMA, 0.52),
    ErrorHypothesis(YAW, DRIFTED_YAW_SIGMA_RAD, 0.15),
    ErrorHypothesis(YAW, MISALIGNED_YAW_SIGMA_RAD, 0.05),
    ErrorHypothesis(SCALE, 0.15, 0.04),
    ErrorHypothesis(CLOCK, 0.05, 0.1),
    ErrorHypothesis(CLOCK, 0.3, 0.02),
    ErrorHypothesis(SKEW, 0.02, 0.02),
    ErrorHypothesis(HAND_EYE, np.radians(1.2), 0.08),
    ErrorHypothesis(HAND_EYE, np.radians(5), 0.02),
)


def compute_posterior(
    information: np.ndarray, gradient: np.ndarray, odometry_scale_sigma: float, is_misaligned: bool
) -> Posterior:
    """Combine a likelihood in information form with each hypothesis.

    `is_misaligned` indicates a significant pitch or roll, and widens the yaw prior of every hypothesis.
    """
    sigmas = np.full((len(HYPOTHESES), PARAMETER_COUNT), NEGLIGIBLE_SIGMA)
    sigmas[:, YAW] = 2 * DRIFTED_YAW_SIGMA_RAD if is_misaligned else NEGLIGIBLE_SIGMA
    sigmas[:, SCALE], sigmas[:, CLOCK] = odometry_scale_sigma, NOMINAL_CLOCK_SIGMA_S
    sigmas[:, HAND_EYE] = NOMINAL_HAND_EYE_SIGMA_RAD
    for index, (parameters, sigma, _) in enumerate(HYPOTHESES):
        sigmas[index, parameters] = np.maximum(sigmas[index, parameters], sigma)
    priors = np.array([each.prior_probability for each in HYPOTHESES])
    return condition_priors(information, gradient, sigmas, priors)
