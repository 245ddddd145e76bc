"""One tracker with several cameras, whose frames interleave."""

import numpy as np
import pytest
from harvest_scene import BACKGROUND_DEPTH_M, NS_PER_SECOND, TrackerHarness, create_frame, create_observation

from fruit_perception.config import Settings
from fruit_perception.harvest.picking import Offer, Picker, Request
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.locate.settings import LocateSettings
from fruit_perception.observer import Observer
from fruit_perception.simulation.paths import in_lane
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import in_view
from fruit_perception.simulation.shots import shoot

NS_PER_MS = NS_PER_SECOND // 1000


@pytest.fixture
def tracker():
    return TrackerHarness().tracker


def update_tracker(tracker, camera_name, stamp_ms, observations, max_range=3.0, **frame_arguments):
    frame, ranges = create_frame(stamp_ms * NS_PER_MS, **frame_arguments), LocateSettings(max_range=max_range)
    return [fruit.id for fruit in tracker.update(frame, observations, ranges, camera_name)]


def get_ids(tracker):
    return [fruit.id for fruit in tracker.get_fruits()]


def test_tracker_gives_each_fruit_one_id_from_two_observers():
    orchard, rig = in_view(8, seed=3, occluded=0.0, touching=0.0), Rig(depth_source="depth")
    settings = Settings(depth_source="depth")
    fast, slow = Observer(settings, "fast"), Observer(settings, "slow")
    tracker = Tracker(fast.crop, settings.harvest, "odom")
    # Arrival time in seconds, capture time in seconds, observer and camera x.
    schedule = [(index / 10, index / 10, fast, 0.0) for index in range(10)]
    schedule += [(0.28 + index / 4, 0.02 + index / 4, slow, 0.08) for index in range(4)]
    ids = {fast: set(), slow: set()}
    for _, seconds, observer, camera_x in sorted(schedule, key=lambda event: event[0]):
        frame = shoot(orchard, in_lane(camera_x), rig, seconds=seconds).frame
        result = observer.update_map(tracker, frame, observer.locate(frame, observer.detect(frame)))
        for fruit in result.fruits:
            if fruit.id:
                true_index = np.linalg.norm(orchard.fruit.centre - fruit.position, axis=1).argmin()
                ids[observer].add((true_index, fruit.id))
    assert len(ids[fast]) == 8
    assert len(ids[slow]) >= 6
    assert ids[slow] <= ids[fast]
    assert get_ids(tracker) == sorted(fruit_id for _, fruit_id in ids[fast]) == list(range(1, 9))


@pytest.mark.parametrize("slow_camera_x", [0.0, 20.0], ids=["same view", "distant view"])
def test_tracker_keeps_tentative_track_of_slower_camera(tracker, slow_camera_x):
    for stamp_ms in range(1000, 2100, 50):
        update_tracker(tracker, "fast", stamp_ms, [], camera_x=0.0 if slow_camera_x == 0 else -stamp_ms / 100)
        if stamp_ms % 500 == 0:
            observations = [create_observation(slow_camera_x)]
            ids = update_tracker(tracker, "slow", stamp_ms - 300, observations, camera_x=slow_camera_x)
    assert ids == [1]


def test_tracker_deletes_tentative_track_of_inactive_camera(tracker):
    for stamp_ms in (0, 100):
        update_tracker(tracker, "stopped", stamp_ms, [create_observation()])
    for stamp_ms in range(200, 6000, 100):
        update_tracker(tracker, "running", stamp_ms, [])
    assert update_tracker(tracker, "running", 6000, [create_observation()]) == [0]


def test_tracker_fuses_late_observation_without_moving_time_back(tracker):
    for stamp_ms in (3000, 3100, 3200):
        update_tracker(tracker, "early", stamp_ms, [create_observation()])
    assert update_tracker(tracker, "late", 500, [create_observation(0.004)]) == [1]
    assert tracker.stamp_ns == 3200 * NS_PER_MS
    assert tracker.get_fruits()[0].position[0] == pytest.approx(0.001, abs=0.0005)
    assert isinstance(Picker(tracker).peek_offer(Request(), tracker.stamp_ns), Offer)


