"""Exports of labelling tools give the same labels as plain COCO."""

import base64
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from fruit_perception.camera.codecs import read_photo
from fruit_perception.errors import InputError
from fruit_perception.evaluation.label_files import read_labels

BOX = (150, 40, 40, 20)
POLYGON = [150, 40, 190, 40, 190, 60, 150, 60]
BOX_MASK = {"size": [100, 200], "counts": [15040, *[20, 80] * 39, 20, 1040]}


@pytest.fixture
def root(tmp_path):
    """A directory with a 200x100 photo, images/a.png."""
    (tmp_path / "images").mkdir()
    (tmp_path / "labels").mkdir()
    cv2.imwrite(str(tmp_path / "images/a.png"), np.zeros((100, 200, 3), np.uint8))
    return tmp_path


def write_coco(root, annotations, name="a.png", size=(200, 100), **keys):
    images = [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}]
    annotations = [{"image_id": 1, "category_id": 1, **annotation} for annotation in annotations]
    (root / "labels.json").write_text(json.dumps({"images": images, "annotations": annotations, **keys}))


def read_boxes(path):
    (photo,) = read_labels(path)
    return [pytest.approx(label.box) for label in photo.labels if label.visible]


@pytest.mark.parametrize(
    ("other_boxes", "keys", "is_fruit"),
    [
        ([], {}, True),
        ([[0, 0, 10, 10]], {"attributes": {"occluded": False}}, True),
        ([[0, 0, 45, 45]], {}, True),
        ([[0, 0, 10, 10]], {}, False),
    ],
)
def test_read_labels_tells_cvat_masks_from_crowds(root, other_boxes, keys, is_fruit):
    write_coco(root, [{"segmentation": BOX_MASK, "iscrowd": 1, **keys}, *({"bbox": b} for b in other_boxes)])
    assert read_boxes(root) == [BOX] * is_fruit + other_boxes


@pytest.mark.parametrize(
    "annotations",
    [
        [{"bbox": BOX}, {"bbox": BOX, "segmentation": [POLYGON]}],
        [{"bbox": [160, 30, 20, 40], "attributes": {"rotation": 90}}],
    ],
    ids=["label studio box with polygon", "cvat rotated box"],
)
def test_read_labels_gives_one_box_for_coco_dialects(root, annotations):
    write_coco(root, annotations)
    assert read_boxes(root) == [BOX]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [({"bbox": BOX, "iscrowd": 1}, "every label is a crowd"), ({"bbox": [0.1, 0.2, 0.3, 0.3]}, "pixels")],
)
def test_read_labels_refuses_coco_that_would_score_zero(root, annotation, message):
    write_coco(root, [annotation])
    with pytest.raises(InputError, match=message):
        read_labels(root)


def test_read_labels_accepts_ripeness_stages_as_fruit(root):
    categories = [{"id": i, "name": name} for i, name in enumerate(["unripe", "Half_Ripe", "stripe"])]
    write_coco(root, [{"bbox": BOX, "category_id": i} for i in (0, 1)], categories=categories)
    assert read_boxes(root) == [BOX, BOX]
    write_coco(root, [{"bbox": BOX, "category_id": i} for i in (0, 2)], categories=categories)
    with pytest.raises(InputError, match="--label-classes"):
        read_labels(root)


def write_rotated_photo(root, orientation):
    """Write a photo that is white inside BOX as stored, and return that box once the photo is upright."""
    image, exif = Image.new("RGB", (200, 100)), Image.Exif()
    image.paste("white", (150, 40, 190, 60))
    image.paste("black", (150, 40, 190, 45))
    exif[274] = orientation
    image.save(root / "images/a.png", exif=exif)
    return cv2.boundingRect(np.ascontiguousarray(read_photo(root / "images/a.png")[..., 0]))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_read_labels_rotates_labels_of_stored_photo(root, orientation):
    upright_box = write_rotated_photo(root, orientation)
    write_coco(root, [{"segmentation": [[150, 45, 190, 45, 190, 60, 150, 60]]}])
    (photo,) = read_labels(root)
    assert photo.labels[0].box == upright_box
    assert np.array_equal(photo.labels[0].render_mask(200, 100), read_photo(photo.path)[..., 0] > 0)


