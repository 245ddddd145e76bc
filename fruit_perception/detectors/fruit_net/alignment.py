"""Finds where each fruit's patch has moved between frames, and whether its appearance has changed."""

import cv2
import numpy as np

from fruit_perception.detectors.fruit_net.inputs import PATCH_EXTENT, extract_patches
from fruit_perception.util.compiled import kernel

TEMPLATE_SIZE = 16
MAX_FLOW_WIDTH = 400
"""Optical flow runs on the first pyramid level that is at most this wide."""
MAX_LAST_STEP = 0.4
"""In template pixels. A larger second step means that the alignment has not converged."""
MAX_COMMON_SCALE_CHANGE, MAX_SCALE_CHANGE = 0.025, 0.08
"""One fruit's estimate has 2% of noise, so the first limit is on the mean over fruit at a similar range."""
SIMILAR_RADIUS_RATIO = 1.4
MAX_BRIGHTNESS_CHANGE = 0.2
OUTLIER_RESIDUAL = 0.1
"""In log brightness, where the template is flat. Sensor noise gives about 0.02."""
MAX_OUTLIER_FRACTION = 0.12


def create_flow_image(levels: list[np.ndarray]) -> np.ndarray:
    """Return the small gray image on which `estimate_flow` runs."""
    level = next((level for level in levels if level.shape[1] <= MAX_FLOW_WIDTH), levels[-1])
    return cv2.cvtColor(level, cv2.COLOR_BGR2GRAY)


def estimate_flow(
    previous: np.ndarray, current: np.ndarray, points: np.ndarray, image_width: int
) -> np.ndarray:
    """Return the coarse (n, 2) displacements of (n, 2) `points`, in pixels of the full image."""
    if not len(points):
        return np.zeros((0, 2))
    scale = current.shape[1] / image_width
    start = ((points + 0.5) * scale - 0.5).astype(np.float32)
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05
    end, _, _ = cv2.calcOpticalFlowPyrLK(
        previous, current, start, start.copy(), winSize=(8, 8), maxLevel=2, criteria=criteria
    )
    return (end - start) / scale


def align_templates(
    levels: list[np.ndarray], templates: np.ndarray, weights: np.ndarray, circles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the aligned (n, 3) circles, and (n,) bool: whether each still matches its template.

    `templates` is (n, TEMPLATE_SIZE, TEMPLATE_SIZE, 3) log brightness, `weights` the fraction of each of its
    pixels that shows the fruit, and `circles` the initial guess. The method is Lucas-Kanade.
    """
    circles, pixel_sizes = circles.copy(), circles[:, 2:] * PATCH_EXTENT / TEMPLATE_SIZE
    for _ in range(2):
        steps, is_similar = _solve_steps(extract_patches(levels, circles, TEMPLATE_SIZE), templates, weights)
        circles[:, :2] += steps[:, :2].clip(-2, 2) * pixel_sizes
    is_similar &= (np.abs(steps[:, :2]) < MAX_LAST_STEP).all(axis=1)
    is_neighbor = is_similar & (np.abs(np.log(pixel_sizes / pixel_sizes.T)) < np.log(SIMILAR_RADIUS_RATIO))
    has_common_scale = np.abs(is_neighbor @ steps[:, 2]) < MAX_COMMON_SCALE_CHANGE * is_neighbor.sum(axis=1)
    return circles, is_similar & has_common_scale & (np.abs(steps[:, 2]) < MAX_SCALE_CHANGE)


@kernel
def _solve_steps(
    patches: np.ndarray, templates: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a Gauss-Newton step in x, y and scale for each patch, and whether it then matches.

    Each channel's mean is free, so that a small change of exposure or white balance is ignored.
    """
    count, size = patches.shape[:2]
    steps, is_similar = np.zeros((count, 3)), np.zeros(count, np.bool_)
    # For each pixel and channel: the derivatives by x, y and scale, then the residual.
    terms, term_weights = np.empty((size * size, 3, 4)), np.empty(size * size)
    for index in range(count):
        template, pixel_count, total_weight, means = templates[index], 0, 1e-9, np.zeros((3, 4))
        for y in range(1, size - 1):
            for x in range(1, size - 1):
                weight = weights[index, y, x]
                if weight < 0.3:
                    continue
                for channel in range(3):
                    term = terms[pixel_count, channel]
                    term[0] = (template[y, x + 1, channel] - template[y, x - 1, channel]) / 2
                    term[1] = (template[y + 1, x, channel] - template[y - 1, x, channel]) / 2
                    term[2] = term[0] * (x + 0.5 - size / 2) + term[1] * (y + 0.5 - size / 2)
                    term[3] = template[y, x, channel] - patches[index, y, x, channel]
                    for i in range(4):
                        means[channel, i] += weight * term[i]
                term_weights[pixel_count] = weight
                pixel_count, total_weight = pixel_count + 1, total_weight + weight
        means /= total_weight
        system = np.zeros((3, 4))
        for pixel in range(pixel_count):
            for channel in range(3):
                term = terms[pixel, channel]
                for i in range(4):
                    term[i] -= means[channel, i]
                for i in range(3):
                    for j in range(4):
                        system[i, j] += term_weights[pixel] * term[i] * term[j]
        for i in range(3):  # Gauss-Jordan elimination, damped for a template with no texture
            pivot = system[i, i] + 0.003
            for j in range(4):
                system[i, j] /= pivot
            for other in range(3):
                factor = system[other, i] * (other != i)
                for j in range(4):
                    system[other, j] -= factor * system[i, j]
        dx, dy, scale = system[0, 3], system[1, 3], system[2, 3]
        outlier_weight = 0.0
        for pixel in range(pixel_count):
            is_outlier = False
            for channel in range(3):
                term = terms[pixel, channel]
                residual = abs(term[3] - dx * term[0] - dy * term[1] - scale * term[2])
                is_outlier |= residual > OUTLIER_RESIDUAL + 0.5 * (abs(term[0]) + abs(term[1]))
            outlier_weight += is_outlier * term_weights[pixel]
        steps[index, 0], steps[index, 1], steps[index, 2] = dx, dy, scale
        brightness_change = max(abs(means[0, 3]), abs(means[1, 3]), abs(means[2, 3]))
        is_similar[index] = (
            pixel_count > 8
            and outlier_weight < MAX_OUTLIER_FRACTION * total_weight
            and brightness_change < MAX_BRIGHTNESS_CHANGE
        )
    return steps, is_similar
