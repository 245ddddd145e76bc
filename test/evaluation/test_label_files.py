import json

import cv2
import numpy as np
import pytest

from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.errors import InputError
from fruit_perception.evaluation.coco import serialize_detection
from fruit_perception.evaluation.label_files import read_label_sets, read_labels
from fruit_perception.evaluation.labels import Label


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        blank = cv2.imencode(".png", np.zeros((100, 200, 3), np.uint8))[1].tobytes()
        path.write_bytes(blank if content is None else content.encode())


def create_coco_json(name="a.png", **annotation):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": name, "width": 200, "height": 100}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [80, 40, 40, 20], **annotation}],
            "categories": [{"id": 0, "name": "unused"}, {"id": 1, "name": "apple"}],
        }
    )


YOLO_LINE = "0 0.5 0.5 0.2 0.2\n"
POLYGON = [80, 40, 120, 40, 120, 60, 80, 60]
COCO_VARIANTS = [
    *[{"bbox": bbox, "segmentation": [POLYGON]} for bbox in ([], None, [0, 0, 0, 0])],
    {"bbox": [], "segmentation": POLYGON},
    {"bbox": [], "segmentation": np.reshape(POLYGON, (-1, 2)).tolist()},
    {"bbox": [], "segmentation": {"size": [100, 200], "counts": [8040, *[20, 80] * 39, 20, 8040]}},
    {"segmentation": []},
    {"image_id": 1.0},
    {"image_id": "1.0"},
    {"iscrowd": None, "visible": None},
]


@pytest.mark.parametrize(
    ("files", "label_path"),
    [
        ({"a.png": None, "labels.json": create_coco_json()}, ""),
        (
            {"images/a.png": None, "labels.json": "\ufeff" + create_coco_json("C:\\photos\\a.png")},
            "labels.json",
        ),
        ({"val2017/a.png": None, "annotations/instances_val2017.json": create_coco_json(image_id="1")}, ""),
        ({"images/a.png": None, "labels/a.txt": YOLO_LINE}, ""),
        *[
            ({"a.png": None, "labels.json": create_coco_json(**annotation)}, "")
            for annotation in COCO_VARIANTS
        ],
        ({"a.jfif": None, "a.txt": YOLO_LINE}, ""),
        *[
            ({"Images/Val/a.png": None, "LABELS/val/a.txt": YOLO_LINE}, path)
            for path in ("", "Images/Val", "LABELS")
        ],
        *[
            ({"set/Images/val/a.png": None, "set/Labels/val/a.txt": YOLO_LINE, "data.yaml": text}, "")
            for text in (
                r"val: set\Images\val",
                "path: .\\set\nval: images/val",
                r"val: ['..\set\Images\val']",
            )
        ],
        (
            {"images/val/é 1.2.PNG": None, "labels/val/é 1.2.txt": "\ufeff0\t.5  .5 .2 .2 \r\n\r\n"},
            "labels/val",
        ),
        ({"a.png": None, "a.txt": "0 .4 .4 .6 .4 .6 .6 .4 .6", "classes.txt": "apple\n"}, ""),
        (
            {
                "valid/images/a.png": None,
                "valid/labels/a.txt": YOLO_LINE,
                "data.yaml": "val: ../valid/images",
            },
            "",
        ),
        (
            {
                "images/a.png": None,
                "labels/a.txt": YOLO_LINE,
                "d.yml": "path: /gone\nval: images\nnames: [a]",
            },
            "d.yml",
        ),
    ],
)
def test_read_labels_gives_same_box_for_every_layout(tmp_path, files, label_path):
    write_files(tmp_path, files)
    (photo,) = read_labels(tmp_path / label_path)
    assert (photo.width, photo.height) == (200, 100)
    assert [label.box for label in photo.labels] == [pytest.approx((80, 40, 40, 20))]


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"labels.json": create_coco_json()}, "a.png is missing"),
        ({"a.png": None, "labels.json": create_coco_json()[:50]}, "labels.json is not valid JSON"),
        ({"a.png": None, "labels.json": "[1]"}, "not a COCO"),
        ({"a.png": None, "labels.json": create_coco_json(bbox=[])}, "neither a bbox nor a segmentation"),
        *[
            (
                {
                    "a.png": None,
                    "l.json": create_coco_json(segmentation={"size": [100, 200], "counts": counts}),
                },
                "a.png has an invalid annotation",
            )
            for counts in ([10, 20], "Xk7d0", "Xk7d0`2Fj_;Xk7", "")
        ],
        ({"a.heic": "undecodable", "a.txt": YOLO_LINE}, "cannot read .*a.heic"),
        ({"a.png": None, "labels.json": create_coco_json(bbox=[1, 2, 3])}, "annotations.0.bbox"),
        ({"a.png": None, "labels.json": create_coco_json(bbox=[300, 0, 10, 10])}, "out of range"),
        ({"a.png": None, "labels.json": create_coco_json(image_id=2)}, "not listed"),
        ({"a.png": None, "labels.json": create_coco_json().replace("200", "400")}, "labelled at 400x100"),
        ({"a.png": None, "a.txt": "\n0 100 50 40 20"}, "a.txt, line 2: coordinates are out of range"),
        ({"a.png": None, "a.txt": "0 0,5 0,5 0,2 0,2"}, "decimal points"),
        ({"a.png": None, "a.txt": YOLO_LINE, "b.txt": YOLO_LINE}, "b.txt has no photo"),
        ({"a.png": None, "a.txt": ""}, "contains no labels"),
        (
            {"a.png": None, "a.txt": YOLO_LINE + "1 .1 .1 .1 .1", "classes.txt": "apple\nleaf"},
            r"\(apple, leaf\)",
        ),
    ],
)
def test_read_labels_error_names_file_and_cause(tmp_path, files, expected_message):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=expected_message):
        read_labels(tmp_path)


