"""Every storage format gives the same observations, and a corrupt file gives its complete messages."""

import dataclasses
import shutil
import sqlite3
from contextlib import closing

import mcap.writer
import pytest
import recordings as rec
import yaml
from recordings import (
    FRAME_COUNT,
    IMAGE,
    INFO,
    PERIOD_NS,
    RIGHT_INFO,
    create_recording,
    read_csv_rows,
    read_summary,
    run_replay,
)
from rosbags.rosbag1 import Writer as Ros1Writer
from rosbags.rosbag2 import CompressionFormat, CompressionMode

from fruit_perception.bags.paths import find_bags
from fruit_perception.bags.reader import Bag
from fruit_perception.bags.typestore import create_bag_message, get_ros1_typestore, get_ros2_typestore


def write_mcap(path, entries, **options):
    """Write `entries` with the reference MCAP writer, without message definitions."""
    with path.open("wb") as file:
        writer, channels = mcap.writer.Writer(file, **options), {}
        writer.start("ros2")
        for topic, time, message in entries:
            message_type = message.__msgtype__
            if topic not in channels:
                channels[topic] = writer.register_channel(
                    topic, "cdr", writer.register_schema(message_type, "", b"")
                )
            writer.add_message(
                channels[topic], time, bytes(get_ros2_typestore().serialize_cdr(message, message_type)), time
            )
        writer.finish()
    return path


def convert_to_ros1(value):
    if isinstance(value, list):
        return [convert_to_ros1(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    message_type = get_ros1_typestore().types[value.__msgtype__]
    names = [field.name for field in dataclasses.fields(message_type) if not field.name.startswith("_")]
    return message_type(**{name: convert_to_ros1(getattr(value, name.lower(), 0)) for name in names})


@pytest.mark.parametrize(
    ("storage", "mode"),
    [("sqlite3", None), ("sqlite3", "FILE"), ("sqlite3", "MESSAGE"), ("mcap", "FILE"), ("mcap", "STORAGE")],
)
def test_bag_reads_each_storage_format_by_directory_or_file(
    tmp_path, assert_matches_reference, storage, mode
):
    bag = rec.write_bag(
        tmp_path / "row 7 été",
        create_recording(),
        storage,
        mode and (CompressionMode[mode], CompressionFormat.ZSTD),
    )
    assert "Warning" not in assert_matches_reference(bag).output
    assert_matches_reference(next(bag.glob("row*")))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": mcap.writer.CompressionType.LZ4},
        {"use_chunking": False},
        {"use_statistics": False},
        {"index_types": mcap.writer.IndexType.NONE},
    ],
)
def test_bag_reads_each_mcap_layout_in_time_order(tmp_path, assert_matches_reference, options):
    entries = sorted(create_recording(), key=lambda entry: entry[0])
    assert (
        "Warning" not in assert_matches_reference(write_mcap(tmp_path / "a.mcap", entries, **options)).output
    )


def test_bag_reads_ros1_and_reports_truncation(tmp_path, assert_matches_reference):
    connections, types = {}, get_ros1_typestore()
    with Ros1Writer(tmp_path / "a.bag") as writer:
        for topic, time, message in create_recording():
            message_type = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=types)
            writer.write(
                connections[topic], time, types.serialize_ros1(convert_to_ros1(message), message_type)
            )
    assert_matches_reference(tmp_path / "a.bag")
    (tmp_path / "truncated.bag").write_bytes((tmp_path / "a.bag").read_bytes()[:2_000_000])
    assert "rosbag reindex" in run_replay(tmp_path / "truncated.bag", tmp_path / "truncated").output


