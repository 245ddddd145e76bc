"""Refines the outline of a round fruit on the image's colour edges, to subpixel accuracy.

A mask's boundary depends on the threshold that produced it, so it only initialises the search: each radial
ray ends at the strongest colour edge near it. Iterative reweighting rejects the rays that end on a leaf.
"""

import math

import numpy as np

from fruit_perception.detectors.common.conic import EllipseTuple, compute_normalized_radius, fit_ellipse
from fruit_perception.util.compiled import kernel

RAY_COUNT = 48
NO_MASK = np.zeros((0, 0), np.uint8)


@kernel
def compute_squared_gradient(image: np.ndarray, x: float, y: float, dx: float, dy: float) -> float:
    """Return the squared BGR distance between (x, y) - (dx, dy) and (x, y) + (dx, dy); 0 outside `image`."""
    if not (abs(dx) <= x < image.shape[1] - 1 - abs(dx) and abs(dy) <= y < image.shape[0] - 1 - abs(dy)):
        return 0.0
    blue = green = red = 0.0
    for sign in (-1.0, 1.0):
        u, v = x + sign * dx, y + sign * dy
        column, row = int(u), int(v)
        for j in range(2):
            for i in range(2):
                weight = sign * (1 - abs(u - column - i)) * (1 - abs(v - row - j))
                blue += weight * image[row + j, column + i, 0]
                green += weight * image[row + j, column + i, 1]
                red += weight * image[row + j, column + i, 2]
    return blue * blue + green * green + red * red


@kernel
def sample_mask(mask: np.ndarray, x: float, y: float) -> int:
    """Return 1 if (x, y) is in the foreground of `mask`, 0 in the background and -1 outside the image."""
    if 0 <= x + 0.5 < mask.shape[1] and 0 <= y + 0.5 < mask.shape[0]:
        return 1 if mask[int(y + 0.5), int(x + 0.5)] else 0
    return -1


@kernel
def compute_outline_point(ellipse: EllipseTuple, ray: int) -> tuple[float, float, float, float]:
    """Return x, y and the outward unit normal of `ellipse` on the ray with index `ray`."""
    cos, sin = math.cos(ellipse[4]), math.sin(ellipse[4])
    ray_cos, ray_sin = math.cos(2 * math.pi * ray / RAY_COUNT), math.sin(2 * math.pi * ray / RAY_COUNT)
    u, v = ellipse[2] * ray_cos, ellipse[3] * ray_sin
    normal_u, normal_v = ellipse[3] * ray_cos, ellipse[2] * ray_sin
    length = math.sqrt(normal_u * normal_u + normal_v * normal_v)
    x, y = ellipse[0] + u * cos - v * sin, ellipse[1] + u * sin + v * cos
    return x, y, (normal_u * cos - normal_v * sin) / length, (normal_u * sin + normal_v * cos) / length


