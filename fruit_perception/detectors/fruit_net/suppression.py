"""Non-maximum suppression, so that one fruit is reported once."""

import numpy as np

from fruit_perception.detectors.contract import Detection
from fruit_perception.util.compiled import kernel

PART_LOGIT_GAP = 3.0
"""A circle inside another, with a logit lower by this much, is a part of it."""
NEIGHBOR_DISTANCE = 1.3
"""The centers of two real fruit are seldom closer than this many radii."""
OVERLAP_PENALTY = 4.0
"""Logits subtracted for each radius by which they are closer."""


@kernel
def suppress_circles(circles: np.ndarray, logits: np.ndarray, min_distance: float) -> np.ndarray:
    """Return the indices of the (n, 3) circles, sorted by descending logit, that duplicate no earlier one.

    Two are duplicates if their (x, y, radius) differ by less than `min_distance` times the larger radius.
    """
    kept = np.empty(len(circles), np.int64)
    count = 0
    for index in range(len(circles)):
        x, y, radius = circles[index, 0], circles[index, 1], circles[index, 2]
        for other in kept[:count]:
            squared_distance = (x - circles[other, 0]) ** 2 + (y - circles[other, 1]) ** 2
            larger = max(radius, circles[other, 2])
            if squared_distance + (radius - circles[other, 2]) ** 2 < (min_distance * larger) ** 2:
                break
            if squared_distance < (0.85 * larger) ** 2 and logits[other] > logits[index] + PART_LOGIT_GAP:
                break
        else:
            kept[count] = index
            count += 1
    return kept[:count]


@kernel
def _find_close_pairs(ellipses: np.ndarray) -> list[tuple[int, int, float]]:
    """Return the ordered index pairs within NEIGHBOR_DISTANCE, with their distance in the larger radius."""
    pairs = []
    for a in range(len(ellipses)):
        for b in range(a + 1, len(ellipses)):
            larger = max(ellipses[a, 2] * ellipses[a, 3], ellipses[b, 2] * ellipses[b, 3])
            squared_distance = (ellipses[a, 0] - ellipses[b, 0]) ** 2 + (ellipses[a, 1] - ellipses[b, 1]) ** 2
            if squared_distance < NEIGHBOR_DISTANCE**2 * larger:
                pairs.append((a, b, np.sqrt(squared_distance / larger)))
    return pairs


def compute_overlap_penalties(ellipses: np.ndarray) -> np.ndarray:
    """Soft NMS: return the (n,) logits to subtract from (n, 5) ellipses sorted by descending score."""
    penalties = np.zeros(len(ellipses))
    for _, other, distance in _find_close_pairs(np.ascontiguousarray(ellipses, float)):
        penalties[other] = max(penalties[other], OVERLAP_PENALTY * (NEIGHBOR_DISTANCE - distance))
    return penalties


def _count_shared_pixels(a: Detection, b: Detection) -> int:
    left, top = max(a.left, b.left), max(a.top, b.top)
    first, second = a.mask[top - a.top :, left - a.left :], b.mask[top - b.top :, left - b.left :]
    height, width = map(min, first.shape, second.shape)
    return int(np.count_nonzero(first[:height, :width] & second[:height, :width]))


def suppress_masks(detections: list[Detection]) -> list[Detection]:
    """Of detections sorted by descending score, drop those that share half a mask with an earlier one."""
    pairs = _find_close_pairs(np.array([detection.ellipse for detection in detections], float).reshape(-1, 5))
    dropped = set()
    for first, second, _ in pairs:
        a, b = detections[first], detections[second]
        if first not in dropped and 2 * _count_shared_pixels(a, b) > min(
            map(np.count_nonzero, (a.mask, b.mask))
        ):
            dropped.add(second)
    return [detection for index, detection in enumerate(detections) if index not in dropped]
