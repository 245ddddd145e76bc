import numpy as np
import pytest
from drawn_fruit import LEAF_BGR, create_circle, create_foliage_image, draw_ellipse

from fruit_perception.crop import load_crop
from fruit_perception.detectors.common.instances import detect_instances


def detect_sorted(image, crop="apple"):
    detections = detect_instances(image, [image[..., 2] > 125], (4, 400), load_crop(crop))
    return sorted(detections, key=lambda detection: detection.ellipse.x)


@pytest.mark.parametrize("radius", [7, 15, 40, 110, 225])
def test_detect_instances_is_unbiased_at_every_radius(radius):
    image, expected = create_foliage_image(560, 640), (320.3, 280.6, 1.1 * radius, radius, 0.5)
    draw_ellipse(image, expected)
    (fruit,) = detect_sorted(image)
    assert fruit.ellipse[:4] == pytest.approx(expected[:4], abs=0.25 + 0.005 * radius)
    assert fruit.visible > 0.95


@pytest.mark.parametrize("seed", range(8))
def test_detect_instances_outline_is_invariant_to_occlusion(seed):
    rng = np.random.default_rng(seed)
    image, radius, direction = create_foliage_image(), rng.uniform(20, 80), rng.uniform(0, 2 * np.pi)
    fruit_mask = draw_ellipse(image, create_circle(160, 120, radius))
    leaf_centre = 160 + 0.9 * radius * np.cos(direction), 120 + 0.9 * radius * np.sin(direction)
    leaf = draw_ellipse(image, (*leaf_centre, radius, 0.55 * radius, rng.uniform(0, np.pi)), LEAF_BGR)
    (fruit,) = detect_sorted(image)
    assert fruit.ellipse[:4] == pytest.approx((160, 120, radius, radius), abs=0.04 * radius)
    assert fruit.visible == pytest.approx((fruit_mask & ~leaf).sum() / fruit_mask.sum(), abs=0.06)


def test_detect_instances_merges_halves_split_by_leaf():
    image = create_foliage_image()
    draw_ellipse(image, create_circle(160, 120, 40))
    draw_ellipse(image, (163, 120, 90, 6, 1.4), LEAF_BGR)
    (fruit,) = detect_sorted(image)
    assert fruit.ellipse[:4] == pytest.approx((160, 120, 40, 40), abs=1)
    assert 0.7 < fruit.visible < 0.9


@pytest.mark.parametrize("distance", [38, 55, 75])
def test_detect_instances_assigns_overlap_to_front_fruit(distance):
    image = create_foliage_image()
    draw_ellipse(image, create_circle(120 + distance, 120, 40), (30, 30, 150))
    draw_ellipse(image, create_circle(120, 120, 40), (50, 45, 215))
    front, behind = detect_sorted(image)
    assert front.ellipse[:3] == pytest.approx((120, 120, 40), abs=1.5)
    assert behind.ellipse[:3] == pytest.approx((120 + distance, 120, 40), abs=1.5)
    assert front.visible > 0.96


def test_detect_instances_keeps_centre_of_truncated_fruit():
    image = create_foliage_image()
    draw_ellipse(image, create_circle(15, 120, 40))
    (fruit,) = detect_sorted(image)
    assert fruit.ellipse[:3] == pytest.approx((15, 120, 40), abs=1)


def test_detect_instances_rejects_red_branch():
    image = create_foliage_image()
    draw_ellipse(image, (160, 120, 400, 12, 0.3))
    assert detect_sorted(image) == []


def test_detect_instances_merges_blob_split_by_stem():
    image = create_foliage_image()
    draw_ellipse(image, create_circle(160, 120, 32), (235, 235, 235))
    draw_ellipse(image, (162, 120, 90, 3, 1.2), LEAF_BGR)
    (boll,) = detect_sorted(image, "cotton")
    assert boll.ellipse[:2] == pytest.approx((160, 120), abs=2)
