"""Estimates a fruit's pixels from its box alone."""

import cv2
import numpy as np

PATCH_SIZE = 48
_V, _U = (np.indices((PATCH_SIZE, PATCH_SIZE)) + 0.5 - PATCH_SIZE / 2) / (
    PATCH_SIZE / 3
)  # the box spans -1 to 1
_RADIUS = np.hypot(_U, _V)
_IN_BOX = np.maximum(abs(_U), abs(_V)) < 1


def _compute_log_density(colours: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Each colour's log density among about 64 of the samples."""
    samples = samples[:: 1 + len(samples) // 64]
    squares = (colours**2).sum(-1, keepdims=True) - 2 * colours @ samples.T + (samples**2).sum(-1)
    return np.log(np.mean(1 / (1 + squares / 60) ** 2, axis=-1))


def estimate_box_mask(image: np.ndarray, box: tuple[float, ...]) -> np.ndarray:
    """(H, W) bool: the region of a box whose colours are more like its middle's than its surroundings'."""
    size = np.maximum(box[2:], 1)
    scale = PATCH_SIZE / (1.5 * size)
    to_patch = np.column_stack([np.diag(scale), (0.5 - np.array(box[:2]) + size / 4) * scale - 0.5])
    patch = cv2.warpAffine(image, to_patch, (PATCH_SIZE, PATCH_SIZE), borderMode=cv2.BORDER_REPLICATE)
    colours = cv2.cvtColor(patch, cv2.COLOR_BGR2Lab) * np.array([0.4, 1, 1], np.float32)
    odds = (
        _compute_log_density(colours, colours[_RADIUS < 0.35])
        - _compute_log_density(colours, colours[~_IN_BOX])
    ).clip(-2, 2)
    likely = (cv2.GaussianBlur(odds, (0, 0), 1.2) + 0.8 - _RADIUS > 0) & _IN_BOX
    _, regions = cv2.connectedComponents(likely.view(np.uint8))
    chosen = (
        np.isin(regions, regions[likely & (_RADIUS < 0.5)]) if likely[_RADIUS < 0.5].any() else _RADIUS < 0.8
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(chosen.view(np.uint8) * 255, to_patch, image.shape[1::-1], flags=flags) > 127
