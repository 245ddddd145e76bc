"""Grows the mask of each round fruit to its visible pixels, of which a threshold finds only some."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from fruit_perception.detectors.common.colour import compute_colour_index
from fruit_perception.detectors.common.conic import crop_mask_to_ellipse
from fruit_perception.detectors.common.outline import create_trimmed_detection
from fruit_perception.detectors.contract import Detection

MIN_SIMILARITY = 0.4
"""On a scale from the foliage's colour index (0) to the fruit's (1)."""
MAX_INDEX_MARGIN = 30
"""No leaf exceeds the foliage's median colour index by this much, so no threshold needs to be higher."""
MIN_HIGHLIGHT_BLUE, MIN_HIGHLIGHT_RED = 185, 215


def grow_masks(image: np.ndarray, detections: Sequence[Detection], colour: str) -> Iterator[Detection]:
    """Yield `detections` with the highlights, shade and pale pixels inside their outlines in a BGR `image`.

    Leaves and the pixels of other detections are excluded.
    """
    unassigned = np.ones(image.shape[:2], np.uint8)
    for detection in detections:
        unassigned[detection.window][detection.mask] = 0
    grid = np.s_[::12, ::12]
    background = compute_colour_index(image[grid], colour)[unassigned[grid] > 0]
    foliage_index = float(np.median(background)) if len(background) else 255.0
    for detection in detections:
        is_inside, left, top = crop_mask_to_ellipse(unassigned, tuple(detection.ellipse), 1.0)
        window = np.s_[top : top + is_inside.shape[0], left : left + is_inside.shape[1]]
        pixels = image[window]
        colour_index, mask = compute_colour_index(pixels, colour), np.zeros_like(is_inside)
        height, width = detection.mask.shape
        y, x = detection.top - top, detection.left - left
        mask[y : y + height, x : x + width] = detection.mask
        fruit_index = cv2.mean(colour_index, mask.view(np.uint8))[0]
        threshold = foliage_index + min(MIN_SIMILARITY * (fruit_index - foliage_index), MAX_INDEX_MARGIN)
        is_highlight = (pixels[..., 0] > MIN_HIGHLIGHT_BLUE) & (pixels[..., 2] > MIN_HIGHLIGHT_RED)
        mask |= is_inside & ((colour_index > threshold) | is_highlight)
        unassigned[window][mask] = 0
        yield create_trimmed_detection(mask, left, top, detection.ellipse, detection.score)
