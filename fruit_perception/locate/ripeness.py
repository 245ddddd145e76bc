"""Estimates ripeness from how far a fruit's colour has moved from green toward its crop's ripe colour."""

from collections.abc import Sequence
from math import isnan

import cv2
import numpy as np

from fruit_perception.crop import NAMED_COLOURS, Crop

CHROMATICITY_RANGE = (0.05, 0.55)
"""The fractions of the line from green to ripe_colour that give 0 and 1. The medians of green and of red
apples in benchmarks/ripeness.py are at 0.16 and 0.51."""
HUE_RANGE = (0.3, 0.9)
"""The same for the hue, which rates skin that bloom or glare has made pale. For apples, 58° and 5°."""
MIN_CHROMATICITY_DISTANCE = 0.1
"""The colour of a fruit that ripens to less than this from green, such as a pear, shows no ripeness."""
MIN_SATURATION = 0.1
"""Below it, the hue is noise."""
WRAP_HUE_DEG = 190
"""Ripening lowers the hue from green through red to blue, so the angle wraps at cyan."""


def _estimate_ripeness(colours: np.ndarray, crop: Crop) -> np.ndarray | None:
    if crop.ripe_colour is None:
        return None
    # The last two rows are the references.
    rgb = np.vstack([colours, NAMED_COLOURS["green"], crop.ripe_colour]) + 1e-6
    chromaticity = rgb / rgb.sum(axis=1, keepdims=True)
    offsets = chromaticity - chromaticity[-2]
    if (squared_length := offsets[-1] @ offsets[-1]) < MIN_CHROMATICITY_DISTANCE**2:
        return None
    ripeness = np.interp(offsets @ offsets[-1] / squared_length, CHROMATICITY_RANGE, (0, 1))
    hue, saturation, _ = cv2.cvtColor(chromaticity[None].astype(np.float32), cv2.COLOR_RGB2HSV)[0].T
    hue = (hue - WRAP_HUE_DEG) % 360
    if saturation[-1] > MIN_SATURATION and hue[-1] < hue[-2]:
        hue_ripeness = np.interp((hue - hue[-2]) / (hue[-1] - hue[-2]), HUE_RANGE, (0, 1))
        ripeness = np.maximum(ripeness, hue_ripeness * (saturation > MIN_SATURATION))
    return ripeness[:-2]


def complete_ripeness(
    predicted: Sequence[float | None] | np.ndarray, colours: np.ndarray, crop: Crop
) -> np.ndarray:
    """Return the (N,) `predicted` ripeness from 0 to 1, with each None or NaN estimated from its colour.

    `colours` is (N, 3) RGB of any brightness. NaN remains if `crop` has no `ripe_colour`, or a green one.
    """
    ripeness = np.array(predicted, float)
    is_missing = np.isnan(ripeness)
    if is_missing.any() and (estimates := _estimate_ripeness(colours[is_missing], crop)) is not None:
        ripeness[is_missing] = estimates
    return ripeness


def list_ripeness(
    predicted: Sequence[float | None] | np.ndarray, colours: np.ndarray, crop: Crop
) -> list[float | None]:
    """As `complete_ripeness`, but with None for NaN."""
    return [None if isnan(each) else each for each in complete_ripeness(predicted, colours, crop).tolist()]
