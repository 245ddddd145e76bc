"""Sparse stereo matching: finds the disparity of each patch of a rectified pair."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fruit_perception.locate.matching.blur import blur_in_place, estimate_blur_variance
from fruit_perception.locate.matching.refine import refine_disparity
from fruit_perception.locate.matching.samples import select_samples
from fruit_perception.locate.matching.search import compute_costs, find_best_disparity, select_pixel_pairs
from fruit_perception.locate.matching.windows import MARGIN_PX, extract_window, find_usable_pixels
from fruit_perception.locate.patches import (
    Patches,
    compute_axial_offset,
    compute_depth_ratio,
    compute_hemisphere_height,
    get_mask,
)
from fruit_perception.util.compiled import kernel, to_read_only
from fruit_perception.util.threads import parallel_map

MAX_WORKING_RADIUS_PX = 24
"""Larger fruit are downsampled to this radius, so that each costs about the same time."""
MIN_PIXELS = 24
MIN_PATCHES_FOR_THREADING = 12
"""With fewer patches, waking a second thread costs more than it saves."""
SEARCH_SLOPES = (0.0, -0.35, 0.35, -0.75, 0.75)
"""Searched for an elongated fruit, which may be tilted toward the camera."""
AMBIGUITY_WEIGHTS = (0.7, 0.25)
"""Of `Matches.gain_error` and `Matches.refinement_step`; set on four Middlebury pairs (2.1% outliers).
recipes/stereo_confidence.py refits them (1.6%); `stereo.MAX_AMBIGUITY` must then be rescaled."""

MAX_BLUR_RATIO = 1.8
"""Above this ratio of the two views' blur variances, the sharper is blurred to match. 98% of sharp pairs are
within it. Without that, a defocus of 3 px in one camera loses a fifth of the matches."""


class Matches(NamedTuple):
    """The matches of N patches, as (N,) arrays. All are NaN where a patch has too few usable pixels."""

    disparity: np.ndarray
    """Of the fruit's centre, in pixels, corrected for the offset between the principal points."""
    sigma: np.ndarray
    """Standard error of `disparity`."""
    slope: np.ndarray
    """Change in range per metre along the long axis."""
    row_offset: np.ndarray
    """The patch's y in the right image minus its y in the left image, in pixels."""
    cost: np.ndarray
    """From 0, a perfect match, to 1."""
    cost_ratio: np.ndarray
    """`cost` divided by the second-best cost."""
    gain_error: np.ndarray
    """Relative contrast difference between the views. Middlebury medians: 0.04 if correct, 0.6 if not."""
    refinement_step: np.ndarray
    """How far the sub-pixel fit moved the disparity of the search, in downsampled pixels."""
    jackknife_sigma: np.ndarray
    """Standard error of `disparity` from the disagreement between eight parts of the patch."""
    blur_ratio: np.ndarray
    """Log of the right view's blur variance divided by the left one's."""
    scale: np.ndarray
    """The factor by which the patch was downsampled."""
    blur_variance: np.ndarray
    """Of the more blurred view, in squared downsampled pixels."""

    def compute_ambiguity(self, weights: tuple[float, float] = AMBIGUITY_WEIGHTS) -> np.ndarray:
        """Return (N,): `cost_ratio` plus the weighted `gain_error` and `refinement_step`. Lower is better."""
        return self.cost_ratio + weights[0] * self.gain_error + weights[1] * self.refinement_step


def match_patches(
    patches: Patches,
    left: np.ndarray,
    right: np.ndarray,
    disparity_bounds: np.ndarray,
    cx_offset: float = 0.0,
    is_elongated: bool = False,
    expected_row_offsets: np.ndarray | None = None,
) -> Matches:
    """Match `patches` of `left` in `right` (BGR or grey) by an integer search and a sub-pixel fit.

    `disparity_bounds` is (N, 3) pixels: the minimum and maximum plausible disparity, and the search limit.
    `cx_offset` is the left principal point's x minus the right one's. `is_elongated` also fits the slope.
    `expected_row_offsets` is (N,) pixels: the `Matches.row_offset` at which each search runs, or 0.
    """
    left, right = (to_read_only(image.reshape(*image.shape[:2], -1)) for image in (left, right))
    bounds = np.ascontiguousarray(disparity_bounds)  # another memory order would recompile the kernel
    result = np.full((len(bounds), len(Matches._fields)), np.nan)
    thread_count = 1 if len(bounds) < MIN_PATCHES_FOR_THREADING else 2
    row_shifts = np.zeros(len(bounds), np.int64)
    if expected_row_offsets is not None:
        row_shifts[:] = expected_row_offsets.round()
    arguments = patches, left, right, bounds, row_shifts, float(cx_offset), is_elongated, result, thread_count
    parallel_map(partial(_match_subset, *arguments), range(thread_count), thread_count)
    return Matches(*result.T.copy())


