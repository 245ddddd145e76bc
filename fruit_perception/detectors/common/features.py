"""Appearance features of candidate outlines, sampled on concentric rings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fruit_perception.detectors.common.boundary import (
    RAY_COUNT,
    compute_outline_point,
    compute_squared_gradient,
    sample_mask,
)
from fruit_perception.detectors.common.colour import NEUTRAL_INDEX, compute_colour_index, to_log_colours
from fruit_perception.detectors.common.conic import EllipseTuple
from fruit_perception.util.compiled import kernel

Features = dict[str, np.ndarray]
"""For each feature name, its (n,) values for n outlines."""

OUTLINE_FEATURE_NAMES = (
    "edge_alignment",
    "fill_fraction",
    "fill_fraction_squared",
    "outside_fraction",
    "colour_index",
    "log_contrast",
    "boundary_contrast",
    "continuation",
    "yellowness",
    "yellowness_contrast",
    "red_contrast",
    "texture_ratio",
    "colour_variation",
    "shading_residual",
)
"""The keys of `compute_outline_features`, in the column order that fslic_crf models are trained on."""
RING_RADII = (0.35, 0.61, 0.79, 0.9, 1.12, 1.35, 1.8)
"""Relative to the outline: four inner rings of about equal area, and three outer rings."""

_INNER_POINTS = np.outer(RING_RADII[:3], np.exp(4j * np.pi * np.arange(RAY_COUNT // 2) / RAY_COUNT)).ravel()
_SHADING_BASIS = np.column_stack(
    [
        np.ones(len(_INNER_POINTS)),
        _INNER_POINTS.real,
        _INNER_POINTS.imag,
        np.sqrt(1 - np.abs(_INNER_POINTS) ** 2),
    ]
)
_SHADING_RESIDUAL = np.float32(np.eye(len(_INNER_POINTS)) - _SHADING_BASIS @ np.linalg.pinv(_SHADING_BASIS))
"""Projects the brightness of the inner rings onto what the shading of a Lambertian sphere cannot explain."""


class OutlineFit(NamedTuple):
    """An outline, the fraction of it that lies on an image edge, and the (H, W) mask that it came from."""

    ellipse: EllipseTuple
    edge_support: float
    mask: np.ndarray


@kernel
def _measure_edge_alignment(image: np.ndarray, ellipse: EllipseTuple) -> float:
    """Return 0 to 1: how well the image gradient is aligned with the normals of `ellipse`."""
    step = max(1.0, ellipse[3] / 20)
    total = 0.0
    for ray in range(0, RAY_COUNT, 2):
        x, y, nx, ny = compute_outline_point(ellipse, ray)
        nx, ny = step * nx, step * ny
        normal = tangential = 0.0
        for k in (-1.0, 0.0, 1.0):
            normal += compute_squared_gradient(image, x + k * nx, y + k * ny, nx, ny)
            tangential += compute_squared_gradient(image, x + k * nx, y + k * ny, -ny, nx)
        total += max(0.0, (normal - tangential) / (normal + tangential + 60)) ** 2
    return 2 * total / RAY_COUNT


@kernel
def _sample_rings(
    image: np.ndarray, colour_index: np.ndarray, mask: np.ndarray, ellipse: EllipseTuple, samples: np.ndarray
) -> None:
    """Write (5, rings, rays) `samples`: mask (-1 outside the image), colour index, blue, green and red."""
    ray_count = samples.shape[2]
    for ray in range(ray_count):
        x, y, _, _ = compute_outline_point(ellipse, ray * RAY_COUNT // ray_count)
        for ring in range(len(RING_RADII)):
            u = ellipse[0] + RING_RADII[ring] * (x - ellipse[0])
            v = ellipse[1] + RING_RADII[ring] * (y - ellipse[1])
            row = min(max(int(v + 0.5), 0), mask.shape[0] - 1)
            column = min(max(int(u + 0.5), 0), mask.shape[1] - 1)
            samples[0, ring, ray], samples[1, ring, ray] = sample_mask(mask, u, v), colour_index[row, column]
            for channel in range(3):
                samples[2 + channel, ring, ray] = image[row, column, channel]


def _compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return (values * mask).sum(axis=(1, 2)) / np.maximum(mask.sum(axis=(1, 2)), 1)


def _compute_ring_features(samples: np.ndarray) -> Features:
    """Return the features of n outlines from their (5, n, rings, rays) `samples`."""
    is_in_image, is_in_mask = samples[0] >= 0, samples[0] > 0
    is_fruit, is_background = is_in_mask[:, :4], (is_in_image & ~is_in_mask)[:, 4:]

    def compute_class_means(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _compute_masked_mean(values[:, :4], is_fruit), _compute_masked_mean(
            values[:, 4:], is_background
        )

    colour_index = np.minimum(samples[1] - NEUTRAL_INDEX, 80) / 100
    blue, green, red = to_log_colours(samples[2:])
    brightness = (blue + green + red) / 3
    gradients = np.abs(np.diff(brightness, axis=1))
    fruit_index, background_index = compute_class_means(colour_index)
    fruit_yellowness, background_yellowness = compute_class_means(green - blue)
    fruit_red, background_red = compute_class_means(red)
    contrast = np.maximum(fruit_index - background_index, 0.03)
    # 1 where a sample has the fruit's colour, and 0 where it has the background's.
    similarity = np.clip((colour_index - background_index[:, None, None]) / contrast[:, None, None], 0, 1)
    opposite_rays = similarity[:, 5:].mean(axis=1).reshape(len(similarity), 2, -1)
    fill_fraction = _compute_masked_mean(is_fruit, is_in_image[:, :4])
    shading_residuals = brightness[:, :3].reshape(len(brightness), -1) @ _SHADING_RESIDUAL
    return {
        # The fractions of the outline's interior, and of its surroundings, that the mask covers.
        "fill_fraction": fill_fraction,
        "fill_fraction_squared": fill_fraction**2,
        "outside_fraction": _compute_masked_mean(is_in_mask[:, 4:6], is_in_image[:, 4:6]),
        # The interior's colour index, its contrast with the background, and its decrease at the boundary.
        "colour_index": fruit_index,
        "log_contrast": np.log(contrast),
        "boundary_contrast": np.maximum(similarity[:, 3] - similarity[:, 4], 0).mean(axis=1),
        # A branch continues on two opposite sides, and is browner and darker than a fruit.
        "continuation": opposite_rays.min(axis=1).max(axis=1),
        "yellowness": fruit_yellowness,
        "yellowness_contrast": fruit_yellowness - background_yellowness,
        "red_contrast": np.clip(fruit_red - background_red, -0.7, 0.7),
        # A fruit is smoother than its surroundings, uniform in colour, and shaded like a sphere.
        "texture_ratio": gradients[:, :3].mean(axis=(1, 2)) / (0.03 + gradients[:, 3:5].mean(axis=(1, 2))),
        "colour_variation": np.abs(np.diff(similarity[:, :3], axis=2)).mean(axis=(1, 2)),
        "shading_residual": np.log(0.02 + np.abs(shading_residuals).mean(axis=1)),
    }


def compute_outline_features(
    image: np.ndarray, colour: str, outlines: Sequence[tuple[EllipseTuple, np.ndarray]]
) -> Features:
    """Return the features of `outlines`, each an ellipse and its (H, W) mask, in a read-only BGR `image`."""
    colour_index = compute_colour_index(image, colour)
    samples = np.empty((len(outlines), 5, len(RING_RADII), RAY_COUNT // 2), np.float32)
    for (ellipse, mask), outline_samples in zip(outlines, samples, strict=True):
        _sample_rings(image, colour_index, mask, ellipse, outline_samples)
    alignments = np.array([_measure_edge_alignment(image, ellipse) for ellipse, _ in outlines])
    return {"edge_alignment": alignments, **_compute_ring_features(samples.swapaxes(0, 1))}
