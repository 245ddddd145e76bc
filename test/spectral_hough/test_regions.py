import colorsys

import numpy as np
import pytest
from drawn_fruit import create_circle, draw_ellipse
from partitions import is_same_partition
from scipy.sparse.csgraph import connected_components

from fruit_perception.detectors.spectral_hough.regions import (
    compute_colour_feature,
    compute_texture_feature,
    label_similar_pixels,
    segment_mean_shift,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_label_similar_pixels_matches_graph_components(rng):
    image = rng.integers(0, 6, (9, 11, 3), dtype=np.uint8)
    coordinates, colours = np.indices((9, 11)).reshape(2, -1).T, image.reshape(-1, 3).astype(int)
    links = (np.abs(coordinates[:, None] - coordinates).sum(axis=2) == 1) & (
        np.abs(colours[:, None] - colours).max(axis=2) <= 2
    )
    assert is_same_partition(label_similar_pixels(image, 2), connected_components(links)[1])


def test_segment_mean_shift_keeps_smooth_fruit_and_drops_textured_foliage(rng):
    image = rng.integers(0, 200, (80, 80, 3), dtype=np.uint8)
    fruit = draw_ellipse(image, create_circle(40, 40, 20), (70, 180, 150))
    image[fruit] += rng.integers(0, 4, (fruit.sum(), 3), dtype=np.uint8)
    labels = segment_mean_shift(image, np.zeros((80, 80)), 20)
    assert labels.max() == 0
    assert np.mean((labels == 0) == fruit) > 0.97


@pytest.mark.parametrize("rgb", [(255, 0, 0), (200, 200, 40), (30, 160, 30), (20, 90, 90), (60, 60, 240)])
def test_colour_feature_is_hue_plus_saturation_minus_intensity(rgb):
    expected = colorsys.rgb_to_hsv(*rgb)[0] + 1 - min(rgb) / np.mean(rgb) - np.mean(rgb) / 255
    assert compute_colour_feature(np.array([[rgb[::-1]]], np.uint8))[0, 0] == pytest.approx(
        expected, abs=1e-4
    )


def test_texture_feature_matches_co_occurrence_matrix(rng):
    grey, labels = rng.integers(0, 256, (12, 12), dtype=np.uint8), rng.integers(-1, 3, (12, 12))
    for region, feature in enumerate(compute_texture_feature(grey, labels)):
        matrix = np.zeros((16, 16))
        for y, x in np.argwhere(labels[:, :-1] == region):
            matrix[grey[y, x] // 16, grey[y, x + 1] // 16] += 1
        i, j = np.nonzero(matrix)
        p = matrix[i, j] / matrix.sum()
        terms = p @ (i - j) ** 2 / 225, p @ p, -p @ np.log2(p) / 8, p @ i / 15
        assert feature == pytest.approx(np.mean(terms))
