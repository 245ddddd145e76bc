"""Generates an orchard procedurally from a seed."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from fruit_perception.errors import InputError
from fruit_perception.simulation import primitives
from fruit_perception.simulation.orchard import CAMERA_HEIGHT_M, Orchard
from fruit_perception.simulation.primitives import (
    Primitives,
    concatenate_primitives,
    create_primitives,
    create_tubes,
    normalize_vectors,
)
from fruit_perception.util.records import describe_unknown_name

UP, INTO_ROW = np.array([0.0, 0.0, 1.0]), np.array([0.0, 1.0, 0.0])
BARK_RGB, LEAF_RGB = np.array([98.0, 86.0, 72.0]), np.array([72.0, 112.0, 58.0])


@dataclass(frozen=True)
class CropGeometry:
    """A crop's primitive kind, RGB colour, diameter range (m), length/diameter range and leaf length (m)."""

    kind: int
    colour: tuple[int, int, int]
    diameter: tuple[float, float]
    elongation: tuple[float, float] = (1.0, 1.0)
    leaf_length: float = 0.085


CROP_GEOMETRIES = {
    "apple": CropGeometry(primitives.APPLE, (182, 54, 58), (0.062, 0.088)),
    "green_apple": CropGeometry(primitives.APPLE, (160, 192, 84), (0.058, 0.084)),
    "cotton": CropGeometry(primitives.COTTON, (236, 234, 226), (0.045, 0.065)),
    "eggplant": CropGeometry(primitives.EGGPLANT, (62, 36, 70), (0.05, 0.075), (2.1, 3.0), 0.13),
}


@dataclass(frozen=True)
class Canopy:
    """The box that contains the fruit centres, and the density of its contents. Lengths are in metres."""

    along: tuple[float, float] = (-0.5, 2.5)
    """Range of world x."""
    height: float = 0.6
    distance: float = 1.0
    """World y of the box's centre."""
    thickness: float = 0.4
    fanned: bool = False
    """Scale x and z with y, so that the box becomes the frustum of a camera at `in_lane()`."""
    touching: float = 0.2
    """Fraction of fruit that touch, and may partly occlude, the previous fruit."""
    stagger: float = 0.0
    """Minimum ratio of depth offset to lateral offset in a touching pair. 0 allows equal depths."""
    occluded: float = 0.35
    """Fraction of fruit with a leaf or a twig in front."""
    leaves_per_m2: float = 700

    def transform_to_world(self, points: np.ndarray) -> np.ndarray:
        """Transform (N, 3) points from box coordinates to the world frame."""
        scale = points[:, 1:2] / self.distance if self.fanned else 1.0
        return points * (1, 0, 1) * scale + points * INTO_ROW + CAMERA_HEIGHT_M * UP

    def project_to_midplane(self, points: np.ndarray) -> np.ndarray:
        """Project (N, 3) world points along the viewing rays to (N, 2) x and z at y = `distance`."""
        scale = points[:, 1:2] / self.distance if self.fanned else 1.0
        return (points - CAMERA_HEIGHT_M * UP)[:, ::2] / scale

    def sample_points(
        self, count: int, rng: np.random.Generator, margin: float = 0.0, rear_margin: float = 0.0
    ) -> np.ndarray:
        """Sample (count, 3) world points in the box, extended by `margin` in x and z, `rear_margin` in y."""
        low = (self.along[0] - margin, self.distance - self.thickness / 2, -self.height / 2 - margin)
        high = (
            self.along[1] + margin,
            self.distance + self.thickness / 2 + rear_margin,
            self.height / 2 + margin,
        )
        return self.transform_to_world(rng.uniform(low, high, (count, 3)))

    def compute_directions_to_camera(self, points: np.ndarray) -> np.ndarray:
        """Return the (N, 3) unit vectors from world `points` toward the camera."""
        return (
            normalize_vectors(CAMERA_HEIGHT_M * UP - points)
            if self.fanned
            else np.broadcast_to(-INTO_ROW, points.shape)
        )


def plant(
    crop: str = "apple", fruit: int = 40, canopy: Canopy = Canopy(), *, seed: int = 0, sway: float = 0.0
) -> Orchard:
    """Generate an orchard of `crop` with exactly `fruit` fruit in `canopy`, deterministically from `seed`.

    `sway` is the amplitude of the wind-induced motion, in metres.
    """
    if crop not in CROP_GEOMETRIES:
        raise InputError(describe_unknown_name("simulated crop", crop, CROP_GEOMETRIES))
    rng, geometry = np.random.default_rng(seed), CROP_GEOMETRIES[crop]
    fruit_primitives = _create_fruit(geometry, fruit, canopy, rng)
    foliage = concatenate_primitives(
        _create_stalks(fruit_primitives, rng),
        _create_occluders(fruit_primitives, geometry, canopy, rng),
        _create_canopy_leaves(fruit_primitives, geometry, canopy, rng),
        _create_branches(canopy, rng),
        _create_background(canopy),
    )
    return Orchard(crop, fruit_primitives, foliage, seed, sway)


