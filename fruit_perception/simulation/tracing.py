"""Finds the nearest primitive at each pixel by analytic ray intersection."""

import numpy as np

from fruit_perception.simulation.primitives import EGGPLANT, LEAF, WOOD
from fruit_perception.util.compiled import kernel

NEAR_PLANE_M = 0.02
"""Depth of the near clipping plane."""


@kernel
def trace_rays(
    kinds: np.ndarray,
    origins: np.ndarray,
    pixel_to_ray: np.ndarray,
    boxes: np.ndarray,
    index_buffer: np.ndarray,
    depth: np.ndarray,
    edge_coverage: np.ndarray,
) -> None:
    """Fill the (2, H, W) `index_buffer` and `depth` by ray casting.

    Layer 0 is the nearest primitive that covers the whole pixel, and layer 1 the nearest that covers part of
    it. `edge_coverage` (H, W) is that fraction. It comes from the signed distance to the silhouette in
    pixels, which anti-aliases without supersampling.

    In primitive i's unit space the camera is at `origins[i]`, and the ray of pixel (x, y) is `pixel_to_ray[i]
    @ (x, y, 1)`. `boxes[i]` is its bounding box: left, top, right, bottom.
    """
    for i in range(len(kinds)):
        kind = kinds[i]
        ox, oy, oz = origins[i, 0], origins[i, 1], origins[i, 2]
        ax, ay, az = pixel_to_ray[i, 0, 0], pixel_to_ray[i, 1, 0], pixel_to_ray[i, 2, 0]
        bx, by, bz = pixel_to_ray[i, 0, 1], pixel_to_ray[i, 1, 1], pixel_to_ray[i, 2, 1]
        cx, cy, cz = pixel_to_ray[i, 0, 2], pixel_to_ray[i, 1, 2], pixel_to_ray[i, 2, 2]
        z_weight = 1.0 if kind <= EGGPLANT else 0.0
        for y in range(boxes[i, 1], boxes[i, 3]):
            for x in range(boxes[i, 0], boxes[i, 2]):
                dx, dy, dz = ax * x + bx * y + cx, ay * x + by * y + cy, az * x + bz * y + cz
                if kind <= WOOD:
                    squared_norm = dx * dx + dy * dy + z_weight * dz * dz
                    t = -(ox * dx + oy * dy + z_weight * oz * dz) / squared_norm
                    px, py, pz = ox + t * dx, oy + t * dy, z_weight * (oz + t * dz)
                    implicit_value = 1.0 - px * px - py * py - pz * pz
                    gradient_x = 2 * t * (px * ax + py * ay + pz * az)
                    gradient_y = 2 * t * (px * bx + py * by + pz * bz)
                    t -= np.sqrt(max(implicit_value, 0.0) / squared_norm)
                    if kind == WOOD and abs(oz + t * dz) > 1.0:
                        continue
                else:
                    t = -oz / dz
                    implicit_value, gradient_x, gradient_y = 1.0, 0.0, 0.0
                    if kind == LEAF:
                        u, v = ox + t * dx, oy + t * dy
                        if abs(u) > 1.0:
                            continue
                        # An ovate leaf: widest below the middle, and pointed at the tip.
                        implicit_value = (1 - u * u) * (0.9 - 0.35 * u) - abs(v)
                        gradient_u, gradient_v = 1.05 * u * u - 1.8 * u - 0.35, -1.0 if v > 0 else 1.0
                        ray_derivative = (gradient_u * dx + gradient_v * dy) / dz
                        gradient_x = t * (gradient_u * ax + gradient_v * ay - ray_derivative * az)
                        gradient_y = t * (gradient_u * bx + gradient_v * by - ray_derivative * bz)
                if not NEAR_PLANE_M < t < depth[0, y, x]:
                    continue
                squared_gradient = gradient_x * gradient_x + gradient_y * gradient_y
                if 4 * implicit_value * implicit_value >= squared_gradient:
                    if implicit_value > 0:
                        index_buffer[0, y, x], depth[0, y, x] = i, t
                elif t < depth[1, y, x]:
                    index_buffer[1, y, x], depth[1, y, x], edge_coverage[y, x] = (
                        i,
                        t,
                        0.5 + implicit_value / np.sqrt(squared_gradient),
                    )
