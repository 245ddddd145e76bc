"""SLIC's two steps: assign each pixel to the nearest centre, and move each centre to the mean of its pixels.

A point is (L, a, b, x, y), weighted and rounded to integers, so distances are exact and all search strategies
agree. `centres` is (rows, columns, 5) float32, one for each grid cell of `step` pixels. A pixel's candidates
are the centres of the nine cells around it.

`lab` is (H, W, 3) uint8, `labels` is (H, W) int32, and `coordinates[i]` is the weighted x or y of index i.
"""

import numpy as np

from fruit_perception.util.compiled import kernel

FIXED_POINT_SCALE = 4
"""Integer steps of a weighted coordinate per 8-bit colour level."""
SEARCH_ORDER = ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))
"""Row and column offsets of the candidate cells. The first of equally near centres is selected."""


@kernel
def assign_rows(
    lab: np.ndarray,
    coordinates: np.ndarray,
    centres: np.ndarray,
    step: int,
    row_indices: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Write `labels` for the rows `row_indices`, one candidate on a whole row at a time, which vectorises."""
    width, (rows, columns, _) = lab.shape[1], centres.shape
    # Each centre is repeated for each pixel of its cell, so an offset of `step` gives the adjacent cell.
    repeated_centres = np.empty((rows, 5, (columns + 2) * step), np.float32)
    for row in range(rows):
        for axis in range(5):
            for column in range(columns + 2):
                value = centres[row, min(max(column - 1, 0), columns - 1), axis]
                for x in range(column * step, (column + 1) * step):
                    repeated_centres[row, axis, np.uint32(x)] = value
    pixels, min_distances, centre_indices = (
        np.empty((3, width), np.float32),
        np.empty(width, np.int32),
        np.empty(9, np.int32),
    )
    for y in row_indices:
        for x in range(width):
            for axis in range(3):
                pixels[axis, x] = FIXED_POINT_SCALE * np.int32(lab[y, x, axis])
            min_distances[x] = 2**31 - 1
        weighted_y = coordinates[y]
        for candidate in range(9):
            row = min(max(y // step + SEARCH_ORDER[candidate][0], 0), rows - 1)
            offset = np.uint64((1 + SEARCH_ORDER[candidate][1]) * step)
            centre_row = repeated_centres[row]
            for x in range(width):
                index = np.uint64(x) + offset
                dl, da, db = (
                    pixels[0, x] - centre_row[0, index],
                    pixels[1, x] - centre_row[1, index],
                    pixels[2, x] - centre_row[2, index],
                )
                dx, dy = coordinates[x] - centre_row[3, index], weighted_y - centre_row[4, index]
                distance = np.int32(dl * dl + da * da + db * db + dx * dx + dy * dy)
                min_distances[x] = min(min_distances[x], np.int32(distance * 16 + candidate))
        for column in range(columns):
            for candidate in range(9):
                row = min(max(y // step + SEARCH_ORDER[candidate][0], 0), rows - 1)
                centre_indices[candidate] = row * columns + min(
                    max(column + SEARCH_ORDER[candidate][1], 0), columns - 1
                )
            for x in range(column * step, min(width, (column + 1) * step)):
                labels[y, np.uint32(x)] = centre_indices[min_distances[np.uint32(x)] & 15]


@kernel
def assign_pixels(
    lab: np.ndarray,
    coordinates: np.ndarray,
    centres: np.ndarray,
    step: int,
    row_indices: np.ndarray,
    labels: np.ndarray,
    prune: bool,
) -> int:
    """Write `labels` for the rows `row_indices` pixel by pixel, as in the paper, and return the pruned count.

    The nearest centre c to a point p minimises |c|^2 - 2<c, p>. By Cauchy-Schwarz that is at least |c|(|c| -
    2|p|), so with `prune` a centre whose bound is no better than the best so far is skipped.
    """
    rows, columns, _ = centres.shape
    flat_centres = centres.reshape(-1, 5).astype(np.float64)
    squared_norms = (flat_centres * flat_centres).sum(axis=1)
    norms = np.sqrt(squared_norms)
    pruned_count = 0
    for y in row_indices:
        for x in range(lab.shape[1]):
            point = (
                FIXED_POINT_SCALE * float(lab[y, x, 0]),
                FIXED_POINT_SCALE * float(lab[y, x, 1]),
                FIXED_POINT_SCALE * float(lab[y, x, 2]),
                np.float64(coordinates[x]),
                np.float64(coordinates[y]),
            )
            norm = (
                np.sqrt(point[0] ** 2 + point[1] ** 2 + point[2] ** 2 + point[3] ** 2 + point[4] ** 2)
                if prune
                else 0.0
            )
            min_distance, row, column = np.inf, y // step, x // step
            for row_offset, column_offset in SEARCH_ORDER:
                centre = min(max(row + row_offset, 0), rows - 1) * columns + min(
                    max(column + column_offset, 0), columns - 1
                )
                if prune and norms[centre] * (norms[centre] - 2 * norm) >= min_distance:
                    pruned_count += 1
                    continue
                distance = squared_norms[centre]
                for axis in range(5):
                    distance -= 2 * flat_centres[centre, axis] * point[axis]
                if distance < min_distance:
                    min_distance, labels[y, x] = distance, centre
    return pruned_count


@kernel
def update_centres(
    lab: np.ndarray, coordinates: np.ndarray, centres: np.ndarray, row_indices: np.ndarray, labels: np.ndarray
) -> None:
    """Move each centre to the mean of its pixels in the rows `row_indices`. An empty cluster is unchanged."""
    flat_centres = centres.reshape(-1, 5)
    sums = np.zeros((len(flat_centres), 6), np.float32)
    for y in row_indices:
        for x in range(lab.shape[1]):
            label = np.uint32(labels[y, x])
            for axis in range(3):
                sums[label, axis] += np.float32(FIXED_POINT_SCALE * np.int32(lab[y, x, axis]))
            sums[label, 3] += coordinates[x]
            sums[label, 4] += coordinates[y]
            sums[label, 5] += np.float32(1)
    for centre in range(len(flat_centres)):
        if sums[centre, 5]:
            for axis in range(5):
                # The offset is no multiple of 1 / count, so floating-point error cannot change the rounding.
                flat_centres[centre, axis] = np.floor(
                    np.float64(sums[centre, axis]) / sums[centre, 5] + 0.500001
                )
