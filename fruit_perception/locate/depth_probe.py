"""Measures depth where no fruit was detected, to distinguish a removed fruit from an occluded one."""

import numpy as np

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.locate.depth import estimate_depth_from_image
from fruit_perception.locate.patches import pack_planar_patches
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.locate.stereo import estimate_depth_from_stereo

MIN_RADIUS_PX = 2.0


def _create_disc(x: float, y: float, radius: float, height: int, width: int) -> Detection:
    """Return a circular detection, clipped to an image of `height` and `width`."""
    left, right = np.clip((round(x - radius), round(x + radius)), 0, width - 1)
    top, bottom = np.clip((round(y - radius), round(y + radius)), 0, height - 1)
    rows, columns = np.ogrid[top : bottom + 1, left : right + 1]
    mask = (columns - x) ** 2 + (rows - y) ** 2 <= radius**2
    return Detection(mask, int(left), int(top), Ellipse(x, y, radius, radius, 0), 1)


def probe_depth(frame: Frame, pixels: np.ndarray, radii: np.ndarray, settings: LocateSettings) -> np.ndarray:
    """Return the (N,) depths in metres of discs at (N, 2) `pixels` with (N,) `radii`; NaN if unknown."""
    if not len(pixels):
        return np.empty(0)
    discs = [
        _create_disc(x, y, max(radius, MIN_RADIUS_PX), *frame.image.shape[:2])
        for (x, y), radius in zip(pixels, radii, strict=True)
    ]
    patches = pack_planar_patches(discs)
    if isinstance(frame.ranging, RightView):
        depth_bounds = np.tile((settings.min_range, np.inf), (len(pixels), 1))
        estimates, _ = estimate_depth_from_stereo(
            patches, frame, frame.ranging, depth_bounds, is_elongated=False
        )
    else:
        estimates = estimate_depth_from_image(patches, frame.ranging, frame.camera.fx, is_elongated=False)
    return estimates.depth
