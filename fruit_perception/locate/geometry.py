"""Computes a fruit's centre, size, long axis and covariance from its tangent cone and its depth."""

from typing import NamedTuple

import numpy as np

from fruit_perception.locate.cones import Cones
from fruit_perception.locate.patches import DepthEstimates
from fruit_perception.locate.uncertainty import OUTLINE_RANGE_WEIGHTS, OUTLINE_WEIGHTS, combine_cues
from fruit_perception.util.compiled import kernel

QUANTIZATION_SIGMA_PX = 0.25
SHAPE_SIGMA = 0.04
"""The error of a fully visible outline, as a fraction of its radius. It is not fitted with the cues, since a
simulated fruit is nearer to an ellipsoid than a real one."""


class Ellipsoids(NamedTuple):
    """N ellipsoids in the optical frame, in metres: (N, 3) `centre` and `axis`, (N,) sizes."""

    centre: np.ndarray
    diameter: np.ndarray
    length: np.ndarray
    axis: np.ndarray


def compute_spheres(cones: Cones, estimates: DepthEstimates) -> Ellipsoids:
    """Return the sphere that is inscribed in each cone at its estimated depth."""
    distance = estimates.depth / cones.ray[:, 2]
    diameter = 2 * distance * cones.tan_minor / np.hypot(1, cones.tan_minor)
    return Ellipsoids(cones.ray * distance[:, None], diameter, diameter, cones.major_axis)


def compute_spheroids(cones: Cones, estimates: DepthEstimates) -> Ellipsoids:
    """Return the prolate spheroid that is inscribed in each cone, tilted by the estimated slope."""
    centre, diameter, _, _ = compute_spheres(cones, estimates)
    distance, radius = np.linalg.norm(centre, axis=1), diameter / 2
    projected_half_length = radius * cones.tan_major / cones.tan_minor
    shear = estimates.slope * projected_half_length**2
    # Viewed along its axis, a fruit is circular and its tilt is unobservable; the lower bound regularizes it.
    elongation = np.maximum(projected_half_length**2 - radius**2, 0.2 * radius**2)
    tilt = np.arctan2(shear, elongation)
    axis = cones.major_axis * np.cos(tilt)[:, None] + cones.ray * np.sin(tilt)[:, None]
    # Perspective enlarges the nearer end, which moves the outline's centre toward it.
    centre = centre + cones.major_axis * (shear / distance)[:, None]
    length = 2 * np.sqrt(radius**2 + elongation / np.cos(tilt) ** 2)
    return Ellipsoids(centre, diameter, length, axis * np.where(axis[:, 1:2] > 0, -1, 1))


def compute_covariances(
    cones: Cones,
    estimates: DepthEstimates,
    ellipsoids: Ellipsoids,
    outline_cues: np.ndarray,
    focal_length_px: float,
) -> np.ndarray:
    """Return the (N, 3, 3) covariances of the centres, in square metres in the optical frame.

    The error of the outline, which `outline_cues` predict, acts across the ray, and also along it through the
    fruit's radius. The error of depth acts along the ray.
    """
    directions = np.ascontiguousarray(cones.ray), np.ascontiguousarray(ellipsoids.axis)
    weights = OUTLINE_WEIGHTS, OUTLINE_RANGE_WEIGHTS
    sizes = ellipsoids.diameter, ellipsoids.length
    return _fill_covariances(
        *directions, *sizes, *estimates[:2], outline_cues, *weights, float(focal_length_px)
    )


@kernel
def compute_base_variance(diameter: float, depth: float, focal_length_px: float) -> float:
    """Return the variance in each direction that remains when no cue shows an error."""
    return (SHAPE_SIGMA / 2 * diameter) ** 2 + (QUANTIZATION_SIGMA_PX / focal_length_px * depth) ** 2


@kernel
def _fill_covariances(
    rays: np.ndarray,
    axes: np.ndarray,
    diameters: np.ndarray,
    lengths: np.ndarray,
    depths: np.ndarray,
    depth_sigmas: np.ndarray,
    outline_cues: np.ndarray,
    lateral_weights: tuple[float, ...],
    range_weights: tuple[float, ...],
    focal_length_px: float,
) -> np.ndarray:
    covariances = np.empty((len(rays), 3, 3))
    for n in range(len(rays)):
        base = compute_base_variance(diameters[n], depths[n], focal_length_px)
        lateral = base + combine_cues(outline_cues[n], lateral_weights)
        along_ray = base + (depth_sigmas[n] / rays[n, 2]) ** 2 + combine_cues(outline_cues[n], range_weights)
        # An error of the outline changes the radius too, so the range is never the most certain direction.
        range_excess = max(along_ray - lateral, base / 2)
        axial_excess = lateral * ((lengths[n] / diameters[n]) ** 2 - 1)
        for i in range(3):
            for j in range(3):
                excess = range_excess * rays[n, i] * rays[n, j] + axial_excess * axes[n, i] * axes[n, j]
                covariances[n, i, j] = lateral * (i == j) + excess
    return covariances
