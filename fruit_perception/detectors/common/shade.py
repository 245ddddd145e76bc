"""Recovers the shaded side of a near-white fruit, whose colour index is brightness and so falls in shade."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from fruit_perception.detectors.common.colour import compute_colour_index
from fruit_perception.detectors.common.merging import Candidate
from fruit_perception.detectors.contract import Detection

MIN_SHADE_RATIO = 0.7
"""Relative to the darkest fruit pixels. It added 0.01 of F1 on the training photos of cotton."""
MIN_ENCLOSING_SCORE = 0.88


def add_shaded_pixels(image: np.ndarray, mask: np.ndarray, colour: str) -> np.ndarray:
    """Return the (H, W) `mask` extended to the slightly darker pixels of the BGR `image`."""
    if not mask.any():
        return mask
    brightness = compute_colour_index(cv2.GaussianBlur(image, (3, 3), 0), colour)
    return (mask > 0) | (brightness > MIN_SHADE_RATIO * np.percentile(brightness[mask > 0], 5))


def select_enclosing_candidates(
    candidates: Iterable[Candidate], sunlit_detections: Sequence[Detection]
) -> Iterator[Candidate]:
    """Yield the confident `candidates` that enclose one much smaller detection."""
    x, y, _, radii, _ = np.array([detection.ellipse for detection in sunlit_detections]).T
    for candidate in candidates:
        ellipse = candidate.ellipse
        is_enclosed = np.hypot(x - ellipse.x, y - ellipse.y) < (ellipse.semi_major + ellipse.semi_minor) / 2
        ratios = np.sort(radii[is_enclosed]) / ellipse.semi_minor
        has_one_patch = len(ratios) and 0.2 < ratios[-1] < 0.67 and (ratios[:-1] < 0.45).all()
        if has_one_patch and candidate.score > MIN_ENCLOSING_SCORE:
            yield candidate
