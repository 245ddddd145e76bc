"""Two cameras that disagree: the map corrects the one that is wrong, once the viewpoints show which."""

from dataclasses import replace

import numpy as np
import pytest
from harvest_scene import NO_DEPTH, NS_PER_SECOND, TrackerHarness, create_frame, create_observation
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from fruit_perception.harvest.camera_views import NO_ANCHOR
from fruit_perception.harvest.mounting import CameraObservations, MountingEstimator, describe_correction
from fruit_perception.harvest.track_deletion import is_in_image
from fruit_perception.harvest.track_map import TrackMap
from fruit_perception.harvest.tracks import TRACK_DTYPE
from fruit_perception.simulation.paths import looking_at

CENTRE, MAST_POSITION = np.array([0.0, 1.0, 1.5]), np.array([0.0, 0.0, 1.5])
WRIST_POSITIONS = np.array([(-0.1, 0.2, 1.45), (0.1, 0.45, 1.5), (0.25, 0.6, 1.55), (-0.2, 0.6, 1.4)])


class TwoCameraScene:
    """18 fruit. `errors` has each miscalibrated camera's rotation vector, translation and range scale."""

    def __init__(self, seed, **errors):
        self.rng, self.harness, self.errors = np.random.default_rng(seed), TrackerHarness(), errors
        grid = [(x, 0, z) for x in np.linspace(-0.35, 0.35, 6) for z in (-0.15, 0, 0.15)]
        self.positions = CENTRE + grid + self.rng.uniform(-1, 1, (18, 3)) * (0.03, 0.1, 0.03)

    def measure_positions(self, name, viewpoint):
        """Return the reported pose, and the positions of the fruit in view."""
        errors, pose = self.errors.get(name, np.zeros(7)), looking_at(viewpoint, CENTRE)
        is_visible = is_in_image(self.positions, replace(create_frame(0), pose=pose))
        points = (1 + errors[6]) * (self.positions[is_visible] - viewpoint) @ pose[:3, :3]
        pose[:3, 3] += pose[:3, :3] @ errors[3:6]
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec(errors[:3]).as_matrix()
        return pose, points @ pose[:3, :3].T + pose[:3, 3] + self.rng.normal(0, 0.002, points.shape)

    def run_frames(self, wrist_position, frame_count=4):
        for _ in range(frame_count):
            for name, viewpoint in (("mast", MAST_POSITION), ("wrist", wrist_position)):
                self.harness.now_ns += NS_PER_SECOND // 20
                pose, positions = self.measure_positions(name, viewpoint)
                frame = replace(create_frame(self.harness.now_ns, NO_DEPTH), pose=pose)
                observations = [create_observation(*each, sigma=0.004) for each in positions]
                self.harness.tracker.update(frame, observations, camera_name=name)

    def run_approaches(self):
        for position in [*WRIST_POSITIONS, WRIST_POSITIONS[0]]:
            self.run_frames(position)

    def measure_map_errors(self):
        fruits = self.harness.tracker.get_fruits()
        assert len(fruits) == len(self.positions)
        return cdist([fruit.position for fruit in fruits], self.positions).min(axis=1)


def draw_rotation_error(seed):
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    return np.radians(2) * np.array([np.cos(angle), np.sin(angle), 0, 0, 0, 0, 0])


@pytest.mark.parametrize(("miscalibrated_name", "calibrated_name"), [("mast", "wrist"), ("wrist", "mast")])
@pytest.mark.parametrize("seed", range(6))
def test_tracker_corrects_the_camera_with_2_degrees_of_mounting_error(
    seed, miscalibrated_name, calibrated_name
):
    scene = TwoCameraScene(seed, **{miscalibrated_name: draw_rotation_error(seed)})
    scene.run_approaches()
    tracker = scene.harness.tracker
    assert scene.measure_map_errors().max() < 0.01  # 2 degrees at 1 m are 35 mm
    assert max(scene.harness.ids) == len(scene.positions)
    assert tracker.get_mounting_correction(miscalibrated_name)[:3] == pytest.approx(
        scene.errors[miscalibrated_name][:3], abs=0.008
    )
    assert "hand-eye calibration" in describe_correction(tracker.get_mounting_correction(miscalibrated_name))
    assert describe_correction(tracker.get_mounting_correction(calibrated_name)) == ""


