"""Sub-pixel disparity refinement by robust Gauss-Newton on intensities."""

import numpy as np

from fruit_perception.locate.matching.samples import (
    AXIAL_OFFSET,
    CLUSTER,
    CLUSTER_COUNT,
    COLUMN,
    DEPTH_RATIO,
    GRADIENT_X,
    GRADIENT_Y,
    INTENSITY,
    POSITION_SIGMA,
    ROW,
    WEIGHT,
)
from fruit_perception.locate.matching.windows import MARGIN_PX
from fruit_perception.util.compiled import kernel

MAX_ITERATIONS = 4
MAX_ROW_OFFSET_PX = MARGIN_PX - 2.01
"""A larger offset would sample outside the strip."""
INVALID_INTENSITY = 1e6
ROBUSTNESS = 0.8
"""The factor of the squared normalized residual in the weights. At 0.15, the median disparity error of
blurred simulated fruit is 0.23 px, not 0.14; at 1.5, that of compressed images grows."""

# Indices into the state vector. GAIN holds the gain minus 1.
BIAS, GAIN, ROW_OFFSET, SLOPE, DISPARITY = range(5)
STATE_SIZE = 5


@kernel
def _solve_in_place(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Solve a symmetric system into `vector` by Gaussian elimination. At 5x5, a LAPACK call is slower."""
    size = len(vector)
    for i in range(size):
        for j in range(i + 1, size):
            factor = matrix[i, j] / matrix[i, i]
            for k in range(j, size):
                matrix[j, k] -= factor * matrix[i, k]
            vector[j] -= factor * vector[i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            vector[i] -= matrix[i, j] * vector[j]
        vector[i] /= matrix[i, i]


@kernel
def _interpolate_strip(
    strip: np.ndarray,
    valid_columns: tuple[int, int],
    samples: np.ndarray,
    origin: float,
    state: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write each warped sample's bilinear intensity to `output`; INVALID_INTENSITY outside the image."""
    disparity, slope = np.float32(state[DISPARITY]), np.float32(state[SLOPE])
    row_offset = int(np.floor(state[ROW_OFFSET]))
    y_fraction, x_offset = np.float32(state[ROW_OFFSET] - row_offset), np.float32(origin)
    one = np.uint64(1)
    for i in range(len(output)):
        ratio = samples[DEPTH_RATIO, i] - slope * samples[AXIAL_OFFSET, i]
        x = samples[COLUMN, i] + x_offset - disparity * ratio
        if not valid_columns[0] <= x < valid_columns[1] - 1:
            output[i] = INVALID_INTENSITY
            continue
        column, row = np.uint64(np.int32(x)), np.uint64(np.int32(samples[ROW, i]) + row_offset)
        x_fraction, next_row = x - np.float32(np.int32(x)), row + one
        upper = strip[row, column] + x_fraction * (strip[row, column + one] - strip[row, column])
        lower = strip[next_row, column] + x_fraction * (
            strip[next_row, column + one] - strip[next_row, column]
        )
        output[i] = upper + y_fraction * (lower - upper)


@kernel
def refine_disparity(
    strip: np.ndarray,
    valid_columns: tuple[int, int],
    samples: np.ndarray,
    origin: float,
    disparity: float,
    slope: float,
    fit_slope: bool,
) -> tuple[float, float, float, float, float, float]:
    """Align the (10, n) `samples` to `strip`, from `disparity` and `slope`, with Geman-McClure weights.

    `strip`, `valid_columns` and `origin` are as in `search.compute_costs`. The gain and bias between the
    cameras are fitted too. A sample's variance grows with its gradient, so a few edges cannot dominate.
    Returns the disparity, its standard and jackknife errors, the slope, the row offset and the gain minus 1.
    """
    count = samples.shape[1]
    state = np.array([0.0, 0.0, 0.0, slope, disparity])
    right, residual = np.empty(count, np.float32), np.empty(count, np.float32)
    weight, gradient_variance = np.empty(count, np.float32), np.empty(count, np.float32)
    jacobian = np.ones((STATE_SIZE, count), np.float32)
    left, gradient_x, gradient_y = samples[INTENSITY], samples[GRADIENT_X], samples[GRADIENT_Y]
    mean = np.float32(left.sum() / count)
    for i in range(count):
        jacobian[GAIN, i] = left[i] - mean
        jacobian[ROW_OFFSET, i] = -gradient_y[i]
        jacobian[SLOPE, i] = -gradient_x[i] * samples[AXIAL_OFFSET, i] * disparity * fit_slope
        jacobian[DISPARITY, i] = gradient_x[i] * samples[DEPTH_RATIO, i]
        gradient_variance[i] = samples[POSITION_SIGMA, i] ** 2 * (gradient_x[i] ** 2 + gradient_y[i] ** 2)
    hessian, step = np.empty((STATE_SIZE, STATE_SIZE)), np.empty(STATE_SIZE)
    noise_variance = np.float32(0)
    for iteration in range(MAX_ITERATIONS):
        _interpolate_strip(strip, valid_columns, samples, origin, state, right)
        bias, gain = np.float32(state[BIAS]), np.float32(state[GAIN])
        for i in range(count):
            residual[i] = right[i] - left[i] - bias - gain * jacobian[GAIN, i]
        if iteration == 0:
            state[BIAS] = _estimate_median(residual)
            for i in range(count):
                residual[i] -= np.float32(state[BIAS])
        for i in range(count):
            weight[i] = abs(residual[i])
        noise_variance = np.float32(0.3 + 1.2 * _estimate_median(weight)) ** 2
        for i in range(count):
            variance = noise_variance + gradient_variance[i]
            weight[i] = (
                samples[WEIGHT, i] * variance / (variance + np.float32(ROBUSTNESS) * residual[i] ** 2) ** 2
            )
        for a in range(STATE_SIZE):
            jacobian_a, total = jacobian[a], np.float32(0)
            for i in range(count):
                total += weight[i] * jacobian_a[i] * residual[i]
            step[a] = total
            for b in range(a, STATE_SIZE):
                jacobian_b, total = jacobian[b], np.float32(0)
                for i in range(count):
                    total += weight[i] * jacobian_a[i] * jacobian_b[i]
                hessian[a, b] = total + (a == b)
        _solve_in_place(hessian, step)
        for a in range(STATE_SIZE):
            state[a] += step[a] if a < ROW_OFFSET else min(max(step[a], -1.0), 1.0)
        state[ROW_OFFSET] = min(max(state[ROW_OFFSET], -MAX_ROW_OFFSET_PX), MAX_ROW_OFFSET_PX)
        if iteration and abs(step[DISPARITY]) < 0.01 and abs(step[ROW_OFFSET]) < 0.03:
            break
    for a in range(STATE_SIZE):
        jacobian_a, change = jacobian[a], np.float32(step[a])
        for i in range(count):
            residual[i] -= change * jacobian_a[i]
    sigma = 1 / np.sqrt(hessian[DISPARITY, DISPARITY])
    jackknife_sigma = _estimate_jackknife_sigma(hessian, jacobian, weight, residual, samples[CLUSTER])
    return state[DISPARITY], sigma, jackknife_sigma, state[SLOPE], state[ROW_OFFSET], state[GAIN]


@kernel
def _estimate_jackknife_sigma(
    factor: np.ndarray, jacobian: np.ndarray, weight: np.ndarray, residual: np.ndarray, clusters: np.ndarray
) -> float:
    """Return the root sum of squares of the disparity's changes when one cluster of samples is omitted.

    Unlike the standard error, it includes errors that neighbouring samples share. `factor` is the upper
    triangle that `_solve_in_place` leaves; its last pivot is the disparity's marginal information.
    """
    direction, projection = np.ones(STATE_SIZE), jacobian[DISPARITY].copy()
    for a in range(DISPARITY - 1, -1, -1):
        direction[a] = 0
        for b in range(a + 1, STATE_SIZE):
            direction[a] -= factor[a, b] * direction[b] / factor[a, a]
        jacobian_a, coefficient = jacobian[a], np.float32(direction[a])
        for i in range(len(projection)):
            projection[i] += coefficient * jacobian_a[i]
    variance = 0.0
    for cluster in range(CLUSTER_COUNT):
        score = information = np.float32(0)
        for i in range(len(projection)):
            weighted = np.float32(clusters[i] == np.float32(cluster)) * weight[i] * projection[i]
            score += weighted * residual[i]
            information += weighted * projection[i]
        variance += (float(score) / max(factor[DISPARITY, DISPARITY] - information, 1.0)) ** 2
    return np.sqrt(variance)


@kernel
def _estimate_median(values: np.ndarray) -> float:
    """Return the median of the valid `values` to 1/8 grey level by bisection, which is faster than a sort."""
    valid_count = 0
    for i in range(len(values)):
        valid_count += values[i] < np.float32(INVALID_INTENSITY / 10)
    low, high = np.float32(-128), np.float32(128)
    for _ in range(11):
        middle, below_count = np.float32(0.5) * (low + high), np.float32(0)
        for i in range(len(values)):
            below_count += np.float32(values[i] < middle)
        low, high = (middle, high) if 2 * below_count < valid_count else (low, middle)
    return float(low + high) / 2
