"""Sprites to paste into samples: fruit and leaves, cut from photos or rendered.

A sprite is a (SIZE, SIZE, 4) uint8 BGRA image, stretched so that its outline is the central circle of RADIUS.
"""

from collections.abc import Sequence
from string import ascii_uppercase, digits
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.training.data.samples import EXACT, Sample

SIZE = 96
RADIUS = 40.0
FINGER_RADIUS = 0.25
"""In units of RADIUS."""
CENTER = (SIZE - 1) / 2
Y, X = ((np.mgrid[:SIZE, :SIZE] - CENTER) / RADIUS).astype(np.float32)
"""The coordinates of a sprite's pixels from its center, in units of RADIUS."""
SKIN_TINT = np.array([0.68, 0.76, 1])
"""BGR of human skin, relative to red."""

# BGR of fruit skins: crimson, scarlet, plum, pink, dusty pink, tan, russet, yellow, mauve, four greens,
# orange and brown.
SKIN_COLORS = np.array(
    [
        *([55, 35, 175], [45, 55, 205], [60, 35, 100], [140, 135, 220], [160, 150, 190], [120, 160, 215]),
        *([65, 90, 140], [80, 195, 220], [95, 90, 160], [80, 190, 150], [150, 210, 195], [100, 150, 125]),
        *([40, 150, 105], [35, 115, 230], [35, 50, 80]),
    ],
    np.float32,
)
_LEAF_COLORS = np.array(
    [
        *([45, 115, 65], [60, 160, 120], [75, 100, 60], [130, 185, 165], [30, 60, 35]),
        *([50, 190, 215], [45, 70, 150]),
    ],
    np.float32,
)
_LEAF_COLOR_PROBABILITIES = (0.28, 0.22, 0.15, 0.12, 0.12, 0.06, 0.05)
_SUN_COLOR = np.array([0.8, 1, 1], np.float32)


class Cutout(NamedTuple):
    """A sprite, with the shape and labels of its source."""

    sprite: np.ndarray
    aspect_ratio: float
    source_radius: float = RADIUS
    class_index: float = -1
    ripeness: float = -1


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a value whose logarithm is uniform between those of `low` and `high`."""
    return float(low * (high / low) ** rng.random())


def draw_smooth_noise(rng: np.random.Generator, cell_count: int, size: int = SIZE) -> np.ndarray:
    """Draw (size, size) float32 noise of about unit variance, interpolated from `cell_count` across."""
    coarse = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def draw_skin_color(rng: np.random.Generator) -> np.ndarray:
    """Draw a (3,) BGR blend of two apple colors."""
    first, second = SKIN_COLORS[rng.integers(len(SKIN_COLORS), size=2)]
    jitter = np.exp(rng.normal(0, 0.06, 3)).astype(np.float32)
    return (first + rng.uniform(0, 0.4) * (second - first)) * jitter


def draw_foliage_color(rng: np.random.Generator) -> np.ndarray:
    """Draw the (3,) BGR of a green leaf or stem."""
    return _LEAF_COLORS[rng.integers(5)] * np.exp(rng.normal(0, 0.1, 3))


def create_rotation(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix that rotates the x axis toward the y axis."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin], [sin, cos]])


def compute_sprite_transform(ellipse: np.ndarray, spin: float = 0.0) -> np.ndarray:
    """Return the (2, 3) affine map that rotates a sprite by `spin` and maps its circle onto `ellipse`."""
    x, y, major, minor, angle = ellipse
    linear = create_rotation(angle) * (major / RADIUS, minor / RADIUS) @ create_rotation(spin)
    return np.column_stack([linear, (x, y) - linear.sum(axis=1) * CENTER])


def merge_channels(color: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return the sprite of a BGR `color` from 0 to 255 and an `alpha` from 0 to 1, both clipped."""
    return np.dstack([color, 255 * alpha.clip(0, 1)]).clip(0, 255).astype(np.uint8)


def _draw_sun_pattern(rng: np.random.Generator) -> np.ndarray:
    """Draw the (SIZE, SIZE) fraction of sunlight that passes the leaves above."""
    noise = draw_smooth_noise(rng, int(rng.integers(2, 7))) + rng.normal(0, 0.5)
    return (0.5 + draw_log_uniform(rng, 1, 9) * noise).clip(0, 1)


