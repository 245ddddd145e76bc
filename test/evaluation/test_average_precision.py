from pathlib import Path

import numpy as np
import pytest

from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.evaluation.average_precision import compute_average_precision
from fruit_perception.evaluation.labels import Label, LabelledPhoto

LABEL = Label((10, 10, 20, 20), (np.array([[10, 10], [30, 10], [30, 30], [10, 30]]),))


def create_detection(left, score):
    return Detection(np.ones((20, 20), bool), left, 10, Ellipse(left + 10, 20, 10, 10, 0), score)


@pytest.mark.parametrize(
    ("detections", "expected_map", "expected_map50"),
    [
        ([(10, 0.9)], 1, 1),
        ([], 0, 0),
        ([(14, 0.9)], 0.4, 1),  # an IoU of 0.67 passes 4 of the 10 thresholds
        ([(10, 0.5), (60, 0.9)], 0.5, 0.5),
    ],
)
def test_compute_average_precision_matches_known_values(detections, expected_map, expected_map50):
    photos = [LabelledPhoto(Path("a.png"), 100, 50, labels) for labels in ((LABEL,), ())]
    result = compute_average_precision(photos, [[create_detection(*item) for item in detections], []])
    assert result == pytest.approx({"map": expected_map, "map50": expected_map50, "mask_map": expected_map})
