"""Verification: a third score, from ImageNet features, for the candidates whose score is uncertain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnxruntime import InferenceSession

from fruit_perception.detectors.fruit_net.features import FeatureExtractor

MIN_LOGIT, MAX_LOGIT = -0.1, 2.2
"""Outside this range of the two networks' mean logit, verification seldom changes the decision."""
MAX_RELATIVE_RADIUS = 0.3
"""Of the image's shorter side. Above it a patch lies mostly outside the image, as few training patches do,
so verification may only lower the score."""
WEIGHT = 1 / 3
"""Of the verification logit, so that the three logits count equally."""

Verify = Callable[[list[np.ndarray], np.ndarray], np.ndarray]
"""Maps a pyramid and (n, 3) circles, the most uncertain first, to (n,) logits, with NaN for none."""


class Verifier(NamedTuple):
    """The shared feature network, and one model's classifier."""

    extractor: FeatureExtractor
    classifier: InferenceSession

    def compute_logits(self, levels: list[np.ndarray], circles: np.ndarray) -> list[np.ndarray]:
        """Return the classifier's one output: the (n, 1) logits of (n, 3) `circles`."""
        return self.classifier.run(None, {"features": self.extractor.compute_features(levels, circles)})


def select_uncertain(logits: np.ndarray, threshold_logit: float) -> np.ndarray:
    """Return the indices of the `logits` to verify, the nearest to `threshold_logit` first."""
    indices = np.flatnonzero((logits > MIN_LOGIT) & (logits < MAX_LOGIT))
    return indices[np.argsort(np.abs(logits[indices] - threshold_logit), kind="stable")]


def combine_logits(
    logits: np.ndarray, verification_logits: np.ndarray, relative_radii: np.ndarray
) -> np.ndarray:
    """Return the weighted mean of both (n,) logits, or `logits` where `verification_logits` is NaN."""
    change = WEIGHT * np.nan_to_num(verification_logits - logits)
    return logits + np.where(relative_radii < MAX_RELATIVE_RADIUS, change, np.minimum(change, 0))
