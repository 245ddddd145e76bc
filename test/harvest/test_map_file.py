import numpy as np
import pytest
from harvest_scene import TrackerHarness, create_observation

from fruit_perception.harvest.map_file import MapFileError, load_map, save_map
from fruit_perception.harvest.pick_state import PickState
from fruit_perception.harvest.picking import Outcome, Picker, Request
from fruit_perception.harvest.refusal import RefusalReason


def create_observations(height_offset=0.0):
    return [create_observation(0.13 * index, z=1.5 + height_offset, class_name="apple") for index in range(4)]


@pytest.fixture
def path(tmp_path):
    """A map in which fruit 1 is picked, 2 is reserved by `left`, and 3 has failed once."""
    harness = TrackerHarness()
    harness.run_frames(create_observations(), frame_count=3)
    picker = Picker(harness.tracker)
    assert [picker.next_fruit(Request(arm), harness.now_ns).fruit.id for arm in ("a", "left", "b")] == [
        1,
        2,
        3,
    ]
    picker.report(1, Outcome.PICKED, harness.now_ns)
    picker.report(3, Outcome.FAILED, harness.now_ns)
    save_map(picker, tmp_path / "map")
    return tmp_path / "map"


@pytest.mark.parametrize("start_ns", [0, 110 * 10**9], ids=["clock restarted", "clock continues"])
def test_load_map_restores_ids_reservations_failures_and_picks(path, start_ns):
    harness = TrackerHarness()
    harness.now_ns, picker = start_ns, Picker(harness.tracker)
    load_map(picker, path)
    harness.run_frames([])
    assert picker.next_fruit(Request("left"), harness.now_ns).reason is RefusalReason.MAP_UNVERIFIED
    assert harness.run_frames([*create_observations(), create_observation(-0.4, y=1.3)], 3) == [1, 2, 3, 4, 5]
    assert [picker.next_fruit(Request(arm), harness.now_ns).fruit.id for arm in ("right", "left")] == [4, 2]
    assert [status[1:] for status in picker.list_fruit(harness.now_ns)][:3] == [
        (PickState.PICKED, "", 0),
        (PickState.RESERVED, "left", 0),
        (PickState.AVAILABLE, "", 1),
    ]


@pytest.mark.parametrize("height_offset", [0.05, 0.2, -0.3])
def test_load_map_discards_tracks_after_odometry_reset(path, height_offset):
    harness = TrackerHarness()
    picker = Picker(harness.tracker)
    load_map(picker, path)
    for _ in range(30):
        harness.run_frames(create_observations(height_offset))
        assert picker.next_fruit(Request("right"), harness.now_ns).reason is RefusalReason.MAP_UNVERIFIED
    assert (
        harness.run_frames(create_observations(height_offset), frame_count=5) == harness.ids == [5, 6, 7, 8]
    )
    assert harness.tracker.rejected_map_count == 1
    assert picker.next_fruit(Request("left"), harness.now_ns).reason is RefusalReason.TARGET_LOST


def test_load_map_reads_empty_map(tmp_path):
    picker = Picker(TrackerHarness().tracker)
    save_map(picker, tmp_path / "map")
    load_map(picker, tmp_path / "map")
    assert picker.tracker.is_verified and picker.list_fruit(0) == []


def test_load_map_rejects_invalid_file_and_keeps_state(path):
    harness = TrackerHarness("green_apple")
    harness.run_frames([create_observation()], frame_count=3)
    path.with_name("truncated").write_bytes(path.read_bytes()[:2000])
    np.savez(path.with_name("newer.npz"), version=2)
    for name, message in {
        "map": "has crop 'apple'",
        "truncated": "damaged",
        "newer.npz": "format version 2",
        "missing": "No such file",
    }.items():
        with pytest.raises(MapFileError, match=message):
            load_map(Picker(harness.tracker), path.with_name(name))
    assert harness.ids == [1]


def test_save_map_names_unwritable_path(path):
    with pytest.raises(MapFileError, match="cannot write the map"):
        save_map(Picker(TrackerHarness().tracker), path / "map")
