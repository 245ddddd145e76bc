"""Circle and ellipse fitting and geometry, in pixels."""

import math

import numpy as np

from fruit_perception.util.compiled import kernel

EllipseTuple = tuple[float, float, float, float, float]
"""The fields of an `Ellipse` as a plain tuple, which compiled kernels take."""


@kernel
def compute_circumcircle(
    ax: float, ay: float, bx: float, by: float, cx: float, cy: float
) -> tuple[float, float, float]:
    """Return x, y and radius of the circle through three points. Collinear points give an infinite radius."""
    bx, by, cx, cy = bx - ax, by - ay, cx - ax, cy - ay
    determinant = 2 * (bx * cy - by * cx)
    if determinant == 0:
        return ax, ay, math.inf
    b_squared, c_squared = bx * bx + by * by, cx * cx + cy * cy
    x, y = (cy * b_squared - by * c_squared) / determinant, (bx * c_squared - cx * b_squared) / determinant
    return ax + x, ay + y, math.sqrt(x * x + y * y)


@kernel
def compute_normalized_radius(ellipse: EllipseTuple, cos: float, sin: float, x: float, y: float) -> float:
    """Return 0 for (x, y) at the centre of `ellipse` and 1 on it. `cos` and `sin` are of its angle."""
    dx, dy = x - ellipse[0], y - ellipse[1]
    major_offset, minor_offset = (dx * cos + dy * sin) / ellipse[2], (dy * cos - dx * sin) / ellipse[3]
    return math.sqrt(major_offset * major_offset + minor_offset * minor_offset)


@kernel
def fit_ellipse(
    points: np.ndarray, weights: np.ndarray, initial: EllipseTuple, regularization: float
) -> EllipseTuple:
    """Fit an ellipse to (n, 2) `points` with (n,) `weights` by least squares; `initial` if it is degenerate.

    The model is x^2 + y^2 = a (x^2 - y^2) + 2 b x y + c x + d y + e. `regularization` is a ridge penalty on
    a and b, as a fraction of the total weight: 0 leaves the ellipse free, and a large value gives a circle.
    """
    scale = initial[2]
    system = np.zeros((5, 6))
    for i in range(len(points)):
        x, y = (points[i, 0] - initial[0]) / scale, (points[i, 1] - initial[1]) / scale
        terms = (x * x - y * y, 2 * x * y, x, y, 1.0, x * x + y * y)
        for row in range(5):
            for column in range(6):
                system[row, column] += weights[i] * terms[row] * terms[column]
    system[0, 0] += regularization * system[4, 4]
    system[1, 1] += regularization * system[4, 4]
    for pivot in range(5):
        if system[pivot, pivot] < 1e-9:
            return initial
        for row in range(5):
            if row != pivot:
                factor = system[row, pivot] / system[pivot, pivot]
                for column in range(6):
                    system[row, column] -= factor * system[pivot, column]
    a, b = system[0, 5] / system[0, 0], system[1, 5] / system[1, 1]
    c, d, e = system[2, 5] / system[2, 2], system[3, 5] / system[3, 3], system[4, 5] / system[4, 4]
    anisotropy = math.sqrt(a * a + b * b)
    if anisotropy > 0.9:
        return initial
    determinant = 2 - 2 * anisotropy * anisotropy
    x, y = ((1 + a) * c + b * d) / determinant, (b * c + (1 - a) * d) / determinant
    level = e + (c * x + d * y) / 2
    if level <= 0:
        return initial
    major, minor = math.sqrt(level / (1 - anisotropy)), math.sqrt(level / (1 + anisotropy))
    return initial[0] + scale * x, initial[1] + scale * y, scale * major, scale * minor, math.atan2(b, a) / 2


def fit_circle(points: np.ndarray) -> EllipseTuple:
    """Fit a circle to (n, 2) `points` by algebraic least squares (Kåsa's method)."""
    points = np.ascontiguousarray(points, float)
    x, y = points.mean(axis=0).tolist()
    radius = float(np.hypot(*(points - (x, y)).T).mean()) + 1e-9
    x, y, radius, _, _ = fit_ellipse(points, np.ones(len(points)), (x, y, radius, radius, 0.0), 1e9)
    return x, y, radius, radius, 0.0


@kernel
def crop_mask_to_ellipse(
    mask: np.ndarray, ellipse: EllipseTuple, scale: float
) -> tuple[np.ndarray, int, int]:
    """Return the pixels of a uint8 `mask` inside `scale` times `ellipse`: a bool patch, its left and top."""
    half_size = max(scale, 1.1) * ellipse[2]  # an ellipse has the same patch for every `scale` up to 1.1
    left, top = max(0, int(ellipse[0] - half_size)), max(0, int(ellipse[1] - half_size))
    right = min(mask.shape[1], int(ellipse[0] + half_size) + 2)
    bottom = min(mask.shape[0], int(ellipse[1] + half_size) + 2)
    patch = np.zeros((max(0, bottom - top), max(0, right - left)), np.bool_)
    cos, sin = math.cos(ellipse[4]), math.sin(ellipse[4])
    for y in range(top, bottom):
        for x in range(left, right):
            if mask[y, x]:
                normalized_radius = compute_normalized_radius(ellipse, cos, sin, float(x), float(y))
                patch[y - top, x - left] = normalized_radius <= scale
    return patch, left, top
