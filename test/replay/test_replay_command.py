"""Configuration files, concurrent runs, signals and memory limits of the `replay` command."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import recordings as rec

from fruit_perception.fruit import Fruit
from fruit_perception.replay import tables
from fruit_perception.replay.report import get_report_title
from fruit_perception.replay.results_bag import ResultsBag
from fruit_perception.replay.run import replay_bag
from fruit_perception.replay.settings import ReplaySettings


@pytest.mark.parametrize(
    "text",
    [
        "# comments only\n",
        "target_frame:\nmodel:\nmax_range:\n",
        "/**:\n  ros__parameters:\n    autostart: true\n    image_topic: camera/image\n",
        "/**:\n  ros__parameters:\ndriver:\n  ros__parameters:\n    exposure: 3\n",
    ],
)
def test_replay_reads_config_as_users_write_it(assert_matches_reference, clean_bag, tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    assert_matches_reference(clean_bag, "--config", tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target_fram:", "did you mean 'target_frame'"),
        ("driver:\n  ros__parameters:\n    exposure: 3", "for the nodes driver; expected /**"),
        ("wrist:\n  max_range: 1", "'wrist' is not in cameras"),
        ("camera: 3", "camera: Input should be a valid string"),
    ],
)
def test_replay_names_cause_of_invalid_config(clean_bag, tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    result = rec.run_replay(clean_bag, tmp_path / "out", "--config", tmp_path / "c.yaml")
    assert result.exit_code == 1 and message in result.output


def test_replay_refuses_directory_that_another_replay_writes(clean_bag, tmp_path):

    results = []

    def start_second_replay(frames, *_):
        results.append(rec.run_replay(clean_bag, tmp_path, "--overwrite"))
        return frames

    replay_bag(clean_bag, tmp_path, ReplaySettings(method="kmeans_hull"), progress=start_second_replay)
    assert results[0].exit_code == 1 and "another replay is writing" in results[0].output
    assert rec.read_summary(tmp_path)["frames"] == rec.FRAME_COUNT and not list(tmp_path.glob(".*"))


def test_replay_leaves_no_directory_after_sigterm(clean_bag, tmp_path, monkeypatch):
    def send_sigterm_once(*_):
        monkeypatch.undo()
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(ResultsBag, "write_result", send_sigterm_once)
    result = rec.run_replay(clean_bag, tmp_path / "out")
    assert result.exit_code == 1 and "Aborted" in result.output and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.empty(2**60, np.uint8), lambda: cv2.resize(np.zeros((2, 2)), (2**28, 2**28))],
    ids=["numpy", "opencv"],
)
def test_replay_reports_failed_allocation_without_traceback(clean_bag, tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(ResultsBag, "write_result", lambda *_: allocate())
    result = rec.run_replay(clean_bag, tmp_path / "out")
    assert result.exit_code == 1 and "out of memory" in result.output and not (tmp_path / "out").exists()


def test_replay_counts_frames_of_frozen_camera_and_exits_with_zero(tmp_path):
    entries = rec.create_recording()
    for topic in (rec.IMAGE, rec.RIGHT):
        images = rec.select_messages(entries, topic)
        for image in images[2:]:
            image.data = images[1].data
    result = rec.run_replay(rec.write_bag(tmp_path / "bag", entries), tmp_path / "out")
    assert result.exit_code == 0 and "the camera is frozen" in result.output
    summary = rec.read_summary(tmp_path / "out")
    assert [(loss["cause"], loss["frames"]) for loss in summary["losses"]] == [
        ("image_frozen", summary["frames_withheld"])
    ]
    assert summary["frames_withheld"] >= 3


def test_replay_warns_of_corrected_rig_and_reports_its_calibration(tmp_path):
    entries = rec.create_recording()
    for image in rec.select_messages(entries, rec.RIGHT):
        rec.set_pixels(image, np.roll(rec.get_pixels(image), 1, axis=0))
    result = rec.run_replay(rec.write_bag(tmp_path / "bag", entries), tmp_path / "out")
    assert result.exit_code == 0 and "frames, the stereo rig is out of calibration" in result.output
    estimate = rec.read_summary(tmp_path / "out")["calibration"]["vertical_offset_px"]
    assert estimate["value"] == pytest.approx(1, abs=0.2) and 0 < estimate["sigma"] < 0.2
    assert "vertical_offset_px: " in (tmp_path / "out/report.html").read_text()


def test_format_fruit_rows_escapes_class_name():

    fruit = Fruit(np.zeros(3), np.eye(3), 0.07, 0.07, None, 1.0, 1.0, (1.0, 0.0, 0.0))
    fruits = [(fruit, False), (replace(fruit, class_name="=1+1", ripeness=0.5), False)]
    rows = [
        dict(zip(tables.FRUIT_COLUMNS, row, strict=True)) for row in tables.format_fruit_rows(fruits, "odom")
    ]
    assert [(row["class"], row["ripeness"]) for row in rows] == [("", ""), ("'=1+1", "0.500")]


@pytest.mark.parametrize(
    ("path", "title"), [("/x/row7/bag", "row7"), ("/x/row7.mcap", "row7"), ("/x/row7/data/bag.mcap", "row7")]
)
def test_get_report_title_skips_generic_names(path, title):
    assert get_report_title(Path(path)) == title


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_main_refuses_address_space_limit_that_libraries_cannot_load_in():
    script = "from fruit_perception.cli.main import main; main(['replay', '--help'])"
    command = "sh", "-c", 'ulimit -v 300000; exec "$0" -c "$1"', sys.executable, script
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and result.stderr.startswith(
        "Error: out of memory: the address space limit"
    )
