from pathlib import Path

import numpy as np
import pytest

from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.evaluation.positions import PositionScore
from fruit_perception.evaluation.scoring import score_detections
from fruit_perception.fruit import Fruit


def create_detection(x, y, radius=20):
    """Return a detection centred on a point in COCO's coordinates."""
    mask = np.ones((2 * radius, 2 * radius), bool)
    return Detection(mask, x - radius, y - radius, Ellipse(x - 0.5, y - 0.5, radius, radius, 0), 1)


def count_matches(labels, detections):
    score = score_detections([LabelledPhoto(Path(), 400, 400, tuple(labels))], [detections])
    return score.true_positive_count, score.false_negative_count, score.false_positive_count


BOX_LABEL = Label((80, 80, 40, 40))


@pytest.mark.parametrize(
    ("detections", "expected"),
    [
        ([create_detection(119, 100)], (1, 0, 0)),
        ([create_detection(116, 116)], (0, 1, 1)),  # in the box's corner, outside its ellipse
        ([create_detection(100, 100, 49)], (1, 0, 0)),
        ([create_detection(100, 100, 51)], (0, 1, 1)),
        ([create_detection(100, 100, 7)], (0, 1, 0)),  # too small to match, and to count
        ([create_detection(100, 100), create_detection(101, 100)], (1, 0, 1)),
        ([create_detection(22, 300), create_detection(23, 200)], (0, 1, 1)),
        ([], (0, 1, 0)),
    ],
)
def test_score_detections_applies_matching_rules(detections, expected):
    assert count_matches([BOX_LABEL], detections) == expected


def test_score_detections_ignores_border_and_occluded_labels():
    labels = [
        BOX_LABEL,
        Label((1, 200, 40, 40)),
        Label((200, 200, 40, 40), visible=0.2),
        Label((300, 358, 40, 40)),
    ]
    assert count_matches(
        labels, [create_detection(100, 100), create_detection(25, 220), create_detection(220, 220)]
    ) == (1, 0, 0)


def test_match_detections_maximizes_pair_count():
    assert count_matches(
        [BOX_LABEL, Label((95, 80, 40, 40))], [create_detection(103, 100), create_detection(85, 100)]
    ) == (2, 0, 0)


def test_score_detections_computes_overlap_false_area_and_iou():
    square = np.array([[80, 80], [120, 80], [120, 120], [80, 120]])
    photo = LabelledPhoto(Path(), 400, 400, (Label(BOX_LABEL.box, (square,), (100, 100, 20)),))
    larger, smaller = (
        score_detections([photo], [[create_detection(100, 100, radius)]]) for radius in (30, 10)
    )
    assert (larger.overlap, larger.false_area, larger.mask_iou) == pytest.approx((1, 1.25, 4 / 9), abs=0.005)
    assert (smaller.overlap, smaller.false_area, smaller.mask_iou) == pytest.approx(
        (0.25, 0, 0.25), abs=0.005
    )


def test_position_score_counts_false_positives_and_only_half_visible_fruit():
    fruits = [
        Fruit(np.array([x, 0, 1]), 1e-6 * np.eye(3), 0.07, 0.07, None, 1, 1, (0, 0, 0))
        for x in (0.004, 1, 2.06)
    ]
    score = PositionScore()
    score.add(fruits, np.array([[0, 0, 1], [1, 0, 1], [2, 0, 1]]), np.full(3, 0.072), np.array([1, 0.3, 0.5]))
    assert (score.recall, score.false_positives, score.coverage) == (0.5, 1, 0)
    assert (score.compute_error_mm(), score.diameter_error_mm) == pytest.approx((4, 2))


def test_position_score_omits_errors_without_matches():
    position_score = PositionScore()
    position_score.add([], np.zeros((1, 3)), np.ones(1), np.ones(1))
    assert str(position_score) == "recall 0.000, false positives 0 of 0"