def _add_skin_texture(rng: np.random.Generator, color: np.ndarray) -> np.ndarray:
    """Add the detail of a close-up: lenticels, streaks and sometimes a calyx."""
    streaks = cv2.resize(rng.standard_normal((5, 40), np.float32), (SIZE, SIZE))
    gain = 1 + rng.uniform(0, 0.05) * draw_smooth_noise(rng, 64) + rng.uniform(0, 0.05) * streaks
    if rng.random() < 0.4:
        x, y = rng.uniform(-0.65, 0.65, 2)
        distance = np.hypot(X - x, Y - y) + 0.02 * draw_smooth_noise(rng, 24)
        gain *= 1 - 0.8 * np.exp(-((distance / rng.uniform(0.05, 0.13)) ** 4))
        gain *= 1 - rng.uniform(0, 0.5) * np.exp(-((distance / 0.28) ** 2))
    return color * gain[..., None]


def render_fruit(rng: np.random.Generator) -> Cutout:
    """Render a sphere with a blush, under sky and sun."""
    bearing, lobe_amplitude = np.arctan2(Y, X), rng.choice([0, 0.012, 0.022])
    rim = 1 + sum(rng.normal(0, lobe_amplitude) * np.cos(k * bearing + rng.uniform(0, 7)) for k in (3, 4, 5))
    distance = np.hypot(X, Y) / rim
    normal = np.dstack([X, Y, np.sqrt((1 - distance**2).clip(0))])
    sun = rng.normal((0, 0, 0.6), 0.7)
    sun /= np.linalg.norm(sun)
    halfway = (sun + np.array([0, 0, 1])) / np.sqrt(2 + 2 * sun[2])
    sunlit = _draw_sun_pattern(rng) if rng.random() < 0.55 else np.float32(1)
    ambient = rng.uniform(0.1, 0.8)
    light = ambient * (0.7 + 0.3 * normal[..., 2]) + (1.15 - ambient) * (normal @ sun).clip(0) * sunlit
    blush = (rng.uniform(-0.3, 0.6) + rng.uniform(0, 0.6) * draw_smooth_noise(rng, 3)).clip(0, 1)[..., None]
    skin = _add_skin_texture(rng, draw_skin_color(rng) * (1 - blush) + draw_skin_color(rng) * blush)
    gloss = rng.uniform(0, 130) * (normal @ halfway).clip(0, 1) ** (90 ** rng.random()) * sunlit
    color = skin * light[..., None] ** 0.7 + gloss[..., None]
    return Cutout(merge_channels(color, 0.5 + RADIUS * (1 - distance)), 1 + abs(rng.normal(0, 0.1)))


def render_leaf(rng: np.random.Generator) -> Cutout:
    """Render a pointed, folded leaf along the sprite's x axis."""
    across = Y - rng.normal(0, 0.15) * (X**2 - 0.5)
    width = (1 - (X / 1.12) ** 2).clip(0) ** rng.uniform(0.5, 1.2) * (1 + rng.uniform(0, 0.35) * X) * 0.85
    inside = width * (1 + rng.uniform(0, 0.1) * draw_smooth_noise(rng, 10)) - np.abs(across) - 0.02
    veins = np.cos(14 * (X - 0.7 * np.abs(across))).clip(0) ** 8 / 2 + np.exp(-((across / 0.04) ** 2))
    light = 1 + rng.normal(0, 0.13) * np.sign(across) + rng.normal(0.05, 0.12) * veins
    light += rng.normal(0, 0.2) * across + rng.uniform(0, 0.2) * draw_smooth_noise(rng, 5)
    if rng.random() < 0.3:
        light *= 1 - 0.6 * _draw_sun_pattern(rng)
    color = rng.choice(_LEAF_COLORS, p=_LEAF_COLOR_PROBABILITIES) * np.exp(rng.normal(0, 0.1, 3))
    sheen = rng.choice([0, 50]) * draw_smooth_noise(rng, 4).clip(0)
    sprite = merge_channels(color * light[..., None] + sheen[..., None], 0.5 + RADIUS * inside)
    return Cutout(sprite, 1 / rng.uniform(0.25, 0.8))


