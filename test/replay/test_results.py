"""The output files of a replay, and the protection of existing files."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
import recordings as rec
from mcap.reader import make_reader
from recordings import (
    FRAME_COUNT,
    FRUIT_COUNT,
    IMAGE,
    PERIOD_NS,
    create_recording,
    read_csv_rows,
    read_summary,
    run_replay,
    select_messages,
)
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from fruit_perception.bags.reader import Bag
from fruit_perception.lighting.monitor import measure_light
from fruit_perception.replay.results_bag import ResultsBag
from fruit_perception.replay.stats import DecimatingBuffer, ReplayStats
from fruit_perception.result import Result, WithheldReason


def test_csv_files_match_ground_truth(reference_results):
    observations, fruits = (
        read_csv_rows(reference_results / "observations.csv"),
        read_csv_rows(reference_results / "fruits.csv"),
    )
    assert ",".join(observations[0]).startswith("stamp_ns,fruit_id,frame_id,x,y,z,diameter,visible,score")
    assert list(fruits[0])[:6] == ["fruit_id", "frame_id", "x", "y", "z", "diameter"]
    assert len(observations) == FRAME_COUNT * FRUIT_COUNT and len(fruits) == FRUIT_COUNT
    assert rec.compute_position_errors(rec.get_positions(observations + fruits)).max() < 0.01
    assert {int(row["stamp_ns"]) for row in observations} == {
        shot.frame.stamp_ns for shot in rec.simulate_drive()
    }
    assert {row["fruit_id"] for row in observations} == {"0", *(row["fruit_id"] for row in fruits)}
    replay_summary = read_summary(reference_results)
    assert (
        replay_summary["version"],
        replay_summary["frames"],
        replay_summary["fruits"],
        replay_summary["warnings"],
    ) == (1, FRAME_COUNT, FRUIT_COUNT, [])


def test_results_bag_is_readable_with_its_own_definitions(reference_results):
    by_topic = {}
    with (reference_results / "results.mcap").open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            if channel.topic not in by_topic:
                types = get_typestore(Stores.EMPTY)
                types.register(get_types_from_msg(schema.data.decode(), schema.name))
                by_topic[channel.topic] = types, []
            types, messages = by_topic[channel.topic]
            messages.append(types.deserialize_cdr(message.data, schema.name))
    assert set(by_topic) == {"/fruits", "/fruit_poses", "/fruit_detections", "/fruit_markers"}
    points = [fruit.pose.pose.position for array in by_topic["/fruits"][1] for fruit in array.fruits]
    expected = rec.get_positions(read_csv_rows(reference_results / "observations.csv"))
    assert np.array([(p.x, p.y, p.z) for p in points]) == pytest.approx(expected, abs=1e-6)


def test_saved_config_reproduces_results(reference_results, clean_bag, tmp_path):
    assert (
        rec.run_command(
            "replay", clean_bag, "--config", reference_results / "config.yaml", "--output", tmp_path
        ).exit_code
        == 0
    )
    for name in ("observations.csv", "fruits.csv", "config.yaml"):
        assert (tmp_path / name).read_bytes() == (reference_results / name).read_bytes()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("version: 3", "upgrade fruit_perception"),
        ("target_fram: odom", "'target_frame'"),
        ("start: -1", "greater than or equal to 0"),
    ],
)
def test_replay_rejects_invalid_config(clean_bag, tmp_path, text, expected_message):
    (tmp_path / "c.yaml").write_text(text)
    result = run_replay(clean_bag, tmp_path / "out", "--config", tmp_path / "c.yaml")
    assert result.exit_code == 1 and expected_message in result.output and not (tmp_path / "out").exists()


def test_replay_saves_an_overlay_per_frame(clean_bag, tmp_path):
    assert run_replay(clean_bag, tmp_path, "--overlays").exit_code == 0
    assert len(list((tmp_path / "overlays").glob("*.jpg"))) == FRAME_COUNT


def test_replay_replaces_results_only_with_overwrite(reference_results, clean_bag, tmp_path):
    output_directory = shutil.copytree(reference_results, tmp_path / "out")
    assert "already finished" in run_replay(clean_bag, output_directory).output
    refused = run_replay(clean_bag, output_directory, "--end", 0.25)
    assert refused.exit_code == 1 and "--overwrite" in refused.output
    assert rec.read_directory(output_directory) == rec.read_directory(reference_results)
    assert run_replay(clean_bag, output_directory, "--end", 0.25, "--overwrite").exit_code == 0
    assert (
        read_summary(output_directory)["frames"] == 3
        and rec.read_directory(output_directory).keys() == rec.read_directory(reference_results).keys()
    )


@pytest.mark.parametrize("exception", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_replay_keeps_earlier_results_on_write_failure(
    reference_results, clean_bag, tmp_path, monkeypatch, exception
):
    def write_or_raise(self, time_ns, result):
        if result.stamp_ns == rec.simulate_drive()[3].frame.stamp_ns:
            raise exception

    monkeypatch.setattr(ResultsBag, "write_result", write_or_raise)
    output_directory = shutil.copytree(reference_results, tmp_path / "out")
    assert run_replay(clean_bag, output_directory, "--overwrite").exit_code == 1
    assert rec.read_directory(output_directory) == rec.read_directory(reference_results)
    assert run_replay(clean_bag, tmp_path / "new").exit_code == 1 and not (tmp_path / "new").exists()


def test_replay_rolls_back_interrupted_commit(reference_results, clean_bag, tmp_path, monkeypatch):
    output_directory, original_replace = shutil.copytree(reference_results, tmp_path / "out"), Path.replace

    def replace_or_interrupt(source, target):
        if source.name == "report.html" and target.parent == output_directory:
            raise KeyboardInterrupt
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    assert run_replay(clean_bag, output_directory, "--end", 0.25, "--overwrite").exit_code == 1
    assert rec.read_directory(output_directory) == rec.read_directory(reference_results)


def test_replay_uses_camera_info_from_before_start(tmp_path):
    entries = create_recording(jpeg=True, frame_count=70)
    entries = [entry for entry in entries if "info" not in entry[0] or entry[1] == entries[0][1]]
    for entry in entries:  # transforms are recorded after their images, so past the end too
        entry[1] += 2 * PERIOD_NS * (entry[0] == "/tf")
    result = run_replay(
        rec.write_bag(tmp_path / "bag", entries), tmp_path / "out", "--start", 6, "--end", 6.3
    )
    assert result.exit_code == 0 and not read_summary(tmp_path / "out")["warnings"]
    table = read_csv_rows(tmp_path / "out/observations.csv")
    assert {(int(row["stamp_ns"]) - entries[0][1]) / PERIOD_NS for row in table} == {60, 61, 62}
    assert rec.compute_position_errors(rec.get_positions(table)).max() < 0.01


def test_replay_rejects_start_after_end_of_bag(clean_bag, tmp_path):
    assert "0.5 s long" in run_replay(clean_bag, tmp_path, "--start", 9).output


def test_replay_resets_tracks_after_time_jump(tmp_path):
    second_loop = [
        [topic, time + FRAME_COUNT * PERIOD_NS, message] for topic, time, message in create_recording()[1:]
    ]
    assert (
        run_replay(
            rec.write_bag(tmp_path / "bag", create_recording() + second_loop), tmp_path / "out"
        ).exit_code
        == 0
    )
    fruits, replay_summary = read_csv_rows(tmp_path / "out/fruits.csv"), read_summary(tmp_path / "out")
    assert (replay_summary["frames"], replay_summary["time_jumps"]) == (2 * FRAME_COUNT, 1)
    assert len({row["fruit_id"] for row in fruits}) == 2 * FRUIT_COUNT


def test_replay_skips_and_counts_corrupt_frames(tmp_path):
    entries = create_recording(jpeg=True)
    images = [entry for entry in entries if entry[0] == f"{IMAGE}/compressed"]
    images[0][2].data, images[3][2] = images[0][2].data[:5000], b"\x00\x01\x00\x00nonsense"
    result = run_replay(rec.write_bag(tmp_path / "bag", entries), tmp_path / "out")
    assert result.exit_code == 0 and "Warning: 2 of 6 frames" in result.output
    replay_summary = read_summary(tmp_path / "out")
    assert (replay_summary["frames"], replay_summary["frames_dropped"], replay_summary["observations"]) == (
        4,
        2,
        4 * FRUIT_COUNT,
    )


def test_replay_rejects_unconnected_target_frame(clean_bag, tmp_path):
    result = run_replay(clean_bag, tmp_path / "out", "--target-frame", "map")
    assert result.exit_code == 1 and "nothing links 'odom' to 'map'" in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("swap", "expected_message"), [(True, "swapped"), (False, "out of line")])
def test_replay_reports_stereo_rig_fault(tmp_path, swap, expected_message):
    result = run_replay(
        rec.write_bag(tmp_path / "bag", rec.create_faulty_stereo_recording(swap)), tmp_path / "out"
    )
    assert result.exit_code == 1 and expected_message in result.output


@pytest.mark.parametrize("level", [0, 255])
def test_replay_of_blank_frames_gives_no_fruit_or_model(tmp_path, level):
    entries = create_recording()
    for image in select_messages(entries, IMAGE, rec.RIGHT):
        image.data[:] = level
    assert (
        run_replay(
            rec.write_bag(tmp_path / "bag", entries), tmp_path / "out", "--method", "otsu_elm"
        ).exit_code
        == 0
    )
    assert not read_csv_rows(tmp_path / "out/observations.csv")
    assert not any(event["accepted"] for event in read_summary(tmp_path / "out")["retrainings"])


def test_recorded_models_reproduce_observations(clean_bag, tmp_path):
    assert run_replay(clean_bag, tmp_path / "trained", "--method", "otsu_elm").exit_code == 0
    with Bag(tmp_path / "trained/results.mcap") as results:
        models = [list(entry) for entry in results.read_messages(["/elm_model"])]
    assert len(models) == 1
    bag = rec.write_bag(tmp_path / "bag", models + create_recording())
    assert run_replay(bag, tmp_path / "recorded", "--method", "otsu_elm", "--recorded-models").exit_code == 0
    assert [event["reason"] for event in read_summary(tmp_path / "recorded")["retrainings"]] == [
        "recorded in the bag"
    ]
    assert (
        read_csv_rows(tmp_path / "recorded/observations.csv")
        == read_csv_rows(tmp_path / "trained/observations.csv")
        != []
    )


def test_csv_escapes_formula_in_frame_id(tmp_path):
    entries = create_recording(frame_count=1)
    select_messages(entries, IMAGE)[0].header.frame_id = '=HYPERLINK("x"),\n'
    assert (
        run_replay(rec.write_bag(tmp_path / "bag", entries), tmp_path / "out", "--target-frame", "").exit_code
        == 0
    )
    assert {row["frame_id"] for row in read_csv_rows(tmp_path / "out/observations.csv")} == {
        '\'=HYPERLINK("x"),\n'
    }


def test_replay_stats_counts_withheld_frames_by_reason():
    stats, frame = ReplayStats(), rec.simulate_drive()[0].frame
    for reason, message in [
        (WithheldReason.NO_MODEL, "first"),
        (WithheldReason.RECTIFICATION, "first"),
        (WithheldReason.RECTIFICATION, "second"),
    ]:
        result = Result(0, "odom", withheld_reason=reason, withheld=message)
        stats.add_frame(0.0, frame, measure_light(frame.image), result)
    assert stats.cameras[""].withheld_counts == {"no_model": 1, "rectification": 2}
    assert stats.cameras[""].withheld_messages["rectification"] == "second"


@pytest.mark.parametrize("length", [7, 100, 1001])
def test_decimating_buffer_is_evenly_spaced_and_bounded(length):
    buffer = DecimatingBuffer(6)
    for number in range(length):
        buffer.add(number)
    assert 3 < len(buffer.items) <= 6
    assert buffer.items == list(range(0, length, buffer.items[1]))


@pytest.mark.parametrize("name", ["config.yaml", "overlays/mine.png"])
def test_overwrite_does_not_replace_unrelated_files(clean_bag, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    result = run_replay(clean_bag, tmp_path, "--overwrite")
    assert result.exit_code == 1 and name in result.output
    assert (tmp_path / name).read_text() == "mine"


def test_replay_and_doctor_report_moving_target_frame(reference_results, clean_bag, tmp_path):
    assert (
        "'base_link' moves in 'odom'" in run_replay(clean_bag, tmp_path, "--target-frame", "base_link").output
    )
    doctor = rec.run_command(
        "doctor", clean_bag, "--config", reference_results / "config.yaml", "--target-frame", "base_link"
    )
    assert doctor.exit_code == 1 and "moves in 'odom'" in doctor.output
