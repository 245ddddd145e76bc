import numpy as np
import pytest
from drawn_fruit import create_circle, create_foliage_image, draw_ellipse

from fruit_perception.detectors.common.kmeans import fit_kmeans
from fruit_perception.detectors.kmeans_hull.clustering import FRUIT_CLUSTER, cluster_colours


def test_fit_kmeans_weights_equal_repeated_points():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(200, 2)), rng.integers(1, 6, 200)
    centres, expected = points[:3].copy(), points[:3].copy()
    fit_kmeans(points, weights.astype(float), centres, 0.0)
    repeated = np.repeat(points, weights, axis=0)
    for _ in range(50):
        nearest = np.linalg.norm(repeated[:, None] - expected, axis=2).argmin(axis=1)
        expected = np.array([repeated[nearest == k].mean(axis=0) for k in range(3)])
    assert centres == pytest.approx(expected)


def test_cluster_colours_isolates_fruit_of_one_percent_area():
    image = create_foliage_image()
    image[:80] = (230, 180, 130)
    expected = draw_ellipse(image, create_circle(160, 160, 15))
    assert np.mean((cluster_colours(image, "red").get_labels() == FRUIT_CLUSTER) == expected) > 0.998