def render_calyx(rng: np.random.Generator) -> np.ndarray:
    """Render the sprite of a star of narrow, curved sepals."""
    alpha = np.zeros((SIZE, SIZE), np.float32)
    count = int(rng.integers(5, 7))
    for angle in 2 * np.pi * (np.arange(count) + rng.normal(0, 0.15, count)) / count:
        along = (X * np.cos(angle) + Y * np.sin(angle)) / rng.uniform(0.6, 1.1)
        across = Y * np.cos(angle) - X * np.sin(angle) + rng.normal(0, 0.25) * along**2
        inside = np.minimum(rng.uniform(0.08, 0.16) * (1 - along) - np.abs(across), along + 0.1)
        alpha = np.maximum(alpha, 0.5 + RADIUS * inside)
    return merge_channels(draw_foliage_color(rng) * (1 + 0.25 * draw_smooth_noise(rng, 10))[..., None], alpha)


def render_fingers(rng: np.random.Generator) -> np.ndarray:
    """Render the sprite of one to four parallel fingers, whose tips point along its x axis."""
    skin = rng.uniform(110, 250) * SKIN_TINT ** rng.uniform(0.5, 1.7) * rng.normal(1, 0.03, 3)
    color, alpha = np.zeros((SIZE, SIZE, 3)), np.zeros((SIZE, SIZE))
    count = int(rng.integers(1, 5))
    for row in np.arange(count) - (count - 1) / 2:
        along = (X - rng.uniform(0.3, 0.85)) / FINGER_RADIUS
        across = (Y + rng.normal(0, 0.04) * (X + 1) ** 2) / FINGER_RADIUS - 1.9 * row
        distance = np.hypot(along.clip(0) / rng.uniform(1, 1.4), across)
        light = 0.55 + 0.45 * np.sqrt((1 - distance**2).clip(0)) + rng.normal(0, 0.08) * across
        light -= rng.uniform(0, 0.2) * np.exp(-(((along + rng.uniform(1.3, 2.2)) / 0.2) ** 2))  # a crease
        is_nail = (np.hypot((along - 0.1) / 0.8, across / 0.62) < 1) & (rng.random() < 0.6)
        finger = (skin + is_nail[..., None] * rng.uniform(5, 35) * np.array([1.3, 0.8, 1])) * light[..., None]
        color = np.where((distance < 1.15)[..., None], finger, color)
        alpha = np.maximum(alpha, 0.5 + RADIUS * FINGER_RADIUS * (1 - distance))
    texture = 1 + 0.04 * draw_smooth_noise(rng, 20)
    return merge_channels(color * texture[..., None], np.minimum(alpha, 4 * (X + 1.18)))


