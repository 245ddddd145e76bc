"""Models with fixed outputs, in the layouts and with the metadata of Ultralytics' exports."""

import numpy as np
import pytest
from yolo_model import write_yolo_model

from fruit_perception.config import Settings
from fruit_perception.crop import SHIPPED_MODELS, load_crop
from fruit_perception.detectors.yolo.detector import Yolo
from fruit_perception.detectors.yolo.method import YoloSettings
from fruit_perception.errors import InputError
from fruit_perception.util.records import parse_yaml

SIDE, ANCHORS = 320, 2100
# A 640x400 image is halved and padded by 60 px at the top. The columns are centre, size, score and class.
# The rows are an apple, its duplicate, a leaf and a low-scoring apple.
IMAGE = np.zeros((400, 640, 3), np.uint8)
BOXES = np.array(
    [
        [100, 160, 48, 48, 0.9, 1],
        [102, 161, 48, 48, 0.8, 1],
        [200, 100, 30, 30, 0.9, 0],
        [250, 200, 30, 30, 0.2, 1],
    ]
)


def create_outputs(end_to_end, segment):
    extra = 32 * segment
    if end_to_end:
        rows = np.zeros((300, 6 + extra))
        rows[:4, :6] = np.c_[BOXES[:, :2] - BOXES[:, 2:4] / 2, BOXES[:, :2] + BOXES[:, 2:4] / 2, BOXES[:, 4:]]
    else:
        rows = np.zeros((ANCHORS, 6 + extra))
        rows[:4, :6] = np.c_[BOXES[:, :4], BOXES[:, 4:5] * (BOXES[:, 5:] == (0, 1))]
    rows[:, 6:7] = 1
    y, x = 4 * (np.mgrid[:80, :80] + 0.5)
    prototypes = np.zeros((32, 80, 80))
    prototypes[0] = np.minimum(24 - np.hypot(x - 100, y - 160), 110 - x)  # a leaf hides the right side
    return [rows if end_to_end else rows.T, prototypes][: 1 + segment]


def create_yolo(path, classes="red apple", **settings):
    return Yolo(load_crop("apple"), YoloSettings(model=str(path), classes=classes, **settings))


@pytest.mark.parametrize("shape", [(1, 3, SIDE, SIDE), ("batch", 3, "height", "width")])
@pytest.mark.parametrize("segment", [False, True])
@pytest.mark.parametrize("end_to_end", [False, True])
def test_yolo_decodes_each_layout_to_source_pixels(tmp_path, end_to_end, segment, shape):
    (detection,) = create_yolo(
        write_yolo_model(tmp_path / "m.onnx", create_outputs(end_to_end, segment), shape)
    ).detect(IMAGE, (1, 2))
    assert detection.ellipse[:4] == pytest.approx((199.5, 199.5, 48, 48), abs=0.5)
    assert detection.score == pytest.approx(0.9)
    assert detection.visible == pytest.approx(0.757 if segment else 1, abs=0.02)


def test_yolo_selects_classes_by_name_or_index(tmp_path):
    path = write_yolo_model(tmp_path / "m.onnx", create_outputs(False, False))
    detections = create_yolo(path, " 0, Red Apple").detect(IMAGE, (1, 2))
    assert sorted(detection.class_name for detection in detections) == ["Red Apple", "leaf"]
    with pytest.raises(InputError, match=r"--classes.*leaf, Red Apple"):
        create_yolo(path, "")
    with pytest.raises(InputError, match=r"m\.onnx.*unknown class '2'"):
        create_yolo(path, "2")


@pytest.mark.parametrize("end_to_end", [False, True])
def test_yolo_returns_nothing_without_boxes(tmp_path, end_to_end):
    blank = [0 * output for output in create_outputs(end_to_end, True)]
    assert create_yolo(write_yolo_model(tmp_path / "m.onnx", blank)).detect(IMAGE, (1, 2)) == []


