"""Selects and weights the pixels for the sub-pixel refinement."""

import numpy as np

from fruit_perception.locate.patches import (
    compute_axial_offset,
    compute_depth_ratio,
    compute_hemisphere_height,
)
from fruit_perception.util.compiled import kernel

# Indices into the first axis of a samples array.
COLUMN, ROW, DEPTH_RATIO, AXIAL_OFFSET, INTENSITY, GRADIENT_X, GRADIENT_Y = range(7)
POSITION_SIGMA, WEIGHT, CLUSTER = range(7, 10)
FIRST_INTERIOR_CLUSTER, CLUSTER_COUNT = 4, 8
"""The clusters are the quadrants of the border, then those of the interior."""

MAX_DENSE_SAMPLES = 500
BORDER_WIDTH_PX = 1.8
"""Smoothing spreads the outline's edge this far inward, so these pixels get the outline's depth. With the
surface's depth, simulated green apples at 1 m are 2 mm too far."""
INTERIOR_SIGMA_PX, BORDER_SIGMA_PX = 0.25, 0.55
"""Position error of a sample. At the border, each camera sees a different background."""
SPECULAR_THRESHOLD, SPECULAR_FALLOFF = 1.07, 9.0
"""The multiple of the mean intensity above which a sample's weight decreases, and the rate. A specular
highlight appears half a radius behind the surface; at full weight, glossy fruit at 1 m are 2 mm too far."""
BORDER_WEIGHT = 0.45
"""At 1, the 92nd percentile of the disparity error on clean and blurred simulated fruit is a sixth larger."""
SHARP_BLUR_VARIANCE = 2.0
"""A sharp window measures up to this. More blur spreads the outline's edge, and so widens the border."""
HIGHLIGHT_RADIUS, SURROUND_RADIUS = 0.55, 0.75
"""In fruit radii from the brightest pixel: a highlight with its flanks, and the skin around it."""
MIN_HIGHLIGHT_CONTRAST, FULL_HIGHLIGHT_CONTRAST = 1.5, 1.8
"""The brightest pixel divided by the skin around it. Below this, it may be a pale patch."""


@kernel
def _model_highlight(samples: np.ndarray, radius_px: float, dome_amplitude: float) -> None:
    """Move the `samples` on a specular highlight to its virtual image, half a radius behind the surface.

    On plain skin the highlight is the only texture, so no weight suppresses it. Modelling it lowers the
    median disparity error of glossy simulated fruit from 0.38 px to 0.08.
    """
    rows, columns, clusters = samples[ROW], samples[COLUMN], samples[CLUSTER]
    intensities, peak, peak_intensity = samples[INTENSITY], 0, np.float32(0)
    for i in range(len(rows)):
        if intensities[i] > peak_intensity and clusters[i] >= FIRST_INTERIOR_CLUSTER:
            peak, peak_intensity = i, intensities[i]
    inner, outer = np.float32(HIGHLIGHT_RADIUS * radius_px) ** 2, np.float32(SURROUND_RADIUS * radius_px) ** 2
    surround_sum = surround_count = np.float32(0)
    for i in range(len(rows)):
        dx, dy = columns[i] - columns[peak], rows[i] - rows[peak]
        squared_distance, is_interior = dx * dx + dy * dy, clusters[i] >= np.float32(FIRST_INTERIOR_CLUSTER)
        is_surround = np.float32(is_interior & (squared_distance > inner) & (squared_distance < outer))
        surround_sum += is_surround * intensities[i]
        surround_count += is_surround
    contrast = float(peak_intensity / (surround_sum / surround_count + 5))
    if not contrast > MIN_HIGHLIGHT_CONTRAST:
        return
    strength = min(
        1.0, (contrast - MIN_HIGHLIGHT_CONTRAST) / (FULL_HIGHLIGHT_CONTRAST - MIN_HIGHLIGHT_CONTRAST)
    )
    for i in range(len(rows)):
        dx, dy = columns[i] - columns[peak], rows[i] - rows[peak]
        if dx * dx + dy * dy < inner and clusters[i] >= FIRST_INTERIOR_CLUSTER:
            samples[DEPTH_RATIO, i] -= 0.5 * strength * dome_amplitude


@kernel
def select_samples(
    window: np.ndarray,
    pixels: np.ndarray,
    surface: np.ndarray,
    x0: float,
    y0: float,
    scale: int,
    blur_variance: float,
) -> np.ndarray:
    """Return (10, n) samples of `window` at `pixels`, which are (row, column) pairs.

    Above MAX_DENSE_SAMPLES, keep those with a strong horizontal gradient and a quarter of the rest.
    The window's first pixel is at (`x0`, `y0`) in the image, which is downsampled by `scale`.
    `blur_variance` is the window's, in squared window pixels.
    """
    flat, width, one = window.reshape(-1), np.uint64(window.shape[1]), np.uint64(1)
    gradients, intensity_sum = np.empty(len(pixels), np.float32), np.float32(0)
    for i in range(len(pixels)):
        source = np.uint64(pixels[i, 0]) * width + np.uint64(pixels[i, 1])
        gradients[i] = abs(flat[source + one] - flat[source - one])
        intensity_sum += flat[source]
    min_gradient = np.float32(0)
    if len(pixels) > MAX_DENSE_SAMPLES:
        for i in range(len(gradients)):
            min_gradient += min(gradients[i], np.float32(8)) / np.float32(len(gradients))
    samples, count = np.empty((10, len(pixels)), np.float32), 0
    for i in range(len(pixels)):
        source, target = np.uint64(pixels[i, 0]) * width + np.uint64(pixels[i, 1]), np.uint64(count)
        samples[ROW, target], samples[COLUMN, target] = pixels[i, 0], pixels[i, 1]
        samples[INTENSITY, target] = flat[source]
        samples[GRADIENT_X, target] = np.float32(0.5) * (flat[source + one] - flat[source - one])
        samples[GRADIENT_Y, target] = np.float32(0.5) * (flat[source + width] - flat[source - width])
        count += (gradients[i] >= min_gradient) | (i & 3 == 0)
    samples = samples[:, :count].copy()

    radius_px = 1 / (scale * np.hypot(surface[4], surface[5]))
    excess_blur = blur_variance - SHARP_BLUR_VARIANCE if blur_variance > SHARP_BLUR_VARIANCE else 0.0
    border_width_px = np.sqrt(BORDER_WIDTH_PX**2 + 2 * excess_blur)
    border_height = np.sqrt(1 - max(0.0, 1 - border_width_px / radius_px) ** 2)
    specular_intensity = SPECULAR_THRESHOLD * intensity_sum / len(pixels) + 1
    for i in range(count):
        x, y = x0 + samples[COLUMN, i] * scale, y0 + samples[ROW, i] * scale
        dome_height = compute_hemisphere_height(surface, x, y)
        is_interior = dome_height > border_height
        samples[DEPTH_RATIO, i] = compute_depth_ratio(surface, x, y, dome_height * is_interior)
        samples[AXIAL_OFFSET, i] = compute_axial_offset(surface, x, y)
        samples[POSITION_SIGMA, i] = INTERIOR_SIGMA_PX if is_interior else BORDER_SIGMA_PX
        specularity = max(0.0, samples[INTENSITY, i] / specular_intensity - 1)
        samples[WEIGHT, i] = 1 / (1 + (SPECULAR_FALLOFF * specularity) ** 2) if is_interior else BORDER_WEIGHT
        samples[CLUSTER, i] = FIRST_INTERIOR_CLUSTER * is_interior + 2 * (y > surface[1]) + (x > surface[0])
    _model_highlight(samples, radius_px, surface[9])
    return samples
