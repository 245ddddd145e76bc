"""Non-maximum suppression of outlines, and conversion of their superpixels to masks."""

import cv2
import numpy as np

from fruit_perception.detectors.common.conic import crop_mask_to_ellipse
from fruit_perception.detectors.common.outline import create_trimmed_detection
from fruit_perception.detectors.contract import Detection, Ellipse

MAX_OVERLAP_FRACTION = 0.4
"""Of an outline's fruit pixels, the fraction that higher-scoring outlines may cover."""
MAX_MASK_SCALE = 1.2
"""A mask is clipped to its outline, scaled by this."""


def suppress_overlaps(memberships: np.ndarray, areas: np.ndarray, scores: np.ndarray) -> list[int]:
    """Return the indices that survive non-maximum suppression, in order of their (k,) `scores`.

    `memberships` is the (k, n) probability that each superpixel belongs to each outline, and `areas` is (n,).
    """
    selected, covered = [], np.zeros(len(areas), np.float32)
    for index in np.argsort(-scores).tolist():
        if np.minimum(memberships[index], covered) @ areas < MAX_OVERLAP_FRACTION * (
            memberships[index] @ areas
        ):
            selected.append(index)
            covered = np.maximum(covered, memberships[index])
    return selected


def create_detection(
    labels: np.ndarray, is_member: np.ndarray, ellipse: Ellipse, score: float, shape: tuple[int, ...]
) -> Detection | None:
    """Create a detection from the superpixels where (n,) `is_member` is set, or None if its mask is empty.

    The mask is smoothed and scaled from the size of `labels` to the image's `shape`.
    """
    scale, centre = np.divide(shape[1::-1], labels.shape[::-1]), np.array(ellipse[:2])
    half_side = MAX_MASK_SCALE * ellipse.semi_major + 2
    first, last = np.clip(
        [(centre - half_side) / scale, (centre + half_side) / scale + 1], 0, labels.shape[::-1]
    ).astype(int)
    (left, top), (right, bottom) = np.rint([first * scale, last * scale]).astype(int).tolist()
    if right <= left or bottom <= top:
        return None
    coarse = is_member.astype(np.float32).take(labels[first[1] : last[1], first[0] : last[0]])
    fine = cv2.resize(cv2.GaussianBlur(coarse, (5, 5), 0), (right - left, bottom - top)) > 0.5
    patch, x, y = crop_mask_to_ellipse(
        fine.view(np.uint8), (ellipse.x - left, ellipse.y - top, *ellipse[2:]), MAX_MASK_SCALE
    )
    return create_trimmed_detection(patch, left + x, top + y, ellipse, score) if patch.any() else None
