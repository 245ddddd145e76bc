"""Measures the illumination of each frame, and separates sustained shifts from transient ones."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.detectors.common.colour import LOG_TABLE

MAX_SAMPLE_SIDE_PX = 640
"""The longer side of a sample frame. An apple at 2 m is still 16 px across."""
SHIFT_THRESHOLDS = np.array([0.22, 0.09, 0.16])
"""For each field of `LightMeasurement`: about 20% of the brightness, 10% of red and 15% of blue."""


class LightMeasurement(NamedTuple):
    """The mean log colour of the foliage. A change of illumination is the same offset in sun and in shade."""

    brightness: float
    red: float
    blue: float
    """`red` and `blue` are relative to green. A colour cast can change them at constant brightness."""


def measure_light(image: np.ndarray) -> LightMeasurement:
    """Measure the illumination of an (H, W, 3) BGR `image` on a grid of 40x30 pixels."""
    rows, columns = np.arange(30) * image.shape[0] // 30, np.arange(40) * image.shape[1] // 40
    blue, green, red = cv2.split(cv2.LUT(image[rows[:, None], columns], LOG_TABLE))
    redness = red - green
    # The greener half is foliage, even when a near fruit fills much of the image.
    middle = redness.size // 2
    foliage = (redness <= np.partition(redness.ravel(), middle)[middle]).view(np.uint8)
    return LightMeasurement(*(cv2.mean(values, foliage)[0] for values in (green, redness, blue - green)))


def small_sample(image: np.ndarray) -> np.ndarray:
    """Return a copy of a BGR `image`, downscaled to at most `MAX_SAMPLE_SIDE_PX` for sending and training."""
    scale = min(1.0, MAX_SAMPLE_SIDE_PX / max(image.shape[:2]))
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def is_shifted(light: LightMeasurement, reference: LightMeasurement, threshold_scale: float = 1.0) -> bool:
    """Return whether `light` differs from `reference` by more than `threshold_scale` * `SHIFT_THRESHOLDS`."""
    return bool((np.abs(np.subtract(light, reference)) > threshold_scale * SHIFT_THRESHOLDS).any())


class ShiftMonitor:
    """Compares recent measurements with `reference`, the illumination that the model was trained in."""

    def __init__(self, reference: LightMeasurement | None = None) -> None:
        self.reference = reference
        self._shifted_history: deque[tuple[int, LightMeasurement]] = deque(maxlen=1000)

    def add_measurement(self, stamp_ns: int, light: LightMeasurement) -> None:
        """Record the illumination of one frame. It becomes the reference if there is none."""
        self.reference = self.reference or light
        if is_shifted(light, self.reference):
            self._shifted_history.append((stamp_ns, light))
        else:
            self._shifted_history.clear()

    def describe_sustained_shift(self, min_duration_s: float) -> str:
        """Describe a shift that has been stable for `min_duration_s`, or return an empty string.

        A passing shadow is never stable. Neither is flickering light, which counts after four times as long.
        """
        if not self._shifted_history or self.reference is None:
            return ""
        now_ns, latest = self._shifted_history[-1]
        shifted_since_ns, stable_since_ns = self._shifted_history[0][0], now_ns
        for stamp_ns, light in reversed(self._shifted_history):
            if is_shifted(light, latest, 0.7):
                break
            stable_since_ns = stamp_ns
        min_duration_ns = min_duration_s * 1e9
        if now_ns - stable_since_ns < min_duration_ns and now_ns - shifted_since_ns < 4 * min_duration_ns:
            return ""
        change = np.subtract(latest, self.reference)
        if (np.abs(change) / SHIFT_THRESHOLDS).argmax() > 0:
            return "the light's colour shifted"
        return "the light grew brighter" if change[0] > 0 else "the light grew dimmer"
