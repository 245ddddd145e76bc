import numpy as np
import pytest
from drawn_fruit import create_circle, create_foliage_image, draw_ellipse

from fruit_perception.detectors.spectral_hough.gradient import find_edge_points
from fruit_perception.detectors.spectral_hough.hough import TRIAL_COUNT, find_circles_in_box


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_find_circles_in_box_finds_overlapping_circles_within_radius_range(rng):
    image = create_foliage_image()
    draw_ellipse(image, create_circle(170, 125, 35), (60, 150, 150))
    draw_ellipse(image, create_circle(130, 115, 40), (80, 200, 170))
    edges, random_triplets = find_edge_points(image, np.ones(image.shape[:2])), rng.random((TRIAL_COUNT, 3))
    circles = find_circles_in_box(edges, (70, 60, 230, 180), (20, 60), random_triplets)
    assert circles[:2] == pytest.approx(np.array([[130, 115, 40], [170, 125, 35]]), abs=2)
    narrow_range_circles = find_circles_in_box(edges, (70, 60, 230, 180), (30, 37), random_triplets)
    assert narrow_range_circles[0] == pytest.approx([170, 125, 35], abs=2)
    assert narrow_range_circles[:, 2].max() <= 37
