"""The accuracy and the covariance of single fruit in degraded frames, with ground-truth detections."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from fruit_perception.camera.frame import DepthView, RightView
from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.fruit import Fruit
from fruit_perception.locate.locator import Locator
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.rig import VGA, Rig
from recipes.degraded_scenes import add_gloss, compress_jpeg, quantize_image
from recipes.uncertainty import fit_weights

RGBD = Rig(depth_source="depth")


@cache
def render_views(offsets=(0, VGA.baseline), **canopy):
    orchard = scenes.in_view(20, seed=3, **canopy)
    return [shots.shoot(orchard, paths.in_lane(x), RGBD, seconds=x) for x in offsets]


def create_locator():
    return Locator(load_crop("apple"), LocateSettings())


def locate_in_pair(left, right):
    shot = render_views()[0]
    view = RightView(quantize_image(right), VGA.baseline, VGA.camera.cx)
    return create_locator().locate(
        replace(shot.frame, image=quantize_image(left), ranging=view), shot.detections
    )


def locate_in_depth(shot, depth):
    return create_locator().locate(replace(shot.frame, ranging=DepthView(depth, 1.0)), shot.detections)


def compute_sigma(fruit):
    return np.sqrt(np.linalg.eigvalsh(fruit.covariance)[-1])


def measure_errors_and_sigmas(outcomes, shot):
    pairs = [pair for pair in zip(outcomes, shot.truth, strict=True) if isinstance(pair[0], Fruit)]
    return np.transpose([(np.linalg.norm(a.position - b.position), compute_sigma(a)) for a, b in pairs])


@pytest.mark.parametrize("blurred_index", [0, 1])
def test_locator_equalizes_defocus_of_one_camera(blurred_index):
    images = [shot.frame.image for shot in render_views()]
    images[blurred_index] = cv2.GaussianBlur(images[blurred_index], (0, 0), 3)
    errors, sigmas = measure_errors_and_sigmas(locate_in_pair(*images), render_views()[0])
    assert len(errors) >= 16
    assert np.median(errors) < 0.008
    assert np.all(errors < np.maximum(0.02, 3 * sigmas))


def test_locator_is_accurate_on_plain_glossy_fruit():
    sun = np.array([0.3, -0.8, 0.52])
    images = [add_gloss(shot, shot.frame.image, 180, 60, sun) for shot in render_views()]
    errors, _ = measure_errors_and_sigmas(locate_in_pair(*images), render_views()[0])
    assert len(errors) >= 18
    assert np.median(errors) < 0.004


def test_sigma_grows_with_compression():
    shot, images = render_views()[0], [shot.frame.image for shot in render_views()]
    _, clean_sigmas = measure_errors_and_sigmas(locate_in_pair(*images), shot)
    errors, sigmas = measure_errors_and_sigmas(
        locate_in_pair(*(compress_jpeg(each, 15) for each in images)), shot
    )
    assert np.median(clean_sigmas) < 0.005
    assert np.median(sigmas) > 2 * np.median(clean_sigmas)
    assert np.median(errors / sigmas) < 1.5


def test_locator_rejects_fruit_behind_droplet():
    shot, right = render_views()[0], render_views()[1].frame.image.copy()
    index = np.argmax([fruit.visible for fruit in shot.truth])
    x, y = shot.frame.camera.project(shot.truth[index].in_camera - (VGA.baseline, 0, 0))
    is_wet = np.hypot(*np.meshgrid(np.arange(640) - x, np.arange(480) - y)) < 40
    right[is_wet] = np.roll(cv2.GaussianBlur(right, (0, 0), 2.5), 2, axis=1)[is_wet]
    outcomes = locate_in_pair(shot.frame.image, right)
    assert outcomes[index] is Rejection.LENS_CONTAMINATION
    assert outcomes.count(Rejection.LENS_CONTAMINATION) <= 3


def test_locator_ignores_filled_in_depth():
    (shot,) = render_views((0,), occluded=0.0, touching=0.0)
    rows, columns = np.indices(shot.depth.shape)
    is_valid = np.ones(shot.depth.shape, bool)
    for detection in shot.detections:
        x, y, _, radius, _ = detection.ellipse
        is_valid &= np.hypot(columns - x, rows - y) > 0.75 * radius
    filled = np.take_along_axis(shot.depth, np.maximum.accumulate(is_valid * columns, axis=1), axis=1)
    errors, _ = measure_errors_and_sigmas(locate_in_depth(shot, filled), shot)
    assert len(errors) >= 18
    assert np.median(errors) < 0.003


def test_sigma_covers_bias_of_fattened_depth():
    shot = render_views()[0]
    fattened = cv2.erode(np.minimum(shot.depth, 4), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11)))
    errors, sigmas = measure_errors_and_sigmas(locate_in_depth(shot, fattened), shot)
    assert len(errors) >= 16
    assert np.median(errors / sigmas) < 2


def test_sigma_grows_for_outline_that_misses_fruit_edge():
    (shot,) = render_views((0,), occluded=0.0, touching=0.0)
    first, *others = shot.detections
    x, y, major, minor, angle = first.ellipse
    oversized = replace(first, ellipse=Ellipse(x + 0.3 * minor, y, 1.3 * major, 1.3 * minor, angle))
    exact, misfitted = (
        create_locator().locate(shot.frame, [each, *others])[0] for each in (first, oversized)
    )
    assert np.linalg.eigvalsh(misfitted.covariance)[0] > 4 * np.linalg.eigvalsh(exact.covariance)[0]


def locate_with_fixed_disc(views):
    """Return the outcomes of the last view. Each view has a false detection at one pixel, at 1 m."""
    locator, mask = create_locator(), np.hypot(*np.indices((37, 37)) - 18) <= 18
    disc = Detection(mask, 300, 2, Ellipse(318, 20, 18, 18, 0), 1)
    for shot in views:
        depth = shot.depth.copy()
        depth[disc.window] = 1
        outcomes = locator.locate(
            replace(shot.frame, ranging=DepthView(depth, 1.0)), [disc, *shot.detections]
        )
    return outcomes


def test_locator_rejects_detection_without_parallax():
    outcomes = locate_with_fixed_disc(render_views())
    assert outcomes[0] is Rejection.NO_PARALLAX
    assert outcomes.count(Rejection.NO_PARALLAX) == 1


def test_parallax_check_ignores_standing_camera_and_frozen_image():
    first, second = render_views()
    frozen = replace(first, frame=replace(first.frame, pose=second.frame.pose))
    for views in ([first, first], [first, frozen]):
        assert Rejection.NO_PARALLAX not in locate_with_fixed_disc(views)


def test_fit_weights_recovers_weights_of_normal_errors():
    rng, expected = np.random.default_rng(0), np.array([0.5, 2.0])
    cues, floor = rng.exponential(size=(4000, 2)), np.full(4000, 0.01)
    squared_errors = rng.normal(0, np.sqrt(floor + cues**2 @ expected**2)) ** 2
    assert fit_weights(cues, floor, squared_errors, 1) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("degrade", "expected"),
    [
        (lambda image: image, None),
        (lambda image: compress_jpeg(image, 85), None),
        (lambda image: compress_jpeg(image, 10), Rejection.COMPRESSION),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 3), Rejection.BLUR),
    ],
    ids=["clean", "JPEG quality 85", "JPEG quality 10", "defocus"],
)
def test_locator_names_degradation_of_stereo_pair(degrade, expected):
    (left, right), locator = render_views(), create_locator()
    view = RightView(degrade(right.frame.image), VGA.baseline, VGA.camera.cx)
    locator.locate(replace(left.frame, image=degrade(left.frame.image), ranging=view), left.detections)
    assert locator.degradation is expected
