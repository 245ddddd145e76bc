"""RejectionCheck names a camera fault from the rejections, and ignores those that the scene causes."""

from collections import Counter
from dataclasses import replace

import pytest
from recordings import PERIOD_NS, simulate_drive

from fruit_perception.consistency.rejection_check import RejectionCheck, RejectionStatus
from fruit_perception.crop import load_crop
from fruit_perception.locate.rejection import Rejection
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.result import Result


def check_frames(depth_source, reason, rejected_count, frame_count):
    """Return the last status for frames with 10 detections, of which the others are beyond max_range."""
    check, frame = RejectionCheck(load_crop("apple"), LocateSettings()), simulate_drive(depth_source)[0].frame
    rejections = Counter({reason: rejected_count}) + Counter({Rejection.TOO_FAR: 10 - rejected_count})
    result = Result(0, "odom", candidate_rejections=rejections)
    return [check.check_result(replace(frame, stamp_ns=n * PERIOD_NS), result) for n in range(frame_count)][
        -1
    ]


@pytest.mark.parametrize(("depth_source", "cause"), [("stereo", "baseline"), ("depth", "depth_unit")])
def test_rejection_check_withholds_first_frame_with_wrong_scale(depth_source, cause):
    status = check_frames(depth_source, Rejection.TOO_LARGE, 9, frame_count=1)
    assert status.is_fault and cause in status.message


def test_rejection_check_warns_only_of_sustained_loss():
    assert check_frames("stereo", Rejection.NO_DEPTH, 3, frame_count=5) == RejectionStatus()
    status = check_frames("stereo", Rejection.NO_DEPTH, 3, frame_count=12)
    assert "out of focus" in status.message and not status.is_fault


@pytest.mark.parametrize(
    ("reason", "count"), [(Rejection.TOO_FAR, 10), (Rejection.OCCLUDED, 10), (Rejection.NO_DEPTH, 4)]
)
def test_rejection_check_ignores_range_occlusion_and_usual_depth_holes(reason, count):
    assert check_frames("depth", reason, count, frame_count=20) == RejectionStatus()


def test_rejection_check_warns_of_grey_image():
    check, frame = RejectionCheck(load_crop("apple"), LocateSettings()), simulate_drive("stereo")[0].frame
    status = check.check_result(replace(frame, image=frame.image[..., [1, 1, 1]]), Result(0, "odom"))
    assert "grey" in status.message and not status.is_fault
