"""Renders primitives to the image of one camera."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fruit_perception.camera.frame import Pinhole
from fruit_perception.simulation.light import Light
from fruit_perception.simulation.primitives import EGGPLANT, LEAF, WOOD, Primitives, normalize_vectors
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.shading import shade_pixels
from fruit_perception.simulation.textures import NOISE_LATTICE
from fruit_perception.simulation.tracing import NEAR_PLANE_M, trace_rays

_MAX_NOISE_OFFSET = 1 << 18
_SKY_BGR = (235, 208, 185)

Background = Callable[[np.ndarray, Pinhole], np.ndarray]
"""Returns the (H, W, 3) uint8 BGR image behind all primitives, for a camera's pose and intrinsics."""


@dataclass(frozen=True, eq=False)
class Rendering:
    """The image of one camera, with its ground truth."""

    image: np.ndarray
    """(H, W, 3) uint8 BGR."""
    primitive_index: np.ndarray
    """(H, W) index of the primitive at each pixel's centre; -1 for the background."""
    depth: np.ndarray
    """(H, W) float32 exact depth along z, in metres; infinite for the background."""


@cache
def _get_sky_image(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), _SKY_BGR, np.uint8)


@cache
def _get_noise_buffer(size: int) -> np.ndarray:
    return np.random.default_rng(size).standard_normal(size + _MAX_NOISE_OFFSET, np.float32)


def sample_gaussian_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Return float32 noise as a random slice of a cached buffer: sampling costs more than ray casting."""
    size, start = int(np.prod(shape)), rng.integers(_MAX_NOISE_OFFSET)
    return _get_noise_buffer(size)[start : start + size].reshape(shape) * np.float32(sigma)


def _compute_bounding_boxes(
    kind: np.ndarray, centre: np.ndarray, axes: np.ndarray, camera: Pinhole, rig: Rig
) -> np.ndarray:
    """Return (N, 4) left, top, right, bottom of primitives in the camera frame; empty if out of view."""
    planar_extent = np.hypot(axes[..., 0], axes[..., 1])
    half_extent = np.where(kind[:, None] <= EGGPLANT, np.hypot(planar_extent, axes[..., 2]), planar_extent)
    half_extent += np.abs(axes[..., 2]) * (kind[:, None] == WOOD)
    low, high = centre - half_extent, centre + half_extent
    depths = np.maximum([low[:, 2:], high[:, 2:]], NEAR_PLANE_M)
    top_left = (low[:, :2] / depths).min(axis=0) * camera.fx + camera[2:] - 1
    bottom_right = (high[:, :2] / depths).max(axis=0) * camera.fx + camera[2:] + 2
    boxes = np.clip(np.hstack([top_left, bottom_right]), 0, (rig.width, rig.height) * 2).astype(np.int64)
    boxes *= high[:, 2:] > NEAR_PLANE_M
    boxes[kind > LEAF] = 0, 0, rig.width, rig.height
    return boxes


def render_view(
    primitives: Primitives,
    pose: np.ndarray,
    camera: Pinhole,
    rig: Rig,
    light: Light,
    rng: np.random.Generator,
    background: Background | None = None,
) -> Rendering:
    """Render `primitives` by ray casting, with the image size and the noise of `rig`.

    `pose` is the (4, 4) transform from the camera frame to the world frame. `background` replaces the sky.
    """
    rotation, camera_position = pose[:3, :3], pose[:3, 3]
    centre, axes = (primitives.centre - camera_position) @ rotation, rotation.T @ primitives.axes
    boxes = _compute_bounding_boxes(primitives.kind, centre, axes, camera, rig)
    in_view = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
    kind, centre, axes = primitives.kind[in_view], centre[in_view], axes[in_view]

    semi_axes = np.linalg.norm(axes, axis=1, keepdims=True)
    normal_matrices = axes / semi_axes**2
    camera_to_unit = normal_matrices.transpose(0, 2, 1)
    origins = -np.einsum("nij,nj->ni", camera_to_unit, centre)
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    pixel_to_ray = np.ascontiguousarray(camera_to_unit @ np.linalg.inv(intrinsics))

    shape = (rig.height, rig.width)
    index_buffer, depth = np.full((2, *shape), -1, np.int32), np.full((2, *shape), np.inf, np.float32)
    edge_coverage = np.zeros(shape, np.float32)
    trace_rays(kind, origins, pixel_to_ray, boxes[in_view], index_buffer, depth, edge_coverage)

    inverse_half_width = 2 / light.shadow_width
    lighting = np.array(
        [
            normalize_vectors(np.array(light.sun)) @ rotation,
            light.gain * np.array(light.cast),
            inverse_half_width * rotation[0],
            (0, 0, 0)
            if light.shadow_x is None
            else (inverse_half_width * (camera_position[0] - light.shadow_x), light.shadow_depth, 0),
        ]
    )
    colour = primitives.colour[in_view]
    materials = np.column_stack([colour, colour.sum(axis=1) * 97 % 256, semi_axes[:, 0, 1]])
    image = np.empty((*shape, 3), np.uint8)
    focal_and_centre, sensor_noise = (
        np.array(camera[1:], float),
        sample_gaussian_noise(image.shape, rig.noise, rng),
    )
    background_image = background(pose, camera) if background else _get_sky_image(*shape)
    if background_image.shape != image.shape:
        raise ValueError(f"background returned shape {background_image.shape}; expected {image.shape}")
    shade_pixels(
        kind,
        origins,
        pixel_to_ray,
        normal_matrices,
        materials,
        index_buffer,
        depth,
        edge_coverage,
        focal_and_centre,
        lighting,
        NOISE_LATTICE,
        sensor_noise,
        background_image,
        image,
    )

    is_edge = (edge_coverage >= 0.5) & (depth[1] < depth[0])
    primitive_index = np.append(in_view, -1)[np.where(is_edge, index_buffer[1], index_buffer[0])]
    return Rendering(image, primitive_index, np.where(is_edge, depth[1], depth[0]))
