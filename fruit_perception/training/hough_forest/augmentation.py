"""Generates a forest's training samples: crops of the photos, with clusters of hanging fruit pasted in.

A forest has far less capacity than a network. `SampleGenerator` pastes small, heavily occluded fruit at any
angle, and pads with flat colours that distort the colour table. A forest that is trained on it loses recall.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from fruit_perception.training.data.compositing import SAMPLE_SIZE, get_window, paste_sprite
from fruit_perception.training.data.photometric import apply_camera_effects
from fruit_perception.training.data.samples import EXACT, FRUIT_DTYPE, Sample
from fruit_perception.training.data.sprites import (
    Cutout,
    create_rotation,
    draw_log_uniform,
    extract_fruit_cutouts,
    render_leaf,
)

RADIUS_RANGE = (11, 76)
"""Of a disc with a pasted fruit's area, in pixels: the sizes that the pyramid of a sample covers."""
MAX_CUTOUTS = 2000


def extract_upright_cutouts(sources: Sequence[Sample]) -> list[Cutout]:
    """Cut out the unoccluded fruit of `sources`, with each sprite's x axis toward the bottom of its photo.

    Masks that were estimated from boxes are included.
    """
    normalized = [replace(source, fruit=source.fruit.copy()) for source in sources]
    for fruit in (source.fruit for source in normalized):
        fruit["ellipse"][:, 4] %= np.pi
        fruit["outline_weight"] = fruit["mask_weight"] = EXACT * (fruit["mask_weight"] > 0)
    return extract_fruit_cutouts(normalized, MAX_CUTOUTS)


def _draw_reflected_crop(source: Sample, rng: np.random.Generator) -> Sample:
    """Draw a nearly upright square of `source`, padded by reflection. Reflected fruit are ignored."""
    scale, angle, mirror = draw_log_uniform(rng, 0.5, 1.5), rng.normal(0, 0.25), rng.choice([-1, 1])
    source_size, ellipses = np.array(source.instance_mask.shape[::-1]), source.fruit["ellipse"]
    margin = np.minimum(SAMPLE_SIZE / scale, source_size) / 2
    centre = rng.uniform(0, source_size)
    if len(ellipses) and rng.random() < 0.7:
        centre = rng.choice(ellipses)[:2] + rng.uniform(-0.7, 0.7, 2) * margin
    linear = scale * create_rotation(angle) * (mirror, 1)
    translation = SAMPLE_SIZE / 2 - linear @ centre.clip(margin, source_size - margin)
    warp = partial(cv2.warpAffine, M=np.column_stack([linear, translation]), dsize=(SAMPLE_SIZE,) * 2)
    fruit = np.append(source.fruit, np.zeros(1, FRUIT_DTYPE))
    fruit["ellipse"][:-1] = np.column_stack(
        [ellipses[:, :2] @ linear.T + translation, scale * ellipses[:, 2:4], angle + mirror * ellipses[:, 4]]
    )
    fruit["ellipse"][-1, 2:4] = 1
    instance_mask = warp(source.instance_mask, flags=cv2.INTER_NEAREST)
    reflected_mask = warp(source.instance_mask, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
    instance_mask[instance_mask != reflected_mask] = len(fruit)
    return Sample(warp(source.image, borderMode=cv2.BORDER_REFLECT), instance_mask, fruit)


def _paste_cluster(
    sample: Sample, cutouts: Sequence[Cutout], leaves: Sequence[Cutout], rng: np.random.Generator
) -> None:
    """Paste one to four fruit side by side, and leaves in front of them. Adjacent `cutouts` are similar."""
    shift = rng.integers(SAMPLE_SIZE, size=2)
    foliage, foliage_mask = (np.roll(array, shift, (0, 1)) for array in (sample.image, sample.instance_mask))
    count, first_index = rng.choice([1, 1, 2, 2, 3, 4]), rng.integers(len(cutouts))
    radius, origin = draw_log_uniform(rng, *RADIUS_RANGE), rng.uniform(0.12, 0.88, 2) * SAMPLE_SIZE
    angle = rng.normal(np.pi / 2, 0.25 if rng.random() < 0.8 else 1.2)
    for index in rng.permutation(count):
        cutout = cutouts[(first_index + index) % len(cutouts)]
        elongation = max(1, cutout.aspect_ratio**0.5 * draw_log_uniform(rng, 0.88, 1.14))
        axes = radius * draw_log_uniform(rng, 0.85, 1.18) * np.array([elongation, 1 / elongation])
        offset = rng.normal((0, 2 * axes[1] * (index - (count - 1) / 2)), (0.6 * radius, 0.12 * radius))
        ellipse = np.array([*origin + create_rotation(angle) @ offset, *axes, rng.normal(angle, 0.15)])
        sample.fruit = np.append(sample.fruit, np.array((ellipse, EXACT, EXACT, -1, -1), FRUIT_DTYPE))
        paste_sprite(sample, cutout.sprite[:: rng.choice([1, -1])].copy(), ellipse, len(sample.fruit))
    for _ in range(rng.poisson(0.4 + 0.3 * count)):
        length = radius * rng.uniform(1, 2.2)
        width = length * draw_log_uniform(rng, 0.06, 0.6)
        ellipse = np.array([*rng.normal(origin, radius), length, width, rng.uniform(0, np.pi)])
        texture = None if foliage_mask[get_window(ellipse, length)].any() else foliage
        paste_sprite(sample, leaves[int(rng.integers(len(leaves)))].sprite, ellipse, 0, texture)


def generate_cluster_samples(
    sources: Sequence[Sample], cutouts: Sequence[Cutout], rng: np.random.Generator
) -> Iterator[Sample]:
    """Yield augmented crops of `sources` indefinitely, each with up to two clusters of upright `cutouts`."""
    leaves = [render_leaf(rng) for _ in range(100)]
    while True:
        sample = _draw_reflected_crop(sources[int(rng.integers(len(sources)))], rng)
        if rng.random() < 0.5:  # or the colour cast of the background would predict that of the fruit
            sample.image = apply_camera_effects(rng, sample.image, 0.25)
        for _ in range(rng.integers(3) if cutouts else 0):
            _paste_cluster(sample, cutouts, leaves, rng)
        sample.image = apply_camera_effects(rng, sample.image, 0.55)
        if rng.random() < 0.3:  # uniform noise, with a standard deviation of 2 to 22
            noise, gain = (
                rng.integers(-128, 128, sample.image.shape, np.int8),
                draw_log_uniform(rng, 0.03, 0.3),
            )
            sample.image = cv2.addWeighted(sample.image, 1, noise, gain, 0, dtype=cv2.CV_8U)
        yield sample
