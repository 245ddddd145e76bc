import cv2
import numpy as np
import pytest

from benchmarks.middlebury import compare_matchers
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.locate.matching.match import match_patches
from fruit_perception.locate.patches import pack_planar_patches


def create_disc(x, y, radius, shape):
    mask = np.hypot(*np.meshgrid(np.arange(shape[1]) - x, np.arange(shape[0]) - y)) <= radius
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return Detection(
        mask[top : top + height, left : left + width], left, top, Ellipse(x, y, radius, radius, 0), 1
    )


def create_texture(rng, shape, blur_sigma):
    noise = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), blur_sigma)
    return 128 + 30 * noise / noise.std()


@pytest.mark.parametrize("seed", range(12))
def test_match_patches_finds_known_disparity_within_tenth_of_pixel(seed):
    rng = np.random.default_rng(seed)
    radius, disparity, cx_offset = rng.uniform(10, 90), rng.uniform(2, 150), rng.uniform(-9, 9)
    left = create_texture(rng, (240, 480), 1 + radius / 24)
    spectrum = np.fft.rfft(left) * np.exp(2j * np.pi * np.fft.rfftfreq(480) * (disparity + cx_offset))
    right = rng.uniform(0.7, 1.1) * np.fft.irfft(spectrum)
    patches = pack_planar_patches([create_disc(rng.uniform(270, 380), 120, radius, left.shape)])
    images = (np.clip(np.rint(image), 0, 255).astype(np.uint8) for image in (left, right))
    matches = match_patches(patches, *images, np.array([[0.0, 192, 192]]), cx_offset)
    assert matches.disparity[0] == pytest.approx(disparity, abs=0.1)
    assert matches.row_offset[0] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("seed", range(30))
def test_match_patches_rejects_unrelated_images_at_any_size_and_border(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(4, 200, 2))
    left, right = (create_texture(rng, shape, 1).clip(0, 255).astype(np.uint8) for _ in range(2))
    corners = [(0, 0), (shape[1] - 1, shape[0] - 1), (shape[1] - 1, 0), (shape[1] // 2, shape[0] // 2)]
    patches = pack_planar_patches([create_disc(x, y, rng.uniform(1, 150), shape) for x, y in corners])
    matches = match_patches(patches, left, right, np.tile([0.0, 300, 1e9], (4, 1)), rng.uniform(-300, 300))
    assert not np.any((matches.compute_ambiguity() < 0.7) & (matches.cost < 0.4))


def test_match_patches_has_no_more_outliers_than_sgbm_on_held_out_pairs(data):
    _, leave_one_out, sgbm, shipped = compare_matchers(data / "stereo")["all"]
    assert leave_one_out <= sgbm
    assert shipped <= sgbm
