"""Mean shift, sparse spectral clustering, the colour vector gradient and a randomised Hough transform.

Reference: Li, Zhao and Yu, Spectroscopy and Spectral Analysis 39(9), 2019.
"""

import cv2
import numpy as np
from scipy.ndimage import find_objects
from scipy.spatial.distance import cdist

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.boundary import NO_MASK, measure_overlap_edge, refine_outline
from fruit_perception.detectors.common.classifier import compute_classifier_features
from fruit_perception.detectors.common.colour import compute_colour_index
from fruit_perception.detectors.common.conic import crop_mask_to_ellipse
from fruit_perception.detectors.common.features import OutlineFit
from fruit_perception.detectors.common.instances import select_detections
from fruit_perception.detectors.common.mask_growing import grow_masks
from fruit_perception.detectors.common.merging import Candidate
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.detectors.spectral_hough.classifier import score_circles
from fruit_perception.detectors.spectral_hough.gradient import find_edge_points
from fruit_perception.detectors.spectral_hough.hough import TRIAL_COUNT, find_circles_in_box
from fruit_perception.detectors.spectral_hough.regions import (
    compute_colour_feature,
    compute_region_means,
    compute_texture_feature,
    segment_mean_shift,
)
from fruit_perception.detectors.spectral_hough.spectral import (
    cluster_graph,
    compute_affinity,
    count_adjacent_pixels,
)
from fruit_perception.util.compiled import to_read_only

WORKING_SIDE_PX = 400
"""The longer image side at which regions and circles are found. Outlines are refined at full resolution."""
MIN_REGION_AREA_PX = 20
MAX_SEARCH_MARGIN_PX = 12
"""Circles are searched this far around a region, since a fruit's shaded side is often a separate region."""
DEFAULT_MIN_SCORE = 0.84
"""At 0.7 the F1 on photos is the same, with over twice the false positives."""
CONFIDENT_SCORE = 0.93
"""An image gives detections only if one of them exceeds this score. Round leaves seldom do."""


def _segment_fruit_regions(image: np.ndarray, min_radius: float, colour: str) -> np.ndarray:
    """Return (H, W) labels of the mean-shift regions whose spectral cluster may be fruit; -1 elsewhere."""
    colour_index = compute_colour_index(image, colour)
    labels = segment_mean_shift(image, colour_index, max(MIN_REGION_AREA_PX, 0.3 * np.pi * min_radius**2))
    if labels.max() < 0:
        return labels
    mean_indices = compute_region_means(labels, colour_index)
    colours = compute_region_means(labels, compute_colour_feature(image))
    textures = compute_texture_feature(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), labels)
    features = np.column_stack([colours, textures, mean_indices / 25])
    clusters = cluster_graph(compute_affinity(features, count_adjacent_pixels(labels)))
    # A cluster is foliage or sky if even its upper quartile does not exceed the image's median colour index.
    min_index = np.median(colour_index[::4, ::4]) + 3
    is_fruit = np.zeros(len(clusters) + 1, bool)  # the last entry is for label -1
    for cluster in np.unique(clusters):
        is_fruit[:-1][clusters == cluster] = np.percentile(mean_indices[clusters == cluster], 75) >= min_index
    return np.where(is_fruit[labels], labels, -1)


def _find_region_circles(
    image: np.ndarray, labels: np.ndarray, radii: tuple[float, float]
) -> list[list[float]]:
    """Return x, y and radius of the distinct circles in the colour edges around each region."""
    edges = find_edge_points(image, cv2.dilate((labels >= 0).view(np.uint8), np.ones((7, 7), np.uint8)))
    random_triplets = np.random.default_rng(0).random((TRIAL_COUNT, 3))
    region_circles = [np.zeros((0, 3))]
    for rows, columns in filter(None, find_objects(labels + 1)):
        size = max(rows.stop - rows.start, columns.stop - columns.start)
        margin = min(4 + 0.7 * size, MAX_SEARCH_MARGIN_PX)
        box = columns.start - margin, rows.start - margin, columns.stop + margin, rows.stop + margin
        region_radii = max(radii[0], size / 10), min(radii[1], size + margin)
        region_circles.append(find_circles_in_box(edges, box, region_radii, random_triplets))
    circles = np.concatenate(region_circles)
    is_duplicate = np.tril(cdist(circles, circles, "cityblock") < 0.2 * circles[:, 2:], -1).any(axis=1)
    return circles[~is_duplicate].tolist()


def fit_hough_circles(image: np.ndarray, radii: tuple[float, float], colour: str) -> list[OutlineFit]:
    """Return the outlines within `radii` pixels around the regions of `colour` in a read-only BGR `image`."""
    height, width = image.shape[:2]
    scale = min(1.0, WORKING_SIDE_PX / max(height, width))
    if scale * min(height, width) < 8:
        return []
    small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    labels = _segment_fruit_regions(small, scale * radii[0], colour)
    mask = cv2.morphologyEx((labels >= 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    mask = cv2.resize(mask, (width, height))
    fits = []
    for x, y, radius in _find_region_circles(small, labels, (max(4.0, scale * radii[0]), scale * radii[1])):
        initial = (x + 0.5) / scale - 0.5, (y + 0.5) / scale - 0.5, radius / scale, radius / scale, 0.0
        ellipse, edge_support = refine_outline(image, NO_MASK, initial)
        fits.append(OutlineFit(ellipse, edge_support, mask))
    return fits


class SpectralHough:
    """The `spectral_hough` detector, for overlapping fruit that have the colour of their leaves."""

    def __init__(self, crop: Crop, settings: DetectionSettings) -> None:
        self.crop = crop
        self._min_score = settings.min_score or DEFAULT_MIN_SCORE

    def warm_up(self) -> None:
        """Load the kernels that only accepted circles reach."""
        circle = 1.0, 1.0, 1.0, 1.0, 0.0
        crop_mask_to_ellipse(np.ones((3, 3), np.uint8), circle, 1.0)
        measure_overlap_edge(to_read_only(np.zeros((3, 3, 3), np.uint8)), circle, circle)

    def detect(self, image: np.ndarray, radii: tuple[float, float]) -> list[Detection]:
        """Return the fruit in an (H, W, 3) BGR `image` whose radius is within `radii` pixels."""
        image = to_read_only(image)
        fits = fit_hough_circles(image, radii, self.crop.colour)
        if not fits:
            return []
        features = compute_classifier_features(image, fits, self.crop.colour)
        scores, outline_scores = score_circles(features).tolist()
        candidates = (
            Candidate(Ellipse(*fit.ellipse), score, score * outline_score, fit.mask)
            for fit, score, outline_score in zip(fits, scores, outline_scores, strict=True)
        )
        detections = select_detections(image, candidates, radii, self._min_score)
        if not any(detection.score > CONFIDENT_SCORE for detection in detections):
            return []
        return list(grow_masks(image, detections, self.crop.colour))
