"""Predefined scenes for tests and benchmarks."""

from dataclasses import replace
from typing import Any

import numpy as np

from fruit_perception.simulation.light import NOON, Light
from fruit_perception.simulation.orchard import Orchard
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.planting import CROP_GEOMETRIES, Canopy, plant
from fruit_perception.simulation.rig import VGA, Rig
from fruit_perception.simulation.shots import Shot, shoot


def in_view(
    fruit: int, rig: Rig = VGA, crop: str = "apple", *, seed: int = 0, sway: float = 0.0, **canopy: Any
) -> Orchard:
    """Generate an orchard with `fruit` fruit, all in view of both cameras of `rig` at `in_lane()`.

    They are about 1 m away, or farther if that many do not fit. `canopy` overrides fields of `Canopy`.
    """
    geometry = CROP_GEOMETRIES.get(crop, CROP_GEOMETRIES["apple"])
    length = geometry.diameter[1] * geometry.elongation[1]
    view_size_at_1m = np.array([rig.width, rig.height]) / rig.camera.fx
    distance = canopy.pop(
        "distance", max(1.0, np.sqrt(2.4 * fruit * geometry.diameter[1] * length / view_size_at_1m.prod()))
    )
    thickness = canopy.pop("thickness", min(0.4, 0.4 * distance))
    near_scale = distance / (distance - thickness / 2)
    width, height = np.maximum(view_size_at_1m * distance - 1.7 * length * near_scale, 0.01)
    along = (min(0.0, rig.baseline * near_scale - width / 2), width / 2)
    frustum = replace(Canopy(along, height, distance, thickness, fanned=True), **canopy)
    return plant(crop, fruit, frustum, seed=seed, sway=sway)


def still(
    fruit: int, rig: Rig = VGA, crop: str = "apple", *, seed: int = 0, light: Light = NOON, **canopy: Any
) -> Shot:
    """Render one shot with `fruit` fruit in view. `canopy` overrides fields of `Canopy`."""
    return shoot(in_view(fruit, rig, crop, seed=seed, **canopy), in_lane(), rig, light=light)


def overlapping_close_up(seed: int = 0, rig: Rig = VGA, fruit: int = 2, crop: str = "green_apple") -> Shot:
    """Render `fruit` fruit from 0.3 m, each touching the previous one and overlapping it in the image."""
    canopy = Canopy(
        (-0.05, 0.05),
        0.04,
        0.3,
        0.02,
        fanned=True,
        touching=1.0,
        stagger=0.55,
        occluded=0.0,
        leaves_per_m2=1500,
    )
    return shoot(plant(crop, fruit, canopy, seed=seed), in_lane(), rig)
