import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from benchmarks.fruit_net import measure_pasted_recall
from benchmarks.methods import measure_fruitless_percentage
from fruit_perception.crop import SHIPPED_MODELS, load_crop
from fruit_perception.detectors.fruit_net.factory import create_fruit_net
from fruit_perception.detectors.fruit_net.method import FruitNetSettings
from fruit_perception.errors import InputError
from fruit_perception.evaluation.label_files import read_labels
from fruit_perception.evaluation.scoring import evaluate_detector
from fruit_perception.simulation import light, scenes
from fruit_perception.simulation.rig import HD

APPLE = load_crop("apple")


@pytest.fixture(scope="module")
def net():
    return create_fruit_net(APPLE, FruitNetSettings(threads=1))


def detect_apples(net, image):
    return net.detect(image, APPLE.compute_radius_range(image.shape))


@pytest.mark.parametrize(("crop", "sun"), [("apple", light.DUSK), ("green_apple", light.NOON)])
def test_rendered_apples_get_their_whole_outline_and_no_leaf(net, crop, sun):
    shot = scenes.still(16, crop=crop, light=sun, seed=3)
    found = detect_apples(net, shot.frame.image)
    errors, purities = [], []
    for true in (fruit.detection for fruit in shot.truth if fruit.visible > 0.5):
        nearest = min(
            found, key=lambda d: np.hypot(d.ellipse.x - true.ellipse.x, d.ellipse.y - true.ellipse.y)
        )
        errors.append(np.abs(np.subtract(nearest.ellipse[:4], true.ellipse[:4])).max())
        true_mask = np.zeros(shot.depth.shape, bool)
        true_mask[true.window] = true.mask
        purities.append(true_mask[nearest.window][nearest.mask].mean())
    assert len(found) <= len(shot.truth)
    assert np.median(errors) < 1
    assert max(errors) < 5
    assert np.mean(purities) > 0.93


@pytest.mark.parametrize("diameter_px", [20, 35, 70, 100, 140, 250, 380, 500])
@pytest.mark.parametrize("size", [(640, 480), (1920, 1080)])
def test_an_apple_of_any_size_is_found_once_in_an_image_of_any_size(net, diameter_px, size):
    if diameter_px < 0.02 * size[0]:
        net = create_fruit_net(APPLE, FruitNetSettings(threads=1, input_megapixels=1))
    shot = scenes.still(1, occluded=0.0, distance=0.2 if diameter_px > 70 else 0.7, seed=1)
    true = shot.detections[0].ellipse
    scale = diameter_px / (true.semi_major + true.semi_minor)
    image = cv2.resize(shot.frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    shift = np.array([[1, 0, size[0] / 2 - scale * true.x], [0, 1, size[1] / 2 - scale * true.y]])
    (found,) = detect_apples(net, cv2.warpAffine(image, shift, size, borderValue=(40, 80, 50)))
    assert found.ellipse[:2] == pytest.approx(np.divide(size, 2), abs=1 + 0.04 * diameter_px)
    assert sum(found.ellipse[2:4]) == pytest.approx(diameter_px, rel=0.08)


def test_fruitless_frames_have_no_detections(net):
    rng, shape = np.random.default_rng(0), (480, 640, 3)
    frames = [np.full(shape, level, np.uint8) for level in (0, 128, 255, (40, 40, 190))]
    frames += [rng.integers(0, top, shape, np.uint8) for top in (8, 256)]
    frames += [scenes.still(0, seed=seed).frame.image for seed in range(4)]
    assert [len(detect_apples(net, frame)) for frame in frames] == [0] * len(frames)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (31, 17), (333, 77)])
def test_odd_shapes_and_strided_images_are_accepted(net, shape):
    assert detect_apples(net, np.zeros((*shape, 6), np.uint8)[..., ::2]) == []


def test_the_model_is_small_and_detection_needs_no_pytorch():
    assert SHIPPED_MODELS["fruit_net"].stat().st_size < 5_000_000
    code = "import sys, fruit_perception.detectors.fruit_net.factory; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_detections_do_not_depend_on_the_thread_count(net):
    image = scenes.still(60, HD).frame.image
    for threads in (2, 3, 4):
        threaded = create_fruit_net(APPLE, FruitNetSettings(threads=threads))
        assert [d.ellipse for d in detect_apples(threaded, image)] == [
            d.ellipse for d in detect_apples(net, image)
        ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: b"", "not an ONNX model"),
        (lambda model: model[:100_000], "not an ONNX model"),
        (lambda model: model[:60_000] + b"oops" + model[60_004:], "damaged"),
        (lambda model: model[:-60_000] + b"\xff\xfe" + model[-59_998:], "damaged"),
        (
            lambda model: model.replace(b"fruit_net.version\x12\x012", b"fruit_net.version\x12\x013"),
            "upgrade",
        ),
        (lambda model: model.replace(b"fruit_net.version", b"something.version"), "not a fruit_net model"),
    ],
)
def test_an_invalid_model_raises_an_error_with_its_path(tmp_path, change, message):
    path = tmp_path / "mine.onnx"
    path.write_bytes(change(SHIPPED_MODELS["fruit_net"].read_bytes()))
    with pytest.raises(InputError, match=f"mine.onnx.*{message}"):
        create_fruit_net(APPLE, FruitNetSettings(model=str(path)))


def test_a_missing_provider_names_its_package(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match="onnxruntime-openvino"):
        create_fruit_net(APPLE, FruitNetSettings(provider="openvino"))


@pytest.mark.parametrize(
    ("name", "f1"), [("red", 0.93), ("green", 0.73), ("outlines", 0.78), ("circles", 0.73)]
)
def test_f1_on_real_photos(net, data, name, f1):
    crop = load_crop("green_apple") if name == "green" else APPLE
    assert evaluate_detector(net, crop, read_labels(data / "photos" / f"apple-{name}" / "val")).f1 >= f1


def test_detection_writes_no_telemetry_files(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((40, 40, 3), np.uint8))
    (home := tmp_path / "home").mkdir()
    settings = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", "from fruit_perception.cli.main import main; main()"]
    arguments = ["detect", tmp_path / "a.png", "--output", tmp_path / "a.json"]
    subprocess.run([*command, *arguments], env=settings, check=True)
    assert not [path for path in home.rglob("*") if "onnxruntime" in path.name]


@pytest.mark.parametrize(("name", "max_rate"), [("everyday", 0.03), ("field", 0.02), ("balls", 0.1)])
def test_fruit_net_seldom_reports_fruit_in_fruitless_photos(net, data, name, max_rate):
    assert measure_fruitless_percentage(net, APPLE, f"no-fruit-{name}") <= 100 * max_rate


def test_fruit_net_finds_an_apple_pasted_on_everyday_photos(net, data):
    assert measure_pasted_recall(net, data / "photos", "apple-red") >= 0.9


def test_verify_candidates_false_gives_more_false_positives(data):
    unverified = create_fruit_net(APPLE, FruitNetSettings(threads=1, verify_candidates=False))
    assert measure_fruitless_percentage(unverified, APPLE, "no-fruit-everyday") > 5
