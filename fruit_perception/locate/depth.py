"""Estimates the depth of fruit centres from a depth image."""

import numpy as np

from fruit_perception.camera.frame import DepthView
from fruit_perception.locate.patches import (
    DepthEstimates,
    Patches,
    compute_axial_offset,
    compute_depth_ratio,
    compute_hemisphere_height,
    get_mask,
)
from fruit_perception.locate.uncertainty import DEPTH_IMAGE_WEIGHTS, compute_frame_median, compute_sigmas
from fruit_perception.util.compiled import kernel, to_read_only

SAMPLES_PER_SIDE = 16
MIN_DOME_HEIGHT = 0.5
"""Below this the surface is steep, and depth sensors blend it with the background."""
MIN_SAMPLES = 6
MIN_VALID_FRACTION = 0.15
"""Of the sampled pixels, the fraction that must have a depth."""
MIN_INLIER_FRACTION = 0.5
"""Of the valid samples, the fraction that must fit the surface model."""
RELATIVE_SENSOR_SIGMA = 0.002
"""The part of a sensor's error that averaging cannot remove, as a fraction of the depth."""
MAX_CONSTANT_HEIGHT = 0.15
"""In radii. A run of equal depths over which the surface model varies more is a sensor's hole filling, which
copies a depth from the rim: used as measured, such fruit are up to 25 mm too far."""
MIN_RUN_PX = 4
"""Shorter runs come from upsampling the depth image to the colour image's size."""
INITIAL_SLOPES = (0.0, -0.5, 0.5, -1.0, 1.0)


def estimate_depth_from_image(
    patches: Patches, view: DepthView, focal_length_px: float, is_elongated: bool
) -> DepthEstimates:
    """Fit each patch's surface model to the depths in `view`, by consensus and inlier least squares.

    The slope is fitted only if `is_elongated`. Each of the five cues is the fruit's radius times:
    0: the residual of the samples behind the fitted surface, which may therefore be an occluder's.
    1: the flatness in excess of 0.5. It is 0 for the model's dome, 1 for a plane.
    2: the frame's median flatness times the residual that neighbouring samples share.
    3: the frame's median flatness times the fraction of outliers.
    4: the frame's median flatness.
    A sensor that fattens near objects flattens all fruit, and spreads occluders over them.
    """
    samples, counts = _sample_depths(patches, to_read_only(view.image), view.metres_per_unit)
    fits = _fit_surfaces(samples, counts, patches.radii / focal_length_px, is_elongated)
    (depth, standard_error, slope), cues = fits[:, :3].T.copy(), fits[:, 3:].copy()
    sigma = compute_sigmas(standard_error, cues, DEPTH_IMAGE_WEIGHTS)
    return DepthEstimates(depth, sigma, slope, cues, np.zeros(len(depth), bool))


@kernel(inline="always")
def _find_constant_run(
    image: np.ndarray, x: int, y: int, surface: np.ndarray, max_reach: int
) -> tuple[int, bool]:
    """Return the last column of the run of equal depths around (x, y), and whether it is hole filling."""
    start = end = x
    while start > max(x - max_reach, 0) and image[y, start - 1] == image[y, x]:
        start -= 1
    while end < min(x + max_reach, image.shape[1] - 1) and image[y, end + 1] == image[y, x]:
        end += 1
    first, last = compute_hemisphere_height(surface, start, y), compute_hemisphere_height(surface, end, y)
    highest = max(first, last, compute_hemisphere_height(surface, min(max(surface[0], start), end), y))
    return end, highest - min(first, last) > MAX_CONSTANT_HEIGHT


