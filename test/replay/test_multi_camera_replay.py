"""A stereo camera and a slower, later depth camera in one bag."""

from copy import deepcopy
from dataclasses import replace

import pytest
import recordings as rec
import yaml

from fruit_perception.bags.typestore import create_bag_message
from fruit_perception.online_training import PRIMARY_CAMERA_TIMEOUT_NS, PrimaryCameraSelector
from fruit_perception.replay.settings import ReplaySettings
from fruit_perception.simulation import scenes, shots
from fruit_perception.simulation.messages import CAMERA_FRAME, create_frame_messages
from fruit_perception.simulation.rig import Rig

BOTH_CAMERAS = "--camera", "/camera", "--camera", "/mast"
MAST_OFFSET_M, MAST_LATENCY_NS = 0.04, 150_000_000


@pytest.fixture(scope="module")
def entries():
    entries, rig = rec.create_recording(), Rig(400, 300, "depth")
    orchard = scenes.in_view(rec.FRUIT_COUNT, rig, seed=3, occluded=0.0, touching=0.0, distance=0.7)
    mount = rec.create_transform_message(CAMERA_FRAME, "mast_optical", xyz=(MAST_OFFSET_M, 0, 0))
    entries.append(["/tf_static", entries[0][1], mount])
    for shot in rec.simulate_drive()[::2]:
        pose = shot.pose.copy()
        pose[:3, 3] += MAST_OFFSET_M * pose[:3, 0]
        frame = replace(shots.shoot(orchard, pose, rig).frame, stamp_ns=shot.frame.stamp_ns)
        for name, message in create_frame_messages(create_bag_message, frame).items():
            if name != "/tf":
                message.header.frame_id = "mast_optical"
                entries.append([f"/mast/{name}", frame.stamp_ns + MAST_LATENCY_NS, message])
    return sorted(entries, key=lambda entry: entry[1])


@pytest.fixture(scope="module")
def bag(entries, tmp_path_factory):
    return rec.write_bag(tmp_path_factory.mktemp("two_cameras") / "bag", entries)


def test_replay_fuses_two_cameras_into_one_map_and_repeats_from_saved_config(bag, tmp_path):
    result = rec.run_replay(bag, tmp_path / "a", *BOTH_CAMERAS, "--overlays")
    assert result.exit_code == 0, result.output
    rows, summary = rec.read_csv_rows(tmp_path / "a/observations.csv"), rec.read_summary(tmp_path / "a")
    fruit_ids = {row["fruit_id"] for row in rec.read_csv_rows(tmp_path / "a/fruits.csv")}
    assert len(fruit_ids) == rec.FRUIT_COUNT
    assert rec.compute_position_errors(rec.get_positions(rows)).max() < 0.01
    for name in ("/camera", "/mast"):
        assert {row["fruit_id"] for row in rows if row["camera"] == name} - {"0"} == fruit_ids
    assert [(each["name"], each["depth_source"], each["frames"]) for each in summary["cameras"]] == [
        ("/camera", "stereo", 6),
        ("/mast", "depth", 3),
    ]
    assert (summary["images"], summary["frames"], summary["warnings"]) == (9, 9, [])
    rec.run_command("replay", bag, "--config", tmp_path / "a/config.yaml", "--output", tmp_path / "b")
    for name in ("observations.csv", "config.yaml"):
        assert (tmp_path / "b" / name).read_text() == (tmp_path / "a" / name).read_text()


def test_replay_takes_cameras_from_ros_parameter_file(bag, tmp_path):
    parameters = {
        "cameras": ["wrist", "mast"],
        "wrist": {"image_topic": "camera/image"},
        "mast.max_range": 0.3,
        "use_sim_time": True,
    }
    path = tmp_path / "robot.yaml"
    path.write_text(yaml.safe_dump({"robot": {"fruit_detector": {"ros__parameters": parameters}}}))
    assert rec.run_replay(bag, tmp_path / "out", "--config", path).exit_code == 0
    cameras = rec.read_summary(tmp_path / "out")["cameras"]
    assert [(each["name"], each["frames"], each["observations"]) for each in cameras] == [
        ("wrist", 6, 24),
        ("mast", 3, 0),
    ]


def test_replay_names_failing_camera_and_keeps_the_other(entries, tmp_path):
    bag = rec.write_bag(tmp_path / "bag", rec.remove_topics(entries, "/mast/camera_info"))
    result = rec.run_replay(bag, tmp_path / "out", *BOTH_CAMERAS)
    assert result.exit_code == 0 and "Warning: /mast: 3 of 3 frames have no result" in result.output
    summary = rec.read_summary(tmp_path / "out")
    assert (summary["fruits"], [loss["camera"] for loss in summary["losses"]]) == (rec.FRUIT_COUNT, ["/mast"])


def test_replay_resets_map_once_when_both_cameras_jump_back(entries, tmp_path):
    first_loop = deepcopy(entries)
    for topic, _, message in first_loop:
        rec.shift_stamp(message.transforms[0] if topic.startswith("/tf") else message, 30 * rec.PERIOD_NS)
    second_loop = [[topic, time_ns + 10 * rec.PERIOD_NS, message] for topic, time_ns, message in entries]
    rec.run_replay(rec.write_bag(tmp_path / "bag", first_loop + second_loop), tmp_path / "out", *BOTH_CAMERAS)
    summary = rec.read_summary(tmp_path / "out")
    assert (summary["time_jumps"], summary["fruits"]) == (1, 2 * rec.FRUIT_COUNT)


@pytest.mark.parametrize(
    ("second_camera", "message"),
    [("/mast/", "distinct"), ("/mas", "both select /mast/image"), ("/boom", "no camera topic starts with")],
)
def test_replay_refuses_invalid_second_camera(bag, tmp_path, second_camera, message):
    result = rec.run_replay(bag, tmp_path / "out", "--camera", "/mast", "--camera", second_camera)
    assert result.exit_code == 1 and message in result.output


def test_replay_settings_select_among_listed_cameras():
    values = {"cameras": ["wrist", "mast"], "wrist.max_range": 1, "mast.max_range": 2, "camera": "/mast"}
    ((name, settings),) = ReplaySettings.checked(values).split_by_camera().items()
    assert (name, settings.max_range) == ("mast", 2)


def test_primary_camera_selector_switches_only_after_timeout():
    selector = PrimaryCameraSelector()
    frames = [
        ("a", 0),
        ("b", 1),
        ("a", 2),
        ("b", PRIMARY_CAMERA_TIMEOUT_NS + 3),
        ("a", PRIMARY_CAMERA_TIMEOUT_NS + 4),
    ]
    assert [selector.accept_frame(*frame) for frame in frames] == [True, False, True, True, False]