def test_bag_reads_all_or_one_file_of_split_bag(tmp_path, assert_matches_reference):
    entries, bag = create_recording(), tmp_path / "split"
    bag.mkdir()
    names = ["split_0.mcap", "split_2.mcap", "split_10.mcap"]
    for part, name in enumerate(names):
        write_mcap(
            bag / name, [entry for entry in entries if (entry[1] - entries[0][1]) // (2 * PERIOD_NS) == part]
        )
    assert "metadata.yaml is missing" in assert_matches_reference(bag).output
    (bag / "metadata.yaml").write_text(
        yaml.dump({"rosbag2_bagfile_information": {"relative_file_paths": names}})
    )
    assert "Warning" not in assert_matches_reference(bag).output
    assert run_replay(bag / names[1], tmp_path / "part").exit_code == 0
    assert read_summary(tmp_path / "part")["frames"] == 2
    (bag / names[1]).unlink()
    (bag / names[2]).write_bytes(b"")
    result = run_replay(bag, tmp_path / "incomplete")
    assert result.exit_code == 0 and names[1] in result.output and names[2] in result.output


def test_bag_ignores_invalid_types_on_other_topics(tmp_path, assert_matches_reference):
    entries = create_recording()
    entries += [
        ["/other", entries[0][1], create_bag_message("std_msgs/msg/String")],
        ["/other", entries[0][1], b"\xff"],
    ]
    bag = rec.write_bag(tmp_path / "bag", entries, "sqlite3")
    with closing(sqlite3.connect(bag / "bag.db3")) as db, db:
        db.execute(
            "UPDATE topics SET type = 'lost/msg/Type', offered_qos_profiles = '{' WHERE name = '/other'"
        )
        db.execute("UPDATE message_definitions SET encoded_message_definition = '!?'")
    assert "Warning" not in assert_matches_reference(bag).output


@pytest.mark.parametrize("zero_count", [0, 4096])
@pytest.mark.parametrize("storage_format", ["mcap", "zstd chunks", "zstd file", "sqlite3"])
def test_bag_recovers_complete_messages_of_truncated_file(
    tmp_path, reference_results, storage_format, zero_count
):
    mode = {"zstd chunks": CompressionMode.STORAGE, "zstd file": CompressionMode.FILE}.get(storage_format)
    storage = "sqlite3" if storage_format == "sqlite3" else "mcap"
    bag = rec.write_bag(
        tmp_path / "bag", create_recording(), storage, mode and (mode, CompressionFormat.ZSTD)
    )
    (bag / "metadata.yaml").unlink()
    file = next(bag.iterdir())
    file.write_bytes(file.read_bytes()[: int(0.6 * file.stat().st_size)] + bytes(zero_count))
    result = run_replay(bag, tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert any("truncated" in warning for warning in read_summary(tmp_path / "out")["warnings"])
    assert (
        read_csv_rows(tmp_path / "out/observations.csv")
        == read_csv_rows(reference_results / "observations.csv")[: 3 * rec.FRUIT_COUNT]
    )


def test_bag_reads_best_effort_qos_of_sqlite_file(tmp_path):
    path = rec.write_bag(tmp_path / "bag", create_recording(frame_count=1), "sqlite3")
    duration = {"sec": 0, "nsec": 0}
    profile = {"history": 1, "depth": 5, "reliability": 2, "durability": 2, "liveliness": 1}
    profile |= {name: dict(duration) for name in ("deadline", "lifespan", "liveliness_lease_duration")}
    qos_yaml = yaml.dump([profile | {"avoid_ros_namespace_conventions": False}])
    with closing(sqlite3.connect(path / "bag.db3")) as db, db:
        db.execute("UPDATE topics SET offered_qos_profiles = ? WHERE name = ?", (qos_yaml, IMAGE))
    with Bag(path) as bag:
        assert [topic.name for topic in bag.topics if topic.is_best_effort] == [IMAGE]


def test_bag_reads_sqlite_write_ahead_log(tmp_path, assert_matches_reference):
    bag = rec.write_bag(tmp_path / "bag", create_recording(), "sqlite3")
    with closing(sqlite3.connect(bag / "bag.db3", isolation_level=None)) as db:
        db.executescript(
            "CREATE TABLE backup AS SELECT * FROM messages; DELETE FROM messages; PRAGMA journal_mode = WAL;"
            "PRAGMA wal_autocheckpoint = 0; INSERT INTO messages SELECT * FROM backup"
        )
        shutil.copytree(bag, tmp_path / "interrupted", ignore=shutil.ignore_patterns("*-shm"))
    assert_matches_reference(tmp_path / "interrupted")


def test_bag_skips_only_the_corrupt_chunk(tmp_path):
    path = write_mcap(tmp_path / "a.mcap", create_recording(), compression=mcap.writer.CompressionType.NONE)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 + 9000] ^= 0xFF
    path.write_bytes(data)
    assert "corrupt chunks" in run_replay(path, tmp_path / "out").output
    assert FRAME_COUNT - 2 <= read_summary(tmp_path / "out")["frames"] < FRAME_COUNT


def test_replay_uses_calibration_files_without_camera_info(tmp_path, assert_matches_reference):
    entries = create_recording()
    bag = rec.write_bag(tmp_path / "bag", rec.remove_topics(entries, INFO, RIGHT_INFO))
    assert "--calibration" in run_replay(bag, tmp_path / "none").output
    for name, info in zip(
        ("left.yaml", "right.yaml"), rec.select_messages(entries, INFO, RIGHT_INFO), strict=False
    ):
        matrices = {"camera_matrix": info.k, "distortion_coefficients": info.d, "projection_matrix": info.p}
        values = {key: {"data": numbers.tolist()} for key, numbers in matrices.items()}
        (tmp_path / name).write_text(yaml.dump({"image_width": 400, "image_height": 300, **values}))
    assert_matches_reference(
        bag, "--calibration", tmp_path / "left.yaml", "--right-calibration", tmp_path / "right.yaml"
    )


def test_replay_lists_cameras_and_selects_one(tmp_path, assert_matches_reference):
    rear = [
        [topic.replace("/camera", "/rear", 1), *rest]
        for topic, *rest in create_recording("depth")
        if "camera" in topic
    ]
    bag = rec.write_bag(tmp_path / "bag", create_recording() + rear)
    result = run_replay(bag, tmp_path / "none")
    assert result.exit_code == 1 and "--camera /rear" in result.output and "--camera /camera" in result.output
    assert_matches_reference(bag, "--camera", "/camera")
    assert_matches_reference(bag, "--image-topic", IMAGE)


@pytest.mark.parametrize(
    ("name", "expected_message"), [("a.mcap", "not an MCAP"), ("a.db3", "database"), ("a.txt", "not a bag")]
)
def test_bag_rejects_file_of_another_format(tmp_path, name, expected_message):
    (tmp_path / name).write_text("apples " * 200)
    result = run_replay(tmp_path / name, tmp_path / "out")
    assert result.exit_code == 1 and expected_message in result.output


@pytest.mark.parametrize(
    ("name", "message_count"),
    [
        ("mcap-wbag", 6074),
        ("mcap_zstd", 6),
        ("sqlite3-talker", 20),
        ("mcap-bag_with_topics_and_service_events", 10),
    ],
)
def test_bag_reads_files_of_real_recorders(data, tmp_path, name, message_count):
    path = data / "bags/foreign/ros2-no-camera" / name
    with Bag(path) as bag:
        assert sum(1 for _ in bag.read_messages([topic.name for topic in bag.topics])) == message_count
        assert not bag.warnings
    result = run_replay(path, tmp_path)
    assert (
        result.exit_code == 1 and "no camera images" in result.output and bag.topics[-1].name in result.output
    )


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("ros2-stereo-topics-empty", "no messages"),
        ("ros1-realsense-sdk", "101.6 ms apart"),
        ("ros1-spot-codecs/compressedDepth.bag", "needs colour"),
    ],
)
def test_replay_reports_why_real_bag_is_unusable(data, tmp_path, name, expected_message):
    result = run_replay(data / "bags/foreign" / name, tmp_path)
    assert result.exit_code == 1 and expected_message in result.output


