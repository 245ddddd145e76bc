"""Detects a driver that repeats one image with new stamps."""

from typing import NamedTuple

import numpy as np

from fruit_perception.camera.frame import Frame
from fruit_perception.consistency.faults import ConsistencyFault

GRID_SIZE = 12
MIN_MOTION = 0.015
"""Metres, or radians. A noise-free simulated camera that stands still also repeats its image."""
MIN_IMAGE_CHANGE = 12
"""Mean absolute difference in grey levels. Sensor noise stays below it."""


class _PixelGridSample(NamedTuple):
    """A grid of an image's pixels, with the pose and the colour grid of the first frame that had them."""

    pixels: bytes
    pose: np.ndarray
    colour: np.ndarray


def _sample_grid(image: np.ndarray) -> np.ndarray:
    return image[:: 1 + image.shape[0] // GRID_SIZE, :: 1 + image.shape[1] // GRID_SIZE].copy()


def _is_blank(grid: np.ndarray) -> bool:
    """A blank image shows no fruit, whether it is frozen or not."""
    return bool((grid == grid[0, 0]).all())


class FrozenImageDetector:
    """Compares a grid of pixels of each image with that of the previous frame."""

    def __init__(self) -> None:
        self._samples: dict[ConsistencyFault, _PixelGridSample] = {}

    def check_frame(self, frame: Frame) -> ConsistencyFault | None:
        """Return the fault if an image of `frame` is a repeat although the view should have changed."""
        colour, faults = _sample_grid(frame.image), []
        for fault, grid in (
            (ConsistencyFault.IMAGE_FROZEN, colour),
            (ConsistencyFault.RANGING_IMAGE_FROZEN, _sample_grid(frame.ranging.image)),
        ):
            first, pixels = self._samples.get(fault), grid.tobytes()
            if first is None or first.pixels != pixels or first.colour.shape != colour.shape:
                self._samples[fault] = _PixelGridSample(pixels, frame.pose.copy(), colour)
            elif not (_is_blank(grid) or _is_blank(colour)) and (
                np.abs(frame.pose - first.pose).max() > MIN_MOTION
                or np.abs(colour.astype(int) - first.colour).mean() > MIN_IMAGE_CHANGE
            ):
                faults.append(fault)
        return faults[0] if faults else None