@kernel
def _sample_depths(
    patches: Patches, image: np.ndarray, metres_per_unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 4, capacity) samples and (N,) sample counts.

    A sample is an inverse depth, a depth ratio, an axial offset and a dome height. Filled-in depth is
    omitted, unless too little else remains.
    """
    samples = np.empty((len(patches.boxes), 4, 4 * SAMPLES_PER_SIDE**2))
    counts = np.zeros(len(patches.boxes), np.int64)
    for index in range(len(counts)):
        mask, surface = get_mask(patches, index), patches.surfaces[index]
        left, top = patches.boxes[index, 0], patches.boxes[index, 1]
        # The stride is odd, since upsampled depth may fill only every other row.
        stride = int(np.sqrt(mask.size) / SAMPLES_PER_SIDE) | 1
        for omits_filled in (surface[9] > 0, False):
            pixel_count = count = filled_count = 0
            for row in range(stride // 2, mask.shape[0], stride):
                run_end, is_filled = -1, False
                for column in range(stride // 2, mask.shape[1], stride):
                    if not mask[row, column] or count == samples.shape[2]:
                        continue
                    x, y = left + column, top + row
                    dome_height = compute_hemisphere_height(surface, x, y)
                    if dome_height < MIN_DOME_HEIGHT:
                        continue
                    pixel_count += 1
                    depth = image[y, x] * metres_per_unit
                    if not 0 < depth < np.inf:
                        continue
                    if omits_filled and x > run_end:
                        before, after = max(x - MIN_RUN_PX, 0), min(x + MIN_RUN_PX, image.shape[1] - 1)
                        is_filled = (image[y, before] == image[y, x]) | (image[y, after] == image[y, x])
                        if is_filled:
                            run_end, is_filled = _find_constant_run(image, x, y, surface, mask.shape[1])
                    filled_count += is_filled
                    if not is_filled:
                        samples[index, 0, count] = 1 / depth
                        samples[index, 1, count] = compute_depth_ratio(surface, x, y, dome_height)
                        samples[index, 2, count] = compute_axial_offset(surface, x, y)
                        samples[index, 3, count] = dome_height
                        count += 1
            counts[index] = count if count + filled_count >= MIN_VALID_FRACTION * pixel_count else 0
            if not filled_count or count >= max(2 * MIN_SAMPLES, 0.05 * filled_count):
                break
    return samples, counts


@kernel(inline="always")
def _compute_tolerance(angular_radius: float) -> float:
    """Return the maximum relative depth residual of an inlier: half a radius, plus the sensor's noise."""
    return 0.5 * angular_radius + 0.003


