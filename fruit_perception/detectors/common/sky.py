"""Segments the sky by position and smoothness, since colour alone cannot separate it from white fruit."""

import cv2
import numpy as np

from fruit_perception.detectors.common.colour import LOG_TABLE

WORKING_SIZE_PX = (320, 240)
MAX_SKY_GRADIENT = 16
"""Grey levels across three pixels. Clouds stay below it, and the edge of a cotton boll does not."""
_BGR_TO_GREEN_AND_TINTS = np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]], np.float32)
_SQUARE_3X3 = np.ones((3, 3), np.uint8)


def segment_sky(image: np.ndarray) -> np.ndarray:
    """Return (H, W) bool: the smooth regions at the top of a BGR `image`, and similar pixels near them."""
    small = cv2.resize(image, WORKING_SIZE_PX, interpolation=cv2.INTER_LINEAR)
    without_twigs = cv2.morphologyEx(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), cv2.MORPH_CLOSE, _SQUARE_3X3)
    gradient = cv2.morphologyEx(without_twigs, cv2.MORPH_GRADIENT, _SQUARE_3X3)
    blue, green = small[..., 0], small[..., 1]
    is_smooth = (gradient <= MAX_SKY_GRADIENT) & (blue > 60) & (blue > green * np.float32(0.8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_smooth.view(np.uint8), connectivity=4)
    is_seed = (stats[:, cv2.CC_STAT_TOP] == 0) & (stats[:, cv2.CC_STAT_AREA] > 0.002 * is_smooth.size)
    is_sky = is_seed.take(labels) & is_smooth
    if is_sky[0].mean() < 0.2:  # only a fruit at the top edge of the image
        return np.zeros(image.shape[:2], bool)

    colours = cv2.transform(cv2.LUT(small, LOG_TABLE), _BGR_TO_GREEN_AND_TINTS)
    grid = np.s_[::4, ::4]
    coarse_sky = is_sky[grid]
    for _ in range(3):
        is_similar = _match_sky_colour(colours[grid], colours[grid], coarse_sky)
        coarse_sky = coarse_sky | (is_similar & (gradient[grid] <= 1.5 * MAX_SKY_GRADIENT))
    is_sky |= _match_sky_colour(colours, colours[grid], coarse_sky)
    dilated = cv2.dilate(is_sky.view(np.uint8), _SQUARE_3X3)
    return cv2.resize(dilated, image.shape[1::-1], interpolation=cv2.INTER_NEAREST).view(bool)


def _match_sky_colour(colours: np.ndarray, coarse_colours: np.ndarray, coarse_sky: np.ndarray) -> np.ndarray:
    """Return where `colours` match the local mean of `coarse_colours` over the mask `coarse_sky`."""
    weights = coarse_sky.astype(np.float32)
    density = cv2.GaussianBlur(weights, (0, 0), 5)[..., None]
    weighted_sum = cv2.GaussianBlur(coarse_colours * weights[..., None], (0, 0), 5)
    expected = weighted_sum / (density + 1e-9) * (density > 0.01)
    green, red, blue = cv2.split(colours - cv2.resize(expected, colours.shape[1::-1]))
    return (green > -0.1) & (green < 0.25) & (np.abs(red) + np.abs(blue) < 0.16)
