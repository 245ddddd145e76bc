"""Otsu's threshold of a histogram, and its recursive form."""

import numpy as np

MIN_SIGMA_BINS = 5.0
"""A histogram with a smaller standard deviation is a single peak, and is not split further."""


def compute_otsu_threshold(histogram: np.ndarray) -> int:
    """Return the last bin of the lower class, for the split that maximises the between-class variance."""
    counts = np.cumsum(histogram, dtype=float)
    sums = np.cumsum(histogram * np.arange(len(histogram)), dtype=float)
    variances = (sums[-1] * counts - sums * counts[-1]) ** 2 / np.maximum(
        counts * (counts[-1] - counts), 1e-9
    )
    maxima = np.flatnonzero(variances >= variances.max() * (1 - 1e-9))
    return int(maxima[len(maxima) // 2])  # the middle of the empty bins between the classes


def compute_recursive_thresholds(histogram: np.ndarray, min_count: float) -> list[int]:
    """Split the upper class repeatedly, until it is one peak or has `min_count` samples or fewer."""
    upper_class, bins = histogram.astype(float), np.arange(len(histogram))
    thresholds = []
    while upper_class.sum() > min_count and np.cov(bins, aweights=upper_class, ddof=0) > MIN_SIGMA_BINS**2:
        thresholds.append(compute_otsu_threshold(upper_class))
        upper_class[: thresholds[-1] + 1] = 0
    return thresholds