@pytest.mark.parametrize("seed", range(4))
def test_tracker_corrects_neither_of_two_calibrated_cameras(seed):
    scene = TwoCameraScene(seed)
    scene.run_approaches()
    assert not any(scene.harness.tracker.get_mounting_correction(name).any() for name in ("mast", "wrist"))


def test_tracker_keeps_ids_when_a_new_process_restores_its_map():
    scene = TwoCameraScene(0, wrist=draw_rotation_error(0))
    scene.run_approaches()
    ids, snapshot = scene.harness.ids, scene.harness.tracker.create_snapshot()
    scene.harness.tracker = TrackerHarness().tracker
    scene.harness.tracker.restore_snapshot(snapshot)
    scene.run_frames(WRIST_POSITIONS[0], 8)
    assert scene.harness.ids == ids
    assert scene.measure_map_errors().max() < 0.01


def test_tracker_keeps_the_correction_when_the_map_is_cleared():
    scene = TwoCameraScene(0, mast=draw_rotation_error(0))
    scene.run_approaches()
    scene.harness.tracker.reset()
    scene.run_frames(WRIST_POSITIONS[0])
    assert scene.measure_map_errors().max() < 0.01


@pytest.mark.parametrize("name", ["mast", "wrist"])
@pytest.mark.parametrize("seed", range(2))
def test_tracker_removes_the_correction_of_a_recalibrated_camera_at_rest(seed, name):
    scene = TwoCameraScene(seed, **{name: draw_rotation_error(seed)})
    scene.run_approaches()
    scene.errors.clear()
    scene.run_frames(WRIST_POSITIONS[0], 35)
    assert describe_correction(scene.harness.tracker.get_mounting_correction(name)) == ""
    assert scene.measure_map_errors().max() < 0.01


@pytest.mark.parametrize("rest_frame_count", [0, 25])
@pytest.mark.parametrize("seed", range(3))
def test_tracker_does_not_correct_the_wrist_when_the_mast_turns(seed, rest_frame_count):
    scene = TwoCameraScene(seed)
    scene.run_approaches()
    scene.errors["mast"] = draw_rotation_error(seed)
    scene.run_frames(WRIST_POSITIONS[0], rest_frame_count)
    for position in WRIST_POSITIONS[[1, 2, 3, 0, 1, 2]]:
        scene.run_frames(position, 8)
        assert not scene.harness.tracker.get_mounting_correction("wrist").any()
    assert scene.measure_map_errors().max() < 0.01


def test_discard_views_keeps_only_the_close_up_anchors_of_reserved_fruit():
    track_map, tracks = TrackMap(), np.zeros(3, TRACK_DTYPE)
    tracks["is_reserved"], tracks["anchor_range"] = (1, 1, 0), (0.2, 1.0, 0.2)
    index, rows = track_map.register_camera("wrist"), track_map.add_tracks(tracks)
    track_map.discard_views(index)
    assert track_map.table["anchor_camera"][rows].tolist() == [index, NO_ANCHOR, NO_ANCHOR]


def test_estimator_seldom_corrects_the_calibrated_one_of_two_fixed_cameras():
    rng, false_correction_count = np.random.default_rng(0), 0
    for seed in range(120):
        parameter_mask = [(1, 1, 1, 0, 0, 0, 0), (0, 0, 0, 1, 1, 1, 0), (0, 0, 0, 0, 0, 0, 1)][seed % 3]
        errors = rng.normal(0, 1, 7) * (0.02, 0.02, 0.02, 0.015, 0.015, 0.015, 0.03) * parameter_mask
        scene, estimator = TwoCameraScene(seed, wrist=errors), MountingEstimator()
        angle = rng.uniform(-1.5, 1.5)
        viewpoints = {"mast": MAST_POSITION, "wrist": CENTRE + np.array([np.sin(angle), -np.cos(angle), 0])}
        observations = [
            CameraObservations(name, *scene.measure_positions(name, CENTRE + 1.3 * (viewpoint - CENTRE)))
            for name, viewpoint in viewpoints.items()
        ]
        estimator.compare_observations(0, *observations, 2 * 0.004**2 * np.eye(3))
        false_correction_count += estimator.update_correction("mast")
    assert false_correction_count <= 2
