"""Scores 2D detections against labels by their centres. `docs/measuring.md` has the rules."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from fruit_perception.camera.codecs import read_photo
from fruit_perception.crop import Crop
from fruit_perception.detectors.contract import Detection, Detector
from fruit_perception.detectors.photo import detect_in_photo
from fruit_perception.evaluation.labels import Label, LabelledPhoto

BORDER_MARGIN_PX = 2
MIN_LABEL_VISIBLE_FRACTION = 0.25
MIN_SIZE_RATIO, MAX_SIZE_RATIO = 0.4, 2.5


@dataclass(frozen=True)
class Score:
    """Counts over a set of photos.

    `overlap` and `false_area` are None without circle labels, and `mask_iou` without polygon labels.
    """

    true_positive_count: int
    false_negative_count: int
    false_positive_count: int
    overlap: float | None
    false_area: float | None
    mask_iou: float | None

    @property
    def precision(self) -> float:
        return self.true_positive_count / max(1, self.true_positive_count + self.false_positive_count)

    @property
    def recall(self) -> float:
        return self.true_positive_count / max(1, self.true_positive_count + self.false_negative_count)

    @property
    def f1(self) -> float:
        return (
            2
            * self.true_positive_count
            / max(1, 2 * self.true_positive_count + self.false_negative_count + self.false_positive_count)
        )


def assign_pairs(cost: np.ndarray, allowed: np.ndarray) -> list[tuple[int, int]]:
    """Return a maximum matching of minimum `cost` among the `allowed` pairs (Hungarian algorithm).

    Both arrays are (M, N), and the result is a list of (row, column).
    """
    forbidden_cost = 1 + cost[allowed].sum()
    rows, columns = linear_sum_assignment(np.where(allowed, cost, forbidden_cost))
    return [
        (int(row), int(column)) for row, column in zip(rows, columns, strict=True) if allowed[row, column]
    ]


def match_detections(detections: Sequence[Detection], labels: Sequence[Label]) -> list[tuple[int, int]]:
    """Match `detections` to `labels` one to one, and return the (detection, label) index pairs."""
    ellipses = np.array([detection.ellipse for detection in detections]).reshape(-1, 1, 5)
    boxes = np.array([label.box for label in labels]).reshape(1, -1, 4)
    half_size = np.maximum(boxes[..., 2:] / 2, 1e-9)  # public labels include empty boxes
    offset = np.linalg.norm((ellipses[..., :2] + 0.5 - boxes[..., :2] - half_size) / half_size, axis=-1)
    ratio = ellipses[..., 2:4].sum(axis=-1) / half_size.sum(axis=-1)
    return assign_pairs(offset, (offset <= 1) & (ratio >= MIN_SIZE_RATIO) & (ratio <= MAX_SIZE_RATIO))


def compute_circle_overlap(detection: Detection, circle: tuple[float, float, float]) -> tuple[float, float]:
    """Return the ellipse's areas inside and outside `circle` (x, y, radius), over the circle's area."""
    x, y, radius = circle
    ellipse = detection.ellipse
    steps = (np.arange(128) + 0.5) / 64 - 1
    u, v = np.meshgrid(steps, steps)
    disc = u * u + v * v <= 1
    dx, dy = x + radius * u[disc] - ellipse.x - 0.5, y + radius * v[disc] - ellipse.y - 0.5
    along, across = (
        dx * np.cos(ellipse.angle) + dy * np.sin(ellipse.angle),
        dy * np.cos(ellipse.angle) - dx * np.sin(ellipse.angle),
    )
    overlap = float(np.mean((along / ellipse.semi_major) ** 2 + (across / ellipse.semi_minor) ** 2 <= 1))
    return overlap, max(0.0, ellipse.semi_major * ellipse.semi_minor / radius**2 - overlap)


def compute_mask_iou(detection: Detection, true_mask: np.ndarray) -> float:
    """Return the intersection over union of the detection's mask and the (H, W) `true_mask`."""
    intersection = np.count_nonzero(true_mask[detection.window] & detection.mask)
    return intersection / (np.count_nonzero(true_mask) + np.count_nonzero(detection.mask) - intersection)


def _is_at_border(box: Sequence[float], photo: LabelledPhoto) -> bool:
    x, y, width, height = box
    return min(x, y, photo.width - x - width, photo.height - y - height) <= BORDER_MARGIN_PX


class PhotoMatches(NamedTuple):
    """The outcome of one photo, without the labels and detections that the rules ignore."""

    true_positives: list[tuple[Detection, Label]]
    false_negatives: list[Label]
    false_positives: list[Detection]


def match_photos(
    photos: Sequence[LabelledPhoto], detections_by_photo: Iterable[Sequence[Detection]]
) -> Iterator[PhotoMatches]:
    """Match `detections_by_photo` to the labels of `photos`, which are in the same order."""
    sides = [(label.box[2] + label.box[3]) / 2 for photo in photos for label in photo.labels]
    min_diameter = median(sides) / 2 if sides else 0
    for photo, detections in zip(photos, detections_by_photo, strict=True):
        pairs = match_detections(detections, photo.labels)
        detection_by_label = {photo.labels[column]: detections[row] for row, column in pairs}
        labels = [
            label
            for label in photo.labels
            if label.visible >= MIN_LABEL_VISIBLE_FRACTION and not _is_at_border(label.box, photo)
        ]
        yield PhotoMatches(
            [(detection_by_label[label], label) for label in labels if label in detection_by_label],
            [label for label in labels if label not in detection_by_label],
            [
                detection
                for detection in detections
                if detection not in detection_by_label.values()
                and not _is_at_border(detection.box, photo)
                and detection.ellipse.semi_major + detection.ellipse.semi_minor >= min_diameter
            ],
        )


def score_detections(
    photos: Sequence[LabelledPhoto], detections_by_photo: Iterable[Sequence[Detection]]
) -> Score:
    """Score `detections_by_photo` against the labels of `photos`, which are in the same order."""
    counts = np.zeros(3, int)
    overlaps, ious = [], []
    for photo, matches in zip(photos, match_photos(photos, detections_by_photo), strict=True):
        counts += (len(matches.true_positives), len(matches.false_negatives), len(matches.false_positives))
        for detection, label in matches.true_positives:
            if label.circle:
                overlaps.append(compute_circle_overlap(detection, label.circle))
            if label.outline:
                ious.append(compute_mask_iou(detection, label.render_mask(photo.height, photo.width)))
    overlap, false_area = map(fmean, zip(*overlaps, strict=True)) if overlaps else (None, None)
    true_positive_count, false_negative_count, false_positive_count = counts.tolist()
    return Score(
        true_positive_count,
        false_negative_count,
        false_positive_count,
        overlap,
        false_area,
        fmean(ious) if ious else None,
    )


def evaluate_detector(detector: Detector, crop: Crop, photos: Sequence[LabelledPhoto]) -> Score:
    """Run `detector` on each of `photos`, and return its score."""
    return score_detections(photos, (detect_in_photo(detector, crop, read_photo(p.path)) for p in photos))
