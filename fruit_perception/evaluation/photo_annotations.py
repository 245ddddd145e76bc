"""Reads the formats that have one annotation file for each photo: LabelMe's JSON and Pascal VOC's XML."""

import base64
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

from fruit_perception.camera.codecs import decode_image_bytes, read_photo_size
from fruit_perception.errors import InputError
from fruit_perception.evaluation.labels import Label, LabelledPhoto, compute_bounding_box
from fruit_perception.evaluation.orientation import align_labels
from fruit_perception.evaluation.photos import find_labelled_photo, find_photos
from fruit_perception.evaluation.polygons import convert_mask_to_polygons

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_photo_annotation(path: Path) -> bool:
    """Return whether `path` is a LabelMe or a Pascal VOC file."""
    if path.suffix.lower() == ".xml":
        return b"<annotation" in (content := path.read_bytes()) and b"<annotations" not in content
    return path.suffix.lower() == ".json" and all(
        key in path.read_bytes() for key in (b'"shapes"', b'"imagePath"')
    )


def read_photo_annotations(files: Sequence[Path], source: Path) -> list[LabelledPhoto]:
    """Read the annotation `files` that were found at `source`. A photo without one is skipped."""
    photos = []
    for file in files:
        try:
            photos.append(_read_voc(file) if file.suffix.lower() == ".xml" else _read_labelme(file))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, ElementTree.ParseError) as error:
            raise InputError(f"{file} is not a valid LabelMe or Pascal VOC file: {error!r:.200}") from None
    labelled_paths = {photo.path.resolve() for photo in photos}
    if source.is_dir() and (skipped := [p for p in find_photos(source) if p.resolve() not in labelled_paths]):
        logging.getLogger(__name__).warning(
            "Skipped %d photos that have no annotation file, such as %s", len(skipped), skipped[0]
        )
    return align_labels(photos, source)


def _create_photo(file: Path, name: str, size: Sequence[Any], labels: Sequence[Label]) -> LabelledPhoto:
    """Prefer the photo that is named like `file`: renaming both leaves the old `name` inside it."""
    path = find_labelled_photo(file, file.stem + Path(name).suffix, name)
    width, height = (int(float(side or 0)) for side in size)
    return LabelledPhoto(path, *((width, height) if width else read_photo_size(path)), tuple(labels))


def _read_voc(file: Path) -> LabelledPhoto:
    root, labels = ElementTree.parse(file).getroot(), []
    for item in root.findall("object"):
        corners = [float(item.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")]
        name = item.findtext("name", "").strip()
        box = compute_bounding_box(np.asarray_chkfinite(corners).reshape(2, 2))
        # VOC's own evaluation excludes the objects that are marked difficult.
        labels.append(Label(box, visible=float(item.findtext("difficult") != "1"), class_name=(name, name)))
    size = root.findtext("size/width"), root.findtext("size/height")
    return _create_photo(file, root.findtext("filename", ""), size, labels)


def _read_labelme(file: Path) -> LabelledPhoto:
    content = json.loads(file.read_bytes())
    instances: dict[tuple[str, Any], list[Label]] = {}
    for shape in content["shapes"]:
        if shape.get("shape_type") not in _SHAPES_WITHOUT_AREA:
            group_id = object() if shape.get("group_id") is None else shape["group_id"]
            instances.setdefault((shape["label"], group_id), []).append(_parse_shape(shape))
    size = content.get("imageWidth"), content.get("imageHeight")
    return _create_photo(file, content["imagePath"], size, list(map(_merge_parts, instances.values())))


def _parse_shape(shape: dict[str, Any]) -> Label:
    points = np.asarray_chkfinite(shape["points"], float).reshape(-1, 2)
    shape_type, class_name = shape.get("shape_type") or "polygon", (str(shape["label"]),) * 2
    outline: tuple[np.ndarray, ...] = ()
    if shape_type == "circle":
        (x, y), boundary_point = points.tolist()
        radius = float(np.linalg.norm(boundary_point - points[0]))
        return Label((x - radius, y - radius, 2 * radius, 2 * radius), (), (x, y, radius), 1.0, class_name)
    if shape_type == "mask":
        mask = decode_image_bytes(base64.b64decode(shape["mask"]), cv2.IMREAD_GRAYSCALE) > 0
        polygons = convert_mask_to_polygons(mask, *points[0].astype(int))
        outline = tuple(np.reshape(polygon, (-1, 2)) for polygon in polygons)
    elif shape_type == "polygon":
        outline = (points,) if len(points) > 2 else ()
    elif shape_type not in ("rectangle", "rotation", "oriented_rectangle"):
        raise ValueError(f"unsupported shape_type {shape_type}")
    return Label(compute_bounding_box(np.concatenate(outline or [points])), outline, class_name=class_name)


def _merge_parts(parts: list[Label]) -> Label:
    """Merge the shapes of one `group_id`, which are the visible parts of one fruit."""
    if len(parts) == 1:
        return parts[0]
    corners = np.concatenate([np.reshape(part.box, (2, 2)).cumsum(axis=0) for part in parts])
    outline = tuple(polygon for part in parts for polygon in part.outline)
    return Label(compute_bounding_box(corners), outline, class_name=parts[0].class_name)
