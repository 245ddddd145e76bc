"""The whole pipeline on a rendered stereo drive with one fault."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from benchmarks.camera_faults import classify_errors, iterate_offers
from fruit_perception.config import Settings
from fruit_perception.consistency.faults import ConsistencyFault
from fruit_perception.harvest.picking import Picker, Request
from fruit_perception.harvest.refusal import RefusalReason
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation.paths import along_row
from fruit_perception.simulation.planting import plant
from fruit_perception.simulation.shots import film

ORCHARD = plant("apple", 40, seed=2)


@cache
def render_frames():
    return [shot.frame for shot in film(ORCHARD, along_row(16, 0.25, 10), rate=10)]


def replace_right_image(frame, image):
    return replace(frame, ranging=replace(frame.ranging, image=image))


def rotate_right_camera(frame, degrees):
    intrinsics = frame.camera.matrix
    homography = (
        intrinsics @ Rotation.from_rotvec(np.radians(degrees)).as_matrix() @ np.linalg.inv(intrinsics)
    )
    image = cv2.warpPerspective(
        frame.ranging.image, homography, (640, 480), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    return replace_right_image(frame, image)


def run_pipeline(frames):
    pipeline = Pipeline(Settings(target_frame="odom"))
    return pipeline, [pipeline.process(frame) for frame in frames]


def measure_errors(fruits):
    return cdist([fruit.position for fruit in fruits], ORCHARD.centres()).min(axis=1)


def test_pipeline_gives_no_warning_on_valid_rig():
    _, results = run_pipeline(render_frames())
    assert {(result.withheld, result.warning) for result in results} == {("", "")}


@pytest.mark.parametrize("degrees", [(0, 0.3, 0), (-0.25, -0.2, 0), (0.1, 0.2, 0.3)])
def test_pipeline_corrects_stereo_misalignment(degrees):
    pipeline, results = run_pipeline(rotate_right_camera(frame, degrees) for frame in render_frames())
    assert len(results[-1].fruits) >= 10
    assert np.mean(measure_errors(results[-1].fruits) < 0.02) >= 0.8
    assert "out of calibration" in results[-1].warning
    offers = list(iterate_offers(pipeline, results[-1].stamp_ns))
    accurate_count, wrong_count = classify_errors(offers, ORCHARD.centres())
    assert accurate_count > 0.8 * len(offers) and wrong_count == 0
    assert measure_errors(pipeline.tracker.get_fruits()).max() < 0.05
    estimates, (pitch_px, yaw_px, _) = (
        pipeline.observer.estimate_calibration(),
        render_frames()[0].camera.fx * np.radians(degrees),
    )
    assert estimates["vertical_offset_px"].value == pytest.approx(-pitch_px, abs=0.2)
    assert estimates["disparity_offset_px"].value == pytest.approx(yaw_px, abs=0.3)


@pytest.mark.parametrize(
    ("before_degrees", "after_degrees", "later_indices"),
    [
        (0, 0.3, [12] * 6),
        (0, -0.45, [12] * 6),
        (0, 0.3, range(11, 5, -1)),
        (0.3, 0, range(11, 5, -1)),
    ],
    ids=["knocked at a stop", "knocked the other way", "knocked at a reversal", "restored at a reversal"],
)
def test_pipeline_gives_no_wrong_offer_after_abrupt_yaw(before_degrees, after_degrees, later_indices):
    pipeline, frames = (
        run_pipeline(rotate_right_camera(frame, (0, before_degrees, 0)) for frame in render_frames()[:13])[0],
        render_frames(),
    )
    for step, index in enumerate(later_indices, 13):
        frame = rotate_right_camera(frames[index], (0, after_degrees, 0))
        result = pipeline.process(replace(frame, stamp_ns=frames[0].stamp_ns + step * 100_000_000))
        offers = list(iterate_offers(pipeline, result.stamp_ns))
        assert classify_errors(offers, ORCHARD.centres())[1] == 0
    assert np.median(measure_errors(result.fruits)) < 0.02


def test_pipeline_withholds_poses_after_uncorrectable_yaw():
    frames = render_frames()
    _, results = run_pipeline(
        [*frames[:12], *(rotate_right_camera(each, (0, -0.8, 0)) for each in frames[12:])]
    )
    assert (results[-1].consistency_fault, results[-1].fruits) == (ConsistencyFault.STEREO_YAW, [])


@pytest.mark.parametrize(
    ("freeze", "fault"),
    [
        (
            lambda frame, old: replace(old, stamp_ns=frame.stamp_ns, pose=frame.pose),
            ConsistencyFault.IMAGE_FROZEN,
        ),
        (lambda frame, old: replace(frame, ranging=old.ranging), ConsistencyFault.RANGING_IMAGE_FROZEN),
        (lambda frame, old: replace(frame, pose=old.pose), ConsistencyFault.ODOMETRY_STATIC),
    ],
    ids=["camera", "right camera", "odometry"],
)
def test_pipeline_withholds_poses_and_picks_while_frozen(freeze, fault):
    frames = render_frames()
    pipeline, results = run_pipeline([*frames[:4], *(freeze(frame, frames[3]) for frame in frames[4:9])])
    assert (results[-1].consistency_fault, results[-1].fruits) == (fault, [])
    refusal = Picker(pipeline.tracker).next_fruit(Request(), results[-1].stamp_ns)
    assert (refusal.reason, refusal.message) == (RefusalReason.CAMERA_FAULT, results[-1].withheld)

    results = [pipeline.process(frame) for frame in frames[9:]]
    assert not results[-1].withheld
    assert measure_errors(list(iterate_offers(pipeline, results[-1].stamp_ns))).max() < 0.02


def test_pipeline_gives_poses_but_no_picks_in_moving_target_frame():
    pose = render_frames()[0].pose
    pipeline, results = run_pipeline(
        replace(frame, pose=pose, is_pose_static=True) for frame in render_frames()[:8]
    )
    assert results[-1].fruits and not any(fruit.id for fruit in results[-1].fruits)
    assert "target_frame moves" in results[-1].warning
    assert (
        Picker(pipeline.tracker).next_fruit(Request(), results[-1].stamp_ns).reason
        is RefusalReason.CAMERA_FAULT
    )


@pytest.mark.parametrize("degrees", [0.1, -0.2, 0.3])
def test_pipeline_offers_no_wrong_fruit_when_yaw_changes_while_driving(degrees):
    pipeline, offers = Pipeline(Settings(target_frame="odom", check_obstacles=False)), []
    for index, frame in enumerate(render_frames()):
        pipeline.process(rotate_right_camera(frame, (0, degrees, 0)) if 6 <= index < 12 else frame)
        offers += iterate_offers(pipeline, frame.stamp_ns)
    assert len(offers) > 50
    assert classify_errors(offers, ORCHARD.centres())[1] == 0
