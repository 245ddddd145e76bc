"""Detects from the images when a stereo pair no longer matches its calibration, and realigns its rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fruit_perception.camera.frame import ALIGNED, Frame, Misalignment, RightView
from fruit_perception.locate.corners import match_corners
from fruit_perception.locate.row_offsets import RowOffsetEstimator
from fruit_perception.util.described_enum import DescribedEnum

MIN_FRUIT_MATCHES = 3
"""Needed to decide from the fruit alone, when the rest of the scene has no corners."""
RECHECK_PERIOD_NS = 1_000_000_000
MAX_CORRECTED_ROTATION_RAD = np.radians(0.5)
"""Of pitch and roll. After a larger rotation the yaw may exceed the disparity search range."""


class RowMatches(NamedTuple):
    """The M valid matches among the `patch_count` patches of a frame."""

    offsets: np.ndarray
    """(M, 3): x and y in the right image, and the row offset, all divided by the focal length."""
    errors_px: np.ndarray
    """(M,) how far each row offset is from what the misalignment explains."""
    patch_count: int


NO_MATCHES = RowMatches(np.empty((0, 3)), np.empty(0), 0)


class RectificationFault(DescribedEnum):
    """Why a stereo pair is unusable. Each `description` is a template for `RectificationStatus.message`."""

    IDENTICAL_IMAGES = (
        "identical_images",
        "the left and right images are identical: remap right/image to the right camera's topic",
    )
    SWAPPED_IMAGES = (
        "swapped_images",
        "the left and right images are swapped: if the rig is mounted upside down and each sensor rotates "
        "its own image, turn that rotation off; otherwise exchange the topics of image and right/image",
    )
    MISALIGNED_ROWS = (
        "misaligned_rows",
        "the rows of the left and right images are {row_error_px:.1f} px out of line: the rig is out of "
        "calibration, or the images are not rectified; calibrate the stereo pair again",
    )


@dataclass(frozen=True)
class RectificationStatus:
    """The result of a rectification check. `fault` is None if the pair is valid."""

    fault: RectificationFault | None = None
    row_error_px: float = 0.0
    correction: Misalignment | None = None
    """A small rotation of the right camera that explains misaligned rows."""

    @property
    def message(self) -> str:
        """The cause and the fix; empty if the pair is valid."""
        return self.fault.description.format(row_error_px=self.row_error_px) if self.fault else ""


def compute_row_tolerance_px(frame: Frame) -> float:
    """Return the row error that a valid calibration may leave: 0.6 px at VGA, more at higher resolution."""
    return max(0.6, frame.camera.fx / 1300)


def measure_rectification(
    frame: Frame, right: RightView, are_rows_verified: bool = False
) -> RectificationStatus | None:
    """Check the pair `frame.image`, `right.image` by matching corners. Return None if too few match.

    `are_rows_verified` skips the row check. Fruit matches are more reliable for it than corners, which can
    reach a false consensus close to foliage.
    """
    left_points, right_points = match_corners(frame.image, right.image)
    if not len(left_points):
        return None
    dx, dy = (left_points - right_points).T
    if np.mean(np.hypot(dx, dy) < 0.05) > 0.9:
        return RectificationStatus(RectificationFault.IDENTICAL_IMAGES)
    if np.mean(dx - (frame.camera.cx - right.cx) < -1) > 0.7:
        return RectificationStatus(RectificationFault.SWAPPED_IMAGES)
    if are_rows_verified:
        return RectificationStatus()
    fx, fy, _, cy = frame.camera
    return _check_rows(frame, right, np.column_stack([(right_points - (right.cx, cy)) / (fx, fy), -dy / fy]))


def _check_rows(frame: Frame, right: RightView, offsets: np.ndarray) -> RectificationStatus:
    """Compare `RowMatches.offsets` with the misalignment of `right`. If they differ, refit it."""
    x, y, offset = offsets.T

    def compute_error_px(misalignment: Misalignment) -> float:
        return float(frame.camera.fy * np.median(np.abs(offset - misalignment.compute_offsets(x, y)[1])))

    tolerance_px = compute_row_tolerance_px(frame)
    if compute_error_px(right.misalignment) <= tolerance_px:
        return RectificationStatus()
    roll, pitch = np.polyfit(x, offset, 1) if np.ptp(x) > 0.1 else (0.0, np.median(offset))
    correction = right.misalignment._replace(pitch=float(pitch), roll=float(roll))
    is_small = max(abs(pitch), abs(roll)) <= MAX_CORRECTED_ROTATION_RAD
    is_explained = is_small and compute_error_px(correction) <= tolerance_px / 2
    return RectificationStatus(
        RectificationFault.MISALIGNED_ROWS, compute_error_px(ALIGNED), correction if is_explained else None
    )


def _detect_match_anomalies(frame: Frame, matches: RowMatches) -> tuple[bool, bool]:
    """Return whether the median row error is too large, and whether most patches have no match."""
    errors = np.sort(matches.errors_px)
    is_misaligned = len(errors) > 0 and errors[len(errors) // 2] > compute_row_tolerance_px(frame)
    return bool(is_misaligned), 2 * len(errors) < matches.patch_count


class RectificationMonitor:
    """Monitors the row errors of the fruit matches, and runs the corner check when they are abnormal."""

    def __init__(self) -> None:
        self.status = RectificationStatus()
        self.misalignment = ALIGNED
        """The correction that is in force."""
        self.row_offsets = RowOffsetEstimator()
        self._last_check_ns: int | None = None
        self._checked_anomalies = (False, False)

    def apply_correction(self, right: RightView) -> RightView:
        """Return `right` with the misalignment that is in force."""
        return (
            right
            if right.misalignment == self.misalignment
            else replace(right, misalignment=self.misalignment)
        )

    def update_status(self, frame: Frame, right: RightView, matches: RowMatches) -> None:
        """Update `status` from the fruit `matches` of a frame, which were made with `right`."""
        symptoms, match_count = _detect_match_anomalies(frame, matches), len(matches.offsets)
        if self._is_check_due(frame.stamp_ns, symptoms):
            self._last_check_ns, self._checked_anomalies = frame.stamp_ns, symptoms
            status = measure_rectification(
                frame, right, are_rows_verified=match_count > 0 and not any(symptoms)
            )
            if status is None and match_count >= MIN_FRUIT_MATCHES:
                status = _check_rows(frame, right, matches.offsets) if symptoms[0] else RectificationStatus()
            elif status is None and match_count and not any(symptoms):
                status = RectificationStatus()
            self.status = status or self.status
        if match_count and not self.status.fault:
            self.row_offsets.add_matches(frame.stamp_ns, matches.offsets)

    def confirm_correction(self, frame: Frame, matches: RowMatches) -> None:
        """Adopt `status.correction` and clear the fault, if the `matches` made with it have no symptom."""
        correction = self.status.correction
        if correction is None or any(_detect_match_anomalies(frame, matches)):
            return
        self.status, self.misalignment = RectificationStatus(), correction
        self.row_offsets.restart(correction)
        self.row_offsets.add_matches(frame.stamp_ns, matches.offsets)

    def _is_check_due(self, stamp_ns: int, symptoms: tuple[bool, bool]) -> bool:
        """Rate-limit the corner check for unchanged symptoms, since it costs as much as several frames."""
        if self.status.fault or self._last_check_ns is None:
            return True
        if abs(stamp_ns - self._last_check_ns) >= RECHECK_PERIOD_NS:
            return any(symptoms)
        return any(now and not before for now, before in zip(symptoms, self._checked_anomalies, strict=True))
