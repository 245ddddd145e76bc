"""Registers a depth image to the colour camera."""

import numpy as np

from fruit_perception.camera.calibration import CameraModel
from fruit_perception.camera.frame import DepthView, Pinhole
from fruit_perception.util.compiled import kernel

MIN_DEPTH_M, MAX_DEPTH_M = 0.01, 1e3
SPLAT_RADIUS = 0.6  # in source pixels; slightly over half a pixel closes the gaps on slanted surfaces
MAX_SPLAT_RADIUS_PX = 8.0


def register_depth(
    depth: DepthView, source: Pinhole, source_to_target: np.ndarray, target: CameraModel
) -> DepthView:
    """Reproject `depth` from the camera `source` into the camera `target`, as float32 metres.

    `source_to_target` (4, 4) maps points from the depth camera's frame to the target camera's.
    """
    with np.errstate(invalid="ignore"):
        depth_m = np.multiply(depth.image, depth.metres_per_unit, dtype=np.float32, order="C")
    z_buffer = np.zeros(target.size[::-1], np.float32)
    matrix = np.array(source_to_target, float, order="C")
    _splat_depth(depth_m, np.array(source, float), matrix, np.array(target.pinhole), z_buffer)
    return DepthView(z_buffer, 1.0)


def warm_up() -> None:
    """Compile or load the kernel, so that the first frame does not wait for it."""
    pinhole = Pinhole(1.0, 1.0, 0.0, 0.0)
    register_depth(
        DepthView(np.ones((1, 1), np.uint16), 1.0), pinhole, np.eye(4), CameraModel((1, 1), pinhole)
    )


@kernel
def _splat_depth(
    depth_m: np.ndarray, source: np.ndarray, matrix: np.ndarray, target: np.ndarray, z_buffer: np.ndarray
) -> None:
    """Write each depth pixel to the target pixels that it covers, keeping the nearest depth.

    `source` and `target` are (fx, fy, cx, cy).
    """
    height, width = z_buffer.shape
    for row in range(depth_m.shape[0]):
        ray_y = (row - source[3]) / source[1]
        for column in range(depth_m.shape[1]):
            depth = depth_m[row, column]
            if not 0 < depth < MAX_DEPTH_M:
                continue
            ray_x = (column - source[2]) / source[0]
            x = depth * (matrix[0, 0] * ray_x + matrix[0, 1] * ray_y + matrix[0, 2]) + matrix[0, 3]
            y = depth * (matrix[1, 0] * ray_x + matrix[1, 1] * ray_y + matrix[1, 2]) + matrix[1, 3]
            z = depth * (matrix[2, 0] * ray_x + matrix[2, 1] * ray_y + matrix[2, 2]) + matrix[2, 3]
            if z < MIN_DEPTH_M:
                continue
            u, v = target[0] * x / z + target[2], target[1] * y / z + target[3]
            margin = MAX_SPLAT_RADIUS_PX
            if not (-margin < u < width + margin and -margin < v < height + margin):
                continue
            radius_u = min(SPLAT_RADIUS * target[0] / source[0] * depth / z, MAX_SPLAT_RADIUS_PX)
            radius_v = min(SPLAT_RADIUS * target[1] / source[1] * depth / z, MAX_SPLAT_RADIUS_PX)
            # int(a + 17) - 16 is floor(a) + 1 for a > -17.
            for j in range(max(int(v - radius_v + 17) - 16, 0), min(int(v + radius_v + 17) - 16, height)):
                for i in range(max(int(u - radius_u + 17) - 16, 0), min(int(u + radius_u + 17) - 16, width)):
                    if z_buffer[j, i] == 0 or z < z_buffer[j, i]:
                        z_buffer[j, i] = z