@kernel
def _estimate_brightness(image: np.ndarray) -> float:
    """Return the sum of the intensities on a coarse grid."""
    total = 1
    for row in range(0, image.shape[0], 1 + image.shape[0] // 24):
        for column in range(0, image.shape[1], 1 + image.shape[1] // 64):
            if image.shape[2] == 1:
                total += 10 * image[row, column, 0]
            else:
                total += image[row, column, 0] + 6 * image[row, column, 1] + 3 * image[row, column, 2]
    return float(total)


@kernel
def _match_subset(
    patches: Patches,
    left: np.ndarray,
    right: np.ndarray,
    bounds: np.ndarray,
    row_shifts: np.ndarray,
    cx_offset: float,
    is_elongated: bool,
    result: np.ndarray,
    thread_count: int,
    thread_index: int,
) -> None:
    """Fill `result[thread_index::thread_count]` with the fields of `Matches`."""
    gain = _estimate_brightness(left) / _estimate_brightness(right)
    for index in range(thread_index, len(result), thread_count):
        box, surface, mask = patches.boxes[index], patches.surfaces[index], get_mask(patches, index)
        scale = 1 + int(min(patches.radii[index], np.sqrt(box[2] * box[3])) / MAX_WORKING_RADIUS_PX)
        is_usable, pixels = find_usable_pixels(mask, box[0], box[1], surface, scale, left.shape[1])
        if len(pixels) < MIN_PIXELS:
            continue
        height, width = is_usable.shape
        window_x, window_y = box[0] - MARGIN_PX * scale, box[1] - MARGIN_PX * scale
        x0, y0 = window_x + (scale - 1) / 2, window_y + (scale - 1) / 2
        window = extract_window(left, window_x, window_y, width, height, scale, 1.0)
        pairs, differences = select_pixel_pairs(window, is_usable, pixels)
        if len(pairs) < MIN_PIXELS:
            continue

        # The strip is the part of the right image that the window slides over, at the window's scale.
        disparity_count = int(min(bounds[index, 2], left.shape[1] + abs(cx_offset)) / scale) + 2
        padding = int(disparity_count * (1 + surface[9])) + 2
        strip_x, strip_width = window_x - round(cx_offset) - padding * scale, padding + width
        strip = extract_window(right, strip_x, window_y + row_shifts[index], strip_width, height, scale, gain)
        valid_columns = (
            max(0, -(strip_x // scale)) + 1,
            min(strip_width, (right.shape[1] - strip_x) // scale) - 1,
        )
        origin = padding - (cx_offset - round(cx_offset)) / scale

        window_columns = max(0, -(window_x // scale)) + 1, min(width, (left.shape[1] - window_x) // scale) - 1
        left_blur, right_blur = estimate_blur_variance(window, window_columns[0], window_columns[1]), np.nan
        initial_disparity, slope, cost, second_cost = 0.0, 0.0, np.inf, 0.0
        ratios = np.empty(len(pairs))
        for is_equalized in (False, True):
            cost = np.inf
            for candidate_slope in SEARCH_SLOPES:
                for i in range(len(pairs)):
                    x = x0 + (pairs[i, 1] + pairs[i, 3]) * scale / 2
                    y = y0 + (pairs[i, 0] + pairs[i, 2]) * scale / 2
                    ratio = compute_depth_ratio(surface, x, y, compute_hemisphere_height(surface, x, y))
                    ratios[i] = ratio - candidate_slope * compute_axial_offset(surface, x, y)
                costs = compute_costs(
                    strip, valid_columns, pairs, differences, ratios, origin, disparity_count
                )
                candidate = find_best_disparity(costs, bounds[index, 0] / scale, bounds[index, 1] / scale)
                if candidate[1] < cost:
                    slope, (initial_disparity, cost, second_cost) = candidate_slope, candidate
                if not is_elongated:
                    break
            if is_equalized:
                break
            start = int(origin - initial_disparity)
            right_blur = estimate_blur_variance(
                strip, max(start, valid_columns[0]), max(0, min(start + width, valid_columns[1]))
            )
            if not abs(np.log(right_blur / left_blur)) > np.log(MAX_BLUR_RATIO):
                break
            sharper, columns = (window, window_columns) if right_blur > left_blur else (strip, valid_columns)
            blur_in_place(sharper, columns[0], columns[1], abs(right_blur - left_blur))
            for i in range(len(pairs)):
                differences[i] = window[pairs[i, 0], pairs[i, 1]] - window[pairs[i, 2], pairs[i, 3]]

        blur_variance = right_blur if right_blur > left_blur else left_blur
        samples = select_samples(window, pixels, surface, x0, y0, scale, blur_variance)
        disparity, sigma, jackknife_sigma, slope, row_offset, gain_error = refine_disparity(
            strip, valid_columns, samples, origin, initial_disparity, slope, is_elongated
        )
        fields = result[index]
        fields[0], fields[1], fields[2] = disparity * scale, sigma * scale, slope
        fields[3], fields[4], fields[5] = row_offset * scale + row_shifts[index], cost, cost / second_cost
        fields[6], fields[7] = abs(gain_error), abs(disparity - initial_disparity)
        fields[8], fields[9], fields[10] = jackknife_sigma * scale, np.log(right_blur / left_blur), scale
        fields[11] = blur_variance
