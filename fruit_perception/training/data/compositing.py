"""In-place edits of a generated sample that keep its labels correct."""

from collections.abc import Sequence

import cv2
import numpy as np

from fruit_perception.training.data import sprites
from fruit_perception.training.data.samples import Sample

SAMPLE_SIZE = 256
"""Side of a generated sample, in pixels."""


def get_window(center: np.ndarray, half_side: float) -> tuple[slice, slice]:
    """Return the rows and columns of a square around `center`, clipped to the sample."""
    x, y = center[:2].tolist()
    return (
        slice(max(0, int(y - half_side)), max(0, min(SAMPLE_SIZE, int(y + half_side) + 1))),
        slice(max(0, int(x - half_side)), max(0, min(SAMPLE_SIZE, int(x + half_side) + 1))),
    )


def draw_color_transform(rng: np.random.Generator, mean: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Draw a (3, 3) matrix that maps the (3,) color `mean` to `target`."""
    chroma = rng.uniform(0.2, 0.9)
    return chroma * np.diag(target / (mean + 8)) + (1 - chroma) * target[:, None] / (mean.sum() + 8)


def _get_fruit_mask(sample: Sample) -> np.ndarray:
    return 255 * (sample.instance_mask > 0).view(np.uint8)


def compute_fruit_color(sample: Sample) -> np.ndarray:
    """Return the (3,) mean BGR of all fruit, or zeros if there are none."""
    return np.array(cv2.mean(sample.image, _get_fruit_mask(sample))[:3])


def compute_background_color(sample: Sample) -> np.ndarray:
    """Return the (3,) mean BGR of all that is not fruit."""
    return np.array(cv2.mean(sample.image, ~_get_fruit_mask(sample))[:3])


def balance_to_foliage(rng: np.random.Generator, sample: Sample) -> None:
    """Change the white balance until the background is a leaf's green. That also undoes grow lights."""
    gain = np.log(sprites.draw_foliage_color(rng) / (compute_background_color(sample) + 8))
    sample.image = cv2.transform(sample.image, np.diag(np.exp((gain - gain.mean()).clip(-0.8, 0.6))))


def recolor_fruit(rng: np.random.Generator, sample: Sample, color: np.ndarray) -> None:
    """Give all fruit the mean BGR `color`, as another variety has."""
    recolored = cv2.transform(sample.image, draw_color_transform(rng, compute_fruit_color(sample), color))
    weight = cv2.blur(_get_fruit_mask(sample), (3, 3)).astype(np.float32)
    sample.image = cv2.blendLinear(recolored, sample.image, weight, 255 - weight)
    sample.fruit["ripeness"] = sample.fruit["class_index"] = -1


def paste_sprite(
    sample: Sample,
    sprite: np.ndarray,
    ellipse: np.ndarray,
    instance_id: int = 0,
    texture: np.ndarray | None = None,
    shadow: Sequence[float] = (0, 0, 0),
) -> None:
    """Paste `sprite` onto `ellipse`. With a `texture` of the sample's size, only its alpha is used.

    `shadow` is the x and y offset of its cast shadow in pixels, and the fraction of light that it blocks.
    """
    window = get_window(ellipse, 1.2 * ellipse[2] + 1 + max(abs(shadow[0]), abs(shadow[1])))
    background = sample.image[window]
    if not background.size:
        return
    transform = sprites.compute_sprite_transform(ellipse - (window[1].start, window[0].start, 0, 0, 0))
    if ellipse[2] < 0.6 * sprites.RADIUS:  # halve first, or the rim would alias
        sprite = cv2.resize(sprite, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        transform = transform @ np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
    warped = cv2.warpAffine(sprite, transform, background.shape[1::-1])
    color = cv2.cvtColor(warped, cv2.COLOR_BGRA2BGR) if texture is None else texture[window]
    alpha = warped[..., 3].astype(np.float32)
    if shadow[2]:
        cast = cv2.warpAffine(warped[..., 3], np.column_stack([np.eye(2), shadow[:2]]), alpha.shape[::-1])
        light = 255 - cv2.convertScaleAbs(cv2.blur(cast, (1 + int(ellipse[2] / 8),) * 2), alpha=shadow[2])
        background = cv2.multiply(background, cv2.cvtColor(light, cv2.COLOR_GRAY2BGR), scale=1 / 255)
    sample.image[window] = cv2.blendLinear(color, background, alpha, 255 - alpha)
    sample.instance_mask[window][alpha > 127] = instance_id


def occlude_with_foliage(rng: np.random.Generator, sample: Sample, original: Sample) -> None:
    """Move the last fruit behind the brightest foliage of `original`, whose edges are real leaf edges."""
    ellipse = sample.fruit["ellipse"][-1]
    window, radius = get_window(ellipse, 1.2 * ellipse[2]), float(ellipse[2])
    foliage = original.image[window]
    if foliage.size < 48:
        return
    brightness = cv2.GaussianBlur(foliage[..., 1].astype(np.float32), (0, 0), min(3, 0.5 + radius / 16))
    is_in_front = brightness > brightness.mean() + rng.uniform(-0.3, 0.9) * brightness.std()
    is_in_front &= original.instance_mask[window] == 0
    alpha = cv2.GaussianBlur(is_in_front.astype(np.float32), (3, 3), 0.6)
    is_fruit = (sample.instance_mask[window] == len(sample.fruit)).view(np.uint8)
    alpha = alpha * cv2.dilate(is_fruit, np.ones((3, 3), np.uint8))
    sample.image[window] = cv2.blendLinear(foliage, sample.image[window], alpha, 1 - alpha)
    sample.instance_mask[window][alpha > 0.5] = 0


def paste_cylinder(
    rng: np.random.Generator, sample: Sample, ellipse: np.ndarray, colors: np.ndarray, roughness: float
) -> None:
    """Paste a shaded cylinder along the major axis of `ellipse`, in bands of the (2, 3) BGR `colors`."""
    side = sprites.SIZE - 16
    shading = 1 - rng.uniform(0, 0.7) * (np.linspace(-1, 1, side) + rng.uniform(-0.4, 0.4)) ** 2
    grain = 1 + roughness * cv2.resize(rng.standard_normal((8, 30), np.float32), (side, side))
    bands = colors[np.arange(side) // rng.integers(8, 50) % 2]
    sprite = np.zeros((sprites.SIZE, sprites.SIZE, 4), np.uint8)
    sprite[..., :3] = colors[0].clip(0, 255) * 0.6
    sprite[8:-8, 8:-8, :3] = (bands * (shading[:, None] * grain)[..., None]).clip(0, 255)
    sprite[8:-8, 8:-8, 3] = 255
    paste_sprite(sample, sprite, ellipse)


def apply_direct_sun(rng: np.random.Generator, sample: Sample) -> None:
    """Overexpose some fruit and leaves, put others in deep shade, and cast shadow edges across the rest."""
    brightness = cv2.blur(sample.image[..., 1], (3, 3)).astype(np.float32)
    sun = (brightness - brightness.mean()) / (brightness.std() + 1) + rng.normal(-0.2, 0.6)
    pattern = sprites.draw_smooth_noise(rng, int(rng.integers(4, 24)), SAMPLE_SIZE)
    exposure = rng.normal(-0.3, 1.5, len(sample.fruit) + 1).astype(np.float32)[sample.instance_mask]
    sun = np.where(
        sample.instance_mask > 0, exposure + pattern + 0.3 * sun, sun + rng.uniform(0.3, 1) * pattern
    )
    sun = cv2.blur((0.5 + rng.uniform(0.5, 3) * sun).clip(0, 1), (3, 3))
    shade_gain = rng.uniform(0.18, 0.6) * np.exp(
        rng.normal(0, 0.06, 3) + rng.normal(0, 0.15) * np.array([1, 0, -1])
    )
    sunlit = cv2.convertScaleAbs(sample.image, alpha=rng.uniform(1, 1.55), beta=rng.uniform(0, 35))
    sample.image = cv2.blendLinear(sunlit, cv2.transform(sample.image, np.diag(shade_gain)), sun, 1 - sun)


def apply_backlight(rng: np.random.Generator, sample: Sample) -> None:
    """Put the canopy in shade, with an overexposed sky and its color fringe in some of the gaps."""
    noise = sprites.draw_smooth_noise(rng, 4, SAMPLE_SIZE)
    is_gap = cv2.blur(sample.image[..., 1], (5, 5)) + 30 * noise < rng.uniform(10, 100)
    is_sky = (is_gap & (sample.instance_mask == 0)).astype(np.float32)
    alpha = cv2.GaussianBlur(is_sky, (5, 5), rng.uniform(0.5, 1.5))
    gain = rng.uniform(0.2, 0.55) * rng.uniform(1, 1.5) ** np.array([1, 0, -1])
    sky_color = (255, *sorted(rng.uniform(120, 255, 2), reverse=True))
    sky = cv2.transform(sample.image, np.column_stack([np.eye(3), sky_color]))
    fringe = cv2.convertScaleAbs(cv2.blur(alpha, (int(rng.integers(3, 24)),) * 2), alpha=rng.uniform(0, 200))
    fringe = cv2.transform(fringe, rng.uniform((0.7, 0.2, 0.2), 1)[:, None])
    canopy = cv2.add(cv2.transform(sample.image, np.diag(gain)), fringe)
    sample.image = cv2.blendLinear(sky, canopy, alpha, 1 - alpha)