@kernel
def _find_edge_points(
    image: np.ndarray, mask: np.ndarray, ellipse: EllipseTuple, points: np.ndarray, confidences: np.ndarray
) -> None:
    """Write each ray's edge position to `points`, and that edge's alignment (0 if none) to `confidences`."""
    radius = ellipse[3]
    step = max(1.0, radius / 40)
    mask_range, edge_range = int((1.5 + 0.15 * radius) / step), 2 + int(radius >= 20)
    strengths = np.zeros(2 * edge_range + 1)
    for ray in range(RAY_COUNT):
        x, y, nx, ny = compute_outline_point(ellipse, ray)
        nx, ny = nx * step, ny * step
        mask_offset = math.inf if mask.size else 0.0
        previous = sample_mask(mask, x - mask_range * nx, y - mask_range * ny)
        for k in range(1 - mask_range, mask_range + 1):
            current = sample_mask(mask, x + k * nx, y + k * ny)
            if previous == 1 and current == 0 and abs(k - 0.5) < abs(mask_offset):
                mask_offset = k - 0.5
            previous = current
        confidences[ray] = 0
        if mask_offset == math.inf:
            continue
        peak, best_strength = edge_range, 0.0
        for k in range(2 * edge_range + 1):
            offset = mask_offset + k - edge_range
            strengths[k] = math.sqrt(
                compute_squared_gradient(image, x + offset * nx, y + offset * ny, 0.7 * nx, 0.7 * ny)
            )
            weighted_strength = strengths[k] / (1 + ((k - edge_range) / edge_range) ** 2)
            if weighted_strength > best_strength:
                peak, best_strength = k, weighted_strength
        offset = mask_offset + peak - edge_range
        if 0 < peak < 2 * edge_range:
            curvature = 2 * strengths[peak] - strengths[peak - 1] - strengths[peak + 1]
            if curvature > 0:
                offset += max(-1.0, min(1.0, (strengths[peak + 1] - strengths[peak - 1]) / (2 * curvature)))
        x, y = x + offset * nx, y + offset * ny
        normal = compute_squared_gradient(image, x, y, nx, ny)
        tangential = compute_squared_gradient(image, x, y, -ny, nx)
        points[ray, 0], points[ray, 1] = x, y
        confidences[ray] = max(0.01, (normal - tangential) / (normal + tangential + 20))


@kernel
def refine_outline(image: np.ndarray, mask: np.ndarray, ellipse: EllipseTuple) -> tuple[EllipseTuple, float]:
    """Return `ellipse` refined by iteratively reweighted least squares, and the fraction of it on an edge.

    `image` is read-only (H, W, 3) uint8. `mask` is (H, W) uint8, or `NO_MASK` to use only the edges.
    """
    points, confidences, weights = np.zeros((RAY_COUNT, 2)), np.zeros(RAY_COUNT), np.zeros(RAY_COUNT)
    edge_support = 0.0
    for iteration in range(8):
        if iteration % 4 == 0:
            _find_edge_points(image, mask, ellipse, points, confidences)
        tolerance = (0.8 + 0.05 * ellipse[3]) * (1.0, 1.4, 1.4, 1.2, 1.2, 1.0, 0.8, 0.8)[iteration]
        cos, sin = math.cos(ellipse[4]), math.sin(ellipse[4])
        edge_support = inlier_fraction = 0.0
        for ray in range(RAY_COUNT):
            normalized_radius = compute_normalized_radius(ellipse, cos, sin, points[ray, 0], points[ray, 1])
            residual = (normalized_radius - 1) * ellipse[3] / tolerance
            # Occlusion only moves points inward, so negative residuals are rejected sooner.
            inlier_weight = max(0.0, 1 - residual * residual * (1.0 if residual < 0 else 0.5))
            weights[ray] = confidences[ray] * inlier_weight * inlier_weight
            edge_support += confidences[ray] * inlier_weight / RAY_COUNT
            inlier_fraction += (confidences[ray] > 0 and inlier_weight > 0) / RAY_COUNT
        if inlier_fraction < 0.15:
            break
        # Half of a boundary does not constrain an ellipse, so fewer inliers regularise it toward a circle.
        ellipse = fit_ellipse(points, weights, ellipse, 0.002 + 0.6 * (1 - inlier_fraction) ** 4)
    return ellipse, edge_support


@kernel
def measure_overlap_edge(image: np.ndarray, ellipse: EllipseTuple, other: EllipseTuple) -> float:
    """Return the mean edge strength of `image` along the part of `ellipse` that lies inside `other`."""
    cos, sin = math.cos(other[4]), math.sin(other[4])
    total, count = 0.0, 0
    for ray in range(RAY_COUNT):
        x, y, nx, ny = compute_outline_point(ellipse, ray)
        if compute_normalized_radius(other, cos, sin, x, y) < 0.97:
            step = 1 + 0.04 * ellipse[3]
            total += compute_squared_gradient(image, x, y, step * nx, step * ny) ** 0.25
            count += 1
    return total / max(1, count)
