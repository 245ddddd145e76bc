"""The signs of error in the stereo matches of one frame."""

import numpy as np

from fruit_perception.locate.matching.match import Matches
from fruit_perception.locate.uncertainty import compute_frame_median
from fruit_perception.util.compiled import kernel

MAX_LOCAL_BLUR_RATIO = 0.8
"""A `Matches.blur_ratio` this far from the frame's median means a droplet or dirt on one lens, which also
displaces the match. 1% of clean simulated fruit exceed it."""
SUSPECT_BLUR_RATIO, SUSPECT_GAIN_ERROR = 0.5, 0.04
"""A smaller blur ratio means the same if the contrast differs too. 1% of clean simulated fruit show both."""
MAX_FRAME_BLUR_RATIO, MAX_FRAME_BLOCKINESS = 0.5, 0.15
"""Clean frames have a blockiness of 0.06, and JPEG quality 10 gives 0.2 to 0.3.
Above these medians, defocus in one camera or compression scatters the blur ratios too widely for that."""
JPEG_BLOCK_PX = 8
MAX_STEP = 8.0
"""In grey levels. Steps are clipped to this, so that real edges do not dominate the blockiness."""


@kernel
def _measure_blockiness(image: np.ndarray, left: int, top: int, width: int, height: int) -> float:
    """Return from 0 to 1 how much a box's horizontal steps between JPEG blocks exceed those within."""
    between = within = 1.0
    start, stop = (left // JPEG_BLOCK_PX + 1) * JPEG_BLOCK_PX, min(left + width, image.shape[1] - 4)
    for y in range(top, top + height, 1 + height // 16):
        for x in range(start, stop, JPEG_BLOCK_PX * (1 + width // 128)):
            between += min(abs(float(image[y, x, 1]) - image[y, x - 1, 1]), MAX_STEP)
            within += min(abs(float(image[y, x + 4, 1]) - image[y, x + 3, 1]), MAX_STEP)
    return max(0.0, (between - within) / (between + within))


@kernel
def compute_match_cues(
    matches: Matches, boxes: np.ndarray, image: np.ndarray, row_residuals: np.ndarray, disparities: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return (N, 7) cues to the disparity error in pixels, `is_contaminated`, and the frame's blockiness.

    `boxes` are the `Patches.boxes` in the left BGR `image`. `row_residuals` is (N,) pixels: the row offsets
    that the known misalignment does not explain. `disparities` is NaN for an invalid match. The cues:
    0: the standard error, reduced for a distinct match. It grows with noise, blur and a lack of texture.
    1: the disagreement between the parts of the fruit, as from an occluder or a highlight.
    2: the row residual relative to the frame's. What displaces a match vertically does so horizontally too.
    3: the frame's median of that.
    4: the contrast difference between the views.
    5: the squared blockiness. Both images have the same JPEG block grid, which attracts the match.
    6: the standard error times the frame's median blockiness.
    """
    count = len(boxes)
    blockiness, rows, blur_ratios = np.empty(count), np.empty(count), np.empty(count)
    for n in range(count):
        blockiness[n] = _measure_blockiness(image, boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3])
        rows[n] = row_residuals[n] if np.isfinite(disparities[n]) else np.nan
        blur_ratios[n] = matches.blur_ratio[n] if np.isfinite(disparities[n]) else np.nan
    frame_row, frame_blur_ratio = compute_frame_median(rows, 0.0), compute_frame_median(blur_ratios, np.nan)
    for n in range(count):
        rows[n] = abs(rows[n] - frame_row)
    row_scatter, frame_blockiness = compute_frame_median(rows, 0.0), compute_frame_median(blockiness, np.nan)
    is_blur_comparable = (
        abs(frame_blur_ratio) < MAX_FRAME_BLUR_RATIO and frame_blockiness < MAX_FRAME_BLOCKINESS
    )
    cues, is_contaminated = np.empty((count, 7)), np.zeros(count, np.bool_)
    for n in range(count):
        cues[n, 0], cues[n, 1] = matches.sigma[n] * matches.cost_ratio[n], matches.jackknife_sigma[n]
        cues[n, 2], cues[n, 3], cues[n, 4] = rows[n], row_scatter, matches.gain_error[n] * matches.scale[n]
        cues[n, 5] = blockiness[n] ** 2
        cues[n, 6] = matches.sigma[n] * (blockiness[n] if np.isnan(frame_blockiness) else frame_blockiness)
        max_ratio = SUSPECT_BLUR_RATIO if matches.gain_error[n] > SUSPECT_GAIN_ERROR else MAX_LOCAL_BLUR_RATIO
        is_contaminated[n] = is_blur_comparable and abs(blur_ratios[n] - frame_blur_ratio) > max_ratio
    return cues, is_contaminated, frame_blockiness
