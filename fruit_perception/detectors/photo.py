"""Detection in a photo, where no depth bounds a fruit's size in pixels."""

import numpy as np

from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import Detection, Detector


def detect_in_photo(detector: Detector, crop: Crop, image: np.ndarray) -> list[Detection]:
    """Return the fruit in an (H, W, 3) uint8 BGR photo, searched at the radii of the crop's `image_share`."""
    return detector.detect(image, crop.compute_radius_range(image.shape))
