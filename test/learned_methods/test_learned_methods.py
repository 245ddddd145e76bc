"""End-to-end tests of hough_forest and fslic_crf: model files, training and accuracy."""

import cv2
import numpy as np
import pytest

from benchmarks.fslic_crf import measure_pixel_errors
from benchmarks.hough_forest import NOISES, score_positions, score_with_noise
from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import load_crop
from fruit_perception.detectors.method import resolve_reference
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.detectors.registry import create_detector, load_method
from fruit_perception.detectors.settings import DetectionSettings
from fruit_perception.errors import InputError
from fruit_perception.evaluation.coco import read_coco
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.evaluation.scoring import evaluate_detector
from fruit_perception.simulation import scenes
from fruit_perception.simulation.rig import Rig
from fruit_perception.training import sources
from fruit_perception.training.contract import ProgressReporter, TrainingJob
from fruit_perception.training.data.samples import load_sample
from fruit_perception.training.settings import TrainingSettings

CROPS = {"hough_forest": "eggplant", "fslic_crf": "apple"}
each_method = pytest.mark.parametrize("method", CROPS)


def load_detector(method, model="", **settings):
    return create_detector(
        load_crop(CROPS[method]), DetectionSettings(method=method, model=str(model), **settings)
    )


def create_job(method, photos, output, log=print):
    settings = TrainingSettings(crop=CROPS[method], method=method, minutes=0.04)
    checkpoint = output.with_suffix(".checkpoint")
    return TrainingJob(photos, load_crop(CROPS[method]), settings, output, checkpoint, ProgressReporter(log))


def run_trainer(method, photos, output):
    if method == "fslic_crf":
        pytest.importorskip("sklearn", reason="the train extra is not installed")
    resolve_reference(load_method(method).trainer)(create_job(method, photos, output))


def get_shipped_model(method):
    return load_crop(CROPS[method]).models[method]


def write_disc_photo(directory, seed):
    """Write a photo of four orange discs on green noise, labelled by loose boxes."""
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers((10, 60, 10), (90, 190, 100), (40, 40, 3), np.uint8), (320, 320))
    labels = []
    for corner in ((0, 0), (0, 160), (160, 0), (160, 160)):
        (x, y), radius = (corner + rng.integers(50, 110, 2)).tolist(), int(rng.integers(16, 32))
        cv2.circle(image, (x, y), radius, (20, 130, 240), -1, cv2.LINE_AA)
        labels.append(Label((x + 0.5 - 1.15 * radius, y + 0.5 - 1.15 * radius, 2.3 * radius, 2.3 * radius)))
    cv2.imwrite(str(directory / f"{seed}.png"), image)
    return LabelledPhoto(directory / f"{seed}.png", 320, 320, tuple(labels))


@each_method
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 21), (21, 21), (33, 47), (240, 320)])
def test_detector_finds_nothing_in_blank_tiny_or_noise_images(method, shape):
    detector, noise = (
        load_detector(method),
        np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8),
    )
    for image in (
        noise,
        *(np.full_like(noise, colour) for colour in (0, 128, 255, (60, 30, 55), (40, 40, 190))),
    ):
        assert detector.detect(image, (4.0, 400.0)) == []


@each_method
@pytest.mark.parametrize("size", [(848, 480), (1920, 1080)])
def test_detector_matches_simulated_masks_and_outlines(method, size):
    shot = scenes.still(
        5, Rig(*size, depth_source="depth"), CROPS[method], seed=2, occluded=0.0, touching=0.0, distance=0.8
    )
    image = shot.frame.image.copy()
    image.flags.writeable = False
    detections = load_detector(method).detect(image, (4.0, 400.0))
    assert len(detections) == 5
    for expected in shot.detections:
        fruit = min(
            detections,
            key=lambda f: np.hypot(f.ellipse.x - expected.ellipse.x, f.ellipse.y - expected.ellipse.y),
        )
        assert fruit.ellipse[:4] == pytest.approx(
            expected.ellipse[:4], abs=0.25 * expected.ellipse.semi_minor
        )
        expected_mask = np.zeros(image.shape[:2], bool)
        expected_mask[expected.window] = expected.mask
        assert expected_mask[fruit.window][fruit.mask].mean() > 0.9


def test_hough_forest_locates_simulated_eggplants():
    score, axis_errors_deg = score_positions(Rig(), frame_count=8)
    assert score.recall > 0.7
    assert score.compute_error_mm() < 10
    assert np.median(axis_errors_deg) < 10
    assert score.false_positives == 0  # poses over 50 mm from every fruit


@each_method
def test_detector_refuses_invalid_model_with_cause(method, tmp_path):
    path, (other,) = tmp_path / "model.npz", set(CROPS) - {method}
    model_bytes = get_shipped_model(method).read_bytes()
    with pytest.raises(InputError, match="does not exist"):
        load_detector(method, path)
    with pytest.raises(InputError, match=f"is a model for {other}"):
        load_detector(method, get_shipped_model(other))
    for content in (b"", b"text", model_bytes[:-99], model_bytes[:3000] + bytes(500) + model_bytes[3500:]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="or is damaged"):
            load_detector(method, path)
    with np.load(get_shipped_model(method)) as arrays:
        np.savez(path, **{**arrays, "version": 99})
    with pytest.raises(InputError, match="format version 99"):
        load_detector(method, path)


