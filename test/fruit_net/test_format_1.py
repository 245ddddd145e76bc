"""format_1/ holds the model of release 0.1.0, and what that release's `detect` wrote for a rendered image."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from fruit_perception.cli.main import main
from fruit_perception.config import Settings
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import scenes

FIXTURES = Path(__file__).parent / "format_1"
MODEL = str(FIXTURES / "apple.fruit_net.onnx")


def test_detect_gives_the_release_results_with_a_format_1_model(tmp_path):
    arguments = [
        "detect",
        str(FIXTURES / "orchard.png"),
        "--model",
        MODEL,
        "--output",
        str(tmp_path / "a.json"),
    ]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    actual, expected = (
        json.loads(path.read_text()) for path in (tmp_path / "a.json", FIXTURES / "detections.json")
    )
    assert len(actual) == len(expected) == 13
    for item, expected_item in zip(actual, expected, strict=True):
        assert item["bbox"] == expected_item["bbox"]
        for key in ("score", "ellipse", "visible"):
            assert item[key] == pytest.approx(expected_item[key], abs=0.005)


def test_pipeline_locates_fruit_with_a_format_1_model():
    shot = scenes.still(1, occluded=0.0)
    (fruit,) = Pipeline(Settings(model=MODEL)).process(shot.frame).fruits
    assert fruit.position == pytest.approx(shot.truth[0].position, abs=0.008)
