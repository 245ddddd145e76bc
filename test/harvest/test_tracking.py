from dataclasses import replace

import numpy as np
import pytest
from harvest_scene import (
    BACKGROUND_DEPTH_M,
    NO_DEPTH,
    NS_PER_SECOND,
    OCCLUDER_DEPTH_M,
    TrackerHarness,
    create_observation,
)

from fruit_perception.consistency.monitor import ConsistencyMonitor
from fruit_perception.consistency.settings import ConsistencySettings
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.fusion import compute_mahalanobis_product
from fruit_perception.locate.locator import Locator
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.simulation.paths import along_row, in_lane
from fruit_perception.simulation.planting import Canopy, plant
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import film, shoot
from fruit_perception.simulation.track_score import TrackScore


def test_tracker_confirms_on_third_observation_regardless_of_order():
    harness, pair = TrackerHarness(), [create_observation(0), create_observation(0.07)]
    assert [harness.run_frames(pair) for _ in range(3)] == [[0, 0], [0, 0], [1, 2]]
    assert harness.run_frames(pair[::-1]) == [2, 1]


def test_tracker_does_not_confirm_sporadic_observations():
    harness = TrackerHarness()
    for _ in range(10):
        assert harness.run_frames([create_observation()]) == [0]
        harness.run_frames([], frame_count=6)


def test_tracker_creates_one_track_for_split_detection():
    harness = TrackerHarness()
    assert sorted(harness.run_frames([create_observation(), create_observation(0.012)], frame_count=10)) == [
        0,
        1,
    ]
    assert harness.ids == [1]


def test_tracker_gives_no_id_to_observation_spanning_two_fruit():
    harness = TrackerHarness()
    harness.run_frames([create_observation(0), create_observation(0.07)], frame_count=10)
    assert harness.run_frames([create_observation(0.033, diameter=0.1)], frame_count=10) == [0]
    assert [fruit.position[0] for fruit in harness.tracker.get_fruits()] == pytest.approx([0, 0.07])


def test_tracker_follows_fruit_that_moved_toward_occluded_neighbour():
    harness = TrackerHarness()
    harness.run_frames([create_observation(0), create_observation(0.07)], frame_count=10)
    assert harness.run_frames([create_observation(0.03)], frame_count=30) == [1]


@pytest.mark.parametrize(
    "depth", [OCCLUDER_DEPTH_M, NO_DEPTH, 0.965], ids=["occluded", "no depth", "undetected"]
)
def test_tracker_keeps_id_of_missed_fruit(depth):
    harness = TrackerHarness()
    harness.run_frames([create_observation()], frame_count=10)
    harness.run_frames([], frame_count=400, depth=depth)
    assert harness.run_frames([create_observation(0.02)]) == [1]


def test_tracker_keeps_id_of_fruit_out_of_view():
    harness = TrackerHarness()
    harness.run_frames([create_observation()], frame_count=3)
    for x in (1, 5, 50, 5):
        harness.run_frames([], frame_count=20, depth=BACKGROUND_DEPTH_M, camera_x=x)
    assert harness.run_frames([create_observation()]) == [1]


def test_tracker_deletes_track_in_free_space_and_does_not_reuse_id():
    harness = TrackerHarness()
    harness.run_frames([create_observation()], frame_count=5)
    deleted_fruits = []
    for _ in range(10):
        harness.run_frames([], depth=BACKGROUND_DEPTH_M)
        deleted_fruits += harness.tracker.deleted_fruits
    assert (harness.ids, [fruit.id for fruit in deleted_fruits]) == ([], [1])
    assert harness.run_frames([create_observation()], frame_count=3) == [2]


def test_tracker_resets_on_backward_time_jump_and_does_not_reuse_id():
    harness = TrackerHarness()
    harness.tracker.next_id = first_id = 1_800_000_000_000_001
    assert harness.run_frames([create_observation()], frame_count=3) == [first_id]
    harness.now_ns -= 50 * NS_PER_SECOND
    assert harness.run_frames([create_observation()]) == [0]
    assert harness.run_frames([create_observation()], frame_count=2) == harness.ids == [first_id + 1]