def render_sign(rng: np.random.Generator) -> Cutout:
    """Render a flat disc or polygon in a fruit's color, with text, rings or dots: a sign, lamp or plate."""
    base = draw_skin_color(rng) if rng.random() < 0.3 else rng.uniform((0, 0, 150), (60, 200, 255))
    ink = rng.uniform(0, 255, 3) if rng.random() < 0.4 else np.full(3, rng.choice([20.0, 240.0]))
    pattern, kind = np.zeros((SIZE, SIZE), np.uint8), rng.random()
    if kind < 0.45:
        text = "".join(rng.choice(list(ascii_uppercase + digits), rng.integers(1, 6)))
        origin = int(rng.integers(10, 30)), int(rng.integers(45, 65))
        cv2.putText(pattern, text, origin, 0, rng.uniform(0.6, 1.3), 255, int(rng.integers(2, 5)))
    elif kind < 0.65:
        pattern[np.cos(rng.uniform(20, 45) * X) + np.cos(rng.uniform(20, 45) * Y) > rng.uniform(0, 1)] = 255
    if kind >= 0.65 or rng.random() < 0.4:
        for radius in rng.integers(15, 41, rng.integers(1, 4)).tolist():
            cv2.circle(pattern, (SIZE // 2, SIZE // 2), radius, 255, int(rng.integers(2, 7)))
    opacity = cv2.blur(pattern, (2, 2))[..., None] / 255 * rng.uniform(0.5, 1)
    light = 1 + rng.normal(0, 0.1) * X + rng.uniform(0, 0.04) * draw_smooth_noise(rng, 12)
    distance = np.hypot(X, Y)
    if rng.random() < 0.35:
        sector = 2 * np.pi / rng.choice([4, 6, 8])
        distance = distance * np.cos(np.arctan2(Y, X) % sector - sector / 2) / np.cos(sector / 2)
    color = (base + opacity * (ink - base)) * light[..., None]
    return Cutout(merge_channels(color, 0.5 + RADIUS * (1 - distance)), 1 + abs(rng.normal(0, 0.2)))


def _warp_to_sprite(
    image: np.ndarray, ellipse: np.ndarray, border_mode: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    transform, flags = compute_sprite_transform(ellipse), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, transform, (SIZE, SIZE), flags=flags, borderMode=border_mode)


def extract_context(image: np.ndarray, ellipse: np.ndarray) -> np.ndarray:
    """Return a sprite of twice the size of the (5,) `ellipse`. Its rim fades, so that it adds no outline."""
    return merge_channels(_warp_to_sprite(image, ellipse * (1, 1, 2, 2, 1)), 3 * (1.15 - np.hypot(X, Y)))


def extract_cutout(image: np.ndarray, mask: np.ndarray, ellipse: np.ndarray) -> Cutout:
    """Cut the object with the boolean `mask` and the (5,) outline `ellipse` from `image`."""
    warped = _warp_to_sprite(255 * mask.view(np.uint8), ellipse, cv2.BORDER_CONSTANT)
    alpha = 0.5 + 4 * (cv2.GaussianBlur(warped, (0, 0), np.clip(30 / ellipse[3], 0.8, 2)) / 255 - 0.5)
    # The color is sampled just inside the outline, or a fringe of the old background would mark the rim.
    inset = 1 - np.clip(1.3 / ellipse[3], 0.03, 0.1)
    color = _warp_to_sprite(image, ellipse * (1, 1, inset, inset, 1))
    return Cutout(merge_channels(color, alpha), float(ellipse[2] / ellipse[3]), float(ellipse[3]))


def extract_fruit_cutouts(samples: Sequence[Sample], max_count: int) -> list[Cutout]:
    """Cut out up to `max_count` unoccluded fruit, the largest first."""
    instances = []
    for sample in samples:
        if len(sample.fruit):
            is_exact = (sample.fruit["outline_weight"] == EXACT) & (sample.fruit["mask_weight"] == EXACT)
            (x, y, radius), (height, width) = sample.fruit["ellipse"][:, :3].T, sample.instance_mask.shape
            is_inside = np.minimum.reduce([x, y, width - x, height - y]) > radius
            indices = np.flatnonzero(is_exact & is_inside & (sample.compute_visibility() > 0.9))
            instances += [(sample, index, sample.fruit[index]) for index in indices.tolist()]
    instances.sort(key=lambda instance: -instance[2]["ellipse"][3])
    return [
        extract_cutout(sample.image, sample.instance_mask == index + 1, fruit["ellipse"])._replace(
            class_index=fruit["class_index"], ripeness=fruit["ripeness"]
        )
        for sample, index, fruit in instances[:max_count]
    ]


def relight_sprite(rng: np.random.Generator, sprite: np.ndarray) -> np.ndarray:
    """Return the sprite under patchy sunlight, or with a specular highlight."""
    color = sprite[..., :3].astype(np.float32)
    if rng.random() < 0.6:
        sun = _draw_sun_pattern(rng)[..., None]
        shade = rng.uniform(0.25, 0.7)
        color = color * (shade + (1 - shade) * sun) + sun * (rng.uniform(0, 110) * _SUN_COLOR)
    else:
        x, y = rng.uniform(-0.6, 0.6, 2).tolist()
        highlight = np.exp(-((X - x) ** 2 + (Y - y) ** 2) / draw_log_uniform(rng, 0.07, 0.35) ** 2)
        color = color * rng.uniform(0.5, 1) + rng.uniform(50, 300) * highlight[..., None]
    return np.dstack([cv2.convertScaleAbs(color), sprite[..., 3]])


def roughen_outline(rng: np.random.Generator, sprite: np.ndarray) -> np.ndarray:
    """Return the sprite with parts of its rim removed, as lobes, fingers or a support would hide them."""
    inset = rng.uniform(0.03, 0.15) * draw_smooth_noise(rng, int(rng.integers(4, 12))).clip(0)
    alpha = 0.5 + RADIUS * (1 - inset - np.hypot(X, Y))
    return merge_channels(sprite[..., :3], np.minimum(sprite[..., 3] / 255, alpha))


def overexpose_sprite(rng: np.random.Generator, sprite: np.ndarray) -> np.ndarray:
    """Return the sprite brighter and less saturated, as a sunlit fruit appears before a darker scene."""
    transform = np.eye(4, 5)
    transform[:3, :3] *= rng.uniform(0.8, 1.4)
    transform[:3, 4] = rng.uniform(15, 80)
    return cv2.transform(sprite, transform)
