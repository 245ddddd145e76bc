"""Estimates the depth of fruit centres from a rectified stereo pair, and validates the matches."""

import numpy as np

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.locate.matching.cues import MAX_FRAME_BLOCKINESS, compute_match_cues
from fruit_perception.locate.matching.match import Matches, match_patches
from fruit_perception.locate.matching.samples import SHARP_BLUR_VARIANCE
from fruit_perception.locate.patches import DepthEstimates, Patches
from fruit_perception.locate.rectification_monitor import RowMatches, compute_row_tolerance_px
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.uncertainty import STEREO_WEIGHTS, compute_frame_median, compute_sigmas
from fruit_perception.util.compiled import to_read_only

MAX_COST = 0.7
MAX_AMBIGUITY = 1.1
"""A correct match has an ambiguity of about 0.5."""
SEARCH_RANGE_FACTOR = 1.5
"""Multiple of the maximum plausible disparity, so that a nearer object is matched at its true disparity."""
MIN_DISPARITY_SIGMA_PX = 0.06


def estimate_depth_from_stereo(
    patches: Patches, frame: Frame, right: RightView, depth_bounds: np.ndarray, is_elongated: bool
) -> tuple[DepthEstimates, RowMatches]:
    """Triangulate each patch. `depth_bounds` is (N, 2): its minimum and maximum plausible depth in metres.

    Returns the estimates, and the row offsets of the valid matches.
    """
    focal_baseline = frame.camera.fx * right.baseline
    disparity_bounds = focal_baseline / depth_bounds[:, (1, 0, 0)] * (1, 1, SEARCH_RANGE_FACTOR)
    cx_offset = frame.camera.cx - right.cx
    fx, fy, cx, cy = frame.camera
    x, y = (patches.surfaces[:, 0] - cx) / fx, (patches.surfaces[:, 1] - cy) / fy
    is_misaligned = any(right.misalignment)
    expected_row_offsets = fy * right.misalignment.compute_offsets(x, y)[1] if is_misaligned else None
    matches = match_patches(
        patches, frame.image, right.image, disparity_bounds, cx_offset, is_elongated, expected_row_offsets
    )
    right_x = x - matches.disparity / fx
    dx, dy = right.misalignment.compute_offsets(right_x, y) if is_misaligned else (0.0, 0.0)
    is_valid = (matches.cost < MAX_COST) & (matches.compute_ambiguity() < MAX_AMBIGUITY)
    is_valid &= _check_left_right_consistency(patches, matches, is_valid)
    # Large fruit are matched at reduced resolution, so their row offsets are less precise.
    row_residuals = matches.row_offset - fy * dy
    row_errors = np.abs(row_residuals) - patches.radii / 200
    is_aligned = row_errors < 2 * compute_row_tolerance_px(frame)
    disparity = np.where(is_valid & is_aligned, np.maximum(matches.disparity + fx * dx, 1e-3), np.nan)
    depth = focal_baseline / disparity
    cues, is_contaminated, blockiness = compute_match_cues(
        matches, patches.boxes, to_read_only(frame.image), row_residuals, disparity
    )
    metres_per_px = depth / disparity
    cues *= metres_per_px[:, None]
    sigma = compute_sigmas(MIN_DISPARITY_SIGMA_PX * metres_per_px, cues, STEREO_WEIGHTS)
    degradation = None
    if blockiness > MAX_FRAME_BLOCKINESS:
        degradation = Rejection.COMPRESSION
    elif compute_frame_median(matches.blur_variance, 0.0) > SHARP_BLUR_VARIANCE:
        degradation = Rejection.BLUR
    offsets = np.column_stack([right_x, y, matches.row_offset / fy])[is_valid]
    return DepthEstimates(depth, sigma, matches.slope, cues, is_contaminated, degradation), RowMatches(
        offsets, row_errors[is_valid], len(is_valid)
    )


def _check_left_right_consistency(patches: Patches, matches: Matches, is_valid: np.ndarray) -> np.ndarray:
    """Return (N,) bool: false where another patch matches the same right-image position at a lower cost.

    That happens when a fruit is occluded in the right image and a similar fruit lies on the same row.
    """
    right_x, y, radius = patches.surfaces[:, 0] - matches.disparity, patches.surfaces[:, 1], patches.radii
    index, other = np.nonzero(np.abs(y[:, None] - y) < 0.4 * radius)
    has_conflict = (np.abs(right_x[index] - right_x[other]) < 0.4 * radius[index]) & is_valid[other]
    has_conflict &= (matches.cost[other] < matches.cost[index]) & (radius[other] < 1.4 * radius[index])
    is_consistent = np.ones(len(y), bool)
    is_consistent[index[has_conflict]] = False
    return is_consistent
