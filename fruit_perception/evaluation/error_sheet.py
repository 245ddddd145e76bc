"""Draws a contact sheet of a method's worst false negatives and false positives."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.codecs import read_photo
from fruit_perception.detectors.contract import Detection
from fruit_perception.evaluation.labels import LabelledPhoto
from fruit_perception.evaluation.scoring import match_photos

TILE_SIDE_PX, CAPTION_HEIGHT_PX, TITLE_HEIGHT_PX = 192, 36, 36
COLUMN_COUNT, ROW_COUNT = 8, 2
CONTEXT_RATIO = 2.2
"""A tile's side over the longer side of its box."""
LABEL_BGR, DETECTION_BGR, ERROR_BGR = (255, 255, 255), (255, 230, 0), (255, 0, 255)


class _Error(NamedTuple):
    severity: float
    caption: str
    box: Sequence[float]
    photo: LabelledPhoto
    detections: Sequence[Detection]


def draw_error_sheet(
    title: str, photos: Sequence[LabelledPhoto], detections_by_photo: Sequence[Sequence[Detection]]
) -> np.ndarray:
    """Return a BGR image of the largest missed fruit and of the false positives with the highest scores."""
    misses, false_positives = [], []
    for photo, detections, matches in zip(
        photos, detections_by_photo, match_photos(photos, detections_by_photo), strict=True
    ):
        for label in matches.false_negatives:
            width, height = label.box[2:]
            caption = f"{width:.0f}x{height:.0f} px"
            misses.append(_Error(label.visible * width * height, caption, label.box, photo, detections))
        for detection in matches.false_positives:
            caption = f"score {detection.score:.2f}"
            false_positives.append(_Error(detection.score, caption, detection.box, photo, detections))
    return np.vstack(
        [
            *_draw_section(f"{title}: {len(misses)} misses, largest first", misses),
            *_draw_section(f"{title}: {len(false_positives)} false positives, by score", false_positives),
        ]
    )


def _draw_section(title: str, errors: list[_Error]) -> list[np.ndarray]:
    header = np.zeros((TITLE_HEIGHT_PX, COLUMN_COUNT * TILE_SIDE_PX, 3), np.uint8)
    _draw_text(header, title, (4, 25), 0.6)
    legend = {"this error": ERROR_BGR, "other labels": LABEL_BGR, "other detections": DETECTION_BGR}
    for index, (text, colour) in enumerate(legend.items()):
        _draw_text(header, text, (header.shape[1] - 420 + 130 * index, 25), 0.5, colour)
    worst = sorted(errors, key=lambda error: -error.severity)[: COLUMN_COUNT * ROW_COUNT]
    tiles = list(map(_draw_tile, worst))
    tiles += [np.zeros_like(tiles[0]) for _ in range(-len(tiles) % COLUMN_COUNT)]
    return [header, *(np.hstack(tiles[i : i + COLUMN_COUNT]) for i in range(0, len(tiles), COLUMN_COUNT))]


def _draw_tile(error: _Error) -> np.ndarray:
    x, y, width, height = error.box
    side = max(48, round(CONTEXT_RATIO * max(width, height)))
    left, top = round(x + (width - side) / 2), round(y + (height - side) / 2)
    translation = np.array([[1, 0, -left], [0, 1, -top]], float)
    patch = cv2.warpAffine(read_photo(error.photo.path), translation, (side, side))
    interpolation = cv2.INTER_AREA if side > TILE_SIDE_PX else cv2.INTER_CUBIC
    tile = cv2.resize(patch, (TILE_SIDE_PX, TILE_SIDE_PX), interpolation=interpolation)
    for box, colour, thickness in (
        *((label.box, LABEL_BGR, 1) for label in error.photo.labels),
        *((detection.box, DETECTION_BGR, 1) for detection in error.detections),
        (error.box, ERROR_BGR, 2),
    ):
        corners = (np.reshape(box, (2, 2)).cumsum(axis=0) - (left, top)) * TILE_SIDE_PX / side
        start, end = corners.round().astype(int).tolist()
        cv2.rectangle(tile, start, end, colour, thickness)
    tile[:, -3:] = 0
    tile = np.pad(tile, ((0, CAPTION_HEIGHT_PX), (0, 0), (0, 0)))
    _draw_text(tile, error.photo.path.name[-24:], (2, TILE_SIDE_PX + 13), 0.38)
    _draw_text(tile, f"{error.caption} at {x:.0f}, {y:.0f}", (2, TILE_SIDE_PX + 28), 0.38)
    return tile


def _draw_text(
    canvas: np.ndarray, text: str, origin: tuple[int, int], scale: float, colour: Sequence[int] = LABEL_BGR
) -> None:
    ascii_text = text.encode("ascii", "replace").decode()
    cv2.putText(canvas, ascii_text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)