def test_bag_starts_after_static_transforms_recorded_at_zero(tmp_path):
    entries = create_recording(frame_count=2)
    entries[0][1] = 0
    with Bag(rec.write_bag(tmp_path / "bag", entries)) as bag:
        assert bag.time_range_ns == (entries[1][1], entries[-1][1])


def test_find_bags_joins_timestamped_split_files(tmp_path):
    entries = create_recording(frame_count=2)
    write_mcap(tmp_path / "0_row_2026_09_01-10_00_00.mcap", entries[:6])
    write_mcap(tmp_path / "1_row_2026_09_01-10_01_00.mcap", entries[6:])
    assert find_bags([tmp_path]) == [tmp_path]
    with Bag(tmp_path) as bag:
        assert len(list(bag.read_messages([IMAGE]))) == 2


def test_bag_reads_mcap_with_ros1_profile(tmp_path):
    image, message_type = (
        rec.select_messages(create_recording(frame_count=1), IMAGE)[0],
        "sensor_msgs/msg/Image",
    )
    data = get_ros2_typestore().cdr_to_ros1(
        get_ros2_typestore().serialize_cdr(image, message_type), message_type
    )
    with (tmp_path / "converted.mcap").open("wb") as file:
        writer = mcap.writer.Writer(file)
        writer.start("ros1")
        schema_id = writer.register_schema("sensor_msgs/Image", "ros1msg", b"")
        writer.add_message(writer.register_channel(IMAGE, "ros1", schema_id), 1, bytes(data), 1)
        writer.finish()
    with Bag(tmp_path / "converted.mcap") as bag:
        assert bag.topics[0].type == message_type
        assert (next(bag.read_first_messages(IMAGE, 1)).data == image.data).all()
