import cv2
import numpy as np
import pytest

from benchmarks.real_scenes import load_photos
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.simulation import scenes

VERIFIED_METHODS = ["otsu_elm", "kmeans_hull", "fslic_crf"]


def detect_apples(method, images, verify_scene):
    crop = load_crop("apple").model_copy(update={"verify_scene": verify_scene})
    detector = create_detector(crop, DetectionSettings(method=method))
    return [
        [(each.ellipse, each.score) for each in detect_in_photo(detector, crop, image)] for image in images
    ]


@pytest.mark.parametrize("method", VERIFIED_METHODS)
def test_scene_verifier_leaves_detections_in_canopy_unchanged(method):
    images = [scenes.still(8, seed=1).frame.image]
    (detections,) = detect_apples(method, images, True)
    assert len(detections) >= 6
    assert [detections] == detect_apples(method, images, False)


def test_scene_verifier_rejects_colour_blobs():
    cells = np.random.default_rng(0).integers(0, 256, (10, 9, 12, 3), np.uint8)
    images = [cv2.resize(each, (320, 240), interpolation=cv2.INTER_CUBIC) for each in cells]
    assert all(detect_apples("kmeans_hull", images, False))
    assert not any(detect_apples("kmeans_hull", images, True))


@pytest.mark.parametrize("method", VERIFIED_METHODS)
def test_scene_verifier_rejects_real_fruitless_photos(data, method):
    images = load_photos(data / "photos/no-fruit-everyday/val")[::5]
    assert sum(map(bool, detect_apples(method, images, True))) <= 2


def detect_cotton(images):
    crop = load_crop("cotton")
    detector = create_detector(crop, DetectionSettings())
    return [detect_in_photo(detector, crop, image) for image in images]


def test_scene_verifier_accepts_rendered_cotton_and_rejects_white_patches():
    cotton = scenes.still(8, crop="cotton", seed=1).frame.image
    patches = scenes.still(0, seed=1).frame.image.copy()
    for x in range(60, 600, 130):
        cv2.rectangle(patches, (x, 200), (x + 40, 240), (235, 235, 235), -1)
    assert [len(each) > 0 for each in detect_cotton([cotton, patches])] == [True, False]


@pytest.mark.parametrize(("name", "low", "high"), [("cotton", 0.85, 1), ("no-fruit-everyday", 0, 0.15)])
def test_scene_verifier_separates_real_cotton_from_fruitless_photos(data, name, low, high):
    images = load_photos(data / "photos" / name / "val")[:60:3]
    assert low <= np.mean([bool(each) for each in detect_cotton(images)]) <= high


def test_crop_refuses_verify_scene_for_irregular_fruit():
    values = {"name": "broccoli", "colour": "green", "diameter": (0.02, 0.1), "smooth": False}
    with pytest.raises(InputError, match="verify_scene needs a round, smooth crop"):
        Crop.checked(values | {"verify_scene": True})