def test_read_labels_keeps_upright_labels_with_stored_size(root):
    upright_box = write_rotated_photo(root, 6)
    write_coco(root, [{"bbox": upright_box}])
    assert read_boxes(root) == [upright_box]
    write_coco(root, [{"bbox": [10, 20, 30, 40]}], info={"contributor": "Label Studio"})
    assert read_boxes(root) == [(10, 20, 30, 40)]
    write_coco(root, [{"bbox": [10, 20, 30, 40]}])
    with pytest.raises(InputError, match=r"EXIF rotation.*ambiguous"):
        read_labels(root)


@pytest.mark.parametrize("has_dataset_file", [False, True])
@pytest.mark.parametrize("keypoints", [".85 .4", "0 0", ".85 .4 2", ".85 .4 2 0 0 0", ".85 .4 .85 .6"])
def test_read_labels_takes_box_of_yolo_pose(root, keypoints, has_dataset_file):
    (root / "labels/a.txt").write_text(f"0 .85 .5 .2 .2 {keypoints}")
    if has_dataset_file:
        (root / "data.yaml").write_text("val: images\nkpt_shape: [1, 2]")
    assert read_boxes(root) == [BOX]


@pytest.mark.parametrize("line", ["./images/a.png", "/home/me/set/images/a.png", r"data\images\a.png"])
def test_read_labels_reads_only_photos_of_yolo_list_file(root, line):
    (root / "images/unlisted.png").write_bytes((root / "images/a.png").read_bytes())
    (root / "labels/a.txt").write_text("0 .85 .5 .2 .2")
    (root / "val.txt").write_text(f"{line}\r\n\r\n")
    (root / "data.yaml").write_text("val: val.txt")
    assert read_boxes(root) == [BOX]


MASK_PNG = base64.b64encode(cv2.imencode(".png", np.ones((20, 40), np.uint8))[1]).decode()


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([{"shape_type": "rectangle", "points": [[190, 60], [150, 40]]}], BOX),
        ([{"shape_type": "circle", "points": [[170, 50], [176, 58]]}], (160, 40, 20, 20)),
        ([{"shape_type": "mask", "points": [[150, 40], [189, 59]], "mask": MASK_PNG}], BOX),
        (
            [
                {"points": [[150, 40], [160, 40], [160, 60]], "group_id": 0},
                {"points": [[180, 40], [190, 40], [190, 60]], "group_id": 0},
                {"shape_type": "point", "points": [[1, 1]], "label": "stem"},
            ],
            BOX,
        ),
    ],
)
def test_read_labels_reads_labelme_shapes(root, shapes, expected):
    shapes = [{"label": "apple", **shape} for shape in shapes]
    (root / "labels/a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "..\\images\\a.png"}))
    assert read_boxes(root) == [expected]
    assert read_boxes(root / "labels/a.json") == [expected]


def test_read_labels_reads_pascal_voc_and_skips_unannotated_photos(root, caplog):
    (root / "images/b.png").write_bytes((root / "images/a.png").read_bytes())
    text = (
        "<annotation><filename>before-renaming.png</filename><object><name>apple</name><bndbox><xmin>150</xmin>"
        "<ymin>40</ymin><xmax>190</xmax><ymax>60</ymax></bndbox></object></annotation>"
    )
    (root / "labels/a.xml").write_text(text)
    assert read_boxes(root) == [BOX]
    assert "b.png" in caplog.text
    (root / "labels/a.xml").write_text(text[:80])
    with pytest.raises(InputError, match=r"a\.xml is not a valid"):
        read_labels(root)
