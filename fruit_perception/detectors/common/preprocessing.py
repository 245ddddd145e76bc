"""Sky removal and white balance, for fruit that have the colour of the sky or of the illumination."""

import cv2
import numpy as np

from fruit_perception.crop import Crop, is_near_white
from fruit_perception.detectors.common.colour import to_log_colours
from fruit_perception.detectors.common.sky import segment_sky


def _correct_white_balance(image: np.ndarray) -> np.ndarray:
    """Scale red and blue so that the brightest pixels that are not green become grey (white patch)."""
    logs = to_log_colours(cv2.resize(image, (64, 48), interpolation=cv2.INTER_NEAREST)).reshape(-1, 3)
    references = logs[2 * logs[:, 1] - logs[:, 0] - logs[:, 2] < 0.1]
    references = references[references.max(axis=1) > np.log(110)]  # darker pixels may be bark
    if len(references) < 6:
        return image
    blue, _, red = np.median(references[np.argsort(references.min(axis=1))[-20:]], axis=0)
    log_gain = float(np.clip(red - blue, -0.6, 0.6)) / 2
    return cv2.transform(image, np.diag(np.exp([log_gain, 0, -log_gain])))


def preprocess_image(image: np.ndarray, crop: Crop) -> np.ndarray:
    """Return an (H, W, 3) BGR `image` with the sky removal and white balance that `crop` needs."""
    if image.size <= 3:  # OpenCV 4.5 cannot resize a single pixel
        return image
    if crop.remove_sky:
        image = cv2.bitwise_and(image, image, mask=(~segment_sky(image)).view(np.uint8))
    return _correct_white_balance(image) if is_near_white(crop.colour) else image
