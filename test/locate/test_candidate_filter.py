from dataclasses import replace

import numpy as np
import pytest

from fruit_perception.camera.frame import DepthView, Frame, Pinhole
from fruit_perception.config import Settings
from fruit_perception.crop import load_crop
from fruit_perception.locate.candidate_filter import DepthCandidateFilter
from fruit_perception.locate.locator import Locator
from fruit_perception.locate.rejection import Rejection
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import Rig

APPLE = load_crop("apple")


@pytest.mark.parametrize(
    ("depth", "radius", "expected"),
    [
        (1.0, 20, None),
        (0.0, 20, Rejection.NO_DEPTH),
        (np.nan, 20, Rejection.NO_DEPTH),
        (0.05, 200, Rejection.TOO_NEAR),
        (4.0, 5, Rejection.TOO_FAR),
        (0.5, 8, Rejection.TOO_SMALL),
        (2.0, 60, Rejection.TOO_LARGE),
    ],
)
def test_filter_candidates_counts_rejections_of_likely_fruit_only(depth, radius, expected):
    view = DepthView(np.full((480, 640), depth, np.float32), 1.0)
    frame = Frame(0, "", np.zeros((480, 640, 3), np.uint8), Pinhole(500, 500, 320, 240), view)
    candidate_filter = DepthCandidateFilter(frame, APPLE, Settings().locate)
    circles = np.array([[300.0, 200, radius], [630, 5, radius]])
    assert (
        candidate_filter.filter_candidates(circles, np.array([True, False])).tolist()
        == [expected is None] * 2
    )
    assert candidate_filter.rejections == ({expected: 1} if expected else {})


@pytest.mark.parametrize("crop", ["apple", "eggplant"])
@pytest.mark.parametrize("seed", range(3))
def test_filter_candidates_keeps_every_fruit_that_gets_pose(crop, seed):
    shot = scenes.still(25, Rig(depth_source="depth"), crop, seed=seed)
    settings = Settings(max_range=1.3).locate
    outcomes = Locator(load_crop(crop), settings).locate(shot.frame, shot.detections)
    circles = np.array([detection.ellipse[:3] for detection in shot.detections])
    circles += np.random.default_rng(seed).normal(0, 0.1, circles.shape) * circles[:, 2:]
    is_kept = DepthCandidateFilter(shot.frame, load_crop(crop), settings).filter_candidates(
        circles, np.ones(len(circles), bool)
    )
    has_pose = [not isinstance(outcome, Rejection) for outcome in outcomes]
    assert any(has_pose)
    assert is_kept[has_pose].all()


def test_pipeline_counts_candidates_rejected_by_depth():
    frame = scenes.still(6, Rig(depth_source="depth"), occluded=0.0).frame
    distant_frame = replace(frame, ranging=replace(frame.ranging, metres_per_unit=0.01))
    result = Pipeline(Settings(depth_source="depth")).process(distant_frame)
    assert result.detections == []
    assert result.rejections == {Rejection.TOO_LARGE: 6}


@pytest.mark.parametrize("seed", range(4))
def test_pipeline_locates_fruit_where_depth_covers_part_of_image(seed):
    shot = scenes.still(20, Rig(depth_source="depth"), occluded=0.0, touching=0.0, seed=seed)
    left, top = np.random.default_rng(seed).integers(0, (320, 200))
    depth = np.zeros_like(shot.frame.ranging.image)
    window = np.s_[top : top + 280, left : left + 320]
    depth[window] = shot.frame.ranging.image[window]
    frame = replace(shot.frame, ranging=replace(shot.frame.ranging, image=depth))
    bounds = DepthCandidateFilter(frame, APPLE, Settings().locate).compute_bounds()
    assert bounds[:4] == pytest.approx((left - 8, top - 8, left + 328, top + 288), abs=8)
    positions = np.array(
        [fruit.position for fruit in Pipeline(Settings(depth_source="depth")).process(frame).fruits]
    )
    covered = [
        fruit
        for fruit in shot.truth
        if fruit.visible > 0.7 and (depth[fruit.detection.window] > 0).mean() > 0.8
    ]
    assert len(covered) >= 3
    assert max(np.linalg.norm(positions - fruit.position, axis=1).min() for fruit in covered) < 0.006
