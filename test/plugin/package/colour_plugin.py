"""A third-party method with its own setting and trainer: it thresholds red minus green."""

import json
from pathlib import Path

import cv2
import numpy as np
from pydantic import Field

from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.method import Method
from fruit_perception.detectors.settings import DetectionSettings

DEFAULT_THRESHOLD = 30


class RedThresholdSettings(DetectionSettings):
    min_blob_area: int = Field(50, ge=1, description="Minimum area of a fruit, in pixels.")


def compute_redness(image):
    return cv2.subtract(image[..., 2], image[..., 1])


def detect_blobs(image, threshold, min_area):
    mask = (compute_redness(image) > threshold).view(np.uint8)
    _, labels, statistics, centroids = cv2.connectedComponentsWithStats(mask)
    detections = []
    for label, (left, top, width, height, area) in enumerate(statistics.tolist()):
        if label and area >= min_area:
            radius = (area / np.pi) ** 0.5
            blob = labels[top : top + height, left : left + width] == label
            detections.append(Detection(blob, left, top, Ellipse(*centroids[label], radius, radius, 0), 0.9))
    return detections


class RedThresholdDetector:
    def __init__(self, crop, settings):
        self._settings = settings
        self._threshold = DEFAULT_THRESHOLD
        if settings.model:
            self._threshold = json.loads(Path(settings.model).read_text())["threshold"]

    def detect(self, image, radii):
        detections = detect_blobs(image, self._threshold, self._settings.min_blob_area)
        return [detection for detection in detections if detection.score >= self._settings.min_score]


class PlainDetector:
    """A method that is only a class, with no registry entry."""

    def __init__(self, crop, settings):
        pass

    def detect(self, image, radii):
        return detect_blobs(image, DEFAULT_THRESHOLD, 50)


def train_threshold(job):
    """Set the threshold to half the median redness at the centres of the labels."""
    values = []
    for photo in job.photos:
        redness = compute_redness(cv2.imread(str(photo.path)))
        for x, y, width, height in (label.box for label in photo.labels):
            values.append(redness[int(y + height / 2), int(x + width / 2)])
    model = {"threshold": np.median(values) / 2, "min_blob_area": job.settings.detection.min_blob_area}
    job.output.write_text(json.dumps(model))


METHOD = Method(RedThresholdDetector, RedThresholdSettings, trainer=train_threshold, is_thread_safe=True)
