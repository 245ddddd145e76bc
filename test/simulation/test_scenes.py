import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from scipy.spatial.distance import pdist

from fruit_perception.errors import InputError
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.paths import add_odometry_noise, along_row, approach, in_lane
from fruit_perception.simulation.planting import Canopy, plant
from fruit_perception.simulation.rig import Rig
from fruit_perception.simulation.scenes import in_view, overlapping_close_up, still
from fruit_perception.simulation.shots import film, shoot

SMALL_RIG = Rig(320, 240)


def test_still_is_deterministic_for_seed():
    first, repeated, other = (still(5, SMALL_RIG, seed=seed).frame.image for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("count", [0, 1, 30, 300])
def test_still_shows_requested_fruit_count(count):
    truth = still(count, Rig(640, 360)).truth
    assert len(truth) == count
    assert sum(fruit.whole_in_frame and fruit.visible > 0.5 for fruit in truth) >= 0.9 * count
    assert all(fruit.in_camera[2] < 3 for fruit in truth)


@pytest.mark.parametrize("seed", range(4))
def test_plant_fruit_touch_without_intersecting(seed):
    fruit = plant("apple", 100, seed=seed).fruit
    radius = np.linalg.norm(fruit.axes[..., 0], axis=1)
    gaps = pdist(fruit.centre) - (radius[:, None] + radius)[np.triu_indices(100, 1)]
    assert gaps.min() == pytest.approx(0, abs=1e-9)


def test_overlapping_close_up_partly_occludes_rear_fruit():
    visible_fractions = [
        sorted(fruit.visible for fruit in overlapping_close_up(seed, SMALL_RIG).truth) for seed in range(6)
    ]
    assert all(0.5 < behind < 0.97 < in_front for behind, in_front in visible_fractions)


def test_orchard_pick_removes_fruit_and_preserves_indices():
    orchard = in_view(4, SMALL_RIG)
    assert orchard.pick(orchard.fruit.centre[1] + 0.02) is None
    assert orchard.pick(orchard.fruit.centre[1] + 0.004) == 1
    assert orchard.pick(orchard.fruit.centre[1]) is None
    assert [fruit.index for fruit in shoot(orchard, in_lane(), SMALL_RIG).truth] == [0, 2, 3]


def test_approach_keeps_fruit_in_frame_down_to_15_cm():
    orchard = plant("apple", 1, Canopy(occluded=0))
    truth = [shot.truth[0] for shot in film(orchard, approach(orchard.fruit.centre[0], 4), SMALL_RIG)]
    assert [truth[0].in_camera[2], truth[-1].in_camera[2]] == pytest.approx([1, 0.15])
    assert all(fruit.whole_in_frame and fruit.visible > 0.95 for fruit in truth)


def test_sway_and_odometry_noise_have_requested_magnitude():
    orchard, times = plant(sway=0.01), np.arange(0, 300, 0.21)
    displacement = np.array([orchard.centres(seconds) - orchard.fruit.centre for seconds in times])
    assert np.abs(displacement[..., 0]).max() == pytest.approx(0.01, rel=0.01)
    position_error = np.array([add_odometry_noise(np.eye(4), seconds, 0.005)[:3, 3] for seconds in times])
    assert position_error.std(axis=0) == pytest.approx(0.005, rel=0.1)


def test_plant_rejects_unknown_crop():
    with pytest.raises(InputError, match="did you mean 'apple'"):
        plant("aple")


@pytest.mark.parametrize(
    ("source", "jpeg", "storage", "images"),
    [
        ("stereo", True, "mcap", {"/camera/image/compressed", "/camera/right/image/compressed"}),
        ("depth", False, "sqlite3", {"/camera/image", "/camera/depth/image"}),
    ],
)
def test_write_bag_stores_every_frame(tmp_path, source, jpeg, storage, images):
    rig = Rig(160, 120, source)
    frames = [shot.frame for shot in film(in_view(3, rig), along_row(2), rig)]
    with AnyReader([write_bag(tmp_path / "bag", frames, jpeg=jpeg, storage=storage)]) as reader:
        counts = {name: topic.msgcount for name, topic in reader.topics.items()}
        last = {
            connection.topic: reader.deserialize(data, connection.msgtype)
            for connection, _, data in reader.messages()
        }
    assert counts.pop("/tf_static") == 1
    assert set(counts.values()) == {2}
    assert {name for name in counts if "image" in name} == images
    assert last["/tf"].transforms[0].transform.translation.x == pytest.approx(0.2 / 30 - 0.1)
    if source == "stereo":
        assert last["/camera/right/camera_info"].p[3] == pytest.approx(-rig.camera.fx * rig.baseline)
    else:
        assert np.array_equal(
            last["/camera/depth/image"].data.view(np.uint16), frames[1].ranging.image.ravel()
        )
