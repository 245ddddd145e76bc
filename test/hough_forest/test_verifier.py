"""Tests of the verifier, and of the model file that holds it."""

import numpy as np
import pytest

from fruit_perception.crop import load_crop
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.fruit_net import features as imagenet
from fruit_perception.detectors.hough_forest.model_file import FOREST_KEYS, load_model, save_model
from fruit_perception.detectors.hough_forest.pyramid import build_pyramid
from fruit_perception.detectors.hough_forest.verifier import FEATURE_COUNT, Verifier, compute_features

SHIPPED_MODEL = load_crop("eggplant").models["hough_forest"]
PYRAMID = build_pyramid(np.random.default_rng(0).integers(256, size=(90, 120, 4), dtype=np.uint8), 2, 5)


def create_detection(ellipse=(60, 45, 20, 10, 1), score=0.5):
    return Detection(np.ones((3, 3), bool), 59, 44, Ellipse(*ellipse), score)


def create_score_classifier(min_score):
    layer = np.zeros((FEATURE_COUNT + 1, 1), np.float32)
    layer[-5], layer[-1] = 20, -20 * min_score  # the score is the fourth feature from the end
    return [layer]


def test_compute_features_is_finite_and_periodic_in_angle():
    ellipses = np.random.default_rng(1).uniform((-50, -50, 30, 0.5, -4), (170, 140, 300, 30, 4), (30, 5))
    actual, rotated = (
        compute_features(PYRAMID, [create_detection(ellipse + np.eye(5)[4] * angle) for ellipse in ellipses])
        for angle in (0, np.pi)
    )
    assert np.isfinite(actual).all()
    assert actual == pytest.approx(rotated, rel=1e-4)


def test_verifier_drops_non_fruit_and_marks_unreliable_centres():
    appearance_classifier = [np.eye(imagenet.FEATURE_COUNT + 1, 1, dtype=np.float32)]
    verifier = Verifier(create_score_classifier(0.4), create_score_classifier(0.7), appearance_classifier)

    def filter_scores(scores, appearance_logit):
        imagenet_features = np.full((len(scores), imagenet.FEATURE_COUNT), appearance_logit, np.float32)
        detections = [create_detection(score=score) for score in scores]
        kept = verifier.filter_detections(PYRAMID, detections, imagenet_features)
        return [(each.score, each.doubtful) for each in kept]

    assert filter_scores((0.9, 0.5, 0.3, 0.01), -3) == [(0.9, False), (0.5, True), (0.3, True)]
    assert filter_scores((0.3,), 0) == filter_scores((0.9,), -11) == []
    assert filter_scores((0.3,), 3) == [(0.3, True)]
    assert filter_scores((), 0) == []


def test_load_model_reads_format_version_1(tmp_path):
    with np.load(SHIPPED_MODEL) as arrays:
        np.savez(
            tmp_path / "model.npz",
            method="hough_forest",
            version=1,
            **{key: arrays[key] for key in FOREST_KEYS},
        )
    forest, verifier = load_model(tmp_path / "model.npz")
    assert (len(forest.roots), verifier) == (20, None)


def test_save_model_writes_all_loaded_arrays(tmp_path):
    save_model(load_model(SHIPPED_MODEL), tmp_path / "model.npz")
    with np.load(SHIPPED_MODEL) as expected, np.load(tmp_path / "model.npz") as actual:
        assert "centre_classifier2" in actual
        np.testing.assert_equal(dict(actual), dict(expected))
