import numpy as np
import pytest
from drawn_fruit import (
    LEAF_BGR,
    create_circle,
    create_foliage_image,
    create_fruitless_images,
    draw_ellipse,
)

from fruit_perception.config import Settings
from fruit_perception.crop import Crop, load_crop
from fruit_perception.detectors.common.preprocessing import preprocess_image
from fruit_perception.detectors.common.sky import segment_sky
from fruit_perception.detectors.registry import create_detector
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.scoring import evaluate_detector
from fruit_perception.simulation import light, scenes

THRESHOLD_METHODS = ["otsu_elm", "kmeans_hull"]


METHODS = [*THRESHOLD_METHODS, "spectral_hough"]


RADII_PX = (4, 300)


def build_detector(method, crop="apple", **settings):
    return create_detector(load_crop(crop), Settings(method=method, **settings).detection)


def test_kmeans_hull_fit_errors_rank_as_in_paper_under_occlusion():
    image = create_foliage_image()
    draw_ellipse(image, create_circle(160, 120, 50))
    draw_ellipse(image, create_circle(205, 120, 38), LEAF_BGR)
    errors = {}
    for fit in ("arcs", "hull", "trimmed", "contour"):
        (fruit,) = build_detector("kmeans_hull", outline_fit=fit).detect(image, RADII_PX)
        errors[fit] = np.abs(np.subtract(fruit.ellipse[:3], (160, 120, 50))).sum()
    assert errors["arcs"] < 1 < errors["hull"] < errors["contour"]
    assert errors["trimmed"] < errors["contour"]


@pytest.mark.parametrize("method", THRESHOLD_METHODS)
def test_detector_ignores_white_sky(method):
    image = create_foliage_image()
    image[:90] = 245
    draw_ellipse(image, (160, 60, 200, 2, 0.1), (30, 40, 50))
    draw_ellipse(image, create_circle(160, 170, 25), (200, 200, 200))
    assert segment_sky(image)[:90].mean() > 0.9
    (boll,) = build_detector(method, "cotton").detect(image, RADII_PX)
    assert boll.ellipse[:3] == pytest.approx((160, 170, 25), abs=1.5)


@pytest.mark.parametrize("method", THRESHOLD_METHODS)
@pytest.mark.parametrize(
    ("colour", "fruit_bgr"),
    [
        ("orange", (20, 120, 240)),
        ("yellow", (40, 215, 230)),
        ("green", (60, 185, 165)),
        ("purple", (90, 35, 75)),
        ("blue", (140, 65, 50)),
        ("black", (34, 24, 28)),
        ("pink", (150, 120, 230)),
        ("brown", (45, 85, 135)),
        ("[20, 150, 170]", (165, 145, 25)),
        ("'#3c4682'", (130, 70, 60)),
        ("[250, 245, 235]", (220, 228, 232)),
    ],
)
def test_detector_finds_custom_crop_of_any_colour(method, colour, fruit_bgr, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"colour: {colour}\ndiameter: [0.04, 0.1]\n")
    image = create_foliage_image()
    draw_ellipse(image, create_circle(160, 120, 30), fruit_bgr)
    (fruit,) = build_detector(method, str(tmp_path / "mine.yaml")).detect(image, RADII_PX)
    assert fruit.ellipse[:3] == pytest.approx((160, 120, 30), abs=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("crop", ["apple", "green_apple", "cotton"])
def test_detector_finds_nothing_in_fruitless_images(method, crop):
    detections = {
        name: build_detector(method, crop).detect(image, RADII_PX)
        for name, image in create_fruitless_images().items()
    }
    assert [name for name, fruit in detections.items() if fruit] == []


@pytest.mark.parametrize("method", THRESHOLD_METHODS)
@pytest.mark.parametrize(
    "lighting", [light.NOON, light.DUSK, light.OVERCAST], ids=["noon", "dusk", "overcast"]
)
def test_detector_finds_simulated_apples_in_any_light_and_is_stateless(method, lighting):
    shot, detector = scenes.still(10, seed=2, light=lighting), build_detector(method)
    detections = detector.detect(shot.frame.image, RADII_PX)
    centres = np.array([fruit.ellipse[:2] for fruit in detections])
    expected = [fruit.detection.ellipse[:2] for fruit in shot.truth if fruit.visible > 0.6]
    assert np.median([np.hypot(*(centres - centre).T).min() for centre in expected]) < 0.5
    assert len(expected) - 1 <= len(detections) <= len(shot.truth)
    detector.detect(shot.frame.image[::-1, :, ::-1], RADII_PX)
    assert [fruit.ellipse for fruit in detector.detect(shot.frame.image, RADII_PX)] == [
        f.ellipse for f in detections
    ]


@pytest.mark.parametrize(
    ("method", "crop", "photos", "min_f1"),
    [
        ("otsu_elm", "apple", "apple-red", 0.85),
        ("otsu_elm", "cotton", "cotton", 0.6),
        ("kmeans_hull", "apple", "apple-red", 0.88),
        ("spectral_hough", "green_apple", "apple-green", 0.62),
    ],
)
def test_detector_f1_on_real_photos(data, method, crop, photos, min_f1):
    labels = read_labels(data / "photos" / photos / "val")
    assert evaluate_detector(build_detector(method, crop), load_crop(crop), labels).f1 >= min_f1


def test_kmeans_hull_outline_accuracy_on_real_photos(data):
    score = evaluate_detector(
        build_detector("kmeans_hull"), load_crop("apple"), read_labels(data / "photos/apple-circles/val")
    )
    assert score.recall >= 0.45
    assert score.overlap >= 0.8
    assert score.false_area < 0.25


@pytest.mark.parametrize("method", METHODS)
def test_detector_applies_min_score(method):
    crop = "green_apple" if method == "spectral_hough" else "apple"
    image = scenes.still(14, crop=crop, seed=3, occluded=0.7).frame.image.copy()
    for index, width in enumerate(range(22, 58, 6)):  # increasingly elongated, so with decreasing scores
        draw_ellipse(image, (60 + 104 * index, 440, width, 16, 0.0), (40, 60, 120 + 10 * index))
    scores = {
        min_score: [
            fruit.score for fruit in build_detector(method, crop, min_score=min_score).detect(image, RADII_PX)
        ]
        for min_score in (0.02, 0, 0.97)
    }
    assert len(scores[0.02]) > len(scores[0]) > len(scores[0.97])
    assert all(score >= min_score for min_score in scores for score in scores[min_score])


@pytest.mark.parametrize(("colour", "remove_sky"), [("white", False), ("blue", True)])
def test_preprocess_image_follows_remove_sky_for_any_colour(colour, remove_sky):
    image = create_foliage_image()
    image[:90] = 245
    crop = Crop(name="custom", colour=colour, diameter=(0.03, 0.1), remove_sky=remove_sky)
    assert (preprocess_image(image, crop)[:80].max() == 0) == remove_sky
