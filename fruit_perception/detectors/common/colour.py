"""Colour indices that separate fruit from foliage, and 3D lookup tables for any function of colour."""

from functools import cache

import numpy as np

from fruit_perception.crop import get_rgb, is_near_white
from fruit_perception.util.compiled import kernel, to_read_only

COLOUR_LEVELS = 64
"""Bins of a colour table along each channel. Square-root spacing makes them finer for dark colours."""
_LEVEL_TABLE = np.round(
    (COLOUR_LEVELS - 1) * np.sqrt((np.arange(256) + 16) / 16) / 3.1231 - (COLOUR_LEVELS - 1) / 3.1231
).astype(np.uint32)
NOISE_FLOOR = 10.0
"""Added to each channel before a ratio is taken, so that sensor noise in dark pixels has no hue."""
LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + NOISE_FLOOR)
"""`to_log_colours` of each 8-bit value, for `cv2.LUT`."""
NEUTRAL_INDEX = 96
"""The colour index of grey. One step of an index is 0.01 of a log ratio."""
MIN_FRUIT_INDEX = NEUTRAL_INDEX - 16
"""The lowest threshold. The pale side of an apple in bluish shade has this index."""
FOLIAGE_RGB = (80, 110, 60)
_OPPONENT_AXES = np.array([[0, -1, 1], [1, -1, 0], [0.13, 0.13, 0.13]], np.float32)
"""Maps log BGR to red/green, blue/green and brightness. Shade changes brightness, so it has a low weight."""


@cache
def get_bin_colours() -> np.ndarray:
    """Return (COLOUR_LEVELS ** 3, 3) float32: the BGR colour at the centre of each bin of a colour table."""
    centres = (np.bincount(_LEVEL_TABLE, np.arange(256)) / np.bincount(_LEVEL_TABLE)).astype(np.float32)
    return np.stack(np.meshgrid(centres, centres, centres, indexing="ij"), axis=-1).reshape(-1, 3)


def quantize_colours(colours: np.ndarray) -> np.ndarray:
    """Return the colour table bin of each of (..., 3) uint8 BGR `colours`."""
    levels = _LEVEL_TABLE[colours]
    return (levels[..., 0] * COLOUR_LEVELS + levels[..., 1]) * COLOUR_LEVELS + levels[..., 2]


def to_log_colours(colours: np.ndarray) -> np.ndarray:
    """Return the float32 logarithm of BGR `colours`, in which a change of illumination is an offset."""
    return np.log(colours.astype(np.float32) + NOISE_FLOOR)


def _compute_similarity(colours: np.ndarray, fruit_rgb: tuple[int, int, int]) -> np.ndarray:
    """Return 0.6 for BGR `colours` equal to `fruit_rgb`, falling to -0.2 at the distance of foliage."""
    fruit, foliage = to_log_colours(np.array([fruit_rgb, FOLIAGE_RGB])[:, ::-1]) @ _OPPONENT_AXES.T
    distances = np.linalg.norm(to_log_colours(colours) @ _OPPONENT_AXES.T - fruit, axis=-1)
    return np.maximum(0.6 - 0.8 * distances / max(float(np.linalg.norm(foliage - fruit)), 0.3), -0.3)


@cache
def get_index_table(colour: str) -> np.ndarray:
    """Return the uint8 colour table of the index that is high for fruit of `colour`, a `Crop.colour`.

    Five common hues have a tuned ratio of channels, and near-white colours use brightness. Any other colour
    uses the distance from its RGB value.
    """
    colours = get_bin_colours()
    blue, green, red = to_log_colours(colours).T
    glare = 1.5 * np.maximum(np.minimum(blue, green) - 5.35, 0)  # white sky, from a value of 200
    if colour == "red":  # Bark and yellow leaves are as red as a pale fruit, but have less blue.
        index = red - green + 0.4 * np.minimum(blue - green, 0) - glare
    elif colour == "orange":
        index = np.minimum(red - green, green - blue)
    elif colour == "yellow":
        index = np.minimum(red, green) - blue - 2 * np.maximum(green - red, 0) - 0.4
    elif colour == "green":  # Yellower or redder than leaves.
        index = np.minimum(red - green, 0.1) + 0.25 * np.clip(green - blue, -0.4, 0.8) - glare
    elif colour == "purple":
        index = np.minimum(red, blue) - green + 0.02
    elif is_near_white(colour):  # A tint marks soil and plastic film (red), leaves (green) or sky (blue).
        tint = np.maximum(np.abs(red - blue) - 0.2, 0) + np.maximum(green - blue - 0.1, 0)
        index = (colours.mean(axis=-1) * np.maximum(0, 1 - 3 * tint) - NEUTRAL_INDEX) / 100
    else:
        index = _compute_similarity(colours, get_rgb(colour))
    return np.clip(NEUTRAL_INDEX + 100 * index, 0, 255).astype(np.uint8)


def compute_colour_index(image: np.ndarray, colour: str) -> np.ndarray:
    """Return the (H, W) uint8 index of an (H, W, 3) BGR `image`, which is high for fruit of `colour`."""
    return apply_colour_table(image, get_index_table(colour))


def apply_colour_table(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return (H, W) uint8: the entry of a uint8 colour `table` for each pixel of an (H, W, 3) BGR `image`."""
    return _look_up_colours(to_read_only(image).reshape(-1), table, _LEVEL_TABLE).reshape(image.shape[:2])


@kernel
def _look_up_colours(values: np.ndarray, table: np.ndarray, levels: np.ndarray) -> np.ndarray:
    entries = np.empty(len(values) // 3, np.uint8)
    for i in range(len(entries)):
        blue, green, red = levels[values[3 * i]], levels[values[3 * i + 1]], levels[values[3 * i + 2]]
        entries[i] = table[np.uint32((blue * COLOUR_LEVELS + green) * COLOUR_LEVELS + red)]
    return entries
