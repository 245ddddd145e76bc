"""Estimates the blur of matching windows, and equalizes it between the two views."""

import numpy as np

from fruit_perception.util.compiled import kernel

MAX_BLUR_VARIANCE = 16.0
"""In squared window pixels. Above this, noise dominates the second derivative."""


@kernel
def estimate_blur_variance(window: np.ndarray, start_column: int, stop_column: int) -> float:
    """Return the horizontal variance of the point spread function, in squared pixels, from those columns.

    For step edges under a Gaussian blur, it follows from the energy ratio of the second and the first
    derivative, whatever the contrast. It includes the window's own smoothing. NaN if the window is uniform.
    """
    first_energy = second_energy = np.float32(0)
    for row in range(1, len(window) - 1, 2):
        values = window[row, start_column:stop_column]
        a, b, c = values[:-4], values[2:], values[4:]
        for i in range(len(a)):
            before, after = b[i] - a[i], c[i] - b[i]
            first_energy += before * before + after * after
            second_energy += (after - before) * (after - before)
    if first_energy == 0:
        return np.nan
    return min(-1 / np.log(max(1 - float(second_energy / first_energy) - 1e-6, 0.01)), MAX_BLUR_VARIANCE)


@kernel
def blur_in_place(window: np.ndarray, start_column: int, stop_column: int, variance: float) -> None:
    """Blur those columns of `window` by `variance` squared pixels, with 3-tap filters of growing spacing."""
    height, width = window.shape[0], stop_column - start_column
    rows, padded, spacing = np.empty((height, max(width, 0)), np.float32), np.empty(width + 16, np.float32), 0
    while variance > 0.05 and width > 0 and spacing < 4:
        spacing += 1
        weight = np.float32(min(variance / (2 * spacing**2), 0.28))
        variance -= 2 * float(weight) * spacing**2
        for row in range(height):
            source, target = window[row, start_column:stop_column], rows[row]
            for i in range(spacing):
                padded[i], padded[width + spacing + i] = source[0], source[width - 1]
            middle, after = padded[spacing:], padded[2 * spacing :]
            for i in range(width):
                middle[i] = source[i]
            for i in range(width):
                target[i] = source[i] + weight * (padded[i] + after[i] - source[i] - source[i])
        for row in range(height):
            above, below = rows[max(row - spacing, 0)], rows[min(row + spacing, height - 1)]
            source, target = rows[row], window[row, start_column:stop_column]
            for i in range(width):
                target[i] = source[i] + weight * (above[i] + below[i] - source[i] - source[i])
