"""Names a camera fault from the reasons why its detections get no pose."""

from collections import Counter, deque
from typing import NamedTuple, Protocol

import numpy as np

from fruit_perception.camera.frame import Frame, RightView
from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import Detection
from fruit_perception.fruit import Fruit
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.settings import LocateSettings

MIN_FRAME_DETECTIONS = 5
MAX_FRAME_FRACTION = 0.8
"""With more of one frame's detections rejected, the few poses that remain are likely wrong.
Clean orchard frames reach 0.21."""
WINDOW_NS = 3_000_000_000
MIN_WINDOW_SPAN_NS = 1_000_000_000
MIN_WINDOW_DETECTIONS = 30
MAX_WINDOW_FRACTION = 0.2
"""A clean stereo bag reaches 0.05, and one with a defocused right lens 0.24."""
MAX_DEPTH_HOLE_FRACTION = 0.6
"""A depth sensor in a real orchard had no depth on 0.23 to 0.42 of the detections, by method."""

MIN_DEGRADED_FRACTION = 0.8
"""Of the frames. A valid camera with a flash at night reads as blurred in 0.4 of them."""

_CAMERA_REASONS = (
    Rejection.NO_DEPTH,
    Rejection.TOO_SMALL,
    Rejection.TOO_LARGE,
    Rejection.LENS_CONTAMINATION,
    Rejection.BLUR,
    Rejection.COMPRESSION,
)
_RANGE_REASONS = Rejection.TOO_NEAR, Rejection.TOO_FAR
_SCALE_CAUSES = {
    True: "the baseline (P[3] of the right camera) is wrong: calibrate with the true square size",
    False: "the depth unit is wrong: set depth_unit, such as 0.0001 for tenths of a millimetre",
}
_NO_DEPTH_CAUSES = {
    True: "a lens is dirty or out of focus, the images are not synchronized, or the baseline (P[3] of the "
    "right camera) is wrong: check both images and the stereo calibration",
    False: "the depth image has holes or noise on the fruit: check the sensor's range, sunlight and lens",
}


class LocatedResult(Protocol):
    """The part of `result.Result` that the check reads."""

    @property
    def detections(self) -> list[Detection]: ...

    @property
    def outcomes(self) -> list[Fruit | Rejection]: ...

    @property
    def candidate_rejections(self) -> Counter[Rejection]: ...


class RejectionStatus(NamedTuple):
    """The cause and the fix, empty if there is none; and whether the frame's poses must be withheld."""

    message: str = ""
    is_fault: bool = False


class RejectionCheck:
    """Checks one camera. Occlusion, doubtful detections and fruit out of range do not count."""

    def __init__(self, crop: Crop, settings: LocateSettings) -> None:
        self._min_angular_radius = crop.diameter[1] / 2 / settings.max_range
        """A smaller detection may have no depth only because it is out of range."""
        self._window: deque[tuple[int, int, Counter[Rejection]]] = deque()
        """The stamp, the number of detections that count, and the rejections of each recent frame."""
        self._window_count, self._window_rejections = 0, Counter[Rejection]()
        self._degradations: deque[Rejection | None] = deque(maxlen=MIN_WINDOW_DETECTIONS // 2)

    def check_result(
        self, frame: Frame, result: LocatedResult, degradation: Rejection | None = None
    ) -> RejectionStatus:
        """Take in the located `result` of `frame`, and the locator's `degradation`. Frames come in order."""
        self._degradations.append(degradation)
        rejections = Counter(
            {key: value for key, value in result.candidate_rejections.items() if key in _CAMERA_REASONS}
        )
        min_radius_px = frame.camera.fx * self._min_angular_radius
        count = sum(value for key, value in result.candidate_rejections.items() if key in _RANGE_REASONS)
        for detection, outcome in zip(result.detections, result.outcomes, strict=True):
            if isinstance(outcome, Fruit) or outcome in _RANGE_REASONS:
                count += 1
            elif outcome in _CAMERA_REASONS:
                rejections[outcome] += bool(detection.ellipse[2] >= min_radius_px)
        is_stereo, window = isinstance(frame.ranging, RightView), self._window
        count += rejections.total()
        while window and not 0 <= frame.stamp_ns - window[0][0] < WINDOW_NS:
            _, old_count, old_rejections = window.popleft()
            self._window_count -= old_count
            self._window_rejections.subtract(old_rejections)
        window.append((frame.stamp_ns, count, rejections))
        self._window_count += count
        self._window_rejections.update(rejections)
        # Holes in a depth image say nothing about the depth beside them.
        hole_count = 0 if is_stereo else rejections[Rejection.NO_DEPTH]
        if rejections.total() - hole_count >= max(
            MIN_FRAME_DETECTIONS, MAX_FRAME_FRACTION * (count - hole_count)
        ):
            suspect = rejections - Counter({Rejection.NO_DEPTH: hole_count})
            return RejectionStatus(_describe_cause(suspect.most_common(1)[0][0], is_stereo, "most"), True)
        count = self._window_count
        if frame.stamp_ns - window[0][0] >= MIN_WINDOW_SPAN_NS and count >= MIN_WINDOW_DETECTIONS:
            for reason in _CAMERA_REASONS:
                is_hole = reason is Rejection.NO_DEPTH and not is_stereo
                max_fraction = MAX_DEPTH_HOLE_FRACTION if is_hole else MAX_WINDOW_FRACTION
                if self._window_rejections[reason] > max_fraction * count:
                    return RejectionStatus(
                        _describe_cause(reason, is_stereo, f"over {max_fraction:.0%} of the")
                    )
            if degradation and self._degradations.count(degradation) > MIN_DEGRADED_FRACTION * len(
                self._degradations
            ):
                return RejectionStatus(f"fruit may be missed ({degradation.description})")
        if is_grey_image(frame.image):
            return RejectionStatus(
                "the colour image is grey, so most fruit are missed: select a colour topic"
            )
        return RejectionStatus()


def is_grey_image(image: np.ndarray) -> bool:
    """Return whether the (H, W, 3) `image` has equal channels on a grid of pixels, and is not blank."""
    grid = image[:: 1 + len(image) // 16, :: 1 + image.shape[1] // 16]
    # A colour image fails in its first row.
    is_grey = all(
        max(abs(red - green), abs(blue - green)) <= 2 for row in grid for blue, green, red in row.tolist()
    )
    return is_grey and bool(np.ptp(grid[..., 1]) > 50)


def _describe_cause(reason: Rejection, is_stereo: bool, extent: str) -> str:
    """The text has no counts, so that it stays the same while the fault lasts."""
    if reason in (Rejection.LENS_CONTAMINATION, Rejection.BLUR, Rejection.COMPRESSION):
        return f"{extent} detections get no pose ({reason.description})"
    cause = _NO_DEPTH_CAUSES[is_stereo]
    if reason is not Rejection.NO_DEPTH:
        cause = f"either the crop's diameter does not fit these fruit, or {_SCALE_CAUSES[is_stereo]}"
    return f"{extent} detections get no pose ({reason.description}): {cause}"
