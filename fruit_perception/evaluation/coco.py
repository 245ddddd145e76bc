"""Reads COCO labels, and serializes detections in COCO's conventions."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeInt,
    ValidationError,
    field_validator,
    model_validator,
)

from fruit_perception.camera.codecs import read_photo_size
from fruit_perception.detectors.contract import Detection
from fruit_perception.errors import InputError
from fruit_perception.evaluation.labels import Label, LabelledPhoto, compute_bounding_box
from fruit_perception.evaluation.orientation import align_labels
from fruit_perception.evaluation.photos import find_labelled_photo
from fruit_perception.evaluation.polygons import convert_mask_to_polygons

RESULTS_VERSION = 1
_RESULTS_PATTERN = re.compile(rb'(\[\])?\Z|\[\{"file_name": "[^"]*", "score": |\[\{"method": "[^"]*", "f1": ')


def _normalize_id(value: Any) -> Any:
    """Map 1, 1.0, "1" and "1.0" to the same id: exports through pandas write integers as floats."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(value)) if isinstance(value, int | float | str) else value


_Id = Annotated[str, BeforeValidator(_normalize_id)]


class _CocoRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, entry: Any) -> Any:
        """Treat a null value as an omitted key."""
        if isinstance(entry, dict):
            return {key: value for key, value in entry.items() if value is not None}
        return entry


class _Image(_CocoRecord):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_CocoRecord):
    id: _Id
    name: str = ""


class _RunLengthMask(_CocoRecord):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | str


class _CvatAttributes(_CocoRecord):
    rotation: float = 0.0


