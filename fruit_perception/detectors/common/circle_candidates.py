"""Candidate outlines for smooth, round fruit."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.arcs import find_contour_circles
from fruit_perception.detectors.common.boundary import refine_outline
from fruit_perception.detectors.common.classifier import (
    compute_classifier_features,
    load_weights,
    predict_probabilities,
)
from fruit_perception.detectors.common.cleanup import Components
from fruit_perception.detectors.common.features import OutlineFit
from fruit_perception.detectors.common.merging import Candidate
from fruit_perception.detectors.contract import Ellipse

HIGH_EDGE_SUPPORT = 0.55
"""A component with a fit of this edge support gets no further hypotheses."""
MIN_EDGE_SUPPORT = 0.4
"""Below this, a refined fit follows leaves as often as the fruit, and the enclosing circle is better."""
NEUTRAL_BARK_FEATURES = {"yellowness": 0.2, "yellowness_contrast": -0.3, "red_contrast": 0.0}
"""These features separate red fruit from bark. Without `Crop.reject_bark` they get these typical values."""


def _find_group_circles(hulls: Sequence[np.ndarray]) -> Iterator[tuple[float, float, float]]:
    """Yield the circles that enclose each hull and its nearest smaller ones, if these fill enough of it."""
    if len(hulls) < 2:
        return
    circles = np.array([(*centre, radius) for centre, radius in map(cv2.minEnclosingCircle, hulls)])
    areas = np.array([cv2.contourArea(hull) for hull in hulls])
    distances, neighbours = KDTree(circles[:, :2]).query(circles[:, :2], range(2, min(len(hulls), 5) + 1))
    is_mergeable = distances + circles[neighbours, 2] < 3.5 * circles[:, 2:]
    is_mergeable &= (areas[neighbours] <= areas[:, None]) & (areas[neighbours] > 0.08 * areas[:, None])
    for seed in np.flatnonzero(is_mergeable.any(axis=1)).tolist():
        points, area = hulls[seed], areas[seed]
        for neighbour in neighbours[seed, is_mergeable[seed]]:
            merged_points = np.concatenate([points, hulls[neighbour]])
            (x, y), radius = cv2.minEnclosingCircle(merged_points)
            if area + areas[neighbour] > 0.3 * np.pi * radius**2:
                points, area = merged_points, area + areas[neighbour]
                yield x, y, radius


def fit_boundary_circles(
    image: np.ndarray, components: Components, radii: tuple[float, float]
) -> Iterator[OutlineFit]:
    """Yield the outlines fitted to each component's arcs in a read-only BGR `image`, within `radii` pixels.

    A component without a well-supported fit also gives the circles that enclose it and its neighbours.
    """
    mask = components.mask
    min_radius, max_radius = float(radii[0]), float(radii[1])
    ambiguous_hulls, enclosing_circles = [], []
    for contour in components.contours:
        hull = cv2.convexHull(contour)
        circles = find_contour_circles(contour[:, 0], hull[:, 0], min_radius, max_radius).tolist()
        refined = (
            refine_outline(image, mask, (x, y, radius + 0.5, radius + 0.5, 0.0)) for x, y, radius in circles
        )
        fits = [OutlineFit(ellipse, edge_support, mask) for ellipse, edge_support in refined]
        yield from fits
        if all(fit.edge_support < HIGH_EDGE_SUPPORT for fit in fits):
            ambiguous_hulls.append(hull)
            (x, y), radius = cv2.minEnclosingCircle(hull)
            if cv2.contourArea(contour) > 0.2 * np.pi * radius * radius:
                enclosing_circles.append((x, y, radius))
    for x, y, radius in [*enclosing_circles, *_find_group_circles(ambiguous_hulls)]:
        if min_radius <= radius <= max_radius:
            initial = (x, y, radius + 0.5, radius + 0.5, 0.0)
            refined, edge_support = refine_outline(image, mask, initial)
            yield OutlineFit(refined if edge_support > MIN_EDGE_SUPPORT else initial, edge_support, mask)


def compensate_occlusion_bias(fit: OutlineFit) -> Ellipse:
    """Enlarge and round off a weakly supported outline. Occlusion flattens it and makes it about 6% small."""
    x, y, semi_major, semi_minor, angle = fit.ellipse
    uncertainty = min(1.0, max(0.0, (HIGH_EDGE_SUPPORT - fit.edge_support) / 0.25))
    scale = 1 + 0.065 * uncertainty**2
    semi_minor += uncertainty * (semi_major - semi_minor)
    return Ellipse(x, y, scale * semi_major, scale * semi_minor, angle)


def find_circle_candidates(
    image: np.ndarray, segmentations: Sequence[Components], radii: tuple[float, float], crop: Crop
) -> Iterator[Candidate]:
    """Yield a scored candidate for each circle in `segmentations` of a read-only (H, W, 3) BGR `image`."""
    fits = [fit for components in segmentations for fit in fit_boundary_circles(image, components, radii)]
    if not fits:
        return
    features = compute_classifier_features(image, fits, crop.colour)
    if not crop.reject_bark:
        features |= {name: np.full(len(fits), value) for name, value in NEUTRAL_BARK_FEATURES.items()}
    scores, outline_scores = predict_probabilities(features, load_weights("mask_circle")).tolist()
    for fit, score, outline_score in zip(fits, scores, outline_scores, strict=True):
        yield Candidate(compensate_occlusion_bias(fit), score, outline_score, fit.mask)