def test_tracker_resets_when_time_of_one_camera_jumps_back(tracker):
    for stamp_ms in (3000, 3100):
        for camera_name in ("a", "b"):
            update_tracker(tracker, camera_name, stamp_ms, [create_observation()])
    assert get_ids(tracker) == [1]
    assert update_tracker(tracker, "a", 0, [create_observation()]) == [0]
    update_tracker(tracker, "b", 0, [create_observation()])
    assert update_tracker(tracker, "a", 100, [create_observation()]) == [2]
    assert tracker.stamp_ns == 100 * NS_PER_MS


def test_tracker_counts_no_miss_while_another_camera_observes_fruit(tracker):
    for stamp_ms in (0, 1000, 2000):
        update_tracker(tracker, "slow", stamp_ms, [create_observation()])
    for stamp_ms in range(2100, 3000, 100):
        update_tracker(tracker, "occluded", stamp_ms, [])
    assert isinstance(Picker(tracker).peek_offer(Request(), tracker.stamp_ns), Offer)
    for camera_name, stamp_ms in (("slow", 3000), ("occluded", 3000)):
        update_tracker(tracker, camera_name, stamp_ms, [])
    assert "1 stale" in str(Picker(tracker).peek_offer(Request(), tracker.stamp_ns))


def test_tracker_probes_depth_with_every_camera(tracker):
    for stamp_ms in (0, 100, 200):
        update_tracker(tracker, "occluded", stamp_ms, [create_observation()])
    for stamp_ms in (400, 600, 800):
        assert get_ids(tracker) == [1]
        update_tracker(tracker, "occluded", stamp_ms, [])
        update_tracker(tracker, "clear", stamp_ms + 50, [], depth=BACKGROUND_DEPTH_M)
    assert get_ids(tracker) == []


def test_tracker_ignores_late_frame_from_before_odometry_jump(tracker):
    positions = np.random.default_rng(0).uniform(-0.03, 0.03, (8, 3))
    positions += [(0.15 * (index % 4) - 0.2, 1, 1.4 + 0.2 * (index // 4)) for index in range(8)]
    moved_positions = positions + np.array([0.08, -0.05, 0.0])
    for stamp_ms in (0, 100, 200):
        update_tracker(tracker, "early", stamp_ms, [create_observation(*each) for each in positions])
    update_tracker(tracker, "early", 300, [create_observation(*each) for each in moved_positions])
    assert update_tracker(tracker, "late", 250, [create_observation(*each) for each in positions]) == [0] * 8
    assert np.array([fruit.position for fruit in tracker.get_fruits()]) == pytest.approx(moved_positions)


def test_tracker_applies_position_and_range_of_each_camera(tracker):
    for stamp_ms in (0, 100, 200):
        update_tracker(tracker, "a", stamp_ms, [create_observation()])
        update_tracker(tracker, "b", stamp_ms, [create_observation(20.0)], camera_x=20.0)
    picker = Picker(tracker)
    assert {picker.next_fruit(Request(arm), tracker.stamp_ns).fruit.id for arm in ("left", "right")} == {1, 2}
    update_tracker(tracker, "b", 300, [], max_range=0.5, camera_x=20.0)
    assert [fruit.id for fruit in tracker.get_fruits_in_range()] == [1]


@pytest.mark.parametrize(("disagreement_m", "expected_x"), [(0.01, 0.01), (0.03, 0.0)])
def test_tracker_follows_more_certain_camera_only_within_the_uncertainty(tracker, disagreement_m, expected_x):
    for stamp_ms in range(1000, 2000, 100):
        update_tracker(tracker, "mast", stamp_ms, [create_observation(sigma=0.005)])
        update_tracker(tracker, "wrist", stamp_ms + 50, [create_observation(disagreement_m)])
    assert [fruit.position[0] for fruit in tracker.get_fruits()] == pytest.approx([expected_x], abs=0.003)
