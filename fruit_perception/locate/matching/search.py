"""The integer disparity search along the epipolar line."""

import numpy as np

from fruit_perception.util.compiled import kernel

PAIR_SPACING_PX = 2
MAX_PAIRS = 320
MIN_IN_IMAGE_FRACTION = 0.35
"""The fraction of the pairs that must lie inside the right image."""
COST_TOLERANCE = 0.03
"""A decrease in cost smaller than this is noise, and does not end the basin around the minimum."""
IMPLAUSIBLE_COST_FACTOR = 1.15


@kernel
def select_pixel_pairs(
    window: np.ndarray, is_usable: np.ndarray, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Select horizontal and vertical pairs of usable pixels, evenly distributed over (m, 2) `pixels`.

    Returns the (n, 4) row and column of both pixels, and their (n,) intensity differences in `window`.
    """
    candidate_count = min(MAX_PAIRS, 2 * len(pixels))
    pairs, differences = np.empty((candidate_count, 4), np.int32), np.empty(candidate_count, np.float32)
    count = 0
    for i in range(candidate_count):
        index = i * len(pixels) // candidate_count
        row, column = pixels[index, 0], pixels[index, 1]
        # Horizontal differences constrain the disparity more, so two in three pairs are horizontal.
        row_b, column_b = (row, column + PAIR_SPACING_PX) if i % 3 else (row + PAIR_SPACING_PX, column)
        pairs[count, 0], pairs[count, 1], pairs[count, 2], pairs[count, 3] = row, column, row_b, column_b
        differences[count] = window[row, column] - window[row_b, column_b]
        count += is_usable[row_b, column_b]
    return pairs[:count], differences[:count]


@kernel
def compute_costs(
    strip: np.ndarray,
    valid_columns: tuple[int, int],
    pairs: np.ndarray,
    differences: np.ndarray,
    depth_ratios: np.ndarray,
    origin: float,
    disparity_count: int,
) -> np.ndarray:
    """Return the (disparity_count,) costs, from 0 to 1: the truncated absolute difference of gradients.

    Gradients are invariant to a brightness offset, and the truncation tolerates partial occlusion.
    `strip` is a part of the right image, valid from column `valid_columns[0]` up to `valid_columns[1]`.
    At centre disparity d, a pair in window column x lies in strip column x + `origin` - d * depth ratio.
    """
    difference_sum, max_ratio_deviation = np.float32(0), 1e-3
    for i in range(len(differences)):
        difference_sum += min(abs(differences[i]), np.float32(16))
        max_ratio_deviation = max(max_ratio_deviation, abs(depth_ratios[i] - 1))
    max_error = np.float32(2 + 0.8 * difference_sum / len(differences))
    # Within a block, each pair moves exactly one column per disparity, so that the inner loop vectorizes.
    block_size = 8 * max(1, int(0.25 / max_ratio_deviation))
    # Both arrays are in order of decreasing disparity, which is that of increasing column.
    error_sums = np.zeros(disparity_count, np.float32)
    pair_count_deltas = np.zeros(disparity_count + 1, np.int32)
    for block_start in range(0, disparity_count, block_size):
        block_stop = min(disparity_count, block_start + block_size)
        mean_disparity = disparity_count - 1 - (block_start + block_stop - 1) / 2
        for i in range(len(differences)):
            offset = int(np.floor(origin - mean_disparity * (depth_ratios[i] - 1) + 0.5)) - (
                disparity_count - 1
            )
            start = max(block_start, valid_columns[0] - pairs[i, 1] - offset)
            stop = min(block_stop, valid_columns[1] - pairs[i, 3] - offset)
            if start >= stop:
                continue
            pair_count_deltas[start] += 1
            pair_count_deltas[stop] -= 1
            row_a, column_a = np.uint64(pairs[i, 0]), np.uint64(pairs[i, 1] + offset + start)
            row_b, column_b = np.uint64(pairs[i, 2]), np.uint64(pairs[i, 3] + offset + start)
            difference, target = differences[i], np.uint64(start)
            for j in range(np.uint64(stop - start)):
                error = abs(strip[row_a, column_a + j] - strip[row_b, column_b + j] - difference)
                error_sums[target + j] += error if error < max_error else max_error
    costs = np.ones(disparity_count, np.float32)
    pair_count = 0
    for j in range(disparity_count):
        pair_count += pair_count_deltas[j]
        if pair_count >= MIN_IN_IMAGE_FRACTION * len(differences):
            # Few pairs match by chance more easily, so a pair outside the image has weight 0.25, cost 0.75.
            outside_weight = 0.25 * (len(differences) - pair_count)
            total = error_sums[j] / max_error + 0.75 * outside_weight
            costs[disparity_count - 1 - j] = total / (pair_count + outside_weight)
    return costs


@kernel
def find_best_disparity(
    costs: np.ndarray, min_disparity: float, max_disparity: float
) -> tuple[float, float, float]:
    """Return the interpolated minimum of `costs`, its cost, and the second-best cost outside its basin.

    The minimum may lie outside `min_disparity` to `max_disparity`, so that an object of the wrong size is
    reported as such. For the second-best cost, those disparities are penalized.
    """
    best = np.argmin(costs)
    low = high = best
    peak = costs[best]
    while low > 0 and costs[low - 1] > peak - COST_TOLERANCE:
        low -= 1
        peak = max(peak, costs[low])
    second_cost, peak = peak if low < best else 1.0, costs[best]
    while high < len(costs) - 1 and costs[high + 1] > peak - COST_TOLERANCE:
        high += 1
        peak = max(peak, costs[high])
    second_cost = min(second_cost, peak if high > best else 1.0)
    for disparity in range(len(costs)):
        if disparity < low or disparity > high:
            factor = 1.0 if min_disparity <= disparity <= max_disparity else IMPLAUSIBLE_COST_FACTOR
            second_cost = min(second_cost, costs[disparity] * factor)
    subpixel_offset = 0.0
    if 0 < best < len(costs) - 1:
        cost_gradient = max(costs[best - 1], costs[best + 1]) - costs[best]
        subpixel_offset = (costs[best - 1] - costs[best + 1]) / (2 * cost_gradient + 1e-9)
    return best + subpixel_offset, float(costs[best]), float(second_cost)
