"""The error model of a single fruit: each standard deviation is the root sum of squares of weighted cues.

A cue is a measured sign of error, in metres. recipes/uncertainty.py fits the weights on degraded simulated
frames, and scales them so that 95% of the errors lie in the 95% regions.
"""

import numpy as np

from fruit_perception.util.compiled import kernel

OUTLINE_WEIGHTS = (0.29, 0.25, 0.54)
"""Of `outline.compute_outline_cues`, for the error perpendicular to the ray."""
OUTLINE_RANGE_WEIGHTS = (0.0, 0.16, 0.46)
"""Of the same cues, for the error along the ray. The depth's own cues already account for occlusion."""
STEREO_WEIGHTS = (1.11, 1.52, 0.96, 0.85, 1.14, 2.96, 14.53)
"""Of `matching.cues.compute_match_cues`."""
DEPTH_IMAGE_WEIGHTS = (0.88, 0.95, 4.37, 2.04, 0.21)
"""Of the cues of `depth.estimate_depth_from_image`."""
MIN_MEDIAN_COUNT = 4
"""With fewer fruit in a frame, their median says little about what is normal."""


@kernel
def combine_cues(cues: np.ndarray, weights: tuple[float, ...]) -> float:
    """Return the variance that the (K,) `cues` of one fruit and their K `weights` predict."""
    variance = 0.0
    for k in range(len(weights)):
        variance += (weights[k] * cues[k]) ** 2
    return variance


@kernel
def compute_sigmas(base_sigmas: np.ndarray, cues: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    """Return the (N,) `base_sigmas`, increased by (N, K) `cues`."""
    sigmas = np.empty(len(cues))
    for n in range(len(cues)):
        sigmas[n] = np.sqrt(base_sigmas[n] ** 2 + combine_cues(cues[n], weights))
    return sigmas


@kernel
def compute_frame_median(values: np.ndarray, default: float) -> float:
    """Return the median of the finite `values`, or `default` if they are fewer than MIN_MEDIAN_COUNT."""
    ordered, count = np.empty(len(values)), 0
    for value in values:
        if np.isfinite(value):
            index, count = count, count + 1
            while index and ordered[index - 1] > value:
                ordered[index], index = ordered[index - 1], index - 1
            ordered[index] = value
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count >= MIN_MEDIAN_COUNT else default
