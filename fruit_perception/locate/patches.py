"""Packs the detections of a frame into arrays, so that one compiled call estimates all their depths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fruit_perception.detectors.contract import Detection
from fruit_perception.locate.rejection import Rejection
from fruit_perception.util.compiled import kernel

PLANAR_COEFFICIENTS = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
"""The surface coefficients of a fronto-parallel patch."""


class Patches(NamedTuple):
    """N regions of the left or colour image, each with a model of its surface."""

    masks: np.ndarray
    """The masks, flattened and concatenated."""
    boxes: np.ndarray
    """(N, 5) int: left, top, width, height, and the mask's start index in `masks`."""
    surfaces: np.ndarray
    """(N, 12). 0-1: the ellipse's centre. 2-5: its two semi-axis vectors, each divided by its squared
    length. 6-11: the result of `cones.compute_surface_coefficients`."""
    radii: np.ndarray
    """(N,) semi-minor axes in pixels."""


class DepthEstimates(NamedTuple):
    """The depths of N patches, from stereo or from a depth image."""

    depth: np.ndarray
    """(N,) z of the centre in metres; NaN where there is no valid estimate."""
    sigma: np.ndarray
    """(N,) standard deviation of `depth` in metres, from the measurement alone."""
    slope: np.ndarray
    """(N,) change in range per metre along the long axis."""
    cues: np.ndarray
    """(N, K) signs of error in metres, from which `sigma` is computed: see `uncertainty`."""
    is_contaminated: np.ndarray
    """(N,) whether something on one lens of a stereo pair covers the patch."""
    degradation: Rejection | None = None
    """BLUR or COMPRESSION, if most patches of a stereo pair show it."""


def pack_patches(detections: Sequence[Detection], ellipses: np.ndarray, coefficients: np.ndarray) -> Patches:
    """Pack N >= 1 `detections` with their (N, 5) `ellipses` and (N, 6) surface `coefficients`."""
    boxes = np.array([(each.left, each.top, *each.mask.shape[::-1], each.mask.size) for each in detections])
    boxes[:, 4] = np.cumsum(boxes[:, 4]) - boxes[:, 4]
    x, y, major, minor, angle = ellipses.T
    cos, sin = np.cos(angle), np.sin(angle)
    surfaces = np.empty((len(detections), 12))
    surfaces[:, :6] = np.transpose([x, y, cos / major, sin / major, -sin / minor, cos / minor])
    surfaces[:, 6:] = coefficients
    masks = np.concatenate([each.mask for each in detections], axis=None).astype(bool, copy=False)
    return Patches(masks, boxes, surfaces, minor.copy())


def pack_planar_patches(detections: Sequence[Detection]) -> Patches:
    """Pack one or more `detections` as fronto-parallel patches."""
    ellipses = np.array([detection.ellipse for detection in detections], float)
    return pack_patches(detections, ellipses, np.array(PLANAR_COEFFICIENTS))


@kernel
def get_mask(patches: Patches, index: int) -> np.ndarray:
    """Return the (height, width) mask of patch `index`."""
    width, height, start = patches.boxes[index, 2], patches.boxes[index, 3], patches.boxes[index, 4]
    return patches.masks[start : start + width * height].reshape(height, width)


@kernel(inline="always")
def compute_squared_radius(surface: np.ndarray, x: float, y: float) -> float:
    """Return the squared normalized radius of pixel (x, y): 0 at the ellipse's centre, 1 on its outline."""
    dx, dy = x - surface[0], y - surface[1]
    return (dx * surface[2] + dy * surface[3]) ** 2 + (dx * surface[4] + dy * surface[5]) ** 2


@kernel(inline="always")
def compute_hemisphere_height(surface: np.ndarray, x: float, y: float) -> float:
    """Return the height of the unit hemisphere at pixel (x, y): 1 at the centre, 0 from the outline on."""
    return np.sqrt(max(0.0, 1 - compute_squared_radius(surface, x, y)))


@kernel(inline="always")
def compute_depth_ratio(surface: np.ndarray, x: float, y: float, dome_height: float) -> float:
    """Return the depth of the fruit's centre divided by the depth of its surface at pixel (x, y)."""
    plane = surface[6] + surface[7] * (x - surface[0]) + surface[8] * (y - surface[1])
    return plane + surface[9] * dome_height


@kernel(inline="always")
def compute_axial_offset(surface: np.ndarray, x: float, y: float) -> float:
    """Return the offset of pixel (x, y) along the long axis, as a fraction of the range."""
    return surface[10] * (x - surface[0]) + surface[11] * (y - surface[1])


@kernel
def compute_mask_statistics(patches: Patches, image: np.ndarray) -> np.ndarray:
    """Return (N, 4): each mask's area in pixels, and its mean RGB from 0 to 1 in the BGR `image`."""
    stats = np.zeros((len(patches.boxes), 4))
    for index in range(len(stats)):
        mask = get_mask(patches, index)
        left, top = patches.boxes[index, 0], patches.boxes[index, 1]
        for row in range(mask.shape[0]):
            mask_row, area = mask[row], 0
            for column in range(len(mask_row)):
                area += mask_row[column]
            stats[index, 0] += area
        stride = 1 + int(np.sqrt(stats[index, 0]) / 12)
        divisor = red = green = blue = 0
        for row in range(0, mask.shape[0], stride):
            for column in range(0, mask.shape[1], stride):
                if mask[row, column]:
                    divisor += 255
                    blue += image[top + row, left + column, 0]
                    green += image[top + row, left + column, 1]
                    red += image[top + row, left + column, 2]
        divisor = max(divisor, 1)
        stats[index, 1], stats[index, 2], stats[index, 3] = red / divisor, green / divisor, blue / divisor
    return stats
