"""Reconciles the photo size that a label file declares with the photo after its EXIF rotation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from fruit_perception.camera.codecs import read_photo_size
from fruit_perception.errors import InputError
from fruit_perception.evaluation.labels import Label, LabelledPhoto, compute_bounding_box

_FLIPPED_AXES = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""For each EXIF orientation that transposes a photo: whether x and y are flipped after the transposition."""
_ORIENTATION_TAG = 274


def align_labels(photos: list[LabelledPhoto], source: Path, is_upright: bool = False) -> list[LabelledPhoto]:
    """Return `photos`, which have the sizes that `source` declares, in the coordinates of `read_photo`.

    A transposed size comes from a tool that ignores EXIF, or from one that labels the upright photo and
    declares the stored size. `is_upright` says that it is the second; otherwise the labels' extent decides.
    """
    orientations = {}
    for photo in photos:
        width, height = read_photo_size(photo.path)
        if (photo.width, photo.height) != (width, height):
            with Image.open(photo.path) as image:
                orientations[photo] = image.getexif().get(_ORIENTATION_TAG, 1)
            if (photo.height, photo.width) != (width, height) or orientations[photo] not in _FLIPPED_AXES:
                raise InputError(
                    f"{source}: {photo.path.name} is labelled at {photo.width}x{photo.height} but is "
                    f"{width}x{height}: use the photos that were labelled"
                )
    if not is_upright and any(photo.labels for photo in orientations):
        is_upright = all(_contains_labels(photo, photo.height, photo.width) for photo in orientations)
        if is_upright == all(_contains_labels(photo, photo.width, photo.height) for photo in orientations):
            photo = next(iter(orientations))
            raise InputError(
                f"{source}: {photo.path.name} is labelled at {photo.width}x{photo.height}, its size before "
                "EXIF rotation, so the labels' orientation is ambiguous: exchange width and height if they "
                "were drawn on the upright photo, or else remove the photo's EXIF orientation"
            )
    aligned = []
    for photo in photos:
        labels, orientation = photo.labels, orientations.get(photo)
        if orientation and not is_upright:
            labels = tuple(_rotate_label(label, orientation, (photo.height, photo.width)) for label in labels)
        aligned.append(LabelledPhoto(photo.path, photo.height, photo.width, labels) if orientation else photo)
    return aligned


def _contains_labels(photo: LabelledPhoto, width: int, height: int) -> bool:
    """Return whether the centre of every label of `photo` is within `width` and `height`."""
    boxes = np.reshape([label.box for label in photo.labels], (-1, 4))
    return bool((boxes[:, :2] + boxes[:, 2:] / 2 <= (width, height)).all())


def _rotate_label(label: Label, orientation: int, upright_size: tuple[int, int]) -> Label:
    def rotate_points(points: np.ndarray) -> np.ndarray:
        transposed = points[..., ::-1]
        return np.where(_FLIPPED_AXES[orientation], upright_size - transposed, transposed)

    circle = label.circle
    if circle:
        x, y = rotate_points(np.array(circle[:2])).tolist()
        circle = x, y, circle[2]
    box = compute_bounding_box(rotate_points(np.reshape(label.box, (2, 2)).cumsum(axis=0)))
    return replace(label, box=box, outline=tuple(map(rotate_points, label.outline)), circle=circle)
