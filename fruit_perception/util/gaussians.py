"""Bayesian comparison of zero-mean Gaussian priors, given one linear likelihood."""

from typing import NamedTuple

import numpy as np


class Posterior(NamedTuple):
    """One Gaussian over n parameters for each of H hypotheses."""

    probabilities: np.ndarray
    """(H,)"""
    means: np.ndarray
    """(H, n)"""
    covariances: np.ndarray
    """(H, n, n)"""
    log_evidence: float
    """Relative to the likelihood where all parameters are zero."""


def condition_priors(
    information: np.ndarray, gradient: np.ndarray, sigmas: np.ndarray, prior_probabilities: np.ndarray
) -> Posterior:
    """Combine a likelihood in information form with each hypothesis, a row of (H, n) prior `sigmas`."""
    scales = sigmas[:, :, None] * sigmas[:, None]
    whitened = information * scales + np.eye(len(gradient))
    covariances = np.linalg.inv(whitened) * scales
    means = covariances @ gradient
    log_weights = (means @ gradient - np.linalg.slogdet(whitened)[1]) / 2 + np.log(prior_probabilities)
    log_evidence = float(np.logaddexp.reduce(log_weights))
    return Posterior(np.exp(log_weights - log_evidence), means, covariances, log_evidence)
