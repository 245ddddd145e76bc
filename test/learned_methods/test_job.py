"""`train` never loses an existing model."""

import cv2
import pytest
from click.testing import CliRunner

from fruit_perception.cli.main import main
from fruit_perception.crop import load_crop
from fruit_perception.evaluation.scoring import score_detections
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import Rig

pytest.importorskip("sklearn", reason="the train extra is not installed")

OLD_MODEL = b"the earlier model"
TRAINER = "fruit_perception.training.fslic_crf.trainer.train_fslic_crf"
VALID_MODEL = load_crop("apple").models["fslic_crf"].read_bytes()


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Four rendered photos with YOLO boxes."""
    directory = tmp_path_factory.mktemp("labels")
    for seed in range(4):
        shot = scenes.still(4, Rig(320, 240, "depth"), seed=seed, distance=0.6)
        cv2.imwrite(str(directory / f"{seed}.png"), shot.frame.image)
        ellipses = (detection.ellipse for detection in shot.detections)
        lines = (f"0 {e.x / 320} {e.y / 240} {e.semi_minor / 160} {e.semi_minor / 120}" for e in ellipses)
        (directory / f"{seed}.txt").write_text("\n".join(lines))
    return directory


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.npz").write_bytes(OLD_MODEL)
    return tmp_path / "model.npz"


def run_train(labels, output, *options):
    arguments = ["train", str(labels), "--method=fslic_crf", "--minutes=0.01", f"--output={output}"]
    return CliRunner().invoke(main, [*arguments, *options])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_train_refuses_existing_output_before_training(labels, model):
    result = run_train(labels, model)
    assert result.exit_code == 1 and "--overwrite" in result.output and "Training" not in result.output
    assert read_files(model.parent) == {model.name: OLD_MODEL}


def test_train_overwrite_keeps_backup(labels, model, monkeypatch):
    monkeypatch.setattr(TRAINER, lambda job: job.output.write_bytes(VALID_MODEL))
    result = run_train(labels, model, "--overwrite")
    assert result.exit_code == 0, result.output
    new_line, start_line = (line for line in result.output.splitlines() if "F1" in line)
    assert "starting model" in start_line and new_line.split("F1")[1] == start_line.split("F1")[1]
    assert read_files(model.parent) == {model.name: VALID_MODEL, "model.npz.1.bak": OLD_MODEL}


@pytest.mark.parametrize(
    ("content", "is_replaced"), [(VALID_MODEL, True), (b"labels", False)], ids=["model", "other"]
)
def test_train_overwrites_other_suffix_only_if_loadable(labels, tmp_path, monkeypatch, content, is_replaced):
    monkeypatch.setattr(TRAINER, lambda job: job.output.write_bytes(VALID_MODEL))
    (tmp_path / "model.weights").write_bytes(content)
    result = run_train(labels, tmp_path / "model.weights", "--overwrite")
    assert (result.exit_code == 0) == is_replaced, result.output
    assert ("cannot load it" in result.output) != is_replaced
    assert read_files(tmp_path) == {"model.weights": content} | (
        {"model.weights.1.bak": content} if is_replaced else {}
    )


def test_train_keeps_output_if_new_model_is_unloadable(labels, model, monkeypatch):
    monkeypatch.setattr(TRAINER, lambda job: job.output.write_bytes(VALID_MODEL[:1000]))
    assert run_train(labels, model, "--overwrite").exit_code == 1
    assert read_files(model.parent) == {model.name: OLD_MODEL}


def test_train_keeps_output_if_new_model_has_no_true_positive(labels, model, monkeypatch):
    monkeypatch.setattr(TRAINER, lambda job: job.output.write_bytes(VALID_MODEL))
    monkeypatch.setattr(
        "fruit_perception.training.job.evaluate_detector",
        lambda _, crop, photos: score_detections(photos, [[]] * len(photos)),
    )
    result = run_train(labels, model, "--overwrite")
    assert result.exit_code == 1 and "finds none of the held-out fruit" in result.output
    assert read_files(model.parent) == {model.name: OLD_MODEL}


def test_train_keeps_output_written_during_training(labels, tmp_path, monkeypatch):
    model = tmp_path / "model.npz"

    def train_concurrently(job):
        job.output.write_bytes(VALID_MODEL)
        model.write_bytes(OLD_MODEL)

    monkeypatch.setattr(TRAINER, train_concurrently)
    result = run_train(labels, model)
    assert result.exit_code == 1 and "--overwrite" in result.output
    assert read_files(tmp_path) == {model.name: OLD_MODEL}