@pytest.mark.parametrize(
    ("method", "name", "corrupt"),
    [
        ("hough_forest", "children", np.zeros_like),
        ("hough_forest", "children", lambda links: links - 10**6),
        ("hough_forest", "tests", lambda tests: tests + 3000),
        ("hough_forest", "offsets", lambda offsets: np.full_like(offsets, -128)),
        ("hough_forest", "skin", lambda table: table[:9]),
        ("hough_forest", "roots", lambda roots: roots.astype(object)),
        ("hough_forest", "fruit_classifier1", lambda layer: layer[1:]),
        ("hough_forest", "centre_classifier0", lambda layer: layer * np.nan),
        ("fslic_crf", "unary1", lambda layer: layer[1:]),
        ("fslic_crf", "judge0", lambda layer: layer * np.nan),
        ("fslic_crf", "balance", lambda balance: balance[:2]),
    ],
)
def test_detector_refuses_invalid_or_pickled_arrays(method, name, corrupt, tmp_path):
    with np.load(get_shipped_model(method)) as arrays:
        np.savez(tmp_path / "model.npz", **{**arrays, name: corrupt(arrays[name])})
    with pytest.raises(InputError, match="or is damaged"):
        load_detector(method, tmp_path / "model.npz")


def test_create_target_mask_ignores_unreliable_pixels(tmp_path):
    sample = load_sample(write_disc_photo(tmp_path, 0), False, None)
    sample.fruit["mask_weight"][0] = 0
    targets = sources.create_target_mask(sample)
    assert np.all(targets[sample.instance_mask == 1] == sources.IGNORE)
    assert np.array_equal(targets > 0, sample.instance_mask > 1)
    for x, y, radius, *_ in sample.fruit["ellipse"]:  # the boxes are 15% larger than the discs
        assert targets[round(y), round(x + radius) - 1] != 0
        assert targets[round(y), round(x + radius) + 3] == 0


def test_load_training_samples_logs_excluded_photos(tmp_path, monkeypatch):
    lines, rng = [], np.random.default_rng(0)
    job = create_job("hough_forest", [write_disc_photo(tmp_path, 0)] * 3, tmp_path / "model", lines.append)
    assert (len(sources.load_training_samples(job, rng)), lines) == (3, [])
    monkeypatch.setattr(sources, "MAX_PIXELS", 320 * 320)
    assert len(sources.load_training_samples(job, rng)) == 2
    assert "Using 2 of 3 photos" in lines[0]


@each_method
def test_detector_applies_min_score(method):
    image = scenes.still(20, Rig(640, 480, depth_source="depth"), CROPS[method], seed=1).frame.image
    image[:, 320:] = cv2.GaussianBlur(image[:, 320:], (0, 0), 6)  # lowers the scores there
    scores = {
        min_score: [
            each.score for each in load_detector(method, min_score=min_score).detect(image, (4.0, 400.0))
        ]
        for min_score in (0.02, 0, 0.8, 1)
    }
    assert len(scores[0.02]) > len(scores[0]) > len(scores[0.8]) > len(scores[1]) == 0
    assert all(score >= min_score for min_score, values in scores.items() for score in values)


@each_method
def test_trainer_learns_new_fruit_from_boxes(method, tmp_path):
    photos, crop = [write_disc_photo(tmp_path, seed) for seed in range(9)], load_crop(CROPS[method])
    run_trainer(method, photos[:6], tmp_path / "model")
    assert evaluate_detector(load_detector(method, tmp_path / "model"), crop, photos[6:]).f1 > 0.85


@each_method
def test_trainer_refuses_photos_without_fruit(method, tmp_path):
    empty = LabelledPhoto(write_disc_photo(tmp_path, 0).path, 320, 320, ())
    with pytest.raises(InputError, match="no fruit is labelled"):
        run_trainer(method, [empty], tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("method", "name", "minimums"),
    [
        ("hough_forest", "eggplant", {"f1": 0.85}),
        ("hough_forest", "eggplant-web", {"recall": 0.55}),
        ("fslic_crf", "apple-red", {"f1": 0.88}),
        ("fslic_crf", "apple-outlines", {"f1": 0.68, "mask_iou": 0.67}),
    ],
)
def test_detector_accuracy_on_real_photos(method, name, minimums, data):
    score = evaluate_detector(
        load_detector(method), load_crop(CROPS[method]), read_labels(data / "photos" / name / "val")
    )
    assert all(getattr(score, metric) >= value for metric, value in minimums.items()), score


def test_hough_forest_rarely_detects_in_fruitless_photos(data):
    detector, crop = load_detector("hough_forest"), load_crop("eggplant")
    photos = read_coco(data / "photos/no-fruit-everyday/val/labels.json")[::3]
    assert np.mean([bool(detect_in_photo(detector, crop, read_photo(photo.path))) for photo in photos]) < 0.1


def test_hough_forest_keeps_recall_under_noise(data):
    photos = read_labels(data / "photos" / "eggplant" / "val")
    clean, *noisy = (
        score_with_noise(load_detector("hough_forest"), photos, noise).recall for noise in NOISES.values()
    )
    assert clean - min(noisy) < 0.1


def test_crf_has_higher_iou_than_unary_term(data):
    errors = measure_pixel_errors(
        load_detector("fslic_crf").crf, read_labels(data / "photos" / "apple-outlines" / "val")
    )
    assert errors["CRF"].iou > errors["unary term alone"].iou
