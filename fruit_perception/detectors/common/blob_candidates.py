"""Candidate outlines for fruit whose boundary is not a circular arc, such as cotton bolls and eggplants."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from fruit_perception.detectors.common.classifier import load_weights, predict_probabilities
from fruit_perception.detectors.common.cleanup import Components
from fruit_perception.detectors.common.features import compute_outline_features
from fruit_perception.detectors.common.merging import Candidate
from fruit_perception.detectors.common.outline import fit_moment_ellipse
from fruit_perception.detectors.contract import Ellipse

MIN_MERGED_SOLIDITY = 0.65
"""Components are merged if they fill this fraction of their common hull. It added 0.01 of F1 on cotton."""
MIN_AXIS_RATIO = 0.25
"""Width over length. A thinner component is a stem or a strip of sky."""
MIN_CONTRAST = 0.15
MAX_OUTSIDE_FRACTION = 0.6


def _fit_merged_ellipses(contours: Sequence[np.ndarray]) -> Iterator[Ellipse]:
    """Yield the ellipse of each contour's hull, largest first, merged with neighbours if compact."""
    hulls = [cv2.convexHull(contour) for contour in contours]
    areas = [cv2.contourArea(contour) for contour in contours]
    ellipses = np.array([fit_moment_ellipse(hull) for hull in hulls])
    is_unassigned = np.ones(len(hulls), bool)
    for seed in np.argsort(areas)[::-1]:
        if not is_unassigned[seed]:
            continue
        is_unassigned[seed] = False
        hull, area, ellipse = hulls[seed], areas[seed], Ellipse(*ellipses[seed].tolist())
        distances = np.hypot(*(ellipses[:, :2] - ellipse[:2]).T)
        neighbours = np.flatnonzero(is_unassigned & (distances < 1.1 * (ellipse.semi_major + ellipses[:, 2])))
        for neighbour in neighbours[np.argsort(distances[neighbours])]:
            merged_hull = cv2.convexHull(np.concatenate([hull, hulls[neighbour]]))
            merged_area, merged_ellipse = area + areas[neighbour], fit_moment_ellipse(merged_hull)
            if (
                merged_area > MIN_MERGED_SOLIDITY * cv2.contourArea(merged_hull)
                and merged_ellipse.semi_minor > 0.6 * merged_ellipse.semi_major
            ):
                hull, area, ellipse = merged_hull, merged_area, merged_ellipse
                is_unassigned[neighbour] = False
        # Suppress the other components that touch the ellipse: they are fragments or the stalk of this fruit.
        for neighbour in neighbours:
            dx, dy = ellipses[neighbour, :2] - ellipse[:2]
            cos, sin, margin = math.cos(ellipse.angle), math.sin(ellipse.angle), ellipses[neighbour, 3]
            major_offset = (dx * cos + dy * sin) / (ellipse.semi_major + margin)
            minor_offset = (dy * cos - dx * sin) / (ellipse.semi_minor + margin)
            is_unassigned[neighbour] &= math.hypot(major_offset, minor_offset) > 1
        yield ellipse


def find_blob_candidates(
    image: np.ndarray, segmentations: Sequence[Components], colour: str
) -> Iterator[Candidate]:
    """Yield a scored candidate for each blob in `segmentations` of a read-only (H, W, 3) BGR `image`."""
    outlines = [
        (ellipse, components.mask)
        for components in segmentations
        for ellipse in _fit_merged_ellipses(components.contours)
        if ellipse.semi_minor > MIN_AXIS_RATIO * ellipse.semi_major
    ]
    if not outlines:
        return
    features = compute_outline_features(image, colour, [(ellipse[:], mask) for ellipse, mask in outlines])
    features["bias"] = np.ones(len(outlines))
    features["log_radius"] = np.log(np.minimum([ellipse.semi_minor for ellipse, _ in outlines], 25) / 10)
    (scores,) = predict_probabilities(features, load_weights("blob"))
    scores *= features["log_contrast"] > math.log(MIN_CONTRAST)
    scores *= features["outside_fraction"] < MAX_OUTSIDE_FRACTION
    for (ellipse, mask), score in zip(outlines, scores.tolist(), strict=True):
        yield Candidate(ellipse, score, ellipse.semi_minor, mask)