@pytest.mark.parametrize(
    ("output", "metadata", "message"),
    [
        (np.zeros((57, ANCHORS)), {"task": "pose"}, "pose model"),
        (np.zeros((57, ANCHORS)), {}, "unknown layout"),
        (np.zeros((3 * ANCHORS, 6)), {}, "unknown layout"),
        (np.zeros((ANCHORS, 6)), {}, "unknown layout"),
        (np.zeros((300, 6)), {"head": "Depth"}, "unsupported head"),
        (np.zeros(1000), {}, "input and outputs"),
    ],
)
def test_read_format_refuses_other_models(tmp_path, output, metadata, message):
    with pytest.raises(InputError, match=rf"m\.onnx.*{message}"):
        create_yolo(write_yolo_model(tmp_path / "m.onnx", [output], **metadata))


@pytest.mark.parametrize("end_to_end", [False, True])
@pytest.mark.parametrize(("min_score", "expected_scores"), [(0.1, [0.9, 0.2]), (0, [0.9]), (0.95, [])])
def test_yolo_applies_min_score(tmp_path, end_to_end, min_score, expected_scores):
    path = write_yolo_model(tmp_path / "m.onnx", create_outputs(end_to_end, False))
    detections = create_yolo(path, min_score=min_score).detect(IMAGE, (1, 2))
    assert [detection.score for detection in detections] == pytest.approx(expected_scores)


@pytest.mark.parametrize(
    ("text", "expected"), [("[ripe, unripe]", "ripe,unripe"), ("0", "0"), ("[0, a]", "0,a")]
)
def test_yolo_settings_accept_yaml_lists_and_indices(text, expected):
    assert Settings(method="yolo", **parse_yaml(f"classes: {text}", "test")).detection.classes == expected


@pytest.mark.parametrize("classes", [True, 0.5, None, [["ripe"]]])
def test_yolo_settings_refuse_other_class_types(classes):
    with pytest.raises(InputError, match="classes"):
        YoloSettings.checked({"classes": classes})


def test_read_format_names_method_for_fruit_net_model():
    with pytest.raises(InputError, match="use method fruit_net"):
        create_yolo(SHIPPED_MODELS["fruit_net"])


@pytest.mark.parametrize("has_class_index", [False, True])
def test_yolo_decodes_rt_detr_without_letterbox(tmp_path, has_class_index):
    rows = np.zeros((300, 6))
    rows[0] = 0.25, 0.25, 0.1, 0.16, *((0.9, 1) if has_class_index else (0.01, 0.9))
    metadata = {"head": "RTDETRDecoder"} if has_class_index else {"description": "Ultralytics rt-detr-l"}
    (detection,) = create_yolo(write_yolo_model(tmp_path / "m.onnx", [rows], **metadata)).detect(
        IMAGE, (1, 2)
    )
    assert (detection.box, detection.class_name) == ((128, 68, 64, 64), "Red Apple")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.2, 0.2, 0.3, 0.3, 0.9, 1], "boxes are normalised"),
        ([100, 160, 48, 48, 0.9, 1], "negative sizes"),
        ([10, 10, 50, 50, 0.9, 0.8], "class indices are not integers"),
        ([1, 0.9, 10, 10, 50, 50], "scores are above 1"),
    ],
)
def test_read_format_refuses_other_six_column_layouts(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"m\.onnx.*unknown layout.*{message}"):
        create_yolo(write_yolo_model(tmp_path / "m.onnx", [np.tile(row, (300, 1))]))


@pytest.mark.parametrize("end_to_end", [False, True])
def test_read_format_refuses_output_with_one_int8_scale(tmp_path, end_to_end):
    step = 640 / 255
    output = np.round(create_outputs(end_to_end, False)[0] / step) * step
    with pytest.raises(InputError, match=r"m\.onnx.*int8"):
        create_yolo(write_yolo_model(tmp_path / "m.onnx", [output]))
