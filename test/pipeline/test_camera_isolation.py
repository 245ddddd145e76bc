"""A fault of one camera must not clear the map that another camera still confirms."""

from dataclasses import replace

import pytest

from fruit_perception.config import Settings
from fruit_perception.harvest.picking import Offer, Picker, Request
from fruit_perception.pipeline import Pipeline
from fruit_perception.result import WithheldReason
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.rig import Rig

FRUIT_COUNT, FAULT_INDEX = 8, 3


@pytest.fixture(scope="module")
def frames():
    rig = Rig(400, 300, "depth")
    orchard = scenes.in_view(FRUIT_COUNT, rig, seed=3, occluded=0.0, touching=0.0, distance=0.8)
    poses = list(paths.along_row(9, speed=0.2, rate=10))
    return [shot.frame for shot in shots.film(orchard, poses[:1] * FAULT_INDEX + poses, rig, rate=10)]


def run_cameras(mast_frames, wrist_frames):
    """Return the pipeline, the ids before the fault, and the last result of the mast camera."""
    pipeline = Pipeline(Settings(cameras=["mast", "wrist"], depth_source="depth", target_frame="odom"))
    for index, (mast_frame, wrist_frame) in enumerate(zip(mast_frames, wrist_frames, strict=True)):
        result = pipeline.process(mast_frame, camera_name="mast")
        pipeline.process(wrist_frame, camera_name="wrist")
        if index == FAULT_INDEX - 1:
            ids = get_ids(pipeline)
    assert len(ids) >= FRUIT_COUNT - 2
    return pipeline, ids, result


def get_ids(pipeline):
    return {fruit.id for fruit in pipeline.tracker.get_fruits()}


def freeze_poses(frames):
    return [replace(frame, pose=frames[0].pose, is_pose_static=True) for frame in frames]


def rewind_stamps(frames):
    return frames[:FAULT_INDEX] + [
        replace(each, stamp_ns=each.stamp_ns - 10**10) for each in frames[FAULT_INDEX:]
    ]


@pytest.mark.parametrize(
    ("add_fault", "reason"),
    [(rewind_stamps, WithheldReason.CAMERA_CLOCK), (freeze_poses, WithheldReason.INCONSISTENT)],
)
def test_pipeline_withholds_one_faulty_camera_and_keeps_map(frames, add_fault, reason):
    pipeline, ids, result = run_cameras(add_fault(frames), frames)
    assert (result.withheld_reason, result.fruits) == (reason, [])
    assert ids <= get_ids(pipeline)
    offer = Picker(pipeline.tracker).peek_offer(Request(reach=2), frames[-1].stamp_ns)
    assert isinstance(offer, Offer) and offer.fruit.id in ids


@pytest.mark.parametrize("add_fault", [rewind_stamps, freeze_poses])
def test_pipeline_clears_map_when_all_cameras_have_fault(frames, add_fault):
    pipeline, ids, _ = run_cameras(add_fault(frames), add_fault(frames))
    assert not ids & get_ids(pipeline)