class _Annotation(_CocoRecord):
    image_id: _Id
    category_id: _Id = ""
    bbox: tuple[float, float, float, float] | None = None
    segmentation: list[list[float]] | _RunLengthMask | None = None
    circle: tuple[float, float, float] | None = None
    visible: float = 1.0
    iscrowd: bool = False
    attributes: _CvatAttributes | None = None

    @field_validator("attributes", mode="before")
    @classmethod
    def _drop_foreign_attributes(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else None

    @field_validator("bbox", "circle", mode="before")
    @classmethod
    def _drop_empty_list(cls, value: Any) -> Any:
        return None if value == [] else value

    @field_validator("segmentation", mode="before")
    @classmethod
    def _nest_single_polygon(cls, value: Any) -> Any:
        """Accept one polygon written as [x1, y1, x2, ...] or as [[x1, y1], [x2, y2], ...]."""
        if not isinstance(value, list):
            return value
        if not any(isinstance(item, list) for item in value):
            return [value]
        if all(isinstance(item, list) and len(item) == 2 for item in value):
            return [[coordinate for point in value for coordinate in point]]
        return value


class _Dataset(_CocoRecord):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []
    info: Any = None


def read_coco(path: Path) -> list[LabelledPhoto]:
    """Read the photos and labels of the COCO file `path`."""
    try:
        content = _Dataset.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the top level"
        raise InputError(f"{path} is not a COCO labels file: {location}: {first_error['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    class_names = {category.id: category.name or category.id for category in content.categories}
    annotations: dict[str, list[_Annotation]] = {image.id: [] for image in content.images}
    if len(annotations) < len(content.images):
        raise InputError(f"{path}: two entries of 'images' have the same id")
    for annotation in content.annotations:
        if annotation.image_id not in annotations:
            raise InputError(f"{path}: image_id {annotation.image_id} is not listed in 'images'")
        annotations[annotation.image_id].append(annotation)

    has_only_crowds = all(annotation.iscrowd for annotation in content.annotations)
    photos = []
    for image in content.images:
        file = find_labelled_photo(path, image.file_name)
        size = (image.width, image.height) if image.width and image.height else read_photo_size(file)
        try:
            labels = [_create_label(annotation, class_names, *size) for annotation in annotations[image.id]]
        except ValueError as error:
            raise InputError(f"{path}: {image.file_name} has an invalid annotation: {error}") from None
        photos.append(
            LabelledPhoto(file, *size, _mark_crowds(annotations[image.id], labels, has_only_crowds))
        )
    # Label Studio shows the upright photo, but may export the size from before the EXIF rotation.
    return align_labels(photos, path, is_upright="Label Studio" in str(content.info))


def _create_label(annotation: _Annotation, class_names: dict[str, str], width: int, height: int) -> Label:
    polygons = annotation.segmentation or []
    if isinstance(polygons, _RunLengthMask):
        mask_shape = (width, height) if polygons.size == (width, height) else (height, width)
        mask = _decode_mask(polygons, *mask_shape)
        x, y, w, h = cv2.boundingRect(np.ascontiguousarray(mask))
        polygons = convert_mask_to_polygons(mask[y : y + h, x : x + w], x, y) if w else []
    outline = tuple(np.reshape(polygon, (-1, 2)) for polygon in polygons if len(polygon) >= 6)
    box = annotation.bbox
    if outline and not (box and any(box)):
        box = compute_bounding_box(np.concatenate(outline))
    if box is None:
        raise ValueError("it has neither a bbox nor a segmentation")
    if not outline and annotation.attributes and annotation.attributes.rotation:
        box = _rotate_box(box, annotation.attributes.rotation)
    class_id = annotation.category_id
    class_name = class_id, class_names.get(class_id, class_id)
    return Label(box, outline, annotation.circle, annotation.visible, class_name)


def _rotate_box(box: Sequence[float], degrees: float) -> tuple[float, float, float, float]:
    """Return the bounding box of the ellipse inscribed in `box`, once rotated about its centre."""
    half_size = np.array(box[2:]) / 2
    angle = np.radians(degrees)
    extent = np.hypot(half_size * np.cos(angle), half_size[::-1] * np.sin(angle))
    return compute_bounding_box(np.add(box[:2], half_size) + np.array([-extent, extent]))


def _mark_crowds(
    annotations: list[_Annotation], labels: list[Label], has_only_crowds: bool
) -> tuple[Label, ...]:
    """Set `visible` to 0 for the crowds among one photo's `labels`, which excludes them from the score.

    CVAT sets `iscrowd` on every run-length mask. Such a mask is one fruit if it has CVAT's `attributes`, if
    the file has nothing else, or if it is no larger than the photo's other fruit.
    """
    pairs = list(zip(annotations, labels, strict=True))
    max_side = max((max(label.box[2:]) for annotation, label in pairs if not annotation.iscrowd), default=0)

    def is_single_fruit(annotation: _Annotation, label: Label) -> bool:
        return not annotation.iscrowd or (
            isinstance(annotation.segmentation, _RunLengthMask)
            and (has_only_crowds or annotation.attributes is not None or max(label.box[2:]) <= max_side)
        )

    return tuple(
        label if is_single_fruit(item, label) else replace(label, visible=0.0) for item, label in pairs
    )


def _decode_mask(encoded: _RunLengthMask, height: int, width: int) -> np.ndarray:
    """Decode a compressed or uncompressed run-length encoding to a (height, width) uint8 mask."""
    from pycocotools import mask as rle

    if encoded.size != (height, width):
        raise ValueError(f"segmentation.size is {list(encoded.size)}; expected {[height, width]}")
    # pycocotools does not check that the runs cover the mask, and leaves the remainder uninitialized.
    if isinstance(encoded.counts, str):
        mask = rle.decode(encoded.model_dump())
        if rle.encode(mask)["counts"].decode() == encoded.counts:
            return mask
    elif sum(encoded.counts) == height * width:
        return rle.decode(rle.frPyObjects(encoded.model_dump(), height, width))
    raise ValueError(f"segmentation.counts does not cover the {width}x{height} photo")


def is_results_file(path: Path) -> bool:
    """Return whether the file `path` is empty or was written by `detect` or `evaluate`."""
    with path.open("rb") as file:
        return bool(_RESULTS_PATTERN.match(file.read(8192)))


def serialize_detection(file_name: str, detection: Detection) -> dict[str, Any]:
    """Return an item of `detect`'s JSON list. The origin is COCO's: the corner of the first pixel."""
    x, y, *axes_and_angle = detection.ellipse
    return {
        "file_name": file_name,
        "score": round(float(detection.score), 4),
        "bbox": list(detection.box),
        "segmentation": convert_mask_to_polygons(detection.mask, detection.left, detection.top),
        "ellipse": [round(float(value), 3) for value in (x + 0.5, y + 0.5, *axes_and_angle)],
        "visible": round(float(detection.visible), 3),
        "class": detection.class_name,
        "ripeness": None if detection.ripeness is None else round(detection.ripeness, 3),
        "version": RESULTS_VERSION,
    }