@kernel
def _find_mode(values: np.ndarray, relative_tolerance: float) -> float:
    """Return the value, of up to 24 candidates, that has the most `values` within `relative_tolerance`."""
    mode, max_count = values[0], 0
    for candidate in values[:: 1 + len(values) // 24]:
        count = 0
        for index in range(len(values)):
            count += abs(values[index] - candidate) < relative_tolerance * candidate
        if count > max_count:
            mode, max_count = candidate, count
    return mode


@kernel
def _fit_surface(
    inverse_depths: np.ndarray,
    ratios: np.ndarray,
    offsets: np.ndarray,
    angular_radius: float,
    slope: float,
    fit_slope: bool,
) -> tuple[float, float, float, int]:
    """Return the centre's depth, its standard error, the slope and the inlier count, starting at `slope`."""
    hypotheses = np.empty(len(inverse_depths))
    for i in range(len(inverse_depths)):
        hypotheses[i] = inverse_depths[i] / (ratios[i] - slope * offsets[i])
    tolerance = _compute_tolerance(angular_radius)
    centre_inverse_depth = _find_mode(hypotheses, tolerance)
    inlier_count, squared_error = 0, 0.0
    for _ in range(3):
        # The normal equations are [[a11, a12], [a12, a22]] @ (relative depth step, slope step) = (b1, b2).
        a11, a12, a22, b1, b2 = 1e-12, 0.0, 1e-12, 0.0, 0.0
        inlier_count, squared_error = 0, 0.0
        for i in range(len(inverse_depths)):
            residual = inverse_depths[i] / centre_inverse_depth - ratios[i] + slope * offsets[i]
            if abs(residual) < tolerance:
                inlier_count += 1
                a11, a12, a22 = a11 + ratios[i] ** 2, a12 + ratios[i] * offsets[i], a22 + offsets[i] ** 2
                b1, b2 = b1 + ratios[i] * residual, b2 + offsets[i] * residual
                squared_error += residual**2
        slope_step = (b2 - a12 * b1 / a11) / (a22 - a12 * a12 / a11 + 1e-12) if fit_slope else 0.0
        centre_inverse_depth *= 1 + (b1 - a12 * slope_step) / a11
        slope -= slope_step
    # Neighbouring depth pixels have correlated errors, so only one in 16 counts as independent.
    relative_sigma = np.sqrt(squared_error / max(inlier_count, 1) / (1 + inlier_count / 16))
    return 1 / centre_inverse_depth, relative_sigma / centre_inverse_depth, slope, inlier_count


@kernel
def _measure_misfit(
    samples: np.ndarray, count: int, depth: float, slope: float, angular_radius: float
) -> tuple[float, float, float]:
    """Return the flatness, the shared residual and the residual behind the surface, both in radii."""
    tolerance, inlier_count = _compute_tolerance(angular_radius), 1e-9
    height_sum = squared_height_sum = residual_sum = product_sum = lag_product_sum = last_residual = 0.0
    far_sum = 0.0
    for i in range(count):
        residual, height = samples[0, i] * depth - samples[1, i] + slope * samples[2, i], samples[3, i]
        if abs(residual) < tolerance:
            inlier_count += 1
            height_sum, squared_height_sum = height_sum + height, squared_height_sum + height * height
            residual_sum, product_sum = residual_sum + residual, product_sum + height * residual
            lag_product_sum, last_residual = lag_product_sum + residual * last_residual, residual
        elif residual < 0:
            far_sum += min(-residual / angular_radius, 1.0) ** 2
    # The regression of the residual on the height is damped, for samples that lie on one thin ring.
    height_variation = squared_height_sum - height_sum**2 / inlier_count + 0.003 * inlier_count
    flatness = (height_sum * residual_sum / inlier_count - product_sum) / height_variation
    shared_residual = np.sqrt(max(lag_product_sum, 0.0) / inlier_count)
    return flatness / angular_radius, shared_residual / angular_radius, np.sqrt(far_sum / count)


@kernel
def _fit_surfaces(
    samples: np.ndarray, counts: np.ndarray, angular_radii: np.ndarray, is_elongated: bool
) -> np.ndarray:
    """Return (N, 8): the depth, standard error, slope and cues of each patch's fit with the most inliers."""
    result = np.full((len(counts), 8), np.nan)
    flatnesses = np.full(len(counts), np.nan)
    for index, count in enumerate(counts):
        if count < MIN_SAMPLES:
            continue
        inverse_depths = samples[index, 0, :count]
        ratios, offsets = samples[index, 1, :count], samples[index, 2, :count]
        best_inlier_count = MIN_INLIER_FRACTION * count
        for initial_slope in INITIAL_SLOPES:
            depth, sigma, slope, inlier_count = _fit_surface(
                inverse_depths, ratios, offsets, angular_radii[index], initial_slope, is_elongated
            )
            if inlier_count > best_inlier_count:
                best_inlier_count = inlier_count
                result[index, 0], result[index, 2] = depth, slope
                result[index, 1] = np.hypot(sigma, RELATIVE_SENSOR_SIGMA * depth)
            if not is_elongated:
                break
        depth, slope, angular_radius = result[index, 0], result[index, 2], angular_radii[index]
        flatnesses[index], residual, far_residual = _measure_misfit(
            samples[index], count, depth, slope, angular_radius
        )
        radius = angular_radius * depth
        result[index, 3], result[index, 4] = radius * far_residual, radius * max(flatnesses[index] - 0.5, 0.0)
        result[index, 5], result[index, 6] = radius * residual, radius * (1 - best_inlier_count / count)
        result[index, 7] = radius
    median_flatness = compute_frame_median(flatnesses, np.nan)
    for index in range(len(counts)):
        for column in range(5, 8):
            result[index, column] *= flatnesses[index] if np.isnan(median_flatness) else median_flatness
    return result
