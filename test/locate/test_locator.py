"""The locator with ground-truth detections, on rendered scenes with and without sensor faults."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from fruit_perception.camera.frame import DepthView
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.fruit import Fruit
from fruit_perception.locate.depth_probe import probe_depth
from fruit_perception.locate.locator import Locator
from fruit_perception.locate.rectification_monitor import RectificationFault
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.rig import VGA, Rig

RGBD = Rig(depth_source="depth")


@cache
def render_scene(rig=VGA, crop="apple", fruit=20, seed=0, **canopy):
    return scenes.still(fruit, rig, crop, seed=seed, **canopy)


def create_locator(crop="apple", **settings):
    return Locator(load_crop(crop), LocateSettings(**settings))


def score_outcomes(shot, outcomes):
    score = PositionScore()
    truth = [[getattr(fruit, key) for fruit in shot.truth] for key in ("position", "diameter", "visible")]
    score.add([each for each in outcomes if isinstance(each, Fruit)], *map(np.array, truth))
    return score


def replace_right_image(frame, image):
    return replace(frame, ranging=replace(frame.ranging, image=image))


def warp_image(image, row_offset, degrees=0):
    transform = cv2.getRotationMatrix2D((320, 240), degrees, 1) + np.array([[0, 0, 0], [0, 0, row_offset]])
    return cv2.warpAffine(image, transform, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize(
    "rig", [VGA, RGBD, Rig(right_cx_offset=23.4), Rig(right_cx_offset=-41), Rig(baseline=0.12)]
)
def test_locator_finds_centres_within_millimetres(rig):
    shot = render_scene(rig)
    score = score_outcomes(shot, create_locator().locate(shot.frame, shot.detections))
    assert score.recall >= 0.9
    assert score.false_positives == 0
    assert score.compute_error_mm() < 2.5
    assert score.diameter_error_mm < 0.5


@pytest.mark.parametrize(
    "degrade",
    [
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
        lambda image: cv2.convertScaleAbs(image, alpha=0.5),
        lambda image: cv2.convertScaleAbs(image.mean(axis=2), alpha=1.25, beta=10),
        lambda image: (255 * (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) / 255) ** 0.7).astype(np.uint8),
        lambda image: warp_image(image, 0.35),
    ],
    ids=["mono", "darker", "brighter panchromatic mono", "another gamma", "residual of a valid calibration"],
)
def test_locator_tolerates_differences_of_right_camera(degrade):
    shot = render_scene()
    score = score_outcomes(
        shot,
        create_locator().locate(
            replace_right_image(shot.frame, degrade(shot.frame.ranging.image)), shot.detections
        ),
    )
    assert score.recall >= 0.8
    assert score.false_positives == 0
    assert score.compute_error_mm() < 6


@pytest.mark.parametrize(("row_offset", "degrees"), [(5, 0), (-25, 0), (0, 0.6)])
def test_locator_withholds_poses_while_rows_are_misaligned(row_offset, degrees):
    shot, monitored_locator = render_scene(), create_locator()
    outcomes_before = monitored_locator.locate(shot.frame, shot.detections)
    misaligned_frame = replace_right_image(
        shot.frame, warp_image(shot.frame.ranging.image, row_offset, degrees)
    )
    assert set(monitored_locator.locate(misaligned_frame, shot.detections)) == {Rejection.RECTIFICATION_FAULT}
    assert monitored_locator.rectification_monitor.status.fault is RectificationFault.MISALIGNED_ROWS
    assert "calibrate" in monitored_locator.rectification_monitor.status.message
    outcomes_after = monitored_locator.locate(shot.frame, shot.detections)
    assert monitored_locator.rectification_monitor.status.fault is None
    assert score_outcomes(shot, outcomes_after).errors == score_outcomes(shot, outcomes_before).errors


@pytest.mark.parametrize("row_offset", [1, -2])
def test_locator_corrects_small_row_offset(row_offset):
    shot = render_scene()
    frame = replace_right_image(shot.frame, warp_image(shot.frame.ranging.image, row_offset))
    score = score_outcomes(shot, create_locator().locate(frame, shot.detections))
    assert score.recall >= 0.9
    assert score.compute_error_mm() < 2.5


def test_locator_reports_swapped_and_identical_images():
    shot = render_scene()
    swapped = replace_right_image(replace(shot.frame, image=shot.frame.ranging.image), shot.frame.image)
    identical = replace_right_image(shot.frame, shot.frame.image)
    for frame, fault in (
        (swapped, RectificationFault.SWAPPED_IMAGES),
        (identical, RectificationFault.IDENTICAL_IMAGES),
    ):
        monitored_locator = create_locator()
        assert set(monitored_locator.locate(frame, shot.detections)) == {Rejection.RECTIFICATION_FAULT}
        assert monitored_locator.rectification_monitor.status.fault is fault


@pytest.mark.parametrize("value", [0, 255])
def test_locator_gives_no_pose_for_uniform_right_image(value):
    shot = render_scene()
    frame = replace_right_image(shot.frame, np.full((480, 640), value, np.uint8))
    assert not any(isinstance(outcome, Fruit) for outcome in create_locator().locate(frame, shot.detections))


@pytest.mark.parametrize("seed", range(3))
def test_locator_gives_no_pose_for_fruit_occluded_in_right_image(seed):
    shot = render_scene(seed=seed, fruit=30)
    right, foliage = shot.frame.ranging.image.copy(), render_scene(fruit=0).frame.image
    for fruit in shot.truth[::4]:
        x, y = shot.frame.camera.project(fruit.in_camera - (VGA.baseline, 0, 0))
        is_covered = (
            np.hypot(*np.meshgrid(np.arange(640) - x, np.arange(480) - y)) < 1.2 * fruit.detection.ellipse[2]
        )
        right[is_covered] = foliage[is_covered]
    outcomes = create_locator().locate(replace_right_image(shot.frame, right), shot.detections)
    assert not any(isinstance(outcome, Fruit) for outcome in outcomes[::4])
    assert score_outcomes(shot, outcomes).false_positives == 0


@pytest.mark.parametrize("rig", [VGA, RGBD])
@pytest.mark.parametrize(
    ("diameter", "settings", "reason"),
    [
        ((0.1, 0.2), {}, Rejection.TOO_SMALL),
        ((0.02, 0.045), {}, Rejection.TOO_LARGE),
        ((0.04, 0.12), {"max_range": 0.7}, Rejection.TOO_FAR),
        ((0.04, 0.12), {"min_range": 1.3}, Rejection.TOO_NEAR),
    ],
)
def test_locator_rejects_fruit_outside_size_or_range(rig, diameter, settings, reason):
    shot, crop = render_scene(rig), load_crop("apple").model_copy(update={"diameter": diameter})
    outcomes = Locator(crop, LocateSettings(**settings)).locate(shot.frame, shot.detections)
    assert not any(isinstance(outcome, Fruit) for outcome in outcomes)
    assert outcomes.count(reason) > len(outcomes) / 2


@pytest.mark.parametrize("rig", [VGA, RGBD])
def test_locator_stays_accurate_during_close_approach(rig):
    orchard = scenes.in_view(1, rig, occluded=0.0)
    centre = orchard.fruit.centre[0]
    for shot in shots.film(orchard, paths.approach(centre, 7), rig):
        (fruit,) = create_locator().locate(shot.frame, shot.detections)
        assert np.linalg.norm(fruit.position - centre) < 0.004


@pytest.mark.parametrize("rig", [VGA, RGBD])
def test_locator_estimates_axis_and_length_of_elongated_fruit(rig):
    angle_errors, centre_errors, length_errors = [], [], []
    for shot in (render_scene(rig, "eggplant", 6, seed) for seed in range(2)):
        for fruit, expected in zip(
            create_locator("eggplant").locate(shot.frame, shot.detections), shot.truth, strict=True
        ):
            if isinstance(fruit, Fruit):
                angle_errors.append(np.degrees(np.arccos(min(1, abs(fruit.axis @ expected.axis)))))
                centre_errors.append(np.linalg.norm(fruit.position - expected.position))
                length_errors.append(abs(fruit.length - expected.length))
    assert len(angle_errors) >= 10
    assert np.median(angle_errors) < 6
    assert np.median(centre_errors) < 0.006
    assert np.median(length_errors) < 0.008
    assert max(angle_errors) < 15
    assert max(centre_errors) < 0.02


@pytest.mark.parametrize("invalid_depth", [0, np.nan, np.inf, -np.inf, -1])
def test_locator_ignores_invalid_depth_values(invalid_depth):
    shot = render_scene(RGBD)
    depth = shot.depth.copy()
    depth[::2] = invalid_depth
    depth[shot.detections[0].window] = invalid_depth
    outcomes = create_locator().locate(replace(shot.frame, ranging=DepthView(depth, 1.0)), shot.detections)
    assert outcomes[0] is Rejection.NO_DEPTH
    assert score_outcomes(shot, outcomes).recall >= 0.8
    assert score_outcomes(shot, outcomes).compute_error_mm(100) < 2


def test_locator_ignores_occluder_inside_mask():
    shot = render_scene(RGBD, occluded=0.0, touching=0.0)
    depth = shot.depth.copy()
    for detection in shot.detections:
        depth[detection.window][:, : detection.mask.shape[1] // 3] -= 0.06
    score = score_outcomes(
        shot, create_locator().locate(replace(shot.frame, ranging=DepthView(depth, 1.0)), shot.detections)
    )
    assert score.recall >= 0.9
    assert score.compute_error_mm(95) < 2


def test_locator_rejects_duplicate_detection():
    shot = render_scene(RGBD)
    whole = max(shot.detections, key=lambda detection: detection.visible)
    half = Detection(whole.mask[: len(whole.mask) // 2], whole.left, whole.top, whole.ellipse, 1)
    half_outcome, whole_outcome = create_locator().locate(shot.frame, [half, whole])
    assert half_outcome is Rejection.DUPLICATE
    assert isinstance(whole_outcome, Fruit)


@pytest.mark.parametrize("rig", [VGA, RGBD])
def test_probe_depth_measures_surface_depth(rig):
    shot = render_scene(rig, occluded=0.0, touching=0.0)
    pixels = np.array([detection.ellipse[:2] for detection in shot.detections])
    depths = probe_depth(shot.frame, pixels, np.full(len(pixels), 10.0), LocateSettings())
    expected = shot.depth[tuple(np.round(pixels[:, ::-1]).astype(int).T)]
    assert np.isfinite(depths).mean() > 0.7
    assert np.nanmedian(np.abs(depths - expected)) < 0.02


def test_locator_rejects_low_confidence_detection():
    shot = render_scene()
    outcomes = create_locator().locate(shot.frame, [replace(each, doubtful=True) for each in shot.detections])
    assert set(outcomes) == {Rejection.LOW_CONFIDENCE}
