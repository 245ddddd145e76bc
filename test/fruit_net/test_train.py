import json
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from fruit_perception.cli.main import main
from fruit_perception.crop import load_crop
from fruit_perception.detectors.fruit_net.features import FEATURE_COUNT
from fruit_perception.detectors.registry import create_detector
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import Rig
from fruit_perception.training.job import split_validation_set

torch = pytest.importorskip("torch", reason="the train extra is not installed")

from fruit_perception.crop import SHIPPED_MODELS  # noqa: E402
from fruit_perception.training.data.generator import AugmentationAssets, SampleGenerator  # noqa: E402
from fruit_perception.training.data.samples import create_empty_sample  # noqa: E402
from fruit_perception.training.fruit_net import export, loop, trainer, verification  # noqa: E402
from recipes.fruit_net.sources import render_orchard  # noqa: E402


def write_labels(directory, crop):
    """Four rendered photos, with boxes alone."""
    images, annotations = [], []
    for index in range(4):
        shot = scenes.still(4, Rig(320, 240, "depth"), crop, seed=index, distance=0.6)
        cv2.imwrite(str(directory / f"{index}.png"), shot.frame.image)
        images.append({"id": index, "file_name": f"{index}.png", "width": 320, "height": 240})
        for d in shot.detections:
            annotations.append(
                {"image_id": index, "category_id": 1, "bbox": [d.left, d.top, *d.mask.shape[::-1]]}
            )
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": crop}]}
    (directory / "labels.json").write_text(json.dumps(content))
    return directory


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_labels(tmp_path_factory.mktemp("apples"), "apple")


def run_train(labels, output, *options):
    return CliRunner().invoke(
        main, ["train", str(labels), "--output", str(output), "--minutes=0.01", *options]
    )


