"""Tests that the forest's training samples are labelled correctly."""

from itertools import islice

import cv2
import numpy as np

from fruit_perception.training.data.samples import FROM_BOX, FRUIT_DTYPE, Sample
from fruit_perception.training.hough_forest.augmentation import (
    extract_upright_cutouts,
    generate_cluster_samples,
)
from fruit_perception.training.sources import create_target_mask


def create_source(angle=np.pi / 2):
    """Return a grey image with one upright fruit from a box label. Only its upper end is green."""
    mask = cv2.ellipse(np.zeros((200, 200), np.uint16), (100, 100), (50, 20), 90, 0, 360, (1,), -1)
    image = np.full((200, 200, 3), 128, np.uint8)
    image[mask > 0] = (60, 0, 60)
    image[:70][mask[:70] > 0] = (0, 200, 0)
    return Sample(
        image, mask, np.array([((100, 100, 50, 20, angle), FROM_BOX, FROM_BOX, 0, -1)], FRUIT_DTYPE)
    )


def test_extract_upright_cutouts_points_x_axis_downward():
    cutouts = extract_upright_cutouts([create_source(np.pi / 2), create_source(-np.pi / 2)])
    assert [cutout.sprite[48, (15, 80), 1].tolist() for cutout in cutouts] == [[200, 0]] * 2


def test_generate_cluster_samples_gives_mostly_upright_fruit_inside_their_outlines():
    sources, sines = [create_source()], []
    samples = generate_cluster_samples(sources, extract_upright_cutouts(sources), np.random.default_rng(0))
    for sample in islice(samples, 40):
        target_mask = create_target_mask(sample)
        for instance_id in np.unique(target_mask[target_mask > 0]):
            x, y, major, minor, angle = sample.fruit["ellipse"][instance_id - 1]
            dy, dx = (np.argwhere(target_mask == instance_id) - (y, x)).T
            u, v = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
            assert np.hypot(u / major, v / minor).max() < 1.2
            sines.append(abs(np.sin(angle)))
    assert len(sines) > 80
    assert np.mean(np.array(sines) > 0.85) > 0.75
