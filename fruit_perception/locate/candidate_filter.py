"""Rejects candidates from a few depth samples, before a detector segments them."""

from collections import Counter

import numpy as np

from fruit_perception.camera.frame import DepthView, Frame
from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import SearchBounds
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.util.compiled import kernel, to_read_only

RANGE_FACTOR, MIN_SIZE_FACTOR, MAX_SIZE_FACTOR = 1.1, 1.3, 1.6
"""Factors by which a candidate may exceed the limits, since its circle is only an estimate."""
SCAN_SAMPLES_PER_SIDE = 160
"""The smallest detectable fruit spans about three samples."""
BOUNDS_MARGIN_FRACTION = 0.015
"""Of the image's longer side, since only a part of a fruit may have depth."""
SAMPLES_PER_SIDE = 7
MIN_PLAUSIBLE_SAMPLES = 3
"""Of about 40. A fruit that gets a pose is at least 20% visible."""
_REASONS = (
    Rejection.NO_DEPTH,
    Rejection.TOO_NEAR,
    Rejection.TOO_FAR,
    Rejection.TOO_SMALL,
    Rejection.TOO_LARGE,
)


class DepthCandidateFilter:
    """The candidate filter for one frame. A stereo frame has no depth yet, so all its candidates pass."""

    def __init__(self, frame: Frame, crop: Crop, settings: LocateSettings) -> None:
        self._depth = frame.ranging if isinstance(frame.ranging, DepthView) else None
        self._focal_length_px = float(frame.camera.fx)
        # The sensor measures the surface, which is up to one radius nearer than the centre.
        min_depth = max(settings.min_range / RANGE_FACTOR - crop.diameter[1] / 2, 1e-3)
        self._depth_range = min_depth, settings.max_range * RANGE_FACTOR
        self._size_range = (
            crop.diameter[0] / MIN_SIZE_FACTOR,
            (crop.length or crop.diameter)[1] * MAX_SIZE_FACTOR,
        )
        self.rejections: Counter[Rejection] = Counter()
        """The number of likely fruit that were rejected, by reason."""

    def compute_bounds(self) -> SearchBounds:
        """Return the bounding box of the in-range depths, and the maximum fruit radius at their minimum.

        With no depth in range nothing is excluded, so that fruit are detected and their rejections counted.
        """
        if self._depth is None:
            return SearchBounds()
        left, top, right, bottom, min_depth = _scan_depth(
            to_read_only(self._depth.image), float(self._depth.metres_per_unit), self._depth_range
        )
        if min_depth == np.inf:
            return SearchBounds()
        margin = BOUNDS_MARGIN_FRACTION * max(self._depth.image.shape)
        max_radius = self._focal_length_px * self._size_range[1] / 2 / min_depth
        return SearchBounds(left - margin, top - margin, right + margin, bottom + margin, max_radius)

    def filter_candidates(self, circles: np.ndarray, is_likely: np.ndarray) -> np.ndarray:
        """Return (n,) bool: whether each of (n, 3) `circles` (x, y, radius in pixels) could get a pose.

        Rejected circles are counted in `rejections` where (n,) `is_likely` is true.
        """
        if self._depth is None:
            return np.ones(len(circles), bool)
        image, metres_per_unit = to_read_only(self._depth.image), float(self._depth.metres_per_unit)
        reasons = _classify_candidates(
            image, metres_per_unit, circles, self._focal_length_px, self._depth_range, self._size_range
        )
        self.rejections.update(_REASONS[index] for index in reasons[is_likely & (reasons >= 0)].tolist())
        return reasons < 0


@kernel
def _scan_depth(
    image: np.ndarray, metres_per_unit: float, depth_range: tuple[float, float]
) -> tuple[int, int, int, int, float]:
    """Return the left, top, right and bottom of the grid samples within `depth_range`, and their minimum."""
    (top, left), right, bottom, min_depth = image.shape, 0, 0, np.inf
    # The stride is odd, since upsampled depth may fill only every other row.
    stride = (max(image.shape) // SCAN_SAMPLES_PER_SIDE) | 1
    for y in range(0, image.shape[0], stride):
        for x in range(0, image.shape[1], stride):
            depth = image[y, x] * metres_per_unit
            if depth_range[0] <= depth <= depth_range[1]:
                left, top, right, bottom = min(left, x), min(top, y), max(right, x), y
                min_depth = min(min_depth, depth)
    return left, top, right, bottom, min_depth


@kernel
def _classify_candidates(
    image: np.ndarray,
    metres_per_unit: float,
    circles: np.ndarray,
    focal_length_px: float,
    depth_range: tuple[float, float],
    size_range: tuple[float, float],
) -> np.ndarray:
    """Return -1 for each plausible circle, or else the index in _REASONS that most of its samples give."""
    reasons = np.full(len(circles), -1)
    for index in range(len(circles)):
        radius, votes, plausible_count = circles[index, 2], np.zeros(5, np.int64), 0
        stride = 1.7 * radius / (SAMPLES_PER_SIDE - 1)
        for row in range(SAMPLES_PER_SIDE):
            for column in range(SAMPLES_PER_SIDE):
                dx, dy = stride * (column - SAMPLES_PER_SIDE // 2), stride * (row - SAMPLES_PER_SIDE // 2)
                # Alternating parity, since upsampled depth may fill only every other row and column.
                x = int(circles[index, 0] + dx) // 2 * 2 + row % 2
                y = int(circles[index, 1] + dy) // 2 * 2 + column % 2
                is_in_image = 0 <= y < image.shape[0] and 0 <= x < image.shape[1]
                if dx * dx + dy * dy > 1.1 * radius**2 or not is_in_image:
                    continue
                depth = image[y, x] * metres_per_unit
                if not 0 < depth < np.inf:
                    continue
                size = 2 * radius * depth / focal_length_px
                if not size_range[0] <= size <= size_range[1]:  # first: it shows a wrong depth unit
                    votes[3 if size < size_range[0] else 4] += 1
                elif not depth_range[0] <= depth <= depth_range[1]:
                    votes[1 if depth < depth_range[0] else 2] += 1
                else:
                    plausible_count += 1
        # A circle with few valid samples, all plausible, is left to the locator.
        if plausible_count < MIN_PLAUSIBLE_SAMPLES and (votes.any() or not plausible_count):
            reasons[index] = votes.argmax()
    return reasons
