"""Photometric augmentation: other light and other cameras."""

import cv2
import numpy as np

from fruit_perception.training.data.sprites import draw_log_uniform, draw_smooth_noise

_TO_GRAY = np.full((3, 3), 1 / 3)
_LEVELS = np.arange(256)[:, None] / 255
_NOISE = np.random.default_rng(0).standard_normal((512, 512, 3), np.float32)
_BLUE_MINUS_RED = np.array([1, 0, -1])


def _apply_shadows(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    noise = draw_smooth_noise(rng, int(rng.integers(3, 14)), len(image))
    shade = cv2.convertScaleAbs(
        (0.5 + rng.choice([0.5, 2, 8]) * noise).clip(0, 1), alpha=rng.uniform(60, 190)
    )
    return cv2.multiply(image, cv2.cvtColor(255 - shade, cv2.COLOR_GRAY2BGR), scale=1 / 230)


def _apply_tone_curve(rng: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    """Vary saturation, crosstalk, gamma, white balance, exposure and haze."""
    saturation = np.exp(rng.normal(-0.12, 0.33) * strength)
    crosstalk = rng.normal(0, 0.06 * strength, (3, 3))
    crosstalk -= crosstalk.mean(1, keepdims=True)
    image = cv2.transform(image, _TO_GRAY + saturation * (np.eye(3) - _TO_GRAY) + crosstalk)
    gamma = np.exp(rng.normal(0.12, 0.35) * strength + rng.normal(0, 0.05 * strength, 3))
    white_balance = rng.normal(0.03, 0.18) * _BLUE_MINUS_RED + rng.normal(0, 0.05, 3)
    exposure = rng.uniform(-1.4, -0.3) if rng.random() < 0.25 else rng.normal(0.05, 0.27)
    if rng.random() < 0.1:  # exposed for the shade, which leaves sunlit fruit almost white
        exposure, gamma = rng.uniform(0.2, 0.7), gamma * 0.75
    curve = _LEVELS**gamma * np.exp((exposure + white_balance) * strength)
    if exposure > -0.4 and rng.random() < 0.25 * strength:  # exposed for the highlights
        curve = curve * rng.uniform(0.2, 0.6) + _LEVELS ** rng.uniform(4, 16) * rng.uniform(0, 2.5)
    haze_tint = np.exp(rng.normal(0, 0.2, 3) + rng.normal(0.15, 0.3) * _BLUE_MINUS_RED)
    haze = rng.exponential(0.045 * strength) * haze_tint
    return cv2.LUT(image, (255 * (curve * (1 - haze) + haze)).clip(0, 255).round().astype(np.uint8)[None])


def _apply_blur(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    if rng.random() < 0.25:
        length = int(rng.choice([3, 5, 7]))
        return cv2.blur(image, (length, 1) if rng.random() < 0.5 else (1, length))
    blurred = cv2.GaussianBlur(image, (9, 9), draw_log_uniform(rng, 0.5, 2.2))
    return cv2.addWeighted(image, 2, blurred, -1, 0) if rng.random() < 0.25 else blurred


def apply_camera_effects(rng: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    """Augment a square BGR `image` of up to 384 px. `strength` is from 0 to 1."""
    if rng.random() < 0.35 * strength:
        image = _apply_shadows(rng, image)
    image = _apply_tone_curve(rng, image, strength)
    if rng.random() < 0.4:
        image = _apply_blur(rng, image)
    if rng.random() < 0.4 * strength:
        top, left = rng.integers(128, size=2)
        noise = _NOISE[top : top + len(image), left : left + len(image)]
        image = cv2.addWeighted(image, 1, noise, rng.exponential(3), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.25:
        _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))))
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image
