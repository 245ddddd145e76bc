import json

import cv2
import numpy as np
import pytest
import recordings as rec
from click.testing import CliRunner

from fruit_perception.cli.extract import extract
from fruit_perception.errors import InputError
from fruit_perception.evaluation.extraction import IMAGE_DIRECTORY, LABEL_FILE, select_frames
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.labels import Label
from fruit_perception.evaluation.polygons import create_editable_polygon
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import Rig


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Three scenes of four apples, each for five frames at 10 Hz."""
    path = tmp_path_factory.mktemp("videos") / "rangée 1.AVI"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 240))
    for seed in range(3):
        shot = scenes.still(4, Rig(320, 240, "depth"), seed=seed, distance=0.6, occluded=0.0, touching=0.0)
        for _ in range(5):
            writer.write(shot.frame.image)
    writer.release()
    return path


def run_extract(recording, output, *options):
    arguments = [str(recording), f"--output={output}", *options]
    result = CliRunner().invoke(extract, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads((output / LABEL_FILE).read_text())


def test_extract_output_trains_unchanged(video, tmp_path):
    pytest.importorskip("sklearn", reason="the train extra is not installed")
    dataset = run_extract(video, tmp_path / "set")
    assert sorted(image["file_name"][-6:] for image in dataset["images"]) == ["00.jpg", "05.jpg", "10.jpg"]
    assert [len(photo.labels) for photo in read_labels(tmp_path / "set")] == [4, 4, 4]
    options = "--method=fslic_crf", "--minutes=0.001"  # the quickest trainer
    result = rec.run_command("train", tmp_path / "set", "--output", tmp_path / "m.npz", *options)
    assert result.exit_code == 0, result.output
    new_f1, start_f1 = (float(text[:5]) for text in result.output.split("F1 ")[1:])
    assert min(new_f1, start_f1) > 0.7


def test_extract_reads_left_camera_of_bag_and_keeps_existing_output(tmp_path):
    bag, output = rec.write_bag(tmp_path / "bag", rec.create_recording()), tmp_path / "set"
    dataset = run_extract(bag, output, "--count=2")
    names = [image["file_name"] for image in dataset["images"]]
    assert len(names) == 2 and not any("right" in name for name in names)
    assert sorted(path.name for path in (output / IMAGE_DIRECTORY).iterdir()) == sorted(names)
    assert sorted(path.name for path in output.iterdir()) == ["annotations", "images"]
    with pytest.raises(InputError, match="not empty"):
        run_extract(bag, output)
    assert json.loads((output / LABEL_FILE).read_text()) == dataset
    with pytest.raises(InputError, match="did you mean '/camera/image'"):
        run_extract(bag, tmp_path / "other", "--image-topic=/camera/img")


def test_detect_reads_every_video_frame_and_reports_truncation(video, tmp_path):
    assert rec.run_command("detect", video.parent, "--output", tmp_path / "a.json").exit_code == 0
    items = json.loads((tmp_path / "a.json").read_text())
    assert [(item["file_name"], item["frame"], item["time"]) for item in items] == [
        (video.name, index, index / 10) for index in range(15) for _ in range(4)
    ]
    (tmp_path / "cut.avi").write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    result = rec.run_command("detect", tmp_path / "cut.avi", "--output", tmp_path / "b.json")
    assert result.exit_code == 0 and "cut.avi is truncated" in result.output


@pytest.mark.parametrize(("max_count", "expected"), [(1, [1]), (2, [1, 3]), (9, [1, 3, 2])])
def test_select_frames_prefers_uncertain_frames_and_drops_duplicates(max_count, expected):
    thumbnails = np.array([[0.0], [0.01], [1.0], [-0.8]])
    assert select_frames(thumbnails, np.array([4, 5, 0, 2]), max_count) == expected


def test_create_editable_polygon_covers_separate_parts_with_few_vertices():
    y, x = np.mgrid[:80, :80]
    mask = (np.hypot(x - 40, y - 40) < 39) & (np.abs(x - 30) > 6)
    polygon = np.reshape(create_editable_polygon(mask, 5, 7), (-1, 2))
    rendered = Label((5, 7, 80, 80), (polygon,)).render_mask(87, 85)[7:, 5:]
    assert len(polygon) < 80
    assert (rendered & mask).sum() / (rendered | mask).sum() > 0.96
