"""Detects the format of a label file or directory, reads it and validates the labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from fruit_perception.errors import InputError
from fruit_perception.evaluation.coco import is_results_file, read_coco
from fruit_perception.evaluation.labels import Label, LabelledPhoto
from fruit_perception.evaluation.photo_annotations import is_photo_annotation, read_photo_annotations
from fruit_perception.evaluation.yolo_labels import read_yolo_dataset, read_yolo_directory
from fruit_perception.util.records import describe_unknown_name

MIN_DUPLICATE_IOU = 0.8
_RIPENESS_CLASS = re.compile(r"(?<![a-z])(un|im|half|semi|over)?(ripe|mature)", re.IGNORECASE)


def read_labels(path: Path, classes: str = "", split: str = "val") -> list[LabelledPhoto]:
    """Read the photos of `path`: a label file or a directory of them. `split` applies to a `data.yaml`.

    `classes` is a comma-separated list of the names or ids of the fruit classes. It is required if the labels
    have several classes, unless all are ripeness stages.
    """
    return read_label_sets([path], classes, split)


def read_label_sets(paths: Sequence[Path], classes: str, split: str) -> list[LabelledPhoto]:
    """As `read_labels`, for several `paths`. Some of them may lack a class, or show no fruit at all."""
    label_sets = {path: _read_any_format(path, split) for path in paths}
    source = ", ".join(map(str, label_sets))
    selected = {name.strip() for name in classes.split(",") if name.strip()}
    known_names = {name for photos in label_sets.values() for each in _list_classes(photos) for name in each}
    for name in sorted(selected - known_names):
        raise InputError(f"{source}: {describe_unknown_name('class', name, known_names)}")
    photos = [
        photo
        for path, set_photos in label_sets.items()
        for photo in _validate_labels(_filter_classes(set_photos, selected, path), path)
    ]
    if not any(photo.labels for photo in photos):
        raise InputError(f"{source} contains no labels: expected COCO, YOLO, LabelMe or Pascal VOC files")
    return photos


def _validate_labels(photos: list[LabelledPhoto], path: Path) -> list[LabelledPhoto]:
    """Return `photos` without their spurious labels, or raise an `InputError` that names `path`."""
    photos = [replace(photo, labels=_drop_spurious_labels(photo.labels)) for photo in photos]
    if not (labels := [label for photo in photos for label in photo.labels]):
        return photos
    if not any(label.visible for label in labels):
        raise InputError(f"{path}: every label is a crowd or invisible: set iscrowd to 0 for single fruit")
    if all(max(label.box) <= 1 for label in labels):
        raise InputError(f"{path}: the boxes are fractions of the photo; expected pixels")
    for photo in photos:
        for label in photo.labels:
            x, y, width, height = label.box
            intersection = min(x + width, photo.width) - max(x, 0), min(y + height, photo.height) - max(y, 0)
            if min(intersection) <= 0 or intersection[0] * intersection[1] < 0.1 * width * height:
                raise InputError(
                    f"{path}: the box {[round(value, 1) for value in label.box]} of {photo.path.name} is "
                    f"out of range for a {photo.width}x{photo.height} photo"
                )
    return photos


def _drop_spurious_labels(labels: tuple[Label, ...]) -> tuple[Label, ...]:
    """Drop the empty boxes that accidental clicks leave, and each box that duplicates an outline.

    Label Studio imports one COCO annotation as a box and a polygon, and exports them as two.
    """
    outlined_boxes = np.array([label.box for label in labels if label.outline], float)

    def is_duplicate(label: Label) -> bool:
        if label.outline or not len(outlined_boxes):
            return False
        ious = coco_mask.iou(np.array([label.box], float), outlined_boxes, [0] * len(outlined_boxes))
        return np.max(ious) > MIN_DUPLICATE_IOU

    return tuple(label for label in labels if all(label.box[2:]) and not is_duplicate(label))


def _read_any_format(path: Path, split: str) -> list[LabelledPhoto]:
    if path.is_dir():
        files = sorted(
            [*path.glob("[!.]*.json"), *path.glob("annotations/[!.]*.json"), *path.glob("data*.y*ml")]
        )
        # Label Studio writes notes.json beside YOLO labels.
        files = [file for file in files if file.name != "notes.json" and not is_results_file(file)]
        if all(map(is_photo_annotation, files)) and (
            annotation_files := sorted(filter(is_photo_annotation, filter(Path.is_file, path.rglob("[!.]*"))))
        ):
            return read_photo_annotations(annotation_files, path)
        if len(files) > 1:
            raise InputError(
                f"{path} contains several label files: pass one of {', '.join(map(str, files[:5]))}"
            )
        return _read_any_format(files[0], split) if files else read_yolo_directory(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if is_photo_annotation(path):
        return read_photo_annotations([path], path)
    if path.suffix.lower() in (".xml", ".zip", ".csv", ".txt"):
        raise InputError(
            f"{path} is not a supported label file: pass a COCO file, a data.yaml or a directory"
        )
    return read_yolo_dataset(path, split) if path.suffix.lower() in (".yaml", ".yml") else read_coco(path)


def _list_classes(photos: list[LabelledPhoto]) -> list[tuple[str, str]]:
    return sorted({label.class_name for photo in photos for label in photo.labels})


def _filter_classes(photos: list[LabelledPhoto], selected: set[str], path: Path) -> list[LabelledPhoto]:
    present_classes = _list_classes(photos)
    names = ", ".join(name for _, name in present_classes)
    if not selected:
        if len(present_classes) > 1 and not all(_RIPENESS_CLASS.search(name) for _, name in present_classes):
            raise InputError(
                f"{path} has several classes ({names}): select the fruit classes with --label-classes"
            )
        return photos
    if present_classes and not any(selected & set(each) for each in present_classes):
        raise InputError(f"{path} has only the classes {names}: add its fruit class to --label-classes")
    return [
        replace(photo, labels=tuple(label for label in photo.labels if selected & set(label.class_name)))
        for photo in photos
    ]
