"""Draws cotton bolls on photos of other plants, since no cotton photo may be used for a shipped model."""

import cv2
import numpy as np

from fruit_perception.training.data import compositing, sprites
from fruit_perception.training.data.compositing import SAMPLE_SIZE
from fruit_perception.training.data.photometric import apply_camera_effects
from fruit_perception.training.data.samples import Sample, create_empty_sample
from fruit_perception.training.data.sprites import RADIUS, SIZE, X, Y, draw_log_uniform, draw_smooth_noise


def _draw_dry_color(rng: np.random.Generator) -> np.ndarray:
    """Draw the (3,) BGR of a dry stem, bract or leaf."""
    return draw_log_uniform(rng, 18, 150) * np.array([0.55, 0.72, 1]) ** rng.uniform(0.2, 1.4)


def render_boll(rng: np.random.Generator) -> np.ndarray:
    """Render the sprite of an open boll: a few lobes of matte fibre, often with dry bracts between them."""
    height, count = np.full((SIZE, SIZE), -1.0, np.float32), int(rng.integers(3, 7))
    roughness = rng.uniform(0.01, 0.05) * draw_smooth_noise(rng, 9) + 0.012 * draw_smooth_noise(rng, 30)
    for angle in 2 * np.pi * (np.arange(count) + rng.normal(0, 0.2, count)) / count:
        radius, offset = rng.uniform(0.4, 0.62), rng.uniform(0.3, 0.55)
        distance = np.hypot(X - offset * np.cos(angle), Y - offset * np.sin(angle)) + roughness
        depth = np.sqrt((radius**2 - distance**2).clip(0)) + rng.uniform(0, 0.15)
        height = np.maximum(height, np.where(distance < radius, depth, radius - distance))
    smooth = cv2.GaussianBlur(height.clip(0), (0, 0), rng.uniform(1, 3))
    slope_y, slope_x = np.gradient(RADIUS * (smooth + roughness))
    normal = np.dstack([-slope_x, -slope_y, np.ones_like(smooth)])
    normal = normal / np.linalg.norm(normal, axis=2, keepdims=True)
    sun = rng.normal((0, 0, 0.5), 0.6)
    sunlight = rng.uniform(0, 0.6) * (0.5 + 0.5 * normal @ (sun / np.linalg.norm(sun)))
    cavity = (cv2.GaussianBlur(smooth, (0, 0), 6) - smooth).clip(0) * rng.uniform(1, 5)
    shade = np.array([1.1, 1, 0.92]) ** rng.uniform(-0.5, 1.5)
    light = (rng.uniform(0.45, 0.8) * (1 - cavity))[..., None] * shade + sunlight[..., None]
    color, alpha = (
        240 * light,
        cv2.GaussianBlur((height > 0).astype(np.float32), (0, 0), rng.uniform(0.5, 1.5)),
    )
    if rng.random() < 0.75:
        center, scale = rng.uniform(-0.6, 0.6, 2) * RADIUS, rng.uniform(0.6, 1.3)
        rotation = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), rng.uniform(0, 360), scale)
        transform = rotation + np.outer(center, (0, 0, 1))
        star = cv2.dilate(sprites.render_calyx(rng)[..., 3], np.ones((rng.integers(1, 6),) * 2, np.uint8))
        bracts = cv2.warpAffine(star, transform, (SIZE, SIZE)) / 255
        dry = _draw_dry_color(rng) * (1 + 0.25 * draw_smooth_noise(rng, 14))[..., None]
        color, alpha = color + bracts[..., None] * (dry - color), np.maximum(alpha, bracts)
    return sprites.merge_channels(color, alpha)


def _draw_background(rng: np.random.Generator, photo: np.ndarray) -> np.ndarray:
    """Crop `photo`, and most often turn its green to brown and replace a part with sky."""
    side = int(min(photo.shape[:2]) * rng.uniform(0.4, 1))
    top, left = (rng.integers(length - side + 1) for length in photo.shape[:2])
    image = cv2.resize(
        photo[top : top + side, left : left + side], (SAMPLE_SIZE, SAMPLE_SIZE), interpolation=cv2.INTER_AREA
    )
    dry = np.outer(np.array([0.55, 0.75, 1]) ** rng.uniform(0.2, 1.2), np.full(3, rng.uniform(0.15, 0.4)))
    image = cv2.transform(image, np.eye(3) + min(1, rng.uniform(0, 1.5)) * (dry - np.eye(3)))
    if rng.random() < 0.5:
        rows = np.linspace(1, -1, SAMPLE_SIZE)[:, None] * rng.uniform(0, 4) + rng.normal(0, 1)
        noise = draw_smooth_noise(rng, 8, SAMPLE_SIZE) + 0.5 * draw_smooth_noise(rng, 35, SAMPLE_SIZE)
        sky = rng.uniform(170, 270) * np.array([1, 0.75, 0.5]) ** rng.uniform(0, 1.2)
        image = image + (6 * (rows + noise)).clip(0, 1)[..., None] * (sky - image)
    return image.clip(0, 255).astype(np.uint8)


def _add_stem(rng: np.random.Generator, sample: Sample, center: np.ndarray, radius: float) -> None:
    shape = radius * rng.uniform(2, 6), max(0.6, radius * draw_log_uniform(rng, 0.03, 0.15))
    colors = np.array([_draw_dry_color(rng)] * 2)
    compositing.paste_cylinder(rng, sample, np.array([*center, *shape, rng.normal(1.57, 0.7)]), colors, 0.1)


def draw_scene(
    rng: np.random.Generator, photo: np.ndarray, bolls: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Paste stems and any of the sprites `bolls` on a part of `photo`.

    Returns the image, and the (n, 3) circles of the bolls from far to near.
    """
    sample, circles = create_empty_sample(_draw_background(rng, photo)), []
    max_radius = draw_log_uniform(rng, 14, 55)
    for radius in np.sort(max_radius * 0.2 ** (rng.random(int(draw_log_uniform(rng, 4, 40))) ** 0.6)):
        center = rng.uniform(0, SAMPLE_SIZE, 2)
        _add_stem(rng, sample, center + rng.normal(0, radius, 2), max_radius * rng.uniform(0.5, 1))
        shape = radius * draw_log_uniform(rng, 1, 1.7), radius, rng.normal(1.57, 0.9)
        if bolls:
            compositing.paste_sprite(sample, bolls[rng.integers(len(bolls))], np.array([*center, *shape]))
            circles.append((*center, shape[0]))
    return apply_camera_effects(rng, sample.image, 0.4), np.reshape(circles, (-1, 3))
