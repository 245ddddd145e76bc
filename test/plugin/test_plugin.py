import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
import yaml

from fruit_perception.config import Settings
from fruit_perception.detectors.registry import load_methods
from fruit_perception.errors import InputError
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation.bag import write_bag
from fruit_perception.simulation.paths import along_row
from fruit_perception.simulation.scenes import in_view, still
from fruit_perception.simulation.shots import film

CLEAR_VIEW = {"occluded": 0.0, "touching": 0.0, "distance": 0.8}


def run_cli(*arguments):
    """A new process, since a command's options are generated when its module is imported."""
    command = [
        sys.executable,
        "-c",
        "from fruit_perception.cli.main import main; main()",
        *map(str, arguments),
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_pipeline_runs_plugin_that_is_only_a_class():
    assert len(Pipeline(Settings(method="plain_class")).process(still(3, **CLEAR_VIEW).frame).fruits) == 3


def test_settings_refuse_plugin_parameter_for_another_method():
    with pytest.raises(InputError, match=r"min_blob_area is 9, but method fruit_net .* red_threshold"):
        Settings(min_blob_area=9)
    with pytest.raises(InputError, match=r"min_blob_area: .* 1"):
        Settings(method="red_threshold", min_blob_area=0)


def test_registry_reports_plugin_that_fails_to_import(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "broken-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[fruit_perception.methods]\nbroken = missing:X\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_methods().keys() & {"broken", "red_threshold"} == {"red_threshold"}
    with pytest.raises(InputError, match="cannot import method 'broken' from missing:X"):
        Settings(method="broken")


def test_replay_takes_plugin_parameter_as_option_and_from_saved_config(tmp_path):
    write_bag(tmp_path / "bag", (shot.frame for shot in film(in_view(4, **CLEAR_VIEW), along_row(2))))
    run_cli(
        "replay",
        tmp_path / "bag",
        "--method",
        "red_threshold",
        "--min-blob-area",
        99,
        "--output",
        tmp_path / "a",
    )
    config_path = tmp_path / "a/config.yaml"
    config = yaml.safe_load(config_path.read_text())
    assert config["min_blob_area"] == 99
    config_path.write_text(yaml.safe_dump(config | {"min_blob_area": 100_000}))
    run_cli("replay", tmp_path / "bag", "--config", config_path, "--output", tmp_path / "b")
    row_counts = [len((tmp_path / name / "observations.csv").read_text().splitlines()) - 1 for name in "ab"]
    assert row_counts == [8, 0]


def test_train_calls_plugin_trainer_with_plugin_parameter(tmp_path):
    for seed in range(3):
        shot = still(4, seed=seed, **CLEAR_VIEW)
        cv2.imwrite(str(tmp_path / f"{seed}.png"), shot.frame.image)
        boxes = np.array([each.ellipse[:4] for each in shot.detections]) * (1, 1, 2, 2) / (640, 480, 640, 480)
        np.savetxt(tmp_path / f"{seed}.txt", np.column_stack([np.zeros(4), boxes]), "%g")
    model_path = tmp_path / "models/red.json"
    output = run_cli(
        "train", tmp_path, "--method", "red_threshold", "--min-blob-area", 70, "--output", model_path
    )
    assert json.loads(model_path.read_text())["min_blob_area"] == 70
    assert "recall 1.000" in output


def test_detector_node_takes_plugin_parameter():
    pytest.importorskip("rclpy")
    from live import LiveDetector, assert_accurate

    from fruit_perception.testing.sandbox import Sandbox

    with Sandbox() as ros:
        live = LiveDetector(ros, method="red_threshold", min_blob_area=100_000).start(manager=False)
        assert live.request_transition("configure") and live.request_transition("activate")
        assert not live.wait_for_result().fruits
        assert not live.set_parameters(min_blob_area=0).successful
        assert live.set_parameters(min_blob_area=50).successful
        live.send_frames_until(lambda: live.results[-1].fruits)
        assert_accurate(live.results[-1])