def test_an_interrupted_run_keeps_the_old_model_and_resumes(labels, tmp_path, monkeypatch):
    model, checkpoint = tmp_path / "m.onnx", tmp_path / "m.onnx.checkpoint"
    model.write_bytes(b"the earlier model")
    compute_losses, calls = loop.compute_losses, []

    def interrupt_third_call(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return compute_losses(*arguments)

    monkeypatch.setattr(loop, "compute_losses", interrupt_third_call)
    assert run_train(labels, model, "--overwrite", "--minutes=5").exit_code != 0
    assert model.read_bytes() == b"the earlier model"
    assert sorted(tmp_path.iterdir()) == [model, checkpoint]
    assert "other photos, settings" in run_train(labels, model, "--overwrite", "--start=none").output
    result = run_train(labels, model, "--overwrite")
    assert "Resuming" in result.output
    kept, shipped = (export.read_verifier(path).state_dict() for path in (model, SHIPPED_MODELS["fruit_net"]))
    torch.testing.assert_close(kept, shipped)
    assert float(result.output.split("F1 ")[1][:5]) > 0.8
    assert sorted(tmp_path.iterdir()) == [model, tmp_path / "m.onnx.1.bak"]
    detector = create_detector(load_crop("apple"), DetectionSettings(method="fruit_net", model=str(model)))
    assert len(detector.detect(scenes.still(6, occluded=0.0).frame.image, (5, 100))) == 6


def test_a_resumed_run_keeps_the_mined_negatives_of_its_checkpoint(tmp_path, monkeypatch):
    def train_one_step(sources):
        run = loop.TrainingRun(
            export.read_networks(SHIPPED_MODELS["fruit_net"]), tmp_path / "checkpoint", "", loop.Schedule(())
        )
        run.elapsed_s = 1.0  # a resumed run mines before its first step
        list(run.train(SampleGenerator(sources, AugmentationAssets(), np.random.default_rng(0)), 1.001))

    images = [render_orchard(index).image for index in (1, 3)]
    first, resumed = ([create_empty_sample(image) for image in images] for _ in range(2))
    train_one_step(first)
    monkeypatch.setattr(loop, "mine_detections", lambda *_: None)
    train_one_step(resumed[::-1])
    assert all(len(source.mined) for source in first)
    assert [source.mined.tolist() for source in resumed] == [source.mined.tolist() for source in first]


def test_write_model_drops_a_verifier_that_lowers_f1(monkeypatch, tmp_path):
    scores = iter(np.full((2, len(trainer.THRESHOLDS)), [[0.7], [0.8]]))
    monkeypatch.setattr(trainer, "_score_thresholds", lambda *_: next(scores))
    start, job = SHIPPED_MODELS["fruit_net"], SimpleNamespace(output=tmp_path / "m.onnx")
    trainer._write_model(job, export.read_networks(start), [export.read_verifier(start), None])
    assert export.read_verifier(job.output) is None


def test_fit_classifier_separates_examples_by_their_features():
    torch.manual_seed(0)
    labels, ones = (torch.arange(3000) % 2).float(), torch.ones(3000)
    features = torch.randn(3000, FEATURE_COUNT) + 0.3 * labels[:, None]
    classifier = verification.fit_classifier(verification.Examples(features, labels, ones, ones, ones))
    logits = classifier(torch.randn(200, FEATURE_COUNT) + 0.3 * labels[:200, None])[:, 0]
    assert ((logits > 0) == labels[:200]).float().mean() > 0.95


def test_an_elongated_crop_trains_from_scratch_with_a_verifier(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "MIN_EXAMPLE_COUNT", verification.PATCH_COUNT)
    result = run_train(
        write_labels(tmp_path, "eggplant"), tmp_path / "m.onnx", "--crop=eggplant", "--start=none"
    )
    assert result.exit_code == 0, result.output
    assert export.read_networks(tmp_path / "m.onnx")
    assert export.read_verifier(tmp_path / "m.onnx")


@pytest.mark.parametrize("method", ["fslic_crf", "hough_forest"])
def test_the_other_learned_methods_train_too(labels, tmp_path, method):
    result = run_train(labels, tmp_path / "m.npz", f"--method={method}")
    assert "new model:      F1" in result.output
    assert create_detector(
        load_crop("apple"), DetectionSettings(method=method, model=str(tmp_path / "m.npz"))
    )


def test_train_reports_invalid_input_and_writes_nothing(labels, tmp_path):
    before = (labels / "labels.json").read_bytes()
    assert "not named like a model" in run_train(labels, labels / "labels.json").output
    assert (labels / "labels.json").read_bytes() == before
    assert "gone.onnx does not exist" in run_train(labels, tmp_path / "m.onnx", "--start=gone.onnx").output
    assert (
        "0.png is not an ONNX" in run_train(labels, tmp_path / "m.onnx", f"--start={labels / '0.png'}").output
    )
    (tmp_path / "m.onnx.checkpoint").write_bytes(b"truncated")
    assert "m.onnx.checkpoint is damaged" in run_train(labels, tmp_path / "m.onnx").output
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx.checkpoint"]


@pytest.mark.parametrize("count", [2, 3, 11, 240])
def test_held_out_photos_are_disjoint_from_training_photos_despite_duplicates(count):
    photos = [LabelledPhoto(Path(f"{i:03}.jpg"), 9, 9, (Label((1, 1, 5, 5)),)) for i in range(count)]
    training, validation = split_validation_set(photos + photos, 0.1)
    assert len(validation) == max(1, round(0.1 * count))
    assert sorted(photo.path for photo in training + validation) == [photo.path for photo in photos]


def test_weights_round_trip_through_the_model_file(tmp_path):
    networks = export.read_networks(SHIPPED_MODELS["fruit_net"])
    (tmp_path / "m.onnx").write_bytes(export.serialize_model(networks, 0.5))
    reloaded = export.read_networks(tmp_path / "m.onnx").state_dict()
    assert all(torch.equal(weight, reloaded[name]) for name, weight in networks.state_dict().items())


def test_train_refuses_to_start_from_a_format_1_model(labels, tmp_path):
    result = run_train(
        labels, tmp_path / "m.onnx", f"--start={Path(__file__).parent}/format_1/apple.fruit_net.onnx"
    )
    assert result.exit_code == 1
    assert "leave --start out" in result.output


@pytest.mark.parametrize("synthesize_varieties", [False, True])
def test_sample_generator_keeps_visible_pixels_within_their_whole_outlines(synthesize_varieties):
    assets = AugmentationAssets(synthesize_varieties=synthesize_varieties)
    generator = SampleGenerator([render_orchard(1), render_orchard(2)], assets, np.random.default_rng(0))
    checked = 0
    for sample in (generator.draw_sample() for _ in range(60)):
        rows, columns = np.nonzero(sample.instance_mask)
        x, y, major, minor, angle = sample.fruit["ellipse"][sample.instance_mask[rows, columns] - 1].T
        rotated = (columns - x + 1j * (rows - y)) * np.exp(-1j * angle)
        assert (np.hypot(rotated.real / (major + 2), rotated.imag / (minor + 2)) < 1.12).all()
        checked += len(rows)
    assert checked > 10_000
