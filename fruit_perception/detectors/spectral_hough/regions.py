"""Mean-shift segmentation, and the colour and texture features of its large regions."""

import cv2
import numpy as np

SPATIAL_BANDWIDTH = 4
COLOUR_BANDWIDTH = 4
MAX_COLOUR_DIFFERENCE = 2
"""Between filtered neighbours of one region. At 3, fruit merge with their leaves."""
MAX_REGIONS = 150
GREY_LEVELS = 16


def label_similar_pixels(image: np.ndarray, max_difference: int) -> np.ndarray:
    """Return (H, W) int32 labels from 0 that connect 4-neighbours within `max_difference` in all channels."""
    height, width = image.shape[:2]
    # Pixels are at the even indices of a grid of twice the size, and the links between them at the odd ones.
    grid = np.zeros((2 * height - 1, 2 * width - 1), np.uint8)
    grid[::2, ::2] = 1
    bounds = (0, 0, 0), (max_difference,) * 3
    grid[::2, 1::2] = cv2.inRange(cv2.absdiff(image[:, 1:], image[:, :-1]), *bounds)
    grid[1::2, ::2] = cv2.inRange(cv2.absdiff(image[1:], image[:-1]), *bounds)
    return cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2] - 1


def segment_mean_shift(image: np.ndarray, colour_index: np.ndarray, min_area: float) -> np.ndarray:
    """Return (H, W) labels from 0 for the regions of a BGR `image` with `min_area` pixels; -1 elsewhere.

    Of more than `MAX_REGIONS`, those with the largest area and the highest (H, W) `colour_index` are kept.
    """
    lab = cv2.cvtColor(image, cv2.COLOR_BGR2Lab)
    lab[..., 0] = lab[..., 0] // 3  # so that shading does not split a fruit
    # Mean shift is the slowest stage, and two iterations already flatten a fruit's skin.
    filtered = cv2.pyrMeanShiftFiltering(
        lab, SPATIAL_BANDWIDTH, COLOUR_BANDWIDTH, maxLevel=0, termcrit=(cv2.TERM_CRITERIA_COUNT, 2, 0)
    )
    labels = label_similar_pixels(filtered, MAX_COLOUR_DIFFERENCE)
    areas = np.bincount(labels.ravel())
    mean_indices = np.bincount(labels.ravel(), colour_index.ravel()) / areas
    priorities = np.log(np.minimum(areas, 10 * min_area)) + mean_indices / 6
    large_regions = np.flatnonzero(areas >= min_area)
    kept = large_regions[np.argsort(-priorities[large_regions], kind="stable")[:MAX_REGIONS]]
    new_labels = np.full(len(areas), -1)
    new_labels[kept] = np.arange(len(kept))
    return new_labels[labels]


def compute_region_means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the (n,) mean of (H, W) `values` over each region of `labels`. Label -1 is ignored."""
    bins = labels.ravel() + 1
    return np.bincount(bins, values.ravel())[1:] / np.bincount(bins)[1:]


def compute_colour_feature(image: np.ndarray) -> np.ndarray:
    """Return (H, W) hue + saturation - intensity of a BGR `image`. Each term is from 0 to 1."""
    blue, green, red = cv2.split(image.astype(np.float32) / 255)
    hue = np.arctan2(np.float32(3**0.5) * (green - blue), 2 * red - green - blue) / (2 * np.pi)
    hue += hue < 0
    intensity = (blue + green + red) / 3
    saturation = 1 - (np.minimum(np.minimum(blue, green), red) + 1e-6) / (intensity + 1e-6)
    return hue + saturation - intensity


def compute_texture_feature(grey: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (n,) average of contrast, energy, entropy and mean of each region's co-occurrence matrix.

    The matrix pairs each pixel of the (H, W) uint8 `grey` with its right neighbour. Each term is from 0 to 1.
    """
    levels = grey.astype(np.int64) * GREY_LEVELS // 256
    bins = ((labels[:, :-1] + 1) * GREY_LEVELS + levels[:, :-1]) * GREY_LEVELS + levels[:, 1:]
    matrix_size = GREY_LEVELS**2
    counts = np.bincount(bins.ravel(), minlength=(labels.max() + 2) * matrix_size).reshape(-1, matrix_size)[
        1:
    ]
    probabilities = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    left, right = np.divide(np.divmod(np.arange(matrix_size), GREY_LEVELS), GREY_LEVELS - 1)
    contrast, energy = probabilities @ (left - right) ** 2, (probabilities**2).sum(axis=1)
    entropy = -(probabilities * np.log(np.maximum(probabilities, 1e-12))).sum(axis=1) / np.log(matrix_size)
    return (contrast + energy + entropy + probabilities @ left) / 4
