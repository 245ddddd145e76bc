"""Instance segmentation from colour masks: clean up, split, fit outlines, score and merge."""

from collections.abc import Iterable

import numpy as np

from fruit_perception.crop import Crop, is_near_white
from fruit_perception.detectors.common.blob_candidates import find_blob_candidates
from fruit_perception.detectors.common.circle_candidates import find_circle_candidates
from fruit_perception.detectors.common.cleanup import Components, clean_mask, compute_min_area, find_contours
from fruit_perception.detectors.common.empty_scene import is_empty_scene
from fruit_perception.detectors.common.mask_growing import grow_masks
from fruit_perception.detectors.common.merging import Candidate, merge_candidates
from fruit_perception.detectors.common.shade import add_shaded_pixels, select_enclosing_candidates
from fruit_perception.detectors.common.splitting import split_touching_regions
from fruit_perception.detectors.contract import Detection
from fruit_perception.util.compiled import to_read_only

DEFAULT_MIN_SCORE = 0.62
"""F1 on the training photos is constant from 0.45 to this value, and a wrong pose is worse than none."""


def extract_components(mask: np.ndarray, min_radius: float) -> Components:
    """Clean an (H, W) `mask` and split touching fruit. `min_radius` is the smallest fruit's, in pixels."""
    cleaned = clean_mask(mask, min_radius)
    return Components(cleaned, find_contours(split_touching_regions(cleaned), compute_min_area(min_radius)))


def detect_instances(
    image: np.ndarray,
    masks: Iterable[np.ndarray],
    radii: tuple[float, float],
    crop: Crop,
    *,
    min_score: float = DEFAULT_MIN_SCORE,
    should_grow_masks: bool = True,
) -> list[Detection]:
    """Return the fruit in an (H, W, 3) BGR `image`, given one or more (H, W) `masks` of fruit pixels.

    With several masks, such as those of several thresholds, each fruit comes from its best-scoring one.
    `radii` is the radius range in pixels. Without `should_grow_masks`, a fruit has only pixels of its mask.
    """
    image = to_read_only(image)
    segmentations = [extract_components(mask, radii[0]) for mask in masks]
    if crop.is_spherical:
        circles = find_circle_candidates(image, segmentations, radii, crop)
        detections = select_detections(image, circles, radii, min_score)
        return list(grow_masks(image, detections, crop.colour)) if should_grow_masks else detections
    blobs = list(find_blob_candidates(image, segmentations, crop.colour))
    detections = select_detections(image, blobs, radii, min_score)
    if not detections or not is_near_white(crop.colour):
        return detections
    shaded = extract_components(add_shaded_pixels(image, segmentations[0].mask, crop.colour), radii[0])
    blobs += select_enclosing_candidates(find_blob_candidates(image, [shaded], crop.colour), detections)
    return select_detections(image, blobs, radii, min_score)


def select_detections(
    image: np.ndarray, candidates: Iterable[Candidate], radii: tuple[float, float], min_score: float
) -> list[Detection]:
    """Filter `candidates` by `min_score` and `radii` in pixels, and merge them. `image` is read-only BGR."""
    accepted = [
        candidate
        for candidate in candidates
        if candidate.score >= min_score and radii[0] <= candidate.ellipse.semi_minor <= radii[1]
    ]
    return [] if is_empty_scene(image, accepted) else merge_candidates(image, accepted)
