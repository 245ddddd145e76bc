"""Extracts the grey matching windows of one fruit, and selects their usable pixels.

In this package, unsigned indices let numba omit its check for negative ones, so that loops vectorize.
"""

import numpy as np

from fruit_perception.locate.patches import compute_squared_radius
from fruit_perception.util.compiled import kernel

MARGIN_PX = 5
"""Window pixels around the mask: one for the outline, one for smoothing and three for the row offset."""


@kernel
def _smooth_in_place(window: np.ndarray) -> None:
    """Apply a 3x3 binomial filter. The outermost pixels become invalid."""
    flat, width = window.reshape(-1), window.shape[1]
    row_sums = np.zeros(len(flat), np.float32)
    a, b, c, output = flat[:-2], flat[1:], flat[2:], row_sums[1:]
    for i in range(len(a)):
        output[i] = a[i] + b[i] + b[i] + c[i]
    a, b, c, output = row_sums[: -2 * width], row_sums[width:], row_sums[2 * width :], flat[width:]
    for i in range(len(a)):
        output[i] = (a[i] + b[i] + b[i] + c[i]) * np.float32(1 / 16)


@kernel
def extract_window(
    image: np.ndarray, left: int, top: int, width: int, height: int, scale: int, gain: float
) -> np.ndarray:
    """Return a smoothed grey (height, width) window of the (H, W, 1 or 3) `image`, from (`left`, `top`).

    The image is downsampled by `scale` and multiplied by `gain`. Columns outside it are zero; rows outside
    it replicate the border.
    """
    window = np.zeros((height, width), np.float32)
    channel_count = image.shape[2]
    start_column, stop_column = max(0, -(left // scale)), min(width, (image.shape[1] - left) // scale)
    if stop_column <= start_column:
        return window
    image_rows = image.reshape(image.shape[0], -1)
    start, stop = (left + start_column * scale) * channel_count, (left + stop_column * scale) * channel_count
    sums = np.empty(stop - start, np.float32)
    weight = np.float32(gain / scale**2)
    blue, green, red = np.float32(0.114), np.float32(0.587), np.float32(0.299)
    for row in range(height):
        for i in range(len(sums)):
            sums[i] = 0
        for y in range(top + row * scale, top + (row + 1) * scale):
            image_row = image_rows[min(max(y, 0), len(image_rows) - 1), start:stop]
            for i in range(len(sums)):
                sums[i] += image_row[i]
        output = window[row, start_column:stop_column]
        for x_offset in range(scale):
            source, stride = sums[x_offset * channel_count :], np.uint64(scale * channel_count)
            if channel_count == 1:
                for i in range(len(output)):
                    output[i] += weight * source[np.uint64(i) * stride]
            else:
                greens, reds = source[1:], source[2:]
                for i in range(len(output)):
                    index = np.uint64(i) * stride
                    output[i] += weight * (blue * source[index] + green * greens[index] + red * reds[index])
    _smooth_in_place(window)
    return window


@kernel
def _dilate_mask(mask: np.ndarray, width: int) -> np.ndarray:
    """Dilate a flattened `mask`, whose rows are `width` long, with a 3x3 square."""
    row_dilated, dilated = np.zeros_like(mask), np.zeros_like(mask)
    for source, target, stride in ((mask, row_dilated, 1), (row_dilated, dilated, width)):
        a, b, c, output = source[: -2 * stride], source[stride:], source[2 * stride :], target[stride:]
        for i in range(len(a)):
            output[i] = a[i] | b[i] | c[i]
    return dilated


@kernel
def find_usable_pixels(
    mask: np.ndarray, left: int, top: int, surface: np.ndarray, scale: int, image_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the window pixels that have the fruit's disparity, as a mask and as (n, 2) rows and columns.

    `mask` lies at (`left`, `top`) in the image and is downsampled by `scale`. The fruit's outline is
    included, since it is often the only texture. Pixels next to an occluder are excluded, since that edge
    has the occluder's disparity.
    """
    height, width = -(-mask.shape[0] // scale) + 2 * MARGIN_PX, -(-mask.shape[1] // scale) + 2 * MARGIN_PX
    is_fruit, is_occluder = np.zeros((height, width), np.uint8), np.zeros((height, width), np.uint8)
    half_scale = scale // 2
    for row in range((mask.shape[0] - half_scale + scale - 1) // scale):
        source, target = mask[row * scale + half_scale, half_scale:], is_fruit[row + MARGIN_PX, MARGIN_PX:]
        for column in range((len(source) + scale - 1) // scale):
            target[column] = source[np.uint64(column * scale)]
    # Masks and ellipses differ by about one pixel plus 5% of the radius.
    max_squared_radius = max(0.0, 0.95 - np.hypot(surface[4], surface[5])) ** 2
    x0, y0 = left + half_scale - MARGIN_PX * scale, top + half_scale - MARGIN_PX * scale
    for row in range(1, height - 1):
        source, target = is_fruit[row], is_occluder[row]
        for column in range(width):
            squared_radius = compute_squared_radius(surface, x0 + column * scale, y0 + row * scale)
            target[column] = (squared_radius < max_squared_radius) & (source[column] == 0)
    is_near_fruit = _dilate_mask(is_fruit.reshape(-1), width)
    is_near_occluder = _dilate_mask(_dilate_mask(is_occluder.reshape(-1), width), width)
    pixels, count = np.empty((height * width, 2), np.int32), 0
    start_column, stop_column = max(0, 2 - x0 // scale), min(width, (image_width - x0) // scale - 2)
    is_usable = np.zeros((height, width), np.uint8)
    for row in range(MARGIN_PX - 1, height - MARGIN_PX + 1):
        for column in range(start_column, stop_column):
            index = np.uint64(row * width + column)
            is_selected = is_near_fruit[index] & ~is_near_occluder[index] & 1
            is_usable[np.uint64(row), np.uint64(column)] = is_selected
            pixels[np.uint64(count), 0], pixels[np.uint64(count), 1] = row, column
            count += is_selected
    return is_usable, pixels[:count]
