"""Segments a fruit's visible pixels, from the patches that voted for it."""

import cv2
import numpy as np

from fruit_perception.detectors.common.cleanup import clean_mask, fill_contours, find_contours
from fruit_perception.detectors.contract import Detection
from fruit_perception.detectors.hough_forest.long_axis import create_hull_detection
from fruit_perception.detectors.hough_forest.pyramid import LOGIT_SCALE, LOGIT_ZERO, MAX_OFFSET, PyramidLevel

PIXELS_PER_CELL = 4
"""The resolution at which a mask is computed: a fruit is then about 40 px across."""
MARGIN_CELLS = 4
"""How far a mask may extend beyond its voters."""
BIN_COUNT = 32


def _compute_colour_log_ratio(colours: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return each pixel's (h, w) colour log-likelihood ratio, of the bool mask `inside` to `outside`."""
    log_ratio, ranges = np.zeros(inside.shape, np.float32), [0, 256, 0, 256]
    # Two histograms of two channels each: a small fruit has too few pixels to fill one of four.
    for channels in ([1, 2], [0, 3]):
        counts = (
            cv2.calcHist([colours], channels, m.view(np.uint8), [BIN_COUNT] * 2, ranges)
            for m in (inside, outside)
        )
        fruit, background = (
            cv2.GaussianBlur(count / (count.sum() + 1), (3, 3), 0.6) + 5e-4 for count in counts
        )
        log_ratio += cv2.calcBackProject(
            [colours], channels, LOGIT_ZERO + LOGIT_SCALE * np.log(fruit / background), ranges, 1
        )
    return (log_ratio / 2 - LOGIT_ZERO) / LOGIT_SCALE


def segment_fruit(
    colours: np.ndarray,
    level: PyramidLevel,
    voters: np.ndarray,
    other_voters: np.ndarray,
    occupied: np.ndarray,
    score: float,
) -> Detection | None:
    """Refine the cells that voted for a fruit into its mask, by local colour histograms.

    `colours` is the whole image's `compute_pixel_channels`. `voters` and `other_voters` are the (n, 2) atlas
    cells of this centre and of others. `occupied` is (H, W) uint8, 1 on the fruit that are already segmented.
    The result is None if those cover most of the voters, or if the mask is empty.
    """
    voters, other_voters = voters - (MAX_OFFSET, level.top), other_voters - (MAX_OFFSET, level.top)
    first = np.maximum(voters.min(axis=0) - MARGIN_CELLS, 0)
    last = np.minimum(voters.max(axis=0) + MARGIN_CELLS + 1, (level.columns, level.rows))
    (left, top), (right, bottom) = np.rint(np.multiply([first, last], level.cell_size)).astype(int).tolist()
    window = slice(top, bottom), slice(left, right)
    size = tuple((last - first) * PIXELS_PER_CELL)

    def select_in_window(cells: np.ndarray) -> np.ndarray:
        return cells[((cells >= first) & (cells < last)).all(axis=1)]

    def render_density(cells: np.ndarray, sigma: float) -> np.ndarray:
        x, y = (cells - first).T
        coarse = np.zeros((last - first)[::-1], np.float32)
        coarse[y, x] = 2  # every second cell votes
        return cv2.resize(cv2.GaussianBlur(coarse, (0, 0), sigma), size)

    support = render_density(voters, 0.8)
    is_free = cv2.resize(occupied[window], size, interpolation=cv2.INTER_NEAREST) == 0
    if support[is_free].sum() < 0.5 * support.sum():
        return None
    if len(other_voters := select_in_window(other_voters)):
        is_free &= support >= render_density(other_voters, 0.8) - 0.01
    patch = cv2.resize(colours[window], size)
    colour_logits = (patch[..., 3].astype(np.float32) - LOGIT_ZERO) / LOGIT_SCALE
    log_ratio = _compute_colour_log_ratio(
        patch,
        (support > 0.8) & (colour_logits > 0) & is_free,
        (support < 0.2) & (colour_logits < 2) & is_free,
    )
    # Tuned on composited clusters, simulated frames and training photos; IoU is flat around these weights.
    log_proximity = np.log(render_density(voters, 2.0) + 1e-3)
    logits = log_ratio + 0.4 * colour_logits + 1.5 * support + 0.9 * log_proximity + 0.3
    logits = cv2.GaussianBlur(np.where(is_free, logits, np.float32(-3)), (0, 0), 0.8)
    contours = [
        border
        for border in find_contours(clean_mask(logits > 0, PIXELS_PER_CELL), 3 * PIXELS_PER_CELL**2)
        if support[fill_contours([border], logits.shape) > 0].mean() > 0.5
    ]
    kept = cv2.dilate(fill_contours(contours, logits.shape), np.ones((3, 3), np.uint8)) > 0
    fine = cv2.resize(np.where(kept, logits, np.float32(-3)), (right - left, bottom - top))
    return create_hull_detection((fine > 0) & (occupied[window] == 0), left, top, score)