def test_read_labels_selects_classes_by_name_or_id(tmp_path):
    write_files(
        tmp_path,
        {"a.png": None, "b.png": None, "a.txt": YOLO_LINE + "1 .1 .1 .1 .1", "classes.txt": "apple\nleaf"},
    )
    for classes, count in (("apple", 1), ("1", 1), ("0, leaf", 2)):
        assert [len(photo.labels) for photo in read_labels(tmp_path, classes)] == [count, 0]
    with pytest.raises(InputError, match="did you mean 'apple'"):
        read_labels(tmp_path, "aple")


@pytest.mark.parametrize(
    ("names", "expected"),
    [("apple", "apple"), ("apple, leaf", "apple"), ("[apple]", "apple"), ("{0: apple}", "apple"), ("1", "0")],
)
def test_read_labels_parses_yolo_class_names(tmp_path, names, expected):
    write_files(tmp_path, {"a.png": None, "a.txt": YOLO_LINE, "data.yaml": f"val: .\nnames: {names}"})
    assert read_labels(tmp_path)[0].labels[0].class_name == ("0", expected)


@pytest.mark.parametrize(("name", "expected"), [('" apple "', "apple"), ("null", "1")])
def test_read_labels_normalizes_coco_class_name(tmp_path, name, expected):
    write_files(tmp_path, {"a.png": None, "labels.json": create_coco_json().replace('"apple"', name)})
    assert read_labels(tmp_path)[0].labels[0].class_name == ("1", expected)


def test_read_labels_matches_float_category_id(tmp_path):
    write_files(tmp_path, {"a.png": None, "labels.json": create_coco_json(category_id=1.0)})
    assert read_labels(tmp_path)[0].labels[0].class_name == ("1", "apple")


def test_read_labels_warns_of_skipped_photo_formats(tmp_path, caplog):
    write_files(tmp_path, {"a.png": None, "a.txt": YOLO_LINE, "a.HEIC": "original", "b.dng": "unlabelled"})
    assert [photo.path.name for photo in read_labels(tmp_path)] == ["a.png"]
    assert "a.HEIC" in caplog.text and "b.dng" in caplog.text


@pytest.mark.parametrize("counts", [[8040, 20, 80, 10, 11850], "Xk7d0`2Fj_;"])
def test_read_labels_converts_run_length_mask_to_polygons(tmp_path, counts):
    write_files(
        tmp_path,
        {"a.png": None, "l.json": create_coco_json(segmentation={"size": [100, 200], "counts": counts})},
    )
    expected = np.zeros((100, 200), bool)
    expected[40:60, 80] = expected[40:50, 81] = True
    assert np.array_equal(read_labels(tmp_path)[0].labels[0].render_mask(100, 200), expected)


@pytest.mark.parametrize("seed", range(10))
def test_serialize_detection_polygons_reproduce_mask_with_holes(seed):
    mask = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(30, 40)), (0, 0), 1.5) > -0.1
    item = serialize_detection("a", Detection(mask, 7, 3, Ellipse(1, 2, 4, 3, 0.5), 1))
    outline = tuple(np.reshape(polygon, (-1, 2)) for polygon in item["segmentation"])
    assert np.array_equal(Label(item["bbox"], outline).render_mask(33, 47)[3:, 7:], mask)
    assert item["bbox"] == [7, 3, 40, 30]
    assert item["ellipse"] == [1.5, 2.5, 4, 3, 0.5]


def test_read_label_sets_accepts_fruitless_set_but_not_unlabelled_one(tmp_path):
    sets = {"fruit": {"a.txt": YOLO_LINE}, "fruitless": {"a.txt": ""}, "unlabelled": {}}
    for name, files in sets.items():
        (tmp_path / name).mkdir()
        write_files(tmp_path / name, {"a.png": None, **files})
    fruit, fruitless, unlabelled = (tmp_path / name for name in sets)
    assert [len(photo.labels) for photo in read_label_sets([fruit, fruitless], "0", "train")] == [1, 0]
    with pytest.raises(InputError, match="unlabelled contains no labels"):
        read_label_sets([fruit, unlabelled], "", "train")
