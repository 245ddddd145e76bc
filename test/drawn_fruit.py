"""Images of flat-coloured fruit whose outlines are known exactly."""

import cv2
import numpy as np

RED_BGR, LEAF_BGR = (40, 35, 190), (45, 120, 60)


def create_foliage_image(height=240, width=320, seed=0):
    gains = np.random.default_rng(seed).uniform(0.6, 1.3, (height // 8, width // 8))
    return (cv2.resize(gains, (width, height))[..., None] * LEAF_BGR).astype(np.uint8)


def draw_ellipse(image, ellipse, colour=RED_BGR):
    """Draw an antialiased `ellipse` (x, y, semi-major, semi-minor, angle) on `image`, and return its mask."""
    x, y, major, minor, angle = ellipse
    rows, columns = np.indices(image.shape[:2])
    local = ((columns - x) + 1j * (rows - y)) * np.exp(-1j * angle)
    normalized_radius = np.hypot(local.real / major, local.imag / minor)
    alpha = np.clip((1 - normalized_radius) * minor + 0.5, 0, 1)[..., None]
    image[:] = np.round(alpha * colour + (1 - alpha) * image)
    return normalized_radius <= 1


def create_circle(x, y, radius):
    return x, y, radius, radius, 0.0


def create_fruitless_images():
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 256, (240, 320, 3), dtype=np.uint8)
    return {
        "black": noise * 0,
        "white": noise * 0 + 255,
        "all red": np.full_like(noise, RED_BGR),
        "noise": noise,
        "dark noise": noise // 8,
        "grey noise": cv2.merge([noise[..., 0]] * 3),
        "foliage": create_foliage_image(),
        "leaf over the lens": cv2.GaussianBlur(create_foliage_image() // 3, (0, 0), 12) + noise // 64,
        "one pixel": noise[:1, :1],
        "one row": noise[:1],
    }