def _create_fruit(geometry: CropGeometry, count: int, canopy: Canopy, rng: np.random.Generator) -> Primitives:
    """Position each fruit by best-candidate sampling, or in contact with the previous fruit."""
    radius = rng.uniform(*geometry.diameter, count) / 2
    half_length = radius * rng.uniform(*geometry.elongation, count)
    axis = normalize_vectors(UP + rng.normal(0, 0.33, (count, 3)) * (1, 1, 0))
    centre = np.zeros((count, 3))
    for index in range(count):
        candidates = canopy.sample_points(24, rng)
        distances = np.linalg.norm(
            canopy.project_to_midplane(candidates)[:, None] - canopy.project_to_midplane(centre[:index]),
            axis=2,
        )
        clearance = (distances / (half_length[:index] + half_length[index])).min(axis=1, initial=np.inf)
        centre[index] = candidates[np.minimum(clearance, 1.3).argmax()]
        if index and rng.random() < canopy.touching:
            lateral = normalize_vectors(np.cross(axis[index - 1], INTO_ROW)) * np.sign(
                np.mean(canopy.along) - centre[index - 1, 0]
            )
            axial_offset = rng.uniform(-0.8, 0.8) * axis[index - 1] * (half_length[index] == radius[index])
            depth_offset = rng.uniform(-0.9, 0.9)
            depth_offset += np.sign(depth_offset) * canopy.stagger
            direction = normalize_vectors(
                normalize_vectors(lateral + axial_offset)
                + depth_offset * canopy.compute_directions_to_camera(centre[index - 1 : index])[0]
            )
            touching_centre = centre[index - 1] + direction * (radius[index - 1] + radius[index])
            gaps = np.linalg.norm(
                canopy.project_to_midplane(centre[: index - 1])
                - canopy.project_to_midplane(touching_centre[None]),
                axis=1,
            )
            if (gaps > half_length[: index - 1] + half_length[index]).all():
                centre[index], axis[index] = touching_centre, axis[index - 1]
    colour = geometry.colour * rng.uniform(0.85, 1.05, (count, 1)) + rng.normal(0, 4, (count, 3))
    semi_axes = np.column_stack([radius, radius, half_length])
    return create_primitives(geometry.kind, centre, axis, rng.normal(size=(count, 3)), semi_axes, colour)


def _create_stalks(fruit: Primitives, rng: np.random.Generator) -> Primitives:
    top = fruit.centre + fruit.axes[:, :, 2]
    end = top + 0.02 * (
        normalize_vectors(fruit.axes[:, :, 2]) + INTO_ROW * rng.uniform(0, 1, (len(fruit), 1))
    )
    return create_tubes(top, end, 0.0014, BARK_RGB)


def _create_leaves(
    centre: np.ndarray,
    tilt_sigma: float,
    length: np.ndarray,
    brightness: np.ndarray,
    rng: np.random.Generator,
) -> Primitives:
    count = len(centre)
    normal = -INTO_ROW + np.clip(rng.normal(0, tilt_sigma, (count, 3)), -2 * tilt_sigma, 2 * tilt_sigma) * (
        1,
        0,
        1,
    )
    half_width = length * rng.uniform(0.25, 0.34, count)
    colour = (LEAF_RGB + rng.normal(0, (9, 6, 8), (count, 3))) * brightness[:, None]
    tip_direction = rng.normal(size=(count, 3)) - 0.6 * UP
    return create_primitives(
        primitives.LEAF,
        centre,
        normal,
        tip_direction,
        np.column_stack([length / 2, half_width, half_width]),
        colour,
    )


