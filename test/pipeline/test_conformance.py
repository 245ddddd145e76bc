"""The contract that every method in the registry must meet."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from yolo_model import write_yolo_model

from fruit_perception.config import Settings, list_unused_settings
from fruit_perception.crop import load_crop
from fruit_perception.detectors.method import resolve_reference
from fruit_perception.detectors.registry import create_detector, load_methods
from fruit_perception.errors import InputError
from fruit_perception.simulation.scenes import still

METHODS = load_methods()
CROP_NAMES = {"hough_forest": "eggplant", "spectral_hough": "green_apple"}
RADIUS_RANGE_PX = 6.0, 120.0
NON_DEFAULT_VALUES = {
    "model": "model.onnx",
    "outline_fit": "hull",
    "classes": "apple",
    "provider": "cuda",
    "shift_time": 2.0,
}

pytestmark = pytest.mark.parametrize("name", METHODS)


@cache
def render_image(crop_name, seed):
    image = still(6, crop=crop_name, seed=seed, distance=0.7).frame.image.copy()
    image.flags.writeable = False
    return image


@pytest.fixture
def images(name):
    return [render_image(CROP_NAMES.get(name, "apple"), seed) for seed in (3, 4)]


@pytest.fixture
def load_detector(name, tmp_path):
    values = {"method": name, "crop": CROP_NAMES.get(name, "apple")}
    if name == "yolo":  # it ships no model
        rows = np.zeros((300, 6))
        rows[:2] = (80, 140, 120, 180, 0.9, 0), (180, 80, 220, 120, 0.5, 0)
        values["model"] = str(write_yolo_model(tmp_path / "yolo.onnx", [rows], names="{0: 'apple'}"))
    return lambda **changes: create_detector(
        load_crop(values["crop"]), Settings(**values, **changes).detection
    )


def summarize_detections(detections):
    return [(each.left, each.top, each.mask.tobytes(), each.ellipse, each.score) for each in detections]


def test_detect_returns_valid_detections(load_detector, images):
    detections = load_detector().detect(images[0], RADIUS_RANGE_PX)
    assert detections
    for detection in detections:
        mask = detection.mask
        assert mask.dtype == bool and mask.shape == images[0][detection.window].shape[:2]
        assert min(detection.left, detection.top) >= 0
        assert all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
        assert np.isfinite(detection.ellipse).all()
        assert detection.ellipse.semi_major >= detection.ellipse.semi_minor > 0
        assert 0 <= detection.score <= 1


def test_detect_does_not_depend_on_earlier_images_or_threads(name, load_detector, images):
    detector = load_detector()
    with ThreadPoolExecutor(4 if METHODS[name].is_thread_safe else 1) as pool:
        results = list(
            pool.map(lambda image: summarize_detections(detector.detect(image, RADIUS_RANGE_PX)), images * 3)
        )
    assert results == results[:2] * 3


def test_detect_reports_nothing_below_min_score(load_detector, images):
    scores = [each.score for each in load_detector().detect(images[0], RADIUS_RANGE_PX)]
    min_score = min(1.0, min(scores) + 1e-3)
    detections = load_detector(min_score=min_score).detect(images[0], RADIUS_RANGE_PX)
    assert [each.score for each in detections if each.score < min_score] == []


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 300, 3), (33, 17, 3)])
def test_detect_accepts_tiny_images(load_detector, shape):
    detections = load_detector().detect(np.full(shape, 90, np.uint8), RADIUS_RANGE_PX)
    assert all(each.left + each.mask.shape[1] <= shape[1] for each in detections)


def test_settings_refuse_values_that_the_method_does_not_use(name):
    unused = list_unused_settings(name) & NON_DEFAULT_VALUES.keys()
    assert unused
    for key in unused:
        with pytest.raises(InputError, match=f"{key} is .* method {name} .*does not use it"):
            Settings.checked({"method": name, key: NON_DEFAULT_VALUES[key]})


def test_registry_entry_is_complete(name):
    method = METHODS[name]
    assert all(field.description for field in method.settings_type.model_fields.values())
    if method.can_fine_tune:
        pytest.importorskip("torch")
    for reference in filter(None, (method.detector, method.trainer, method.online_trainer)):
        assert callable(resolve_reference(reference))
