"""Rejects images without fruit, in which an adaptive threshold still segments some regions."""

from collections.abc import Sequence

import cv2
import numpy as np

from fruit_perception.detectors.common.merging import Candidate

RADII_PX = (9, 15)
CONFIDENT_SCORES = (0.93, 0.6)
"""The score of a confident candidate at each of `RADII_PX`. Bark and sky under 10 px scored up to 0.9."""


def _is_noise(image: np.ndarray) -> bool:
    """Return whether all 16x16 block means are near the image's. In noise none is 0.6 sigma away."""
    subsampled = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST)
    mean, sigma = (values.ravel() for values in cv2.meanStdDev(subsampled))
    block_means = cv2.blur(subsampled, (8, 8))[4:-3:4, 4:-3:4]
    return block_means.size > 0 and bool((np.abs(block_means - mean).max(axis=(0, 1)) < 0.9 * sigma).all())


def is_empty_scene(image: np.ndarray, candidates: Sequence[Candidate]) -> bool:
    """Return whether none of `candidates` is confident, or the BGR `image` is only noise."""
    radii = [candidate.ellipse.semi_minor for candidate in candidates]
    scores = [candidate.score for candidate in candidates]
    return not (np.interp(radii, RADII_PX, CONFIDENT_SCORES) <= scores).any() or _is_noise(image)
