"""Renders fruitless scenes of overlapping objects, as negatives for a user's training set.

A network that sees only one crop learns that any compact region is a fruit, and forgets all other objects.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from fruit_perception.training.data import compositing, sprites
from fruit_perception.training.data.compositing import SAMPLE_SIZE
from fruit_perception.training.data.samples import Sample, create_empty_sample
from fruit_perception.training.data.sprites import SIZE, SKIN_TINT, X, Y, draw_log_uniform, draw_smooth_noise

FRUITLESS_FRACTION = 0.3
"""Of the training samples."""
MAX_PHOTO_FRACTION, MAX_PHOTO_WEIGHT = 0.8, 4
"""Of the fruitless samples; and of one fruitless photo, where a photo with fruit has a weight of 1."""
BACKGROUND_WEIGHT = 4
SCENES_PER_PHOTO, MAX_SCENE_COUNT = 4, 400
SPRITES_PER_SCENE = 3


def _draw_color(rng: np.random.Generator) -> np.ndarray:
    """Draw a (3,) BGR color, most often a gray, or the tint of skin, wood and soil."""
    kind, brightness = rng.random(), rng.uniform(15, 255)
    if kind < 0.4:
        return brightness * np.exp(rng.normal(0, 0.06, 3))
    if kind < 0.7:
        return brightness * SKIN_TINT ** rng.uniform(0.4, 2.2)
    return sprites.draw_foliage_color(rng) if kind < 0.78 else rng.uniform(0, 255, 3)


def _draw_texture(rng: np.random.Generator) -> np.ndarray:
    """Draw (SIZE, SIZE) values from 0 to 1: stripes, checks, spots, fibers or none."""
    kind, frequency = rng.integers(6), draw_log_uniform(rng, 6, 70)
    across = Y + rng.uniform(0, 0.15) * draw_smooth_noise(rng, 4)
    if kind == 0:
        return np.clip(3 * np.cos(frequency * across), 0, 1)
    if kind == 1:
        return np.clip(4 * np.cos(frequency * across) * np.cos(frequency * X), 0, 1)
    if kind == 2:
        return np.clip(3 * (draw_smooth_noise(rng, int(frequency)) - rng.uniform(0, 1.5)), 0, 1)
    if kind == 3:
        return cv2.resize(rng.random((int(frequency), 5), np.float32), (SIZE, SIZE))
    return np.zeros((SIZE, SIZE), np.float32)


def _render_object(rng: np.random.Generator) -> np.ndarray:
    """Render the sprite of a shaded box or an irregular body, with folds and a texture."""
    exponent = rng.choice([2, 2, 3, 20])
    distance = (np.abs(X) ** exponent + np.abs(Y) ** exponent) ** (1 / exponent)
    if exponent < 20:
        distance += rng.uniform(0.05, 0.35) * np.abs(draw_smooth_noise(rng, int(rng.integers(3, 9))))
    slope_x, slope_y = rng.normal(0, 0.18, 2)
    light = 1 - rng.uniform(0, 0.6) * distance.clip(0, 1) ** 3 + slope_x * X + slope_y * Y
    folds = cv2.resize(rng.standard_normal(tuple(rng.integers(2, 10, 2)), np.float32), (SIZE, SIZE))
    light -= rng.uniform(0, 0.25) * np.abs(folds) + rng.uniform(0, 0.06) * draw_smooth_noise(rng, 48)
    base, texture = _draw_color(rng), rng.uniform(0.2, 1) * _draw_texture(rng)[..., None]
    color = (base + texture * (_draw_color(rng) - base)) * light[..., None]
    return sprites.merge_channels(color, 0.5 + sprites.RADIUS * (1 - distance))


def _render_tile(
    rng: np.random.Generator, objects: Sequence[np.ndarray], background: np.ndarray
) -> np.ndarray:
    """Paste `objects` on `background`, the large ones mostly first, and return the image."""
    sample, max_radius = create_empty_sample(background), draw_log_uniform(rng, 25, 160)
    radii = max_radius * 0.06 ** np.sort(rng.random(int(draw_log_uniform(rng, 4, 45))))
    for radius in radii * np.exp(rng.normal(0, 0.3, len(radii))):
        angle = np.pi / 2 * rng.integers(4) + rng.normal(0, rng.choice([0.05, 1]))
        elongation = draw_log_uniform(rng, 1, 1.5 if rng.random() < 0.5 else 5)
        ellipse = np.array([*rng.uniform(0, SAMPLE_SIZE, 2), radius * elongation, radius, angle])
        shadow = *rng.normal(0, 0.15 * radius, 2), max(0, rng.uniform(-0.5, 0.6))
        compositing.paste_sprite(sample, objects[int(rng.integers(len(objects)))], ellipse, shadow=shadow)
    return sample.image


def _render_scene(rng: np.random.Generator, objects: Sequence[np.ndarray]) -> np.ndarray:
    """Render an image of twice SAMPLE_SIZE, with a background of ground, wall or sky in each quarter."""
    tiles = []
    for _ in range(4):
        first, second = _draw_color(rng), _draw_color(rng)
        noise = sum(
            rng.uniform(0, 0.25) * draw_smooth_noise(rng, count, SAMPLE_SIZE) for count in (3, 9, 30, 100)
        )
        background = first + (rng.random() * np.clip(0.5 + noise, 0, 1))[..., None] * (second - first)
        tiles.append(_render_tile(rng, objects, background.clip(0, 255).astype(np.uint8)))
    return np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])


def render_clutter_scenes(rng: np.random.Generator, count: int) -> list[Sample]:
    """Render `count` fruitless samples."""
    objects = [_render_object(rng) for _ in range(SPRITES_PER_SCENE * count)]
    objects += [sprites.render_fingers(rng) for _ in range(count // 8)]
    objects += [sprites.render_sign(rng).sprite for _ in range(count // 8)]
    objects += [sprites.render_leaf(rng).sprite for _ in range(count // 4)]
    return [create_empty_sample(_render_scene(rng, objects)) for _ in range(count)]


def add_clutter_scenes(rng: np.random.Generator, sources: Sequence[Sample]) -> list[Sample]:
    """Return `sources` and rendered scenes, weighted so that FRUITLESS_FRACTION of the draws have no fruit.

    Fruitless photos are better negatives, so they take as much of that fraction as their number allows.
    """
    with_fruit = [source for source in sources if len(source.fruit)]
    fruitless = [source for source in sources if not len(source.fruit)]
    total_weight = len(with_fruit) * FRUITLESS_FRACTION / (1 - FRUITLESS_FRACTION)
    photo_weight = min(MAX_PHOTO_FRACTION * total_weight, MAX_PHOTO_WEIGHT * len(fruitless))
    scenes = render_clutter_scenes(rng, min(MAX_SCENE_COUNT, SCENES_PER_PHOTO * len(with_fruit)))
    return with_fruit + [
        replace(sample, background_weight=BACKGROUND_WEIGHT, sampling_weight=weight / len(samples))
        for samples, weight in ((fruitless, photo_weight), (scenes, total_weight - photo_weight))
        for sample in samples
    ]