def _create_occluders(
    fruit: Primitives, geometry: CropGeometry, canopy: Canopy, rng: np.random.Generator
) -> Primitives:
    """Create leaves and some twigs that each occlude part of one fruit."""
    occluded_fruit = fruit[rng.random(len(fruit)) < canopy.occluded]
    count = len(occluded_fruit)
    radius = np.linalg.norm(occluded_fruit.axes[:, :, 0], axis=1, keepdims=True)
    lateral = normalize_vectors(rng.normal(size=(count, 3)) * (1, 0, 1))
    standoff = np.linalg.norm(occluded_fruit.axes[:, 1], axis=1, keepdims=True) + rng.uniform(
        0.02, 0.05, (count, 1)
    )
    centre = (
        occluded_fruit.centre
        + canopy.compute_directions_to_camera(occluded_fruit.centre) * standoff
        + lateral * radius * rng.uniform(0.65, 1.2, (count, 1))
    )
    length = geometry.leaf_length * rng.uniform(0.7, 1.0, count)
    leaves = _create_leaves(centre, 0.25, length, rng.uniform(0.85, 1.3, count), rng)
    half_twig, is_twig = 0.08 * np.cross(lateral, INTO_ROW), rng.random(count) < 0.15
    twig_centre = centre - 0.5 * lateral * radius
    return concatenate_primitives(
        leaves[~is_twig],
        create_tubes(twig_centre - half_twig, twig_centre + half_twig, 0.003, BARK_RGB)[is_twig],
    )


def _create_canopy_leaves(
    fruit: Primitives, geometry: CropGeometry, canopy: Canopy, rng: np.random.Generator
) -> Primitives:
    """Create the leaves among and behind the fruit, darker with depth. None intersects a fruit."""
    margin, rear_margin = 0.3 * max(1.0, canopy.distance), 0.35
    area = (canopy.along[1] - canopy.along[0] + 2 * margin) * (canopy.height + 2 * margin)
    count = int(area * canopy.leaves_per_m2 * (0.085 / geometry.leaf_length) ** 2)
    centre = canopy.sample_points(count, rng, margin, rear_margin)
    length = geometry.leaf_length * rng.uniform(0.7, 1.25, count)
    # A leaf on a fruit's line of sight is moved behind it, so that only `occluded` controls occlusion.
    clearance = np.linalg.norm(fruit.axes[:, :, 2], axis=1) + 0.6 * geometry.leaf_length
    occluding_leaves = KDTree(canopy.project_to_midplane(centre)).query_ball_point(
        canopy.project_to_midplane(fruit.centre), 1.1 * clearance
    )
    min_y = np.zeros(count)
    for leaf_indices, rear_y in zip(occluding_leaves, fruit.centre[:, 1] + clearance, strict=True):
        min_y[leaf_indices] = np.maximum(min_y[leaf_indices], rear_y)
    y_offset = np.where(centre[:, 1] < min_y, min_y - centre[:, 1] + rng.uniform(0, 0.15, count), 0)
    direction = canopy.compute_directions_to_camera(centre)
    centre = centre + direction / direction[:, 1:2] * y_offset[:, None]
    depth_fraction = (centre[:, 1] - canopy.distance + canopy.thickness / 2) / (
        canopy.thickness + rear_margin
    )
    return _create_leaves(
        centre, 0.6, length, (1.2 - 0.55 * depth_fraction) * rng.uniform(0.7, 1.25, count), rng
    )


def _create_branches(canopy: Canopy, rng: np.random.Generator) -> Primitives:
    """Create tapering branches behind the fruit, each a random walk of tube segments."""
    count, segment_count = max(2, int(7 * (canopy.along[1] - canopy.along[0]) * canopy.height)), 9
    start = canopy.sample_points(count, rng, 0.1)
    start[:, 1] = canopy.distance + canopy.thickness / 2 + rng.uniform(0.09, 0.16, count)
    heading = rng.uniform(0, np.pi, (count, 1)) + rng.normal(0, 0.18, (count, segment_count + 1)).cumsum(
        axis=1
    )
    steps = 0.09 * np.stack([np.cos(heading), 0 * heading, np.sin(heading)], axis=2)
    joints = start[:, None] + steps.cumsum(axis=1) - steps.sum(axis=1, keepdims=True) / 2
    radius = rng.uniform(0.007, 0.018, (count, 1)) * np.linspace(1, 0.4, segment_count)
    colour = BARK_RGB * rng.uniform(0.95, 1.05, (count * segment_count, 1))
    return create_tubes(joints[:, :-1].reshape(-1, 3), joints[:, 1:].reshape(-1, 3), radius.ravel(), colour)


def _create_background(canopy: Canopy) -> Primitives:
    """Create the next row and the ground as infinite planes. Their size only scales the texture."""
    row_direction, size = np.array([1.0, 0.0, 0.0]), np.full((1, 3), 0.3)
    hedge_centre = (canopy.distance + 2.5) * INTO_ROW + CAMERA_HEIGHT_M * UP
    return concatenate_primitives(
        create_primitives(
            primitives.HEDGE, hedge_centre, -INTO_ROW, row_direction, size, np.array([58, 84, 50])
        ),
        create_primitives(primitives.GROUND, 0 * UP, UP, row_direction, size, np.array([92, 112, 66])),
    )
