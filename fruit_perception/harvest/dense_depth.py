"""Dense depth for a window of a frame, from its depth image or by stereo matching on demand."""

from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.frame import DepthView, Frame, Pinhole, RightView

DISPARITY_COUNT = 80
MAX_FOCUS_DISPARITY_PX = 36
"""Stereo images are downscaled to this disparity at focus_depth, so the search starts at 0.45 of it."""
BLOCK_SIZE_PX = 5
MIN_LEAF_GREENNESS = 0.015
"""Of (green - red) / (red + green + blue). Bark is below 0. At 0.05, most shaded leaves were missed."""


class DepthPatch(NamedTuple):
    """A resampled window of a frame."""

    camera: Pinhole
    depth: np.ndarray
    """(h, w) float32 metres; NaN where there is no measurement."""
    image: np.ndarray
    """(h, w, 3) uint8 BGR."""

    def compute_points(self) -> np.ndarray:
        """Return the (h, w, 3) points in the camera frame."""
        rows, columns = np.indices(self.depth.shape, np.float32)
        fx, fy, cx, cy = self.camera
        return np.dstack([(columns - cx) / fx * self.depth, (rows - cy) / fy * self.depth, self.depth])

    def find_leaves(self) -> np.ndarray:
        """Return (h, w) bool: whether each pixel has the colour of foliage."""
        blue, green, red = cv2.split(self.image.astype(np.float32))
        return (green - red > MIN_LEAF_GREENNESS * (blue + green + red + 30)) & (green > 0.9 * blue)


def compute_depth_patch(
    frame: Frame, window: tuple[int, int, int, int], focus_depth: float, pixel_size: float
) -> DepthPatch:
    """Return the depth in `window` (left, top, right, bottom), which must be a non-empty part of the image.

    At `focus_depth` a pixel of the patch is at most `pixel_size` metres wide, if the image is that fine.
    """
    (left, top, right, bottom), (fx, fy, cx, cy) = window, frame.camera
    if isinstance(frame.ranging, DepthView):
        step = max(1, int(pixel_size * fx / focus_depth))
        pixels = np.s_[top:bottom:step, left:right:step]
        depth = frame.ranging.image[pixels].astype(np.float32) * np.float32(frame.ranging.metres_per_unit)
        depth[~(np.isfinite(depth) & (depth > 0))] = np.nan
        return DepthPatch(
            Pinhole(fx / step, fy / step, (cx - left) / step, (cy - top) / step), depth, frame.image[pixels]
        )
    scale = min(1.0, MAX_FOCUS_DISPARITY_PX * focus_depth / (fx * frame.ranging.baseline))
    return _match_window(frame, frame.ranging, window, scale)


def _match_window(
    frame: Frame, view: RightView, window: tuple[int, int, int, int], scale: float
) -> DepthPatch:
    """Match `window` with semi-global matching, after scaling both images by `scale`."""
    (left, top, right, bottom), (fx, fy, cx, cy) = window, frame.camera
    # The matcher returns nothing for its first DISPARITY_COUNT columns.
    size = (
        DISPARITY_COUNT + max(BLOCK_SIZE_PX, int((right - left) * scale)),
        max(BLOCK_SIZE_PX, int((bottom - top) * scale)),
    )
    origin = np.array([left - DISPARITY_COUNT / scale, top])
    corners = origin + np.array([(0, 0), (size[0], 0), (0, size[1])]) / scale
    x, y = frame.camera.back_project(corners)[:, :2].T
    right_corners = (
        corners + np.column_stack(view.misalignment.compute_offsets(x, y)) * (fx, fy) + (view.cx - cx, 0)
    )

    def resample(image: np.ndarray, points: np.ndarray) -> np.ndarray:
        transform = np.column_stack(
            [(points[1] - points[0]) / size[0], (points[2] - points[0]) / size[1], points[0]]
        )
        return cv2.warpAffine(image, transform, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    images = resample(frame.image, corners), resample(view.image, right_corners)
    left_grey, right_grey = (
        cv2.cvtColor(each, cv2.COLOR_BGR2GRAY) if each.ndim == 3 else each for each in images
    )
    matcher = cv2.StereoSGBM.create(
        numDisparities=DISPARITY_COUNT,
        blockSize=BLOCK_SIZE_PX,
        P1=8 * BLOCK_SIZE_PX**2,
        P2=32 * BLOCK_SIZE_PX**2,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=5,
        speckleWindowSize=30,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    disparity = matcher.compute(left_grey, right_grey)[:, DISPARITY_COUNT:].astype(np.float32) / 16
    disparity[disparity < 0] = np.nan
    depth = np.float32(fx * scale * view.baseline) / np.maximum(disparity, np.float32(0.1))
    camera = Pinhole(fx * scale, fy * scale, (cx - left) * scale, (cy - top) * scale)
    return DepthPatch(camera, depth, images[0][:, DISPARITY_COUNT:])
