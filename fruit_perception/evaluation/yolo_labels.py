"""Reads YOLO labels: a text file for each photo, with a box, a pose or a polygon on each line."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fruit_perception.camera.codecs import read_photo_size
from fruit_perception.errors import InputError
from fruit_perception.evaluation.labels import Label, LabelledPhoto, compute_bounding_box
from fruit_perception.evaluation.photos import SUPPORTED_SUFFIXES, find_photos
from fruit_perception.util.records import read_yaml

NON_LABEL_STEMS = ("classes", "readme", "train", "val", "valid", "test", "license")
CLASS_NAME_FILES = ("classes.txt", "obj.names")


class _Row(NamedTuple):
    class_number: float
    values: list[float]
    location: str


def read_yolo_dataset(path: Path, split: str) -> list[LabelledPhoto]:
    """Read the photos and labels of `split` in the data set that the `data.yaml` at `path` describes."""
    content = read_yaml(path)
    if not content.get(split):
        raise InputError(f"{path} has no key '{split}': set it to the directory of that split's photos")
    class_names = _parse_class_names(content.get("names"))
    root = path.parent / str(content.get("path") or "").replace("\\", "/")
    label_files: dict[Path, Path | None] = {}
    for entry in content[split] if isinstance(content[split], list) else [content[split]]:
        relative_path = str(entry).replace("\\", "/")
        # `path` is often that of the exporting machine, and Roboflow writes a spurious leading ../
        candidates = root / relative_path, path.parent / relative_path.removeprefix("../")
        if list_file := next((candidate for candidate in candidates if candidate.is_file()), None):
            label_files |= _pair_listed_photos(list_file, (list_file.parent, root, path.parent))
        elif directory := next(filter(None, map(_find_directory, candidates)), None):
            label_files |= _pair_directory_photos(directory)
        else:
            raise InputError(f"{path}: '{split}' is {entry}, which is neither a directory nor a list file")
    return _read_photos(label_files, class_names, has_keypoints=bool(content.get("kpt_shape")))


def read_yolo_directory(directory: Path) -> list[LabelledPhoto]:
    """Read a `directory` with images/ and labels/, either of those two, or photos beside their text files."""
    label_directory = _replace_part(_find_image_directory(directory), "images", "labels")
    name_files = (parent / name for parent in (label_directory, directory) for name in CLASS_NAME_FILES)
    names = _read_lines(next(filter(Path.is_file, name_files), None))
    return _read_photos(_pair_directory_photos(directory), _parse_class_names(names), has_keypoints=False)


def _find_image_directory(directory: Path) -> Path:
    return _find_directory(directory / "images") or _replace_part(directory, "labels", "images")


def _pair_listed_photos(list_file: Path, roots: Sequence[Path]) -> dict[Path, Path | None]:
    """Return the label file, if any, of each photo that `list_file` names on a line."""
    pairs = {}
    for line in filter(None, map(str.strip, _read_lines(list_file))):
        parts = Path(line.replace("\\", "/")).parts
        # The leading directories are often those of the exporting machine.
        candidates = (root.joinpath(*parts[start:]) for start in range(len(parts)) for root in roots)
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            raise InputError(f"{list_file}: the photo {line!r:.200} is missing")
        directories = _replace_part(path.parent, "images", "labels"), path.parent
        pairs[path] = next(filter(Path.is_file, (item / f"{path.stem}.txt" for item in directories)), None)
    return pairs


def _pair_directory_photos(directory: Path) -> dict[Path, Path | None]:
    """Return the label file, if any, of each photo in `directory`."""
    image_directory = _find_image_directory(directory)
    label_directory = _replace_part(image_directory, "images", "labels")
    label_files = {
        _get_relative_stem(path, label_directory): path
        for path in sorted(label_directory.rglob("[!.]*.[tT][xX][tT]"))
    }
    stems = {path: _get_relative_stem(path, image_directory) for path in find_photos(image_directory)}
    for stem in sorted(label_files.keys() - stems.values()):
        if stem.name.lower().partition(".")[0] not in NON_LABEL_STEMS:
            raise InputError(f"{label_files[stem]} has no photo of the same name in {image_directory}")
    supported_stems = {stem for path, stem in stems.items() if path.suffix.lower() in SUPPORTED_SUFFIXES}
    pairs = {}
    for path, stem in stems.items():
        # An unsupported file is an error below only if skipping it would lose labels.
        if path.suffix.lower() not in SUPPORTED_SUFFIXES and (
            stem in supported_stems or stem not in label_files
        ):
            logging.getLogger(__name__).warning(
                "Skipped %s: the format %s is not supported", path, path.suffix
            )
            continue
        pairs[path] = label_files.get(stem)
    return pairs


def _read_photos(
    label_files: dict[Path, Path | None], class_names: dict[str, str], has_keypoints: bool
) -> list[LabelledPhoto]:
    if label_files and not any(label_files.values()):  # unlabelled photos may well show fruit
        directory = next(iter(label_files)).parent
        raise InputError(f"{directory} contains no labels: expected COCO, YOLO, LabelMe or Pascal VOC files")
    rows_by_photo = {
        path: [
            _parse_row(line, f"{label_file}, line {line_number}")
            for line_number, line in enumerate(_read_lines(label_file), 1)
            if line.strip()
        ]
        for path, label_file in label_files.items()
    }
    has_keypoints = has_keypoints or _is_pose_data(
        [row.values for rows in rows_by_photo.values() for row in rows]
    )
    photos = []
    for path, rows in rows_by_photo.items():
        size = read_photo_size(path)
        labels = tuple(_create_label(row, size, class_names, has_keypoints) for row in rows)
        photos.append(LabelledPhoto(path, *size, labels))
    return photos


def _is_pose_data(rows: list[list[float]]) -> bool:
    """Return whether `rows` are boxes with keypoints, and not polygons, where no `kpt_shape` says so."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 6:
        return False
    centres, sizes, keypoints = np.split(np.array(rows), [2, 4], axis=1)
    if keypoints.shape[1] % 3 == 0 and np.isin(keypoints[:, 2::3], (0, 1, 2)).all():  # visibility flags
        return True
    # A keypoint is near its box's centre, and the size is not. A polygon's first vertices are neighbours.
    is_size_distant = (np.abs(sizes - centres) > sizes).any(axis=1)
    is_keypoint_near = (np.abs(keypoints[:, :2] - centres) <= sizes).all(axis=1) | ~keypoints.any(axis=1)
    return bool(np.mean(is_size_distant & is_keypoint_near) > 0.5)


