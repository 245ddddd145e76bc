import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from fruit_perception.cli.main import main
from fruit_perception.simulation import scenes


def run_cli(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    return result.exit_code, result.output


@pytest.fixture
def photos(tmp_path):
    """Two photos with their YOLO labels, in a directory whose name has a space and an accent."""
    directory = tmp_path / "récolte 1"
    directory.mkdir()
    for seed, name in enumerate(("a b.PNG", "é.jpg")):
        shot = scenes.still(5, seed=seed, occluded=0.0, touching=0.0)
        (directory / name).write_bytes(cv2.imencode(name.lower()[-4:], shot.frame.image)[1].tobytes())
        boxes = np.array([d.ellipse[:4] for d in shot.detections]) * (1, 1, 2, 2) / (640, 480, 640, 480)
        np.savetxt((directory / name).with_suffix(".txt"), np.column_stack([np.zeros(5), boxes]), "%g")
    return directory


def test_detect_writes_source_pixels_independently_of_other_photos(photos, tmp_path):
    output = tmp_path / "new" / "all.json"
    assert (
        run_cli("detect", photos, "--crop", "apple", "--output", output, "--overlays", photos / "overlays")[0]
        == 0
    )
    items = json.loads(output.read_text())
    assert len(list((photos / "overlays").iterdir())) == 2
    for _, x, y, _, _ in np.loadtxt(photos / "é.txt") * (1, 640, 480, 1, 1):
        assert min(np.hypot(i["ellipse"][0] - x - 0.5, i["ellipse"][1] - y - 0.5) for i in items[5:]) < 2
    assert run_cli("detect", photos / "é.jpg", "--output", output)[0] == 0
    assert json.loads(output.read_text()) == [item for item in items if item["file_name"] == "é.jpg"]
    assert "in 2 photos" in run_cli("detect", photos, "--output", output)[1]


def test_detect_skips_corrupt_photo_and_fails_if_none_is_readable(photos, tmp_path):
    (photos / "truncated.jpg").write_bytes((photos / "é.jpg").read_bytes()[:5000])
    exit_code, text = run_cli("detect", photos, "--output", tmp_path / "out.json")
    assert (exit_code, "truncated.jpg" in text, "1 skipped" in text) == (0, True, True)
    before = (tmp_path / "out.json").read_text()
    assert run_cli("detect", photos / "truncated.jpg", "--output", tmp_path / "out.json")[0] == 1
    assert (tmp_path / "out.json").read_text() == before


@pytest.mark.parametrize("labels", ['{"images": []}', '[{"file_name": "a.png", "boxes": []}]'])
def test_detect_does_not_overwrite_labels(photos, labels):
    (photos / "labels.json").write_text(labels)
    assert run_cli("detect", photos, "--output", photos / "labels.json")[0] == 1
    assert (photos / "labels.json").read_text() == labels


@pytest.mark.parametrize("method", ["fruit_net", "kmeans_hull"])
def test_detect_reports_class_and_ripeness(photos, tmp_path, method):
    run_cli("detect", photos / "é.jpg", "--method", method, "--output", tmp_path / "out.json")
    items = json.loads((tmp_path / "out.json").read_text())
    assert [(item["class"], item["ripeness"] > 0.5) for item in items] == [("apple", True)] * 5


def test_detect_keeps_earlier_results_unless_overwrite_is_set(photos, tmp_path):
    output, earlier = tmp_path / "results" / "out.json", b"[]"
    output.parent.mkdir()
    for options, expected_count in (((), 1), (("--overwrite",), 1), ((), 2)):
        output.write_bytes(earlier)
        assert run_cli("detect", photos / "é.jpg", "--output", output, *options)[0] == 0
        assert [path.read_bytes() for path in output.parent.glob("*.bak")] == [earlier] * expected_count
        assert output.read_bytes() != earlier


def test_evaluate_compares_methods(photos, tmp_path):
    methods = "--method", "kmeans_hull", "--method", "fruit_net", "--outline-fit", "hull"
    exit_code, text = run_cli(
        "evaluate", photos, "--crop", "apple", *methods, "--output", tmp_path / "scores.json"
    )
    assert (exit_code, "2 photos, 10 labels" in text) == (0, True)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert [(row["method"], row["recall"]) for row in scores] == [("kmeans_hull", 1), ("fruit_net", 1)]
    assert all(row["map50"] > 0.9 for row in scores)
    assert cv2.imread(str(tmp_path / "scores.errors.png")).shape[1] == 1536
    exit_code, text = run_cli("evaluate", photos, *methods, "--classes", "apple")
    assert (exit_code, "does not use it" in text) == (1, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("methd: yolo", "did you mean 'method'"),
        ("crop: apple\ncrop: cotton", "given twice"),
        ("- apple", "key: value"),
        ("#" * 1_000_001, "1 MB"),
    ],
    ids=["misspelt", "repeated", "list", "huge"],
)
def test_detect_refuses_invalid_config(photos, tmp_path, content, message):
    (tmp_path / "my.yaml").write_text(content)
    exit_code, text = run_cli(
        "detect", photos, "--config", tmp_path / "my.yaml", "--output", tmp_path / "out.json"
    )
    assert (exit_code, "my.yaml" in text, message in text) == (1, True, True)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from fruit_perception.cli.main import main; main(['--help'], standalone_mode=False);"
        "sys.exit(', '.join({'numpy', 'cv2', 'numba', 'torch', 'rosbags', 'rclpy'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert "replay" in result.stdout
