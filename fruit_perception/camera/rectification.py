"""Undistorts and rectifies images."""

import re
from functools import lru_cache

import cv2
import numpy as np

from fruit_perception.camera.calibration import Calibration, CameraModel

# A smaller displacement is below the noise of the stereo matcher, so the image is not remapped.
MIN_DISPLACEMENT_PX = 0.02
MAX_CORNER_COUNT = 600
ROW_SIGMA_PX = 0.2


def infer_camera_model(topic: str, calibration: Calibration) -> CameraModel | None:
    """Return the raw or rectified model of `calibration` as the name of `topic` implies, or else None."""
    if "image_rect_raw" in topic and calibration.raw.pinhole == calibration.rectified.pinhole:
        return calibration.raw  # a RealSense D405 publishes distorted colour images under this name
    for part in reversed(topic.lower().split("/")):
        words = set(re.split("[^a-z]+", part))
        if words & {"rect", "rectified", "undistorted"}:
            return calibration.rectified
        if words & {"raw", "unrect", "unrectified", "distorted"} or part in ("image_color", "image_mono"):
            return calibration.raw
    return None


def rectify_image(
    image: np.ndarray, source: CameraModel, target: CameraModel, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Remap `image` from the `source` model to the distortion-free `target`. Return it as is if equal."""
    maps = _compute_maps(source, target, interpolation == cv2.INTER_NEAREST)
    return image if maps is None else cv2.remap(image, maps[0], maps[1], interpolation)


def needs_rectification(source: CameraModel, target: CameraModel) -> bool:
    """Return whether rectifying from `source` to `target` would move any pixel."""
    return _compute_maps(source, target, False) is not None


def score_row_alignment(
    grey_images: tuple[np.ndarray, np.ndarray], models: tuple[CameraModel, CameraModel], target: CameraModel
) -> float:
    """Return the number of corners that match along their rows, weighted by a Gaussian of the row error.

    The (H, W) uint8 left and right `grey_images` are first rectified from their `models` to `target`.
    """
    width, height = target.size
    if min(width, height) < 64:
        return 0.0
    matcher = cv2.StereoBM.create(16 * (width // 64), blockSize=9)
    matcher.setSpeckleWindowSize(100)  # false matches are scattered, and true ones form surfaces
    matcher.setSpeckleRange(16)
    left, right = (
        cv2.equalizeHist(rectify_image(image, model, target))
        for image, model in zip(grey_images, models, strict=True)
    )
    disparity = matcher.compute(left, right)
    corners = cv2.goodFeaturesToTrack(left, MAX_CORNER_COUNT, 0.01, width / 80)
    if corners is None:
        return 0.0
    columns, rows = corners[:, 0].astype(int).T
    initial_guess = corners.astype(np.float32)
    initial_guess[:, 0, 0] -= disparity[rows, columns] / 16
    matches, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        left, right, corners, initial_guess, winSize=(11, 11), maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    row_errors = (matches - corners)[(disparity[rows, columns] >= 0) & (is_tracked[:, 0] == 1), 0, 1]
    return float(np.exp(-0.5 * (row_errors / ROW_SIGMA_PX) ** 2).sum())


@lru_cache(maxsize=6)
def _compute_maps(
    source: CameraModel, target: CameraModel, is_nearest: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return fixed-point maps for `cv2.remap`, or None if remapping would change nothing."""
    if source == target:
        return None
    create_maps = cv2.fisheye.initUndistortRectifyMap if source.is_fisheye else cv2.initUndistortRectifyMap
    map_x, map_y = create_maps(
        source.pinhole.matrix,
        np.array(source.distortion or (0.0,) * 4),
        np.reshape(source.rotation, (3, 3)),
        target.pinhole.matrix,
        target.size,
        cv2.CV_32FC1,
    )
    width, height = target.size
    displacement_px = max(
        np.abs(map_x - np.arange(width)).max(), np.abs(map_y - np.arange(height)[:, None]).max()
    )
    if source.size == target.size and displacement_px < MIN_DISPLACEMENT_PX:
        return None
    return cv2.convertMaps(map_x, map_y, cv2.CV_16SC2, nninterpolation=is_nearest)
