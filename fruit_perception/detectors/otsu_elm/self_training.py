"""Self-training of the ELM: Otsu's threshold finds some fruit, which give pseudo-labelled colours."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fruit_perception.crop import Crop, is_near_white
from fruit_perception.detectors.common.cleanup import compute_min_area
from fruit_perception.detectors.common.colour import MIN_FRUIT_INDEX, compute_colour_index
from fruit_perception.detectors.common.instances import detect_instances
from fruit_perception.detectors.common.otsu import compute_recursive_thresholds
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.otsu_elm.model import ElmModel, train_elm

SAMPLES_PER_CLASS = 3000
MIN_WHITE_INDEX = 55
"""The brightness of a shaded cotton boll when the sky sets the exposure."""


@dataclass(frozen=True, eq=False)
class PseudoLabels:
    """The fruit that Otsu's threshold found in one image, and (n, 3) uint8 BGR samples of each class."""

    detections: list[Detection]
    fruit_colours: np.ndarray
    background_colours: np.ndarray


def compute_otsu_masks(image: np.ndarray, min_radius: float, colour: str) -> list[np.ndarray]:
    """Return an (H, W) bool mask for each recursive Otsu threshold of the colour index, lowest first."""
    colour_index = compute_colour_index(cv2.GaussianBlur(image, (3, 3), 0), colour)
    histogram = cv2.calcHist([colour_index], [0], None, [256], [0, 256]).ravel()
    min_threshold, max_mask_count = MIN_FRUIT_INDEX + 4, 3
    if is_near_white(colour):
        # Sky and tinted pixels have index 0. Higher thresholds segment only the sunlit side of each fruit.
        histogram[0] = 0
        min_threshold, max_mask_count = MIN_WHITE_INDEX, 1
    thresholds = compute_recursive_thresholds(histogram, compute_min_area(min_radius))
    distinct_thresholds = sorted({max(min_threshold, threshold) for threshold in thresholds})
    return [colour_index > threshold for threshold in distinct_thresholds[:max_mask_count]]


def extract_pseudo_labels(image: np.ndarray, radii: tuple[float, float], crop: Crop) -> PseudoLabels | None:
    """Sample training colours from a BGR `image`. Return None if it has no fruit within `radii` pixels.

    Otsu's threshold also splits an image without fruit, so only regions that are classified as fruit count.
    """
    masks = compute_otsu_masks(image, radii[0], crop.colour)
    # Grown masks include highlights, which would label white as a fruit colour.
    detections = detect_instances(image, masks, radii, crop, should_grow_masks=False)
    if not detections:
        return None
    rng = np.random.default_rng(0)
    dilated_fruit = np.zeros(image.shape[:2], np.uint8)
    # Small and large fruit give equally many samples, since each may be in different illumination.
    samples_per_fruit = 1 + SAMPLES_PER_CLASS // len(detections)
    fruit_colours = []
    for detection in detections:
        fruit_colours.append(rng.choice(image[detection.window][detection.mask], samples_per_fruit))
        x, y, radius = detection.ellipse[:3]
        cv2.circle(dilated_fruit, (round(x), round(y)), round(1.15 * radius + 1), (1,), cv2.FILLED)
    pixels = rng.integers(dilated_fruit.size, size=20 * SAMPLES_PER_CLASS)
    is_above_threshold, is_outside_fruit = masks[0].ravel()[pixels], dilated_fruit.ravel()[pixels] == 0
    negatives = pixels[~is_above_threshold & (is_outside_fruit | (not crop.smooth))][:SAMPLES_PER_CLASS]
    # Hard negatives are bark and soil above the threshold. For irregular fruit, such pixels are missed fruit.
    max_hard_negatives = int(0.3 * SAMPLES_PER_CLASS) if crop.smooth else 0
    hard_negatives = pixels[is_above_threshold & is_outside_fruit][:max_hard_negatives]
    background_colours = image.reshape(-1, 3)[np.concatenate([negatives, hard_negatives])]
    if not len(background_colours):
        return None
    return PseudoLabels(detections, np.concatenate(fruit_colours), background_colours)


def train_on_pseudo_labels(label_sets: Sequence[PseudoLabels], crop: Crop) -> ElmModel:
    """Train an ELM on equally many fruit and background colours from `label_sets`, one for each image."""
    rng = np.random.default_rng(0)
    fruit = rng.choice(np.concatenate([labels.fruit_colours for labels in label_sets]), SAMPLES_PER_CLASS)
    background = np.concatenate([labels.background_colours for labels in label_sets])
    background = rng.choice(background, SAMPLES_PER_CLASS)
    # The samples of an irregular fruit include its husk, so more of them are outliers.
    outlier_percent = 3 if crop.smooth else 12
    min_colour_index = int(np.percentile(compute_colour_index(fruit[None], crop.colour), outlier_percent))
    return train_elm(fruit, background, crop.colour, min_colour_index, rng)