def _get_relative_stem(path: Path, directory: Path) -> Path:
    """Return the key that pairs a photo with its label file, ignoring the case of subdirectories."""
    return Path(str(path.parent.relative_to(directory)).lower(), path.stem)


def _parse_class_names(names: object) -> dict[str, str]:
    """Return names by class id, from a mapping, a list or a comma-separated string. A number names none."""
    if isinstance(names, str):
        names = names.split(",")
    if isinstance(names, list):
        names = dict(enumerate(names))
    return (
        {str(key): str(key if name is None else name).strip() for key, name in names.items()}
        if isinstance(names, dict)
        else {}
    )


def _find_directory(path: Path) -> Path | None:
    """Return the directory `path`, matched case-insensitively as on Windows and macOS, or None."""
    if path.is_dir():
        return path
    parent = _find_directory(path.parent) if path.parent != path else None
    siblings = sorted(parent.glob("*")) if parent else []
    return next((item for item in siblings if item.name.lower() == path.name.lower() and item.is_dir()), None)


def _replace_part(path: Path, old_name: str, new_name: str) -> Path:
    """Replace the last directory `old_name` in `path` with its sibling `new_name`, if that exists."""
    absolute_path = path.absolute()
    for ancestor in (absolute_path, *absolute_path.parents):
        if ancestor.name.lower() == old_name:
            if sibling := _find_directory(ancestor.with_name(new_name)):
                replaced = sibling / absolute_path.relative_to(ancestor)
                return _find_directory(replaced) or replaced
            break
    return path


def _read_lines(path: Path | None) -> list[str]:
    try:
        return path.read_text("utf-8-sig").splitlines() if path else []
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def _parse_row(line: str, location: str) -> _Row:
    try:
        class_number, *values = map(float, line.split())
    except ValueError:
        raise InputError(
            f"{location}: expected space-separated numbers with decimal points: {line!r:.80}"
        ) from None
    return _Row(class_number, values, location)


def _create_label(
    row: _Row, size: tuple[int, int], class_names: dict[str, str], has_keypoints: bool
) -> Label:
    class_number, values, location = row
    if has_keypoints or len(values) == 5:  # keypoints or a confidence follow the box
        values = values[:4]
    if len(values) < 4 or len(values) % 2 or not class_number.is_integer():
        raise InputError(f"{location}: expected 'class x y width height' or 'class x1 y1 x2 y2 x3 y3 ...'")
    if not all(-0.05 <= value <= 1.05 for value in values):
        raise InputError(f"{location}: coordinates are out of range; expected fractions of the photo, 0 to 1")
    points, class_id = np.reshape(values, (-1, 2)) * size, str(int(class_number))
    class_name = class_id, class_names.get(class_id, class_id)
    if len(points) > 2:
        return Label(compute_bounding_box(points), (points,), class_name=class_name)
    centre_x, centre_y, width, height = points.ravel().tolist()
    return Label((centre_x - width / 2, centre_y - height / 2, width, height), class_name=class_name)
