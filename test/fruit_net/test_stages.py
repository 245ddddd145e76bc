import cv2
import numpy as np
import pytest
from scipy.ndimage import affine_transform

from fruit_perception.detectors.common.amodal_outline import OutlineSupport, fit_amodal_outline
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.fruit_net import inputs
from fruit_perception.detectors.fruit_net.masks import MASK_MARGIN, decode_mask
from fruit_perception.detectors.fruit_net.suppression import (
    compute_overlap_penalties,
    suppress_circles,
    suppress_masks,
)


def draw_ellipses(rng, count):
    major = rng.uniform(10, 60, count)
    minor = major / rng.uniform(1.05, 3, count)
    return np.column_stack([rng.uniform(-20, 220, (count, 2)), major, minor, rng.uniform(-1.5, 1.5, count)])


@pytest.mark.parametrize("side", [32, inputs.PATCH_SIZE, 64])
@pytest.mark.parametrize("radius", [9, 20, 41, 150])
def test_extract_patches_centers_each_patch_on_its_circle_at_every_level(radius, side):
    x, y = 300.3, 280.8
    rows, columns = np.mgrid[:601, :603]
    disc = (255 * (radius + 0.5 - np.hypot(columns - x, rows - y)).clip(0, 1)).astype(np.uint8)
    (patch,) = inputs.extract_patches(
        inputs.build_pyramid(np.dstack([disc] * 3), 5), np.array([[x, y, radius]]), side
    )
    brightness = np.exp(patch[..., 0]) - np.exp(patch.min())
    m = cv2.moments(brightness / brightness.max())
    assert (m["m10"] / m["m00"], m["m01"] / m["m00"]) == pytest.approx([(side - 1) / 2] * 2, abs=0.05)
    assert np.sqrt(m["m00"] / np.pi) == pytest.approx(side / inputs.PATCH_EXTENT, rel=0.01)


def test_decode_mask_equals_the_warped_logits_clipped_to_the_ellipse_and_the_image():
    rng = np.random.default_rng(1)
    ellipses = draw_ellipses(rng, 60)
    rows, columns = np.mgrid[:150, :200]
    for ellipse, to_image in zip(
        ellipses, inputs.compute_patch_transforms(ellipses[:, :3], inputs.PATCH_SIZE), strict=True
    ):
        logits = cv2.resize(rng.normal(0.5, 1, (5, 5)).astype(np.float32), (inputs.PATCH_SIZE,) * 2)
        mask, left, top = decode_mask(logits, to_image, ellipse, 150, 200)
        rotated = (columns - ellipse[0] + 1j * (rows - ellipse[1])) * np.exp(-1j * ellipse[4])
        inside = np.hypot(rotated.real / ellipse[2], rotated.imag / ellipse[3]) < MASK_MARGIN
        expected = inside & (cv2.warpAffine(logits, to_image, (200, 150)) > 0)
        actual = np.zeros_like(expected)
        actual[top : top + mask.shape[0], left : left + mask.shape[1]] = mask
        assert (actual != expected).sum() <= 2 + 0.01 * expected.sum()
        assert not mask.size or cv2.boundingRect(mask.view(np.uint8)) == (0, 0, *mask.shape[::-1])


def test_suppression_removes_duplicates_and_low_scoring_parts_but_keeps_touching_fruit():
    circles = np.array([[0, 0, 20], [38, 0, 20], [3, 2, 21], [-14, 0, 9]], float)
    assert suppress_circles(circles, np.array([6.0, 5, 5, 1]), 0.5).tolist() == [0, 1]
    penalties = compute_overlap_penalties(
        np.array([[0, 0, 20, 20, 0], [38, 0, 20, 20, 0], [0, 15, 20, 20, 0]], float)
    )
    assert (penalties > 0).tolist() == [False, False, True]


def test_suppress_masks_removes_a_highlight_inside_a_higher_scoring_fruit():
    def create_square(corner, side):
        centre = corner + side / 2
        return Detection(
            np.ones((side, side), bool), corner, corner, Ellipse(centre, centre, side / 2, side / 2, 0), 1
        )

    fruit, highlight, neighbour = create_square(0, 100), create_square(20, 20), create_square(85, 100)
    assert suppress_masks([fruit, highlight, neighbour]) == [fruit, neighbour]


@pytest.mark.parametrize(("arc", "evidence"), [(6.28, OutlineSupport.WHOLE), (3.8, OutlineSupport.ARC)])
def test_a_whole_outline_is_recovered_from_the_visible_one(arc, evidence):
    for start in np.random.default_rng(2).uniform(0, 7, 20):
        angles = start + np.linspace(0, arc, 40)
        ellipse, actual_evidence = fit_amodal_outline(
            [np.c_[50 + 30 * np.cos(angles), 70 + 30 * np.sin(angles)]], elongated=False
        )
        assert actual_evidence is evidence
        assert ellipse[:4] == pytest.approx((50, 70, 30, 30), abs=0.5)


@pytest.mark.parametrize("side", [16, inputs.PATCH_SIZE, 64])
def test_extract_patches_samples_bilinearly_inside_and_outside_the_image(side):
    rng = np.random.default_rng(side)
    image = rng.integers(0, 256, (40, 50, 3), np.uint8)
    circles = rng.uniform((-80, -80, 1), (130, 120, 60), (200, 3))
    patches = inputs.extract_patches([image], circles, side)
    for patch, to_image in zip(patches, inputs.compute_patch_transforms(circles, side), strict=True):
        expected = affine_transform(
            image.astype(float),
            np.diag([to_image[1, 1], to_image[0, 0], 1]),
            [to_image[1, 2], to_image[0, 2], 0],
            (side, side, 3),
            order=1,
            mode="grid-constant",
            cval=inputs.BORDER_VALUE,
        )
        assert np.abs(np.exp(patch + 4.5) - 16 - expected).max() < 1.5