def test_tracker_keeps_ids_across_odometry_jump():
    harness, positions = TrackerHarness(), np.random.default_rng(0).uniform(-0.03, 0.03, (8, 3))
    positions += [(0.15 * (n % 4) - 0.2, 1, 1.4 + 0.2 * (n // 4)) for n in range(8)]
    ids_before = harness.run_frames([create_observation(*position) for position in positions], frame_count=5)
    moved_positions = positions + np.array([0.08, -0.05, 0.0])
    assert (
        harness.run_frames([create_observation(*position) for position in moved_positions], frame_count=5)
        == ids_before
        == harness.ids
    )
    assert np.array([fruit.position for fruit in harness.tracker.get_fruits()]) == pytest.approx(
        moved_positions, abs=1e-3
    )


def test_tracker_merges_tracks_into_older_id():
    harness = TrackerHarness()
    harness.run_frames([create_observation()], frame_count=5)
    assert harness.run_frames([create_observation(0.065)], frame_count=5) == [2]
    for x in np.linspace(0.065, 0, 60):
        last_ids = harness.run_frames([create_observation(x)])
    assert last_ids == harness.ids == [1]


def test_compute_mahalanobis_product_matches_linear_solve():
    rng = np.random.default_rng(0)
    for factor, a, b in zip(rng.normal(size=(20, 3, 3)), *rng.normal(size=(2, 20, 3)), strict=True):
        matrix = 1e-6 * factor @ factor.T
        assert compute_mahalanobis_product(matrix, a, b) == pytest.approx(
            a @ np.linalg.solve(matrix, b), rel=1e-6
        )


def test_tracker_weights_observations_by_covariance():
    harness = TrackerHarness(confirm_looks=2)
    harness.run_frames(
        [replace(create_observation(0.0, 1.01), covariance=np.diag([0.001, 0.02, 0.001]) ** 2)]
    )
    harness.run_frames(
        [replace(create_observation(0.01, 1.0), covariance=np.diag([0.02, 0.001, 0.001]) ** 2)]
    )
    assert harness.tracker.get_fruits()[0].position == pytest.approx([0, 1, 1.5], abs=2e-4)


def test_tracker_covariance_has_lower_bound():
    harness = TrackerHarness()
    harness.run_frames([create_observation(sigma=0.004)], frame_count=300)
    assert 0.002 < np.sqrt(harness.tracker.get_fruits()[0].covariance[0, 0]) < 0.004


def test_tracker_downweights_outlier_and_follows_persistent_displacement():
    harness = TrackerHarness()
    harness.run_frames([create_observation()], frame_count=30)
    assert harness.run_frames([create_observation(z=1.53)]) == [1]
    assert harness.tracker.get_fruits()[0].position[2] == pytest.approx(1.5, abs=0.001)
    harness.run_frames([create_observation(z=1.53)], frame_count=30)
    assert harness.tracker.get_fruits()[0].position[2] == pytest.approx(1.53, abs=0.004)


def test_tracker_fuses_long_axis_regardless_of_sign():
    harness, axis = TrackerHarness("eggplant"), np.array([0.8, 0.6, 0.0])
    for sign in (1, -1, 1, -1):
        harness.run_frames([create_observation(axis=sign * axis, length=0.2)])
    assert abs(harness.tracker.get_fruits()[0].axis @ axis) == pytest.approx(1)


def test_tracker_deletes_false_positive_tracks():
    harness, rng = TrackerHarness(), np.random.default_rng(0)
    for _ in range(300):
        harness.run_frames(
            [create_observation(), create_observation(*rng.uniform((-0.4, 1.2, 1.2), (0.4, 2, 1.8)))],
            frame_count=3,
        )
    assert len(harness.ids) < 110
    harness.run_frames([create_observation()], frame_count=320)
    assert len(harness.ids) < 15
    assert harness.ids[0] == 1


def track_shot(harness, locator, shot):
    outcomes = locator.locate(shot.frame, shot.detections)
    return harness.tracker.update(shot.frame, [fruit for fruit in outcomes if isinstance(fruit, Fruit)])


def test_tracker_deletes_removed_fruit_using_stereo():
    harness, orchard = TrackerHarness(), in_view(10, seed=3)
    locator = Locator(harness.tracker.crop, LocateSettings())
    for index in range(20):
        if index == 3:
            assert len(harness.ids) == 10
            orchard.picked.update(range(5))
        track_shot(harness, locator, shoot(orchard, in_lane(0.006 * index), seconds=0.2 * index))
    remaining_positions = np.array([fruit.position for fruit in harness.tracker.get_fruits()])
    assert sorted(remaining_positions[:, 0]) == pytest.approx(sorted(orchard.fruit.centre[5:, 0]), abs=0.005)


def test_tracker_keeps_ids_under_sway_and_odometry_error():
    harness, score = TrackerHarness(), TrackScore()
    orchard = plant("apple", 40, Canopy(along=(-0.4, 1.2)), seed=5, sway=0.01)
    locator, poses = Locator(harness.tracker.crop, LocateSettings()), along_row(20, speed=0.25, rate=5)
    monitor = ConsistencyMonitor(ConsistencySettings(), harness.tracker.settings.max_sway, True)
    for index, shot in enumerate(film(orchard, poses + poses[::-1], rate=5, odometry_error=0.005)):
        fruits = [each for each in locator.locate(shot.frame, shot.detections) if isinstance(each, Fruit)]
        monitor.update(shot.frame, fruits, locator.rectification_monitor.row_offsets)
        monitor.add_uncertainty(shot.frame, fruits)
        observations, visible = harness.tracker.update(shot.frame, fruits), np.zeros(40)
        visible[[fruit.index for fruit in shot.truth]] = [fruit.visible for fruit in shot.truth]
        score.add(
            observations, harness.tracker.get_fruits(), orchard.centres(index / 5), np.zeros(40), visible
        )
    assert (score.id_switch_count, score.fused.false_positives) == (0, 0)
    assert score.tracked_fraction >= 0.95
    assert score.fused.coverage >= 0.95
    sigmas = np.sqrt(np.linalg.eigvalsh([fruit.covariance for fruit in harness.tracker.get_fruits()])[:, -1])
    assert np.median(sigmas) < harness.tracker.settings.max_uncertainty
