from dataclasses import replace

import cv2
import numpy as np
import pytest

from fruit_perception.simulation.light import DUSK, NOON, passing_shadow
from fruit_perception.simulation.paths import in_lane, looking_at
from fruit_perception.simulation.primitives import LEAF
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import in_view, still
from fruit_perception.simulation.shots import shoot

SMALL_RIG = Rig(320, 240)


def get_mask_pixels(detection):
    rows, columns = np.nonzero(detection.mask)
    return np.column_stack([columns + detection.left, rows + detection.top])


@pytest.mark.parametrize("crop", ["apple", "green_apple", "cotton", "eggplant"])
def test_shoot_depth_lies_on_true_surface_from_oblique_view(crop):
    orchard = in_view(8, crop=crop, seed=2)
    shot = shoot(orchard, looking_at(np.array([0.3, 0.1, 1.7]), np.array([0, 1, 1.5])))
    assert len(shot.truth) >= 5
    for fruit in shot.truth:
        pixels = get_mask_pixels(fruit.detection)
        points = shot.frame.camera.back_project(pixels) * shot.depth[pixels[:, 1], pixels[:, 0], None]
        offsets = points @ shot.pose[:3, :3].T + shot.pose[:3, 3] - fruit.position
        along = offsets @ (np.zeros(3) if fruit.axis is None else fruit.axis)
        across_squared = (offsets**2).sum(axis=1) - along**2
        assert across_squared / fruit.diameter**2 + along**2 / fruit.length**2 == pytest.approx(
            0.25, abs=2e-3
        )


@pytest.mark.parametrize("crop", ["apple", "eggplant"])
def test_shoot_ellipse_matches_mask_of_unoccluded_fruit(crop):
    orchard = in_view(5, crop=crop, touching=0, occluded=0, leaves_per_m2=0)
    for detection in shoot(orchard, in_lane()).detections:
        pixels, (x, y, major, minor, angle) = get_mask_pixels(detection), detection.ellipse
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        assert np.linalg.norm((pixels - (x, y)) @ rotation / (major, minor), axis=1).max() < 1.005
        assert detection.visible > 0.98


def test_shoot_right_image_is_left_image_shifted_by_disparity():
    rig = Rig(noise=0, right_cx_offset=7)
    shot = still(6, rig, distance=0.5)
    y, x = np.indices(shot.depth.shape, np.float32)
    disparity = rig.camera.fx * rig.baseline / shot.depth - 7

    def compute_warp_error(offset):
        warped = cv2.remap(shot.frame.ranging.image, x - disparity + offset, y, cv2.INTER_LINEAR)
        return np.quantile(cv2.absdiff(warped, shot.frame.image)[:, 100:].sum(axis=2), 0.5)

    assert compute_warp_error(0) <= 4
    assert compute_warp_error(0) < min(compute_warp_error(-0.5), compute_warp_error(0.5))


def test_shoot_renders_edges_with_subpixel_accuracy():
    rig = replace(SMALL_RIG, noise=0)
    orchard = in_view(1, rig, "cotton", leaves_per_m2=0, occluded=0)
    orchard.foliage = orchard.foliage[orchard.foliage.kind == LEAF]

    def compute_centroid_error(pose):
        shot = shoot(orchard, pose, rig, light=replace(NOON, gain=0.5))
        coverage = np.abs(shot.frame.image[..., 2].astype(float) - shot.frame.image[..., 0] + 25)
        return coverage.sum(axis=0) @ np.arange(rig.width) / coverage.sum() - shot.detections[0].ellipse.x

    assert np.ptp([compute_centroid_error(in_lane(x)) for x in np.linspace(0, 0.004, 6)]) < 0.05


def test_depth_sensor_is_noisy_and_unbiased():
    shot = still(10, replace(SMALL_RIG, depth_source="depth"))
    measured_depth = shot.frame.ranging.image * shot.frame.ranging.metres_per_unit
    valid = measured_depth > 0
    error = (measured_depth[valid] - shot.depth[valid]) / shot.depth[valid] ** 2
    assert 0.7 < valid.mean() < 1
    assert abs(error.mean()) < 1e-4
    assert error.std() == pytest.approx(0.002, rel=0.1)


def test_light_scales_channels_and_shadow_darkens_one_band():
    orchard = in_view(5, SMALL_RIG)
    noon, dusk, shadowed, after = (
        shoot(orchard, in_lane(), SMALL_RIG, light=light).frame.image
        for light in (NOON, DUSK, passing_shadow(1.25, start=1), passing_shadow(2, start=1))
    )
    ratio = dusk.mean(axis=(0, 1)) / noon.mean(axis=(0, 1))
    assert ratio[::-1] == pytest.approx(DUSK.gain * np.array(DUSK.cast), abs=0.01)
    assert shadowed[:, 150:170].mean() < 0.5 * noon[:, 150:170].mean()
    assert np.array_equal(shadowed[:, :40], noon[:, :40])
    assert np.array_equal(after, noon)
