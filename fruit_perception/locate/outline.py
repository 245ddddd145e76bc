"""Measures how well the image and the mask support each detection's ellipse."""

import numpy as np

from fruit_perception.locate.patches import Patches, get_mask
from fruit_perception.locate.uncertainty import compute_frame_median
from fruit_perception.util.compiled import kernel

DIRECTION_COUNT = 16
MASK_RADIUS = 0.85
"""Where the mask is sampled, in radii. Masks and ellipses differ by about one pixel plus 5% of the radius."""
PROFILE_RADII = (0.65, 0.79, 0.93, 1.07, 1.21, 1.35)
"""Where the chromaticity is sampled. The middle step crosses the outline."""
SIZE_TOLERANCE = 0.15
"""The log ratio to the frame's median diameter that is normal: nine in ten real apples are within it."""


@kernel
def _has_edge(image: np.ndarray, x: float, y: float, dx: float, dy: float) -> bool:
    """Return whether the chromaticity from (x, y) along the radius (dx, dy) changes most at the outline."""
    total_energy = outline_energy = last_blue = last_green = last_red = 0.0
    for step in range(len(PROFILE_RADII)):
        column = min(max(int(x + PROFILE_RADII[step] * dx + 0.5), 0), image.shape[1] - 1)
        row = min(max(int(y + PROFILE_RADII[step] * dy + 0.5), 0), image.shape[0] - 1)
        # The offset damps the noise of dark pixels, and keeps the edges of a grey image.
        factor = 1 / (30.0 + image[row, column, 0] + image[row, column, 1] + image[row, column, 2])
        blue, green = factor * image[row, column, 0], factor * image[row, column, 1]
        red = factor * image[row, column, 2]
        energy = (blue - last_blue) ** 2 + (green - last_green) ** 2 + (red - last_red) ** 2
        total_energy += energy * (step > 0)
        outline_energy += energy * (step == len(PROFILE_RADII) // 2)
        last_blue, last_green, last_red = blue, green, red
    return outline_energy * (len(PROFILE_RADII) - 1) > total_energy


@kernel
def compute_outline_cues(patches: Patches, image: np.ndarray, diameters: np.ndarray) -> np.ndarray:
    """Return (N, 3) cues to the error of each outline in the BGR `image`, in metres.

    `diameters` is (N,) metres, NaN if unknown. Each cue is the radius times:
    0: the squared fraction of the outline that is occluded or outside the image.
    1: the squared fraction of the rest that lies on no edge, as in a merged detection.
    2: the abnormal part of the size. An ellipse that follows an occluder's edge is too small.
    """
    cues = np.zeros((len(diameters), 3))
    cosines, sines = np.empty(DIRECTION_COUNT), np.empty(DIRECTION_COUNT)
    for k in range(DIRECTION_COUNT):
        angle = (k + 0.5) * 2 * np.pi / DIRECTION_COUNT
        cosines[k], sines[k] = np.cos(angle), np.sin(angle)
    median_diameter = compute_frame_median(diameters, np.nan)
    for index in range(len(cues)):
        surface, mask = patches.surfaces[index], get_mask(patches, index)
        major, minor = 1 / (surface[2] ** 2 + surface[3] ** 2), 1 / (surface[4] ** 2 + surface[5] ** 2)
        visible_count = edge_count = 0
        for k in range(DIRECTION_COUNT):
            dx = cosines[k] * surface[2] * major + sines[k] * surface[4] * minor
            dy = cosines[k] * surface[3] * major + sines[k] * surface[5] * minor
            column = int(np.floor(surface[0] + MASK_RADIUS * dx + 0.5)) - patches.boxes[index, 0]
            row = int(np.floor(surface[1] + MASK_RADIUS * dy + 0.5)) - patches.boxes[index, 1]
            if 0 <= row < mask.shape[0] and 0 <= column < mask.shape[1] and mask[row, column]:
                visible_count += 1
                edge_count += _has_edge(image, surface[0], surface[1], dx, dy)
        radius = diameters[index] / 2
        size_excess = abs(np.log(diameters[index] / median_diameter)) - SIZE_TOLERANCE
        cues[index, 0] = radius * (1 - visible_count / DIRECTION_COUNT) ** 2
        cues[index, 1] = radius * (1 - edge_count / max(visible_count, 1)) ** 2
        cues[index, 2] = radius * size_excess if size_excess > 0 else 0.0
    return cues
