import cv2
import numpy as np
import pytest

from fruit_perception.detectors.common.otsu import compute_otsu_threshold, compute_recursive_thresholds


@pytest.mark.parametrize("seed", range(5))
def test_otsu_threshold_matches_opencv(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.choice([70, 160], 5000), 25).clip(0, 255).astype(np.uint8)
    assert (
        compute_otsu_threshold(np.bincount(values, minlength=256))
        == cv2.threshold(values, 0, 1, cv2.THRESH_OTSU)[0]
    )


def test_recursive_thresholds_stop_at_single_peak():
    values = np.random.default_rng(0).normal(np.repeat([40, 130, 220], [20000, 9000, 300]), 3).astype(int)
    first, second = compute_recursive_thresholds(np.bincount(values, minlength=256), 20)
    assert 55 < first < 115 < 145 < second < 205
