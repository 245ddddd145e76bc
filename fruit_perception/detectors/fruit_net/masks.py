"""Upsamples a patch's mask logits into a mask in image pixels."""

import numpy as np

from fruit_perception.util.compiled import kernel

MASK_MARGIN = 1.15
"""How far past the whole outline a visible pixel may lie, since a fruit is not quite an ellipse."""


@kernel
def decode_mask(
    logits: np.ndarray, to_image: np.ndarray, ellipse: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, int, int]:
    """Return a patch's mask in image pixels, cropped to its box, and its left and top. It may be empty."""
    side = len(logits)
    step, x0, y0 = to_image[0, 0], to_image[0, 2], to_image[1, 2]
    x, y, major, minor = ellipse[0], ellipse[1], ellipse[2] * MASK_MARGIN, ellipse[3] * MASK_MARGIN
    cos, sin = np.cos(ellipse[4]), np.sin(ellipse[4])
    extent_squared, shear = (major * sin) ** 2 + (minor * cos) ** 2, (major**2 - minor**2) * sin * cos
    left, right = (
        int(max(0.0, x0 + 1, x - major)),
        int(min(width - 1.0, x0 + step * (side - 1), x + major) + 1),
    )
    top, bottom = (
        int(max(0.0, y0 + 1, y - major)),
        int(min(height - 1.0, y0 + step * (side - 1), y + major) + 1),
    )
    mask = np.zeros((max(0, bottom - top), max(0, right - left)), np.bool_)
    rows, columns = mask.shape
    stretched = np.empty((side, columns), np.float32)
    for column in range(columns):
        u = (left + column - x0) / step
        before = min(int(u), side - 2)
        for row in range(side):
            stretched[row, column] = logits[row, before] * (before + 1 - u) + logits[row, before + 1] * (
                u - before
            )
    first_row, last_row, has_pixels = rows, -1, np.zeros(columns, np.bool_)
    for row in range(rows):
        v, dy = (top + row - y0) / step, top + row - y
        above = min(int(v), side - 2)
        down, upper, lower, line = np.float32(v - above), stretched[above], stretched[above + 1], mask[row]
        chord_center = x - left + dy * shear / extent_squared  # of the ellipse's chord along this row
        half_chord = major * minor * np.sqrt(max(0.0, extent_squared - dy * dy)) / extent_squared
        start, end, any_visible = (
            int(np.ceil(chord_center - half_chord)),
            int(np.ceil(chord_center + half_chord)),
            False,
        )
        for column in range(columns):
            is_visible = (
                (upper[column] + down * (lower[column] - upper[column]) > 0)
                & (column >= start)
                & (column < end)
            )
            line[column] = is_visible
            has_pixels[column] |= is_visible
            any_visible |= is_visible
        if any_visible:
            first_row, last_row = min(first_row, row), row
    first_column, last_column = columns, -1
    for column in range(columns):
        if has_pixels[column]:
            first_column, last_column = min(first_column, column), column
    cropped = mask[first_row : last_row + 1, first_column : last_column + 1].copy()
    return cropped, left + first_column, top + first_row
