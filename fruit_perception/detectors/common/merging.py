"""Non-maximum suppression of candidate outlines, and the assignment of mask pixels to the remaining ones."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fruit_perception.detectors.common.boundary import measure_overlap_edge
from fruit_perception.detectors.common.conic import crop_mask_to_ellipse
from fruit_perception.detectors.common.outline import create_trimmed_detection
from fruit_perception.detectors.contract import Detection, Ellipse

OUTLINE_SCALE = 1.08
"""Real fruit extend this far beyond their fitted ellipse."""
MIN_EXCLUSIVE_FRACTION = 0.22
"""Fraction of an outline's area that must be mask pixels which no higher-priority outline covers."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """An outline that may be a fruit, and the (H, W) uint8 mask that it came from."""

    ellipse: Ellipse
    score: float
    priority: float
    """Of several outlines of one fruit, the one with the highest priority is kept."""
    mask: np.ndarray


def _compute_distance(a: Ellipse, b: Ellipse) -> float:
    return math.hypot(a.x - b.x, a.y - b.y)


def _is_same_fruit(a: Ellipse, b: Ellipse) -> bool:
    min_radius, max_radius = sorted(((a.semi_major + a.semi_minor) / 2, (b.semi_major + b.semi_minor) / 2))
    return _compute_distance(a, b) < max_radius - 0.4 * min_radius


def _is_in_front(image: np.ndarray, a: Ellipse, b: Ellipse) -> bool:
    return measure_overlap_edge(image, tuple(a), tuple(b)) > measure_overlap_edge(image, tuple(b), tuple(a))


def merge_candidates(image: np.ndarray, candidates: Iterable[Candidate]) -> list[Detection]:
    """Assign to each candidate, by priority, the mask pixels inside it. This merges parts that a leaf split.

    Where outlines overlap, the pixels go to the one whose edge is visible in the read-only BGR `image`.
    """
    instance_map = np.zeros(image.shape[:2], np.int16)
    kept: list[tuple[Candidate, tuple[slice, slice]]] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.priority):
        ellipse = candidate.ellipse
        neighbours = [
            (label, other.ellipse)
            for label, (other, _) in enumerate(kept, 1)
            if _compute_distance(ellipse, other.ellipse)
            < OUTLINE_SCALE * (ellipse.semi_major + other.ellipse.semi_major)
        ]
        if any(_is_same_fruit(ellipse, neighbour) for _, neighbour in neighbours):
            continue
        patch, left, top = crop_mask_to_ellipse(candidate.mask, tuple(ellipse), OUTLINE_SCALE)
        window = slice(top, top + patch.shape[0]), slice(left, left + patch.shape[1])
        labels = instance_map[window]
        mask = patch & (labels == 0)
        if np.count_nonzero(mask) < MIN_EXCLUSIVE_FRACTION * np.pi * ellipse.semi_major * ellipse.semi_minor:
            continue
        for label, neighbour in neighbours:
            if _is_in_front(image, ellipse, neighbour):
                mask |= patch & (labels == label)
        kept.append((candidate, window))
        labels[mask] = len(kept)
    return [
        create_trimmed_detection(mask, columns.start, rows.start, candidate.ellipse, candidate.score)
        for label, (candidate, (rows, columns)) in enumerate(kept, 1)
        if (mask := instance_map[rows, columns] == label).any()
    ]
