"""Matches corners across a whole stereo pair, to check its rectification."""

import cv2
import numpy as np

COARSE_WIDTH_PX = 320
MAX_CORNERS = 96
"""In dense foliage only a quarter of them match correctly."""
TEMPLATE_RADIUS_PX = 5
TEMPLATE_SIZE_PX = 2 * TEMPLATE_RADIUS_PX + 1
MIN_CORRELATION = 0.75
MIN_MATCHES = 10
MAX_AFFINE_DEVIATION = 0.08
"""Roll in radians, or scale change, between the views. More indicates a consensus of false matches."""


def _to_equalized_grey(image: np.ndarray) -> np.ndarray:
    """Convert to grey and equalize the histogram, which removes differences in exposure and gamma."""
    return cv2.equalizeHist(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image)


def _match_templates(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return (N, 2, 2) left and right pixels, matched at low resolution with no epipolar constraint."""
    scale = max(1, round(left.shape[1] / COARSE_WIDTH_PX))
    left, right = (
        cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        for image in (left, right)
    )
    interior = left[TEMPLATE_RADIUS_PX:-TEMPLATE_RADIUS_PX, TEMPLATE_RADIUS_PX:-TEMPLATE_RADIUS_PX]
    corners = cv2.goodFeaturesToTrack(interior, MAX_CORNERS, 0.02, left.shape[1] / 24)
    max_row_offset = len(left) // 10
    matches = []
    for x, y in () if corners is None else corners[:, 0].astype(int):
        top = max(0, y - max_row_offset)
        search_region = right[top : y + max_row_offset + TEMPLATE_SIZE_PX]
        template = left[y : y + TEMPLATE_SIZE_PX, x : x + TEMPLATE_SIZE_PX]
        correlations = cv2.matchTemplate(search_region, template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (column, row) = cv2.minMaxLoc(correlations)
        if correlation > MIN_CORRELATION:
            matches.append(((x, y), (column, top + row)))
    return ((np.reshape(matches, (-1, 2, 2)) + TEMPLATE_RADIUS_PX + 0.5) * scale - 0.5).astype(np.float32)


def match_corners(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match corners of two BGR or grey images by template matching, Lucas-Kanade refinement and RANSAC.

    Returns the (N, 2) pixels in `left` and in `right`. N is 0 if there are fewer than MIN_MATCHES inliers.
    """
    empty = np.empty((0, 2), np.float32)
    if left.shape[:2] != right.shape[:2] or min(left.shape[:2]) < max(64, left.shape[1] / 8):
        return empty, empty
    left, right = _to_equalized_grey(left), _to_equalized_grey(right)
    left_points, initial_guess = _match_templates(left, right).transpose(1, 0, 2).copy()
    if len(left_points) < MIN_MATCHES:
        return empty, empty
    flags = cv2.OPTFLOW_USE_INITIAL_FLOW
    right_points, _, _ = cv2.calcOpticalFlowPyrLK(
        left, right, left_points, initial_guess, winSize=(11, 11), maxLevel=0, flags=flags
    )
    # Foliage is repetitive, so many matches are false. The rows of the true ones fit one affine transform.
    without_disparity = np.column_stack([left_points[:, 0], right_points[:, 1]])
    affine, inliers = cv2.estimateAffine2D(left_points, without_disparity, ransacReprojThreshold=0.5)
    is_inlier = inliers.ravel() == 1
    if is_inlier.sum() < MIN_MATCHES or np.abs(affine[1, :2] - (0, 1)).max() > MAX_AFFINE_DEVIATION:
        return empty, empty
    return left_points[is_inlier], right_points[is_inlier]
